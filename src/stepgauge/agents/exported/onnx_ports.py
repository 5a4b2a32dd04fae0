"""Which of an ONNX graph's inputs and outputs are the observations, the actions and the recurrent state.

Isaac Lab's exporter calls them `obs`, `actions`, `h_in` and so on. People's own scripts use other names, or none, and
often export more than the actions: values, log-probabilities, the index of a choice, or a sample.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from stepgauge.base.errors import InputError

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, ValueInfoProto

_Item = TypeVar("_Item", "NodeProto", "ValueInfoProto")

WEIGHTED = ("Gemm", "MatMul", "Conv", "LSTM", "GRU", "RNN")
DETERMINISTIC = "Export the policy's deterministic action, as with `deterministic=True`, or give its checkpoint."

_RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Identity", "Cast", "Flatten", "Transpose")
_REARRANGING = (*_RESHAPING, "Slice", "Split", "Gather", "Concat")
_GAUSSIAN = ("RandomNormal", "RandomNormalLike")
_RANDOM = (*_GAUSSIAN, "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
_ACTION_NAMES = (
    r"deterministic.*actions?",
    r"actions?",
    r"(action_?)?(mus?|means?|logits)(_actions?)?",
    r".*_actions?",
)
"""In order of preference."""
_NOT_ACTIONS = re.compile(r"value|prob|std|sigma|entropy|latent|version|shape|size|prev|last")
_STATE_NAME = re.compile(r"hidden|rnn|lstm|gru|memory|recurrent|carry|^(cell|[hc][x0]?)(_|$)")
_DIRECTION = re.compile(r"in|out|input|output|next|new|prev|previous|last|old|initial|final|updated|[0n]")


@dataclass(frozen=True)
class Ports:
    """The names of a graph's ends.

    Attributes:
        observations: The inputs that the task fills.
        actions: The output that acts. For a discrete policy it has a score for each choice.
        state: For each recurrent input, the output that feeds it on the next step.
        notes: What the user should know about how they were found.
    """

    observations: list[str]
    actions: str
    state: dict[str, str]
    notes: list[str] = field(default_factory=list)


def shape_of(value: ValueInfoProto) -> list[int]:
    """With 0 for a size that the graph leaves open."""
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]


def reduce_to_policy(graph: GraphProto, path: Path) -> Ports:
    """Cut a graph down to its deterministic actions and its state, and say which end is which.

    Raises:
        InputError: It has no actions, draws them in a way that has no mean, or has state that cannot be fed back.
    """
    weights = {item.name for item in graph.initializer}
    _retain(graph.input, lambda item: item.name not in weights)
    state, notes = _pair_state(graph), list[str]()
    others = [item for item in graph.output if item.name not in state.values()]
    if not others:
        raise InputError(f"{path} has no output but its recurrent state.", "Export it with its actions as an output.")
    actions = _named_actions(others)
    if actions is None:
        likely = [item for item in others if not _NOT_ACTIONS.search(item.name.lower())] or others
        actions = likely[0]
        if any(shape_of(item)[-1:] == shape_of(actions)[-1:] for item in likely[1:]):
            names = ", ".join(item.name for item in likely)
            notes.append(f"No output of {path.name} is named `actions`, so the first of {names} is used.")
    has_drawn = _give_scores(graph, actions)
    # What the actions do not depend on goes, such as the reference motion that tracking exports look up by time.
    _prune(graph, {actions.name, *state.values()})
    inputs = [item.name for item in graph.input]
    state = {name: output for name, output in state.items() if name in inputs}
    observations = [name for name in inputs if name not in state]
    if unfed := [name for name in observations[1:] if _is_state(graph, name)]:
        raise InputError(
            f"{path} takes the recurrent state {unfed[0]!r}, and nothing shows which output gives its next value.",
            f"Export it with that output named {unfed[0]}_out.",
        )
    if _remove_noise(graph, path) or has_drawn:
        notes.append(f"{path.name} samples its actions. It is run without that noise, as a checkpoint would be.")
    return Ports(observations, actions.name, state, notes)


def _named_actions(outputs: Sequence[ValueInfoProto]) -> ValueInfoProto | None:
    named = [item for item in outputs if not _NOT_ACTIONS.search(item.name.lower())]
    return next((item for name in _ACTION_NAMES for item in named if re.fullmatch(name, item.name.lower())), None)


def _pair_state(graph: GraphProto) -> dict[str, str]:
    """Each recurrent input's output: by name, else by a recurrent layer's wiring, else as the only one of its shape."""
    pairs: dict[str, str] = {}
    # A graph may list its state first, but one with a single input has none.
    inputs = [item for item in graph.input if len(graph.input) > 1 and not item.name.lower().startswith("obs")]
    rules: list[Callable[[ValueInfoProto, ValueInfoProto], bool]] = [
        lambda before, after: _stem(before.name) == _stem(after.name) and not _stem(after.name).startswith("action"),
        lambda before, after: bool(_slots_fed(graph, before.name) & _slots_giving(graph, after.name)),
        lambda before, after: before.name != graph.input[0].name and _is_state(graph, before.name),
    ]
    actions = named.name if (named := _named_actions(graph.output)) else None
    for belong_together in rules:
        free = [item for item in graph.output if item.name not in pairs.values()]
        matches = [
            (before.name, after.name)
            for before in inputs
            for after in free
            if before.name not in pairs and after.name != actions and _may_feed(after, before)
            if belong_together(before, after)
        ]
        ends = [name for match in matches for name in match]
        pairs |= {before: after for before, after in matches if ends.count(before) == ends.count(after) == 1}
    return pairs


def _may_feed(output: ValueInfoProto, fed: ValueInfoProto) -> bool:
    given, wanted = shape_of(output), shape_of(fed)
    if not given:  # An exporter need not state an output's shape.
        return not output.type.tensor_type.HasField("shape")
    return len(given) == len(wanted) and all(a == b or 0 in (a, b) for a, b in zip(given, wanted, strict=True))


def _stem(name: str) -> str:
    """`hidden` for `hidden_in` and `next_hidden`, and `h` for `h0` and `hn`."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"^([hc])n$", r"\1", re.sub(r"\.\d+$", "", name.lower())))
    return "_".join(word for word in words if not _DIRECTION.fullmatch(word)) or name


def _is_state(graph: GraphProto, name: str) -> bool:
    """By its wiring or its name. One that is only called a state may well be an observation."""
    return bool(_slots_fed(graph, name) or _STATE_NAME.search(name.lower()))


def _slots_fed(graph: GraphProto, name: str) -> set[int]:
    """The states that an input starts in recurrent layers: 0 for the hidden one, and 1 for an LSTM's cell."""
    reached, slots = {name}, set()
    for node in graph.node:
        if node.op_type in ("LSTM", "GRU", "RNN"):
            slots |= {slot for slot, fed in enumerate(node.input[5:7]) if fed in reached}
        elif node.op_type in _REARRANGING and node.input[0] in reached:
            reached.update(node.output)
    return slots


def _slots_giving(graph: GraphProto, name: str) -> set[int]:
    """The same for the final states that an output is made of."""
    reached, slots = {name}, set()
    for node in reversed(graph.node):
        if node.op_type in ("LSTM", "GRU", "RNN"):
            slots |= {slot for slot, given in enumerate(node.output[1:3]) if given in reached}
        elif node.op_type in _REARRANGING and reached.intersection(node.output):
            reached.update(node.input)
    return slots


def _give_scores(graph: GraphProto, actions: ValueInfoProto) -> bool:
    """If the actions are the index of a choice, give the scores behind it. True if it was drawn from them."""
    from onnx import TensorProto, helper

    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(actions.name)
    while node is not None and node.op_type in (*_RESHAPING, "Gather"):
        node = makers.get(node.input[0])
    if node is None or node.op_type not in ("ArgMax", "Multinomial"):
        return False
    scores = f"{actions.name}_scores"
    graph.node.append(helper.make_node("Identity", [node.input[0]], [scores]))
    actions.CopyFrom(helper.make_tensor_value_info(scores, TensorProto.FLOAT, None))
    return bool(node.op_type == "Multinomial")


def _remove_noise(graph: GraphProto, path: Path) -> bool:
    """Make each draw of a Gaussian head give its mean, and say whether there was one."""
    from onnx import TensorProto, helper

    draws = [node for node in graph.node if node.op_type in _RANDOM]
    for node in draws:
        if node.op_type not in _GAUSSIAN or any(user.op_type in WEIGHTED for user in _users(graph, node)):
            raise InputError(
                f"{path} samples at random ({node.op_type}), and not by adding noise to a mean action.", DETERMINISTIC
            )
        # onnxruntime aborts on a draw with a scale of zero, so the node becomes a constant of the same shape.
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        shape = f"{node.output[0]}_shape"
        if node.input:
            sizer = helper.make_node("Shape", [node.input[0]], [shape])
        else:
            sizes = helper.make_tensor(shape, TensorProto.INT64, [len(options["shape"])], options["shape"])
            sizer = helper.make_node("Constant", [], [shape], value=sizes)
        mean = helper.make_tensor("mean", options.get("dtype", TensorProto.FLOAT), [1], [options.get("mean", 0.0)])
        node.CopyFrom(helper.make_node("ConstantOfShape", [shape], [node.output[0]], value=mean))
        graph.node.insert(list(graph.node).index(node), sizer)
    return bool(draws)


def _users(graph: GraphProto, source: NodeProto) -> Iterator[NodeProto]:
    """The nodes whose values depend on another's."""
    reached = set(source.output)
    for node in graph.node:
        if reached.intersection(node.input) and node.op_type != "Shape":
            reached.update(node.output)
            yield node


def _prune(graph: GraphProto, outputs: set[str]) -> None:
    _retain(graph.output, lambda item: item.name in outputs)
    if not any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        needed = set(outputs)
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
        _retain(graph.node, lambda node: not needed.isdisjoint(node.output))
        _retain(graph.input, lambda item: item.name in needed)


def _retain(items: MutableSequence[_Item], is_wanted: Callable[[_Item], bool]) -> None:
    for index in reversed(range(len(items))):
        if not is_wanted(items[index]):
            del items[index]
