"""The policy inside a LEAPP export of Isaac Lab 3.

Such a graph runs from the robot's state to its joint targets. The task computes observations and targets itself, with
its noise and its randomisation, so the graph is cut down to the part between the two.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from stepgauge.agents.exported.onnx_ports import WEIGHTED
from stepgauge.agents.weights import section
from stepgauge.base.errors import InputError
from stepgauge.runs.folder import read_config

_STATE_NAMES = (("h_in", "h_out"), ("c_in", "c_out"))


def cut_out_policy(model: Any, path: Path, description: Path) -> Any:
    """The model from its joined observations, `obs`, to its network's output, `actions`, with any recurrent state."""
    from onnx import shape_inference, utils

    flows = section(read_config(description), "pipeline", "feedback_flow")
    fed = {str(targets[0]).rpartition("/")[2]: source.rpartition("/")[2] for source, targets in flows.items()}
    state = sorted(name for name in fed if name.startswith("actor_state"))[:2]
    graph = model.graph
    makers = {output: node for node in graph.node for output in node.output}
    robot = {item.name for item in graph.input} - {item.name for item in graph.initializer} - set(state)
    last = next((node for node in reversed(graph.node) if node.op_type == "Gemm"), None)
    joins = [node.output[0] for node in graph.node if node.op_type == "Concat"]
    # The observations are the first joined tensor through which everything about the robot reaches the network.
    observations = next((name for name in joins if last and not _sources(last.output[0], makers, name) & robot), None)
    if last is None or observations is None:
        raise InputError(
            f"{path} is a LEAPP export in which no one tensor holds all the observations.",
            "Give the checkpoint that it was exported from.",
        )
    actions = last.output[0]
    actions = next((node.output[0] for node in graph.node if node.op_type == "Tanh" and actions in node.input), actions)
    names = {observations: "obs", actions: "actions"}
    for name, (before, after) in zip(state, _STATE_NAMES, strict=False):
        names |= {name: before, fed[name]: after}
    extractor = utils.Extractor(shape_inference.infer_shapes(model))
    policy = extractor.extract_model([observations, *state], [actions, *(fed[name] for name in state)])
    _rename(policy.graph, names)
    return policy


def scales_input(graph: Any, inputs: Collection[str]) -> bool:
    """Whether a graph does arithmetic on its inputs before its first layer of weights, as a normaliser does."""
    reached = set(inputs)
    for node in graph.node:
        if reached.intersection(node.input) and node.op_type not in WEIGHTED:
            if node.op_type in ("Sub", "Div", "Add", "Mul", "BatchNormalization"):
                return True
            reached.update(node.output if node.op_type != "Shape" else ())
    return False


def _sources(name: str, makers: Mapping[str, Any], stop: str) -> set[str]:
    """Every tensor that one is computed from, without looking behind `stop`."""
    waiting, seen = [name], set()
    while waiting:
        if (current := waiting.pop()) not in seen and current != stop:
            seen.add(current)
            waiting += makers[current].input if current in makers else ()
    return seen


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    taken = {new: f"{new}_before_the_cut" for new in names.values()}
    renamed = {**taken, **names}
    for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.name = renamed.get(item.name, item.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
