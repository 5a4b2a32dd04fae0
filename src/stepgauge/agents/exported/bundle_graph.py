"""An ONNX or TorchScript export as a bundle's graph: `obs` to `actions`, for any batch size, in one file."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, compose, helper, numpy_helper
from torch import Tensor

from stepgauge.agents.exported.onnx_policy import OnnxPolicy, PolicyGraph
from stepgauge.agents.exported.policy import ProcessedPolicy
from stepgauge.agents.exported.torchscript import TorchScriptPolicy
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import Refusal

_OLDEST_OPSET = 9
_INNER = "policy/"
_NAMED_STATE = ("h_in", "c_in")


def write_exported_graph(
    policy: OnnxPolicy | TorchScriptPolicy | ProcessedPolicy, groups: Mapping[str, Sequence[int]], path: Path
) -> dict[str, list[int | None]]:
    """Wrap an export in all that its run does around it. The arguments and the result are those of `write_graph`."""
    inner: LoadedPolicy = policy.graph if isinstance(policy, ProcessedPolicy) else policy
    steps = policy.steps if isinstance(policy, ProcessedPolicy) else {}
    size = sum(map(math.prod, groups.values()))
    if isinstance(inner, TorchScriptPolicy):
        with tempfile.TemporaryDirectory() as folder:
            inner.write_onnx(converted := Path(folder, "policy.onnx"), size)
            inner = OnnxPolicy(replace(inner.origin, path=converted))
    assert isinstance(inner, OnnxPolicy)
    graph = inner.graph
    if max(entry.version for entry in graph.model.opset_import if entry.domain in ("", "ai.onnx")) < _OLDEST_OPSET:
        raise Refusal(f"{policy.origin.path} has an opset older than {_OLDEST_OPSET}.", "Export it with a newer one.")

    outer = _Nodes("bundle/")
    names = list(graph.state)
    if not set(names) <= set(_NAMED_STATE):
        names = [f"state{number}_in" for number in range(len(names))]
    feed = dict(zip(graph.state, names, strict=True))
    prepared = _prepared(outer, steps, "obs")
    for name, columns in inner.input_columns(groups).items():
        taken = outer.add("Gather", prepared, outer.constant(columns, np.int64), axis=1)
        feed[name] = outer.reshaped(taken, [-1, *graph.shapes[name][1:]])
    actions, *carried = _run_together(outer, graph, feed) if graph.is_batched else _run_each(outer, graph, feed)
    actions = _bounded(outer, steps, outer.reshaped(actions, [-1, graph.num_actions]), policy.clip_actions)

    state = {name: graph.batch_shape(own, None) for own, name in zip(graph.state, names, strict=True)}
    inputs = {"obs": [None, size], **state}
    outputs = {"actions": [None, graph.num_actions], **{name.replace("_in", "_out"): state[name] for name in state}}
    for value, name in zip((actions, *carried), outputs, strict=True):
        outer.nodes.append(helper.make_node("Identity", [value], [name]))
    model = helper.make_model(
        outer.as_graph(inputs, outputs),
        opset_imports=graph.model.opset_import,
        ir_version=max(4, graph.model.ir_version),
        functions=graph.model.functions,
    )
    onnx.save(model, path)
    return state


class _Nodes:
    """A graph that is being built. Each method gives the name of the value that it adds."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._prefix = prefix

    def add(self, operator: str, *inputs: str, **attributes: int) -> str:
        name = f"{self._prefix}{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"{self._prefix}constant_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", value, self.constant(shape, np.int64))

    def clipped(self, value: str, low: ArrayLike, high: ArrayLike) -> str:
        return self.add("Min", self.add("Max", value, self.constant(low)), self.constant(high))

    def as_graph(
        self, inputs: Mapping[str, Sequence[int | None]], outputs: Mapping[str, Sequence[int | None]]
    ) -> onnx.GraphProto:
        """With these float32 ends, by name. None is the size of the batch."""
        ends = [
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, [size or "batch" for size in shape])
                for name, shape in shapes.items()
            ]
            for shapes in (inputs, outputs)
        ]
        return helper.make_graph(self.nodes, self._prefix.rstrip("/"), ends[0], ends[1], self.weights)


def _run_together(nodes: _Nodes, graph: PolicyGraph, feed: Mapping[str, str]) -> list[str]:
    """Add the policy's own nodes, fed with these values. Gives its actions and its next state."""
    inner = compose.add_prefix_graph(graph.model.graph, _INNER)
    for item in inner.input:
        value = feed[item.name.removeprefix(_INNER)]
        nodes.nodes.append(helper.make_node("Cast", [value], [item.name], to=item.type.tensor_type.elem_type))
    nodes.nodes += inner.node
    nodes.weights += inner.initializer
    return [nodes.add("Cast", _INNER + name, to=TensorProto.FLOAT) for name in (graph.actions, *graph.state.values())]


def _run_each(nodes: _Nodes, graph: PolicyGraph, feed: Mapping[str, str]) -> list[str]:
    """The same for a policy whose batch size is written in. A `Scan` runs it once for each env."""
    body, axes = _Nodes("each/"), graph.axes
    of_one_env = {name: [size for size in graph.batch_shape(name, None) if size] for name in feed}
    declared = {item.name: len(item.type.tensor_type.shape.dim) for item in graph.model.graph.input}
    own_feed = {}
    for name in feed:
        own_feed[name] = f"each/{name}"
        if declared[name] > 1:
            alone = body.reshaped(own_feed[name], [size or 1 for size in graph.batch_shape(name, None)])
            full = [size or graph.envs for size in graph.batch_shape(name, None)]
            own_feed[name] = body.add("Expand", alone, body.constant(full, np.int64))
    actions, *carried = _run_together(body, graph, own_feed)
    first = body.constant(0, np.int64)
    outputs = {body.add("Gather", body.reshaped(actions, [graph.envs, -1]), first, axis=0): [graph.num_actions]}
    for name, value in zip(graph.state, carried, strict=True):
        whole = body.reshaped(value, [size or graph.envs for size in graph.batch_shape(name, None)])
        outputs[body.add("Gather", whole, first, axis=axes[name])] = of_one_env[name]
    results = [f"bundle/scanned_{number}" for number in range(len(outputs))]
    scan = helper.make_node(
        "Scan",
        list(feed.values()),
        results,
        body=body.as_graph({f"each/{name}": of_one_env[name] for name in feed}, outputs),
        num_scan_inputs=len(feed),
        scan_input_axes=[axes[name] for name in feed],
        scan_output_axes=[0, *(axes[name] for name in graph.state)],
    )
    nodes.nodes.append(scan)
    return results


def _prepared(nodes: _Nodes, steps: Mapping[str, Tensor], value: str) -> str:
    """What `network.prepare` does."""
    if "input_limit" in steps:
        value = nodes.clipped(value, -steps["input_limit"], steps["input_limit"])
    if "mean" in steps:
        value = nodes.add(
            "Div", nodes.add("Sub", value, nodes.constant(steps["mean"])), nodes.constant(steps["divisor"])
        )
    if "normalised_limit" in steps:
        value = nodes.clipped(value, -steps["normalised_limit"], steps["normalised_limit"])
    return value


def _bounded(nodes: _Nodes, steps: Mapping[str, Tensor], value: str, clip: float | None) -> str:
    """What `ProcessedPolicy` does to actions, and then the env's wrapper."""
    if "scale" in steps:
        value = nodes.add(
            "Add", nodes.add("Mul", value, nodes.constant(steps["scale"])), nodes.constant(steps["offset"])
        )
    if "low" in steps:
        value = nodes.clipped(value, steps["low"], steps["high"])
    if "gain" in steps:
        value = nodes.add("Mul", value, nodes.constant(steps["gain"]))
    return value if clip is None else nodes.clipped(value, -clip, clip)
