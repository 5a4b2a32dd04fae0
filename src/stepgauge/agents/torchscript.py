"""Exported TorchScript policies. Such a file is a program, so only one that the user names is ever loaded."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.policy import LoadedPolicy, Origin, hash_weights
from stepgauge.base.errors import InputError

_STATE = ("hidden_state", "cell_state")
"""The (layers, 1, size) buffers in which the exporters of Isaac Lab, legged_gym and rsl_rl keep one env's state."""


class TorchScriptPolicy(LoadedPolicy):
    """A scripted or traced module from (N, obs) to (N, actions)."""

    def __init__(self, origin: Origin) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch calls TorchScript deprecated, which is not news to act on.
                module: Any = torch.jit.load(str(origin.path), map_location=origin.device).eval()  # type: ignore[no-untyped-call]
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"torch {torch.__version__} cannot load {origin.path}: {_last_line(error)}", "Export it again."
            ) from error
        weights = {name: value for name, value in module.state_dict().items() if name not in _STATE}
        code = [getattr(part, "code", "") for part in module.modules()]
        super().__init__(origin, hash_weights(weights, code), "TorchScript")
        self._module = module
        self._carried = [name for name in _STATE if hasattr(module, name)]
        self._num_envs = 0
        self.is_recurrent = bool(self._carried)

    def __call__(self, observations: Any) -> Tensor:
        x = self.origin.features(observations, self.num_observations)
        if len(x) != self._num_envs:
            self._num_envs = len(x)
            for name in self._carried:
                layers, _, size = getattr(self._module, name).shape
                setattr(self._module, name, x.new_zeros(layers, len(x), size))
        try:
            with torch.inference_mode():
                result = self._module(x)
        except (RuntimeError, torch.jit.Error) as error:
            raise InputError(
                f"{self.origin.path} fails on observations of shape {tuple(x.shape)}: {_last_line(error)}",
                "Use the task, and the observation settings, that it was trained with.",
            ) from error
        if not isinstance(result, Tensor) or result.shape[:1] != x.shape[:1]:
            raise InputError(f"{self.origin.path} does not give one row of actions for each env.", "Export it again.")
        self.num_observations, self.num_actions = x.shape[1], result.shape[-1]
        return result.clone()

    def reset(self, done: Any = None) -> None:
        if done is None or not self._num_envs:
            self._num_envs = 0
            return
        for name in self._carried:
            mask = self._finished(done, self._num_envs)[None, :, None]
            setattr(self._module, name, getattr(self._module, name).masked_fill(mask, 0))


def _last_line(error: BaseException) -> str:
    """TorchScript puts its own traceback before the reason."""
    return str(error).strip().rpartition("\n")[2]
