"""Exported ONNX policies, run on a whole batch although the export fixed the batch at one."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.agents.exported.leapp import cut_out_policy, scales_input
from stepgauge.agents.exported.onnx_episode import number_type, read_onnx
from stepgauge.agents.exported.onnx_ports import DETERMINISTIC, reduce_to_policy, shape_of
from stepgauge.agents.policy import LoadedPolicy, Origin
from stepgauge.base.errors import InputError
from stepgauge.base.plugins import require
from stepgauge.protocols import Done, PolicyInput
from stepgauge.runs.layout import leapp_description

if TYPE_CHECKING:
    from onnx import ModelProto

Arrays = dict[str, NDArray[Any]]
_Step = tuple[NDArray[Any], Arrays]
"""The (envs, actions) actions, and the next value of each recurrent input."""

_PROBE_ENVS = 3


@dataclass(frozen=True)
class PolicyGraph:
    """An export that has been cut down to its deterministic actions and its state.

    Attributes:
        actions: The output that acts.
        state: For each recurrent input, the output that feeds it on the next step.
        shapes, axes: Each input's shape with an axis for envs, and which axis that is.
        is_batched: Whether the model takes any number of envs.
        envs: Otherwise, the number that is written into it.
    """

    model: ModelProto
    actions: str
    num_actions: int
    state: Mapping[str, str]
    shapes: Mapping[str, Sequence[int]]
    axes: Mapping[str, int]
    is_batched: bool
    envs: int

    def batch_shape(self, name: str, envs: int | None) -> list[int | None]:
        """An input's shape for this many envs."""
        return [envs if axis == self.axes[name] else size for axis, size in enumerate(self.shapes[name])]


class OnnxPolicy(LoadedPolicy):
    """A graph from observations to actions, with any recurrent state kept for each env.

    Attributes:
        graph: What is run.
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
        ports = reduce_to_policy(graph, origin.path)
        self.notes += ports.notes
        self._observed, self._actions, self._carried = ports.observations, ports.actions, ports.state
        self._outputs = [ports.actions, *ports.state.values()]
        self._declared = {item.name: shape_of(item) for item in graph.input}
        self._types = {item.name: number_type(item) for item in graph.input}
        # A graph that was traced on one env's vector has no axis for envs.
        self._shapes = {name: [1, *shape] if len(shape) == 1 else shape for name, shape in self._declared.items()}
        sized = all(shape and all(self._batch_shape(name, 1)) for name, shape in self._shapes.items())
        if not self._observed or not sized:
            raise InputError(
                f"{origin.path} has the inputs {self._declared}, unlike a policy.",
                "Export it with (1, features) observations, and with no open size but the number of envs.",
            )
        self._traced_envs = self._shapes[self._observed[0]][0] or 1
        self.is_recurrent = bool(self._carried)
        self.scales_input = scales_input(graph, self._observed)
        if len(self._observed) == 1:
            self.num_observations = int(np.prod(self._shapes[self._observed[0]][1:]))
        self._state: Arrays = {}
        self._single = self._open(model)
        self._batched: Any = None
        self._try_batching(freed := copy.deepcopy(model))
        axes, is_batched = {name: self._axis(name) for name in self._shapes}, self._batched is not None
        self.graph = PolicyGraph(
            model=freed if is_batched else model,
            actions=ports.actions,
            num_actions=self.num_actions or 0,
            state=ports.state,
            shapes=self._shapes,
            axes=axes,
            is_batched=is_batched,
            envs=self._traced_envs,
        )
        if origin.device.type != "cpu" and self._single.get_providers() == ["CPUExecutionProvider"]:
            self.notes.append("This onnxruntime has no CUDA, so the policy runs on the CPU. Install onnxruntime-gpu.")

    def __call__(self, observations: PolicyInput) -> Tensor:
        feed = {name: tensor.cpu().numpy() for name, tensor in self._inputs(observations).items()}
        num_envs = len(feed[self._observed[0]])
        if any(state.shape[self._axis(name)] != num_envs for name, state in self._state.items()):
            self._state = {}
        feed |= self._state or {name: np.zeros(self._batch_shape(name, num_envs), np.float32) for name in self._carried}
        actions, self._state = self._run(feed) if self._batched else self._run_each(feed)
        return torch.from_numpy(actions).to(self.origin.device, torch.float32)

    def reset(self, done: Done | None = None) -> None:
        if done is None:
            self._state = {}
            return
        for name, state in self._state.items():
            by_env = state.swapaxes(0, self._axis(name))
            by_env[self._finished(done, len(by_env)).cpu().numpy()] = 0

    def input_columns(self, groups: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
        """Which columns each input takes, if observation groups of these shapes are flattened and joined."""
        sizes = [math.prod(shape) for shape in groups.values()]
        parts = zip(groups.items(), torch.split(torch.arange(sum(sizes)), sizes), strict=True)
        inputs = self._inputs({name: columns.reshape(1, *shape) for (name, shape), columns in parts})
        return {name: columns.flatten().long().tolist() for name, columns in inputs.items()}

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

    def _axis(self, name: str) -> int:
        """The axis of an input that counts envs. An RNN's state is (layers, envs, size), and a history is not."""
        shape = self._shapes[name]
        envs = self._shapes[self._observed[0]][:1] if self._observed else []
        return int(name in self._carried and len(shape) == 3 and shape[0] != 0 and shape[1] in (0, 1, *envs))

    def _batch_shape(self, name: str, num_envs: int) -> list[int]:
        shape = list(self._shapes[name])
        shape[self._axis(name)] = num_envs
        return shape

    def _call(self, session: Any, feed: Arrays) -> _Step:
        num_envs = len(feed[self._observed[0]])
        typed = {name: array.astype(self._types[name], copy=False) for name, array in feed.items()}
        typed = {name: array[0] if len(self._declared[name]) == 1 else array for name, array in typed.items()}
        actions, *state = session.run(self._outputs, typed)
        next_state = zip(self._carried, state, strict=True)
        return actions.reshape(num_envs, -1), {name: array.reshape(feed[name].shape) for name, array in next_state}

    def _run(self, feed: Arrays) -> _Step:
        return self._call(self._batched, feed)

    def _run_each(self, feed: Arrays) -> _Step:
        """A call for each env, whose inputs are repeated to fill the batch that the graph was traced on."""
        steps = [
            self._call(
                self._single,
                {name: array.take([env] * self._traced_envs, self._axis(name)) for name, array in feed.items()},
            )
            for env in range(len(feed[self._observed[0]]))
        ]
        state = {
            name: np.concatenate([own[name].take([0], self._axis(name)) for _, own in steps], self._axis(name))
            for name in self._carried
        }
        return np.concatenate([actions[:1] for actions, _ in steps]), state

    def _try_batching(self, model: Any) -> None:
        """Free the batch dimension, and keep the result only if it agrees with the export run one env at a time."""
        random, path = np.random.default_rng(0), self.origin.path
        probe = {
            name: random.standard_normal(self._batch_shape(name, _PROBE_ENVS), np.float32) for name in self._shapes
        }
        try:
            (actions, state), (again, _) = self._run_each(probe), self._run_each(probe)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(f"{path} does not run on float observations: {error}", "Export it again.") from error
        if actions.dtype.kind != "f":
            raise InputError(
                f"{path} gives whole numbers, and not as the best of a score for each choice.",
                "Export the scores, or give its checkpoint.",
            )
        if not np.allclose(actions, again, rtol=1e-3, atol=1e-3, equal_nan=True):
            raise InputError(f"{path} is random: it gives other actions for the same observations.", DETERMINISTIC)
        self.num_actions = actions.shape[-1]
        try:
            _free_batch(model.graph, {name: self._axis(name) for name in self._shapes}, self._traced_envs)
            self._batched = self._open(model)
            together, next_state = self._run(probe)
            for given, wanted in zip((together, *next_state.values()), (actions, *state.values()), strict=True):
                np.testing.assert_equal(given.shape, wanted.shape)
                np.testing.assert_allclose(given, wanted, rtol=1e-3, atol=1e-3)
        except Exception:
            self._batched = None
            size = "one" if self._traced_envs == 1 else self._traced_envs
            self.notes.append(
                f"This export only works on a batch of {size}, so it is called once for each env, which is slow."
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


def _free_batch(graph: Any, axes: dict[str, int], traced_envs: int) -> None:
    from onnx import numpy_helper

    del graph.value_info[:]
    for item in graph.input:
        item.type.tensor_type.shape.dim[axes[item.name]].dim_param = "envs"
    for item in graph.output:
        item.type.tensor_type.ClearField("shape")
    # Newer exporters write the batch of one into each Reshape's target as well.
    targets = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for item in graph.initializer:
        if item.name in targets and traced_envs in (shape := numpy_helper.to_array(item).tolist()):
            if -1 in shape:
                continue
            shape[1 if len(shape) > 2 and shape[1] == traced_envs else shape.index(traced_envs)] = -1
            item.CopyFrom(numpy_helper.from_array(np.array(shape, np.int64), item.name))
