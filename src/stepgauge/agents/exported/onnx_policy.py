"""Exported ONNX policies, run on a whole batch although the export fixed the batch at one."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.agents.checkpoint import COPY_AGAIN
from stepgauge.agents.exported.leapp import cut_out_policy, scales_input
from stepgauge.agents.policy import LoadedPolicy, Origin
from stepgauge.base.errors import InputError
from stepgauge.base.plugins import require
from stepgauge.protocols import Done, PolicyInput
from stepgauge.runs.layout import leapp_description

Arrays = dict[str, NDArray[Any]]

_STATE = {"h_in": "h_out", "c_in": "c_out"}
"""Recurrent inputs, each (layers, N, size), and the outputs that feed them on the next step."""


def read_onnx(path: Path) -> Any:
    """An ONNX model with its weights, which may lie in a second file beside it."""
    onnx = require("onnx", "onnx", "Reading an ONNX file")
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:
        raise InputError(
            f"{path} is cut short, damaged, or without its data file ({str(error)[:200]}).", COPY_AGAIN
        ) from error
    if not (model.graph.input and model.graph.output and model.opset_import):
        raise InputError(f"{path} is cut short, or not an ONNX model.", COPY_AGAIN)
    return model


class OnnxPolicy(LoadedPolicy):
    """An export of Isaac Lab, mjlab or rsl_rl: observations first, actions first, and optional recurrent state.

    Attributes:
        scales_input: Whether it does arithmetic before its first layer of weights, as a normaliser does.
    """

    def __init__(self, origin: Origin) -> None:
        model = read_onnx(origin.path)
        super().__init__(origin, hashlib.sha256(model.graph.SerializeToString()).hexdigest(), "ONNX")
        if description := leapp_description(origin.path):
            model = cut_out_policy(model, origin.path, description)
            self.description = "LEAPP"
            self.notes.append(
                "Only the policy in a LEAPP export is run. The task computes the observations and the joint targets."
            )
        graph = model.graph
        _keep_what_acts(graph)
        self._shapes = {item.name: _shape(item) for item in graph.input}
        self._outputs = [item.name for item in graph.output]
        self._observed = [name for name in self._shapes if name not in _STATE]
        self._carried = [name for name in self._shapes if name in _STATE]
        sized = all(len(shape) >= 2 and all(shape[1:]) for shape in map(self._shapes.get, self._observed) if shape)
        if not self._observed or not sized or any(_STATE[name] not in self._outputs for name in self._carried):
            raise InputError(
                f"{origin.path} has the inputs {self._shapes} and the outputs {self._outputs}, unlike a policy.",
                "Export it with (1, features) observations, and any state as h_in and h_out, c_in and c_out.",
            )
        self.is_recurrent = bool(self._carried)
        self.scales_input = scales_input(graph, self._observed)
        if len(self._observed) == 1:
            self.num_observations = int(np.prod(self._shapes[self._observed[0]][1:]))
        self._state: Arrays = {}
        self._single = self._open(model)
        self._batched: Any = None
        self._try_batching(model)
        if origin.device.type != "cpu" and self._single.get_providers() == ["CPUExecutionProvider"]:
            self.notes.append("This onnxruntime has no CUDA, so the policy runs on the CPU. Install onnxruntime-gpu.")

    def __call__(self, observations: PolicyInput) -> Tensor:
        feed = {name: tensor.cpu().numpy() for name, tensor in self._inputs(observations).items()}
        num_envs = len(feed[self._observed[0]])
        if any(state.shape[1] != num_envs for state in self._state.values()):
            self._state = {}
        feed |= self._state or {name: np.zeros(self._batch_shape(name, num_envs), np.float32) for name in self._carried}
        results = self._run(feed) if self._batched else self._run_each(feed, num_envs)
        self._state = {name: results[_STATE[name]] for name in self._carried}
        return torch.from_numpy(results[self._outputs[0]]).to(self.origin.device)

    def reset(self, done: Done | None = None) -> None:
        if done is None:
            self._state = {}
            return
        for state in self._state.values():
            state[:, self._finished(done, state.shape[1]).cpu().numpy()] = 0

    def _inputs(self, observations: PolicyInput) -> dict[str, Tensor]:
        """An input named after a group, as a camera's is, takes that group. The first other one takes the rest."""
        if len(self._observed) == 1:
            flat = self.origin.features(observations, self.num_observations)
            return {self._observed[0]: flat.reshape(self._batch_shape(self._observed[0], len(flat)))}
        groups = self.origin.select(observations)
        inputs = {name: groups.pop(name) for name in self._observed if name in groups}
        if groups and (unnamed := [name for name in self._observed if name not in inputs]):
            inputs[unnamed[0]] = torch.cat([group.flatten(1) for group in groups.values()], dim=1)
        for name in self._observed:
            if name not in inputs or list(inputs[name].shape[1:]) != self._shapes[name][1:]:
                raise InputError(
                    f"{self.origin.path} needs an input {name!r} of shape {self._shapes[name]}, which the task lacks.",
                    "Use the task that it was trained on.",
                )
        return inputs

    def _batch_shape(self, name: str, num_envs: int) -> list[int]:
        shape = list(self._shapes[name])
        shape[_batch_axis(name)] = num_envs
        return shape

    def _run(self, feed: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._batched.run(self._outputs, feed), strict=True))

    def _run_each(self, feed: Arrays, num_envs: int) -> Arrays:
        rows = [
            self._single.run(
                self._outputs, {name: array.take([env], _batch_axis(name)) for name, array in feed.items()}
            )
            for env in range(num_envs)
        ]
        columns = zip(self._outputs, zip(*rows, strict=True), strict=True)
        return {name: np.concatenate(column, _batch_axis(name)) for name, column in columns}

    def _try_batching(self, model: Any) -> None:
        """Free the batch dimension, and keep the result only if it agrees with the export run one env at a time."""
        random = np.random.default_rng(0)
        try:
            probe = {name: random.standard_normal(self._batch_shape(name, 3), np.float32) for name in self._shapes}
            expected = self._run_each(probe, 3)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(
                f"{self.origin.path} does not run on float observations: {error}", "Export it again."
            ) from error
        actions = expected[self._outputs[0]]
        self.num_actions = actions.shape[-1] if actions.ndim > 1 else None
        try:
            _free_batch(model.graph)
            self._batched = self._open(model)
            results = self._run(probe)
            for name, wanted in expected.items():
                np.testing.assert_allclose(results[name], wanted, rtol=1e-3, atol=1e-3)
                np.testing.assert_equal(results[name].shape, wanted.shape)
        except Exception:
            self._batched = None
            self.notes.append(
                "This export only works on a batch of one, so it is called once for each env, which is slow."
            )

    def _open(self, model: Any) -> Any:
        runtime = require("onnxruntime", "onnx", "Running an ONNX policy")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The simulator needs those cores.
        providers: list[Any] = ["CPUExecutionProvider"]
        if self.origin.device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": self.origin.device.index or 0}))
        try:
            return runtime.InferenceSession(model.SerializeToString(), options, providers=providers)
        except Exception as error:
            raise InputError(
                f"onnxruntime cannot load {self.origin.path}: {error}", "Upgrade onnxruntime, or export it again."
            ) from error


def _shape(value: Any) -> list[int]:
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]


def _batch_axis(name: str) -> int:
    return 1 if name in _STATE or name in _STATE.values() else 0


def _keep_what_acts(graph: Any) -> None:
    """Drop what the actions do not depend on, such as the reference motion that tracking exports look up by time."""
    names = [item.name for item in graph.output]
    needed = {"actions" if "actions" in names else next(name for name in names if name not in _STATE.values())}
    needed |= set(_STATE.values())
    _retain(graph.output, lambda item: item.name in needed)
    if not any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
        _retain(graph.node, lambda node: needed.intersection(node.output))
        _retain(graph.input, lambda item: item.name in needed)
    weights = {item.name for item in graph.initializer}
    _retain(graph.input, lambda item: item.name not in weights)
    graph.output.sort(key=lambda item: item.name in _STATE.values())


def _retain(items: Any, wanted: Any) -> None:
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def _free_batch(graph: Any) -> None:
    from onnx import numpy_helper

    del graph.value_info[:]
    for item in (*graph.input, *graph.output):
        item.type.tensor_type.shape.dim[_batch_axis(item.name)].dim_param = "envs"
    # Newer exporters write the batch of one into each Reshape's target as well.
    targets = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for item in graph.initializer:
        if item.name in targets and 1 in (shape := numpy_helper.to_array(item).tolist()):
            if -1 in shape:
                continue
            shape[1 if len(shape) > 2 and shape[1] == 1 else shape.index(1)] = -1
            item.CopyFrom(numpy_helper.from_array(np.array(shape, np.int64), item.name))
