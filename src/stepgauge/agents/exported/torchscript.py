"""Exported TorchScript policies. Such a file is a program, so only one that the user names is ever loaded."""

from __future__ import annotations

import copy
import re
import warnings
from contextlib import suppress
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.policy import LoadedPolicy, Origin, hash_weights
from stepgauge.base.errors import InputError
from stepgauge.protocols import Done, PolicyInput

_USUAL_STATE = ("hidden_state", "cell_state")
"""The buffers in which the exporters of Isaac Lab, legged_gym and rsl_rl keep one env's state, which starts at zero."""
_FAILURES = (RuntimeError, IndexError, torch.jit.Error)
_PROBE_ENVS, _PROBE_STEPS = 3, 4


class TorchScriptPolicy(LoadedPolicy):
    """A scripted or traced module from (N, obs) to (N, actions).

    Its state is whichever attributes a call changes. They are widened to hold every env where that gives the same
    actions as a copy of the module for each env. Otherwise the copies are used.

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
        weights = {name: value for name, value in module.state_dict().items() if name not in _USUAL_STATE}
        code = [getattr(part, "code", "") for part in module.modules()]
        super().__init__(origin, hash_weights(weights, code), "TorchScript")
        before_weights = re.split(r"aten::(?:linear|addmm|matmul|mm|lstm|gru|_?conv\w*)\(", program)[0]
        self.scales_input = re.search(r"aten::(sub|div|mul|add|batch_norm)_?\(", before_weights) is not None
        self.is_recurrent = "prim::SetAttr" in program or hasattr(module, _USUAL_STATE[0])
        self._blank = module
        self._assigned = set(re.findall(r'prim::SetAttr\[name="(\w+)"\]', program))
        self._axes: dict[str, int] | None = None
        self._is_examined = False
        self._envs: _Batch | _Copies | None = None

    def __call__(self, observations: PolicyInput) -> Tensor:
        x = self.origin.features(observations, self.num_observations)
        try:
            with torch.inference_mode():
                if not self._is_examined:
                    self._examine(x)
                if self._envs is None or self._envs.count != len(x):
                    blank = self._blank
                    self._envs = _Copies(blank, len(x)) if self._axes is None else _Batch(blank, len(x), self._axes)
                result = self._envs(x)
        except _FAILURES as error:
            raise InputError(
                f"{self.origin.path} fails on observations of shape {tuple(x.shape)}: {_last_line(error)}",
                "Use the task, and the observation settings, that it was trained with.",
            ) from error
        if not isinstance(result, Tensor) or result.shape[:1] != x.shape[:1]:
            raise InputError(f"{self.origin.path} does not give one row of actions for each env.", "Export it again.")
        self.num_observations, self.num_actions = x.shape[1], result.shape[-1]
        return result.clone()

    def reset(self, done: Done | None = None) -> None:
        if self._envs is not None and self.is_recurrent:
            if done is None:
                self._envs = None
            else:
                with torch.inference_mode():
                    self._envs.reset(self._finished(done, self._envs.count))

    def _examine(self, x: Tensor) -> None:
        """Find the state, and the axis of each of its tensors that counts envs."""
        generator = torch.Generator().manual_seed(0)
        probes = torch.randn(_PROBE_STEPS, _PROBE_ENVS, x.shape[1], generator=generator).to(x.device)
        before = _attributes(self._blank)
        used = copy.deepcopy(self._blank)
        for probe in probes:
            used(probe[:1])
        state = [
            name
            for name, value in _attributes(used).items()
            if name.rpartition(".")[2] in self._assigned or not _is_same(value, before[name])
        ]
        self.is_recurrent, self._is_examined = bool(state), True
        if not state:
            self._axes = {}
            return
        for choose in (min, max):  # A history is (envs, steps, size), and an RNN's state (layers, envs, size).
            with suppress(*_FAILURES, ValueError, AttributeError):
                axes = {
                    name: choose(axis for axis in (0, 1) if before[name].shape[axis:][:1] == (1,)) for name in state
                }
                if _agree(_Batch(self._blank, _PROBE_ENVS, axes), _Copies(self._blank, _PROBE_ENVS), probes):
                    self._axes = axes
                    return
        self.notes.append(
            f"This export's state ({', '.join(state)}) fits one env, so each env gets a copy, which is slow."
        )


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

    def __call__(self, x: Tensor) -> Any:
        return self._module(x)

    def reset(self, done: Tensor) -> None:
        for holder, attribute, start, shape in self._state:
            setattr(holder, attribute, torch.where(done.view(shape), start, getattr(holder, attribute)))


class _Copies:
    """A copy of the module for each env."""

    def __init__(self, blank: Any, count: int) -> None:
        self.count, self._blank = count, blank
        self._modules = [copy.deepcopy(blank) for _ in range(count)]

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([module(row).reshape(1, -1) for module, row in zip(self._modules, x[:, None], strict=True)])

    def reset(self, done: Tensor) -> None:
        for env in done.nonzero().flatten().tolist():
            self._modules[env] = copy.deepcopy(self._blank)


def _agree(batch: _Batch, copies: _Copies, probes: Tensor) -> bool:
    for step, probe in enumerate(probes):
        actions, wanted = batch(probe), copies(probe)
        if actions.shape != wanted.shape or not torch.allclose(actions, wanted, rtol=1e-3, atol=1e-4):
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
