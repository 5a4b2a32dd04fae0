"""Exported TorchScript policies. Such a file is a program, so only one that the user names is ever loaded."""

from __future__ import annotations

import copy
import re
import warnings
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.exported.onnx_ports import DETERMINISTIC
from stepgauge.agents.graph import OPSET, OWN_EXPORTER
from stepgauge.agents.policy import LoadedPolicy, Origin, hash_weights
from stepgauge.base.errors import InputError, Refusal
from stepgauge.protocols import Done, PolicyInput

_USUAL_STATE = ("hidden_state", "cell_state")
"""The buffers in which the exporters of Isaac Lab, legged_gym and rsl_rl keep one env's state, which starts at zero."""
_FAILURES = (RuntimeError, IndexError, torch.jit.Error)
_PROBE_ENVS, _PROBE_STEPS = 3, 4
_DRAWS = re.compile(r"aten::(rand\w*|normal|multinomial|bernoulli|uniform|exponential|_sample_dirichlet|dropout)_?\(")
_ACTION_KEYS = ("actions", "action", "mean_actions", "mu", "mus", "mean", "logits")


class TorchScriptPolicy(LoadedPolicy):
    """A scripted or traced module from (N, obs) to (N, actions).

    Its state is whichever attributes a call changes. They are widened to hold every env where that gives the same
    actions as a copy of the module for each env. Otherwise the copies are used. Of several outputs the first is the
    actions, or in a dict the one that is named so.

    Attributes:
        scales_input: Whether it does arithmetic before its first layer of weights, as a normaliser does.
    """

    def __init__(self, origin: Origin) -> None:
        try:
            with warnings.catch_warnings(), torch.inference_mode(False):
                warnings.simplefilter("ignore")  # torch calls TorchScript deprecated, which is not news to act on.
                module: Any = torch.jit.load(str(origin.path), map_location=origin.device).eval()  # type: ignore[no-untyped-call]
                program = str(module.inlined_graph)
                for name in _USUAL_STATE:
                    if isinstance(getattr(module, name, None), Tensor):
                        setattr(module, name, torch.zeros_like(getattr(module, name)))
        except (RuntimeError, ValueError, AttributeError) as error:
            raise InputError(
                f"torch {torch.__version__} cannot load {origin.path}: {_last_line(error)}", "Export it again."
            ) from error
        needed = [argument.name for argument in module.forward.schema.arguments[1:] if not argument.has_default_value()]
        if len(needed) > 1:
            raise InputError(
                f"{origin.path} takes {len(needed)} inputs ({', '.join(needed)}), and TorchScript does not record "
                "their shapes.",
                "Export it to ONNX, which does, or keep any recurrent state in the module's own buffers.",
            )
        weights = {name: value for name, value in module.state_dict().items() if name not in _USUAL_STATE}
        code = [getattr(part, "code", "") for part in module.modules()]
        super().__init__(origin, hash_weights(weights, code), "TorchScript")
        before_weights = re.split(r"aten::(?:linear|addmm|matmul|mm|lstm|gru|_?conv\w*)\(", program)[0]
        self.scales_input = re.search(r"aten::(sub|div|mul|add|batch_norm)_?\(", before_weights) is not None
        self.is_recurrent = "prim::SetAttr" in program or hasattr(module, _USUAL_STATE[0])
        self._blank = module
        self._may_draw = _DRAWS.search(program) is not None
        self._takes_vector = False
        self._assigned = set(re.findall(r'prim::SetAttr\[name="(\w+)"\]', program))
        self._axes: dict[str, int] | None = None
        self._state: list[str] = []
        self._is_examined = False
        self._envs: _Batch | _Copies | None = None

    def __call__(self, observations: PolicyInput) -> Tensor:
        x = self.origin.features(observations, self.num_observations)
        try:
            with torch.inference_mode():
                if not self._is_examined:
                    self._examine(x)
                if self._envs is None or self._envs.count != len(x):
                    self._envs = self._copies(len(x)) if self._axes is None else _Batch(self._blank, len(x), self._axes)
                result = self._envs(x)
        except _FAILURES as error:
            raise InputError(
                f"{self.origin.path} fails on observations of shape {tuple(x.shape)}: {_last_line(error)}",
                "Use the task, and the observation settings, that it was trained with.",
            ) from error
        self.num_observations, self.num_actions = x.shape[1], result.shape[-1]
        return result.to(torch.float32, copy=True)

    def reset(self, done: Done | None = None) -> None:
        if self._envs is not None and self.is_recurrent:
            if done is None:
                self._envs = None
            else:
                with torch.inference_mode():
                    self._envs.reset(self._finished(done, self._envs.count))

    def write_onnx(self, path: Path, num_observations: int) -> None:
        """Convert it for one env. Each tensor of its state becomes an input and an output, which starts from zero."""
        self(torch.zeros(1, num_observations))
        starts = {name: _attributes(self._blank)[name] for name in self._state}
        if odd := [
            name for name, start in starts.items() if not torch.is_tensor(start) or not start.is_floating_point()
        ]:
            raise Refusal(f"{self.origin.path} keeps a state ({odd[0]}) that is not a tensor of floats.", OWN_EXPORTER)
        stems = [f"state{number}" for number in range(len(starts))]
        if set(starts) <= set(_USUAL_STATE):
            starts = {name: starts[name] for name in _USUAL_STATE if name in starts}
            stems = [name[0] for name in starts]
        obs = torch.zeros(num_observations) if self._takes_vector else torch.zeros(1, num_observations)
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")
                torch.onnx.export(
                    _with_open_state(self._blank, obs, starts),
                    (obs, *map(torch.zeros_like, starts.values())),
                    str(path),
                    input_names=["obs", *(f"{stem}_in" for stem in stems)],
                    output_names=["actions", *(f"{stem}_out" for stem in stems)],
                    opset_version=OPSET,
                    dynamo=False,
                )
        except Exception as error:  # The exporter raises a dozen kinds.
            raise Refusal(f"{self.origin.path} cannot be converted to ONNX: {error!s:.300}", OWN_EXPORTER) from error

    def _examine(self, x: Tensor) -> None:
        """Find the state, and the axis of each of its tensors that counts envs."""
        generator = torch.Generator().manual_seed(0)
        probes = torch.randn(_PROBE_STEPS, _PROBE_ENVS, x.shape[1], generator=generator).to(x.device)
        before = _attributes(self._blank)
        used = copy.deepcopy(self._blank)
        try:
            first = _actions(used(probes[0, :1]))
        except _FAILURES as error:
            used, self._takes_vector = (
                copy.deepcopy(self._blank),
                True,
            )  # As one that adds the batch's axis itself does.
            try:
                first = _actions(used(probes[0, 0]))
            except _FAILURES:
                self._takes_vector = False
                raise error from None
        self._require_actions(first, probes)
        for probe in probes[1:]:
            used(probe[0] if self._takes_vector else probe[:1])
        state = [
            name
            for name, value in _attributes(used).items()
            if name.rpartition(".")[2] in self._assigned or not _is_same(value, before[name])
        ]
        self._state, self.is_recurrent, self._is_examined = state, bool(state), True
        for choose in (min, max):  # A history is (envs, steps, size), and an RNN's state (layers, envs, size).
            with suppress(*_FAILURES, ValueError, AttributeError):
                axes = {
                    name: choose(axis for axis in (0, 1) if before[name].shape[axis:][:1] == (1,)) for name in state
                }
                if _agree(_Batch(self._blank, _PROBE_ENVS, axes), self._copies(_PROBE_ENVS), probes):
                    self._axes = axes
                    return
        if state:
            self.notes.append(
                f"This export's state ({', '.join(state)}) fits one env, so each env gets a copy, which is slow."
            )
        else:
            self.notes.append(
                "This export only works on a batch of one, so it is called once for each env, which is slow."
            )

    def _require_actions(self, actions: Tensor | None, probes: Tensor) -> None:
        """Refuse a module whose output is not its deterministic actions."""
        path = self.origin.path
        if actions is None:
            raise InputError(f"{path} gives no tensor that can be its actions.", "Export it with the actions first.")
        if not actions.is_floating_point():
            raise InputError(
                f"{path} gives the index of its choice, and stepgauge needs a score for each.",
                "Export it to ONNX, from which the scores can be read, or give its checkpoint.",
            )
        if self._may_draw:
            rows = probes.flatten(0, 1)
            with torch.random.fork_rng(devices=[rows.device] if rows.is_cuda else []):
                once, again = (_Copies(self._blank, len(rows), True, self._takes_vector)(rows) for _ in range(2))
            if not torch.allclose(once, again, rtol=1e-3, atol=1e-4, equal_nan=True):
                raise InputError(f"{path} samples its actions at random, so no score would repeat.", DETERMINISTIC)

    def _copies(self, count: int) -> _Copies:
        return _Copies(self._blank, count, self.is_recurrent, self._takes_vector)


class _Batch:
    """One module whose state tensors hold every env, each along the axis that `axes` gives for it."""

    def __init__(self, blank: Any, count: int, axes: dict[str, int]) -> None:
        self.count = count
        self._module = copy.deepcopy(blank) if axes else blank
        self._state = []
        for name, axis in axes.items():
            *parents, attribute = name.split(".")
            holder = reduce(getattr, parents, self._module)
            start = getattr(holder, attribute).clone()
            setattr(holder, attribute, start.repeat_interleave(count, dim=axis))
            self._state.append((holder, attribute, start, [-1 if one == axis else 1 for one in range(start.ndim)]))

    def __call__(self, x: Tensor) -> Tensor:
        actions: Tensor = _actions(self._module(x)).reshape(len(x), -1)
        return actions

    def reset(self, done: Tensor) -> None:
        for holder, attribute, start, shape in self._state:
            setattr(holder, attribute, torch.where(done.view(shape), start, getattr(holder, attribute)))


class _Copies:
    """A call for each env, to a copy of its own if the module has state."""

    def __init__(self, blank: Any, count: int, has_state: bool, takes_vector: bool) -> None:
        self.count, self._blank, self._takes_vector = count, blank, takes_vector
        self._modules = [copy.deepcopy(blank) if has_state else blank for _ in range(count)]

    def __call__(self, x: Tensor) -> Tensor:
        rows = x if self._takes_vector else x[:, None]
        return torch.stack([_actions(module(row)).flatten() for module, row in zip(self._modules, rows, strict=True)])

    def reset(self, done: Tensor) -> None:
        for env in done.nonzero().flatten().tolist():
            self._modules[env] = copy.deepcopy(self._blank)


def _actions(output: Any) -> Any:
    """The tensor of actions in what a module returns, or None."""
    if isinstance(output, dict):
        return next((output[key] for key in _ACTION_KEYS if key in output), None)
    if isinstance(output, (tuple, list)) and output:
        return _actions(output[0])
    return output if isinstance(output, Tensor) else None


def _with_open_state(blank: Any, obs: Tensor, starts: dict[str, Tensor]) -> Any:
    """A module from observations and a state to actions and the next state. The state is counted from its start."""
    output, picked = copy.deepcopy(blank)(obs), ""
    while not isinstance(output, Tensor):
        key = next(key for key in _ACTION_KEYS if key in output) if isinstance(output, dict) else 0
        output, picked = output[key], f"{picked}[{key!r}]"
    holder = torch.nn.Module()
    holder.policy = copy.deepcopy(blank)
    for number, start in enumerate(starts.values()):
        holder.register_buffer(f"start{number}", start.clone())
    module = torch.jit.script(holder)
    arguments = "".join(f", state{number}: Tensor" for number in range(len(starts)))
    lines = [
        f"def forward(self, obs: Tensor{arguments}):",
        *(f"self.policy.{name} = state{number} + self.start{number}" for number, name in enumerate(starts)),
        f"actions = self.policy(obs){picked}",
        "return actions, "
        + ", ".join(f"self.policy.{name} - self.start{number}" for number, name in enumerate(starts)),
    ]
    module.define("\n    ".join(lines) + "\n")
    return module


def _agree(batch: _Batch, copies: _Copies, probes: Tensor) -> bool:
    for step, probe in enumerate(probes):
        actions, wanted = batch(probe), copies(probe)
        if actions.shape != wanted.shape or not torch.allclose(actions, wanted, rtol=1e-3, atol=1e-4, equal_nan=True):
            return False
        for envs in (batch, copies):
            envs.reset(torch.arange(len(probe), device=probe.device) == step - 1)
    return True


def _attributes(module: Any) -> dict[str, Any]:
    """Every attribute of a module and its submodules by its dotted name. `state_dict` has only the registered ones."""
    found = torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]  # type: ignore[attr-defined]
    return {name: value for name, value in found if not isinstance(value, torch.ScriptObject)}


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
    if isinstance(a, dict) and isinstance(b, dict):
        return _is_same(list(a.items()), list(b.items()))
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return type(a) is type(b) and repr(a) == repr(b)


def _last_line(error: BaseException) -> str:
    """TorchScript puts its own traceback before the reason."""
    return str(error).strip().rpartition("\n")[2]
