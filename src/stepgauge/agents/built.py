"""Policies that only their own classes can run, such as CNNs, and the classes that a file is allowed to name."""

from __future__ import annotations

import contextlib
import importlib
import io
import re
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import InputError
from stepgauge.base.plugins import installed_version
from stepgauge.protocols import Done, PolicyInput

EXPORT_INSTEAD = "Export the policy to ONNX or TorchScript with the code that trained it, and give that file."

_SHIPPED = {
    "mjlab": re.compile(r"mjlab(\.tasks\.[a-z]\w*)?\.rl(\.[a-z]\w*)+"),
    "isaaclab": re.compile(r"(isaaclab_tasks(\.[a-z]\w*)+\.agents|isaaclab_rl\.rsl_rl)(\.[a-z]\w*)+"),
    "rsl-rl-lib": re.compile(r"rsl_rl\.(modules|models)(\.[a-z]\w*)*"),
    "stable-baselines3": re.compile(r"stable_baselines3\.[a-z]\w*\.(policies|torch_layers)"),
    "sb3-contrib": re.compile(r"sb3_contrib(\.common)?\.[a-z]\w*\.policies"),
}
"""By distribution, the modules in which it keeps its networks. No other module is imported on a file's word."""


class BuiltPolicy(LoadedPolicy):
    """A policy whose model is built on the first call, as its class needs the shapes of the observations."""

    _model: Any = None
    _num_envs = 0

    def __call__(self, observations: PolicyInput) -> Tensor:
        inputs = self._inputs(observations)
        try:
            if (num_envs := len(next(_leaves(inputs)))) != self._num_envs:
                self._num_envs = num_envs
                self.reset()
            if self._model is None:
                with contextlib.redirect_stdout(io.StringIO()), torch.random.fork_rng(devices=[]):
                    self._model = self._build(inputs)
            with torch.no_grad():
                actions = self._act(inputs)
        except InputError:
            raise
        except Exception as error:  # A library's or a lab's code may raise anything.
            raise InputError(
                f"{self.origin.path} ({self.description}) does not fit its config or these observations: "
                f"{' '.join(str(error).split())[:400]}",
                f"Use the task, and the version of the library, that it was trained with. Or: {EXPORT_INSTEAD}",
            ) from error
        self.num_actions = actions.shape[-1]
        return actions

    def reset(self, done: Done | None = None) -> None:
        if self._model is not None:
            with torch.inference_mode():  # The state may have been made in that mode, and is changed in place.
                self._clear(None if done is None else self._finished(done, self._num_envs))

    def _inputs(self, observations: PolicyInput) -> Any:
        """The tensor, or the groups of them, that `_build` and `_act` are given."""
        return self.origin.select(observations)

    @abstractmethod
    def _build(self, inputs: Any) -> Any:
        """The model with its weights, on the policy's device and in evaluation mode."""

    @abstractmethod
    def _act(self, inputs: Any) -> Tensor:
        """The (N, actions) deterministic actions of `self._model`."""

    def _clear(self, done: Tensor | None) -> None:
        """Clear the recurrent state where (N,) `done` is true, or everywhere."""


def find_classes(name: str) -> list[type]:
    """The torch module classes that a name in a config may stand for, a lab's own first.

    Nothing is imported but the networks that a simulator or a library ships. A name with no module, as forks of rsl_rl
    write theirs, is looked for among all the classes that have been defined.
    """
    *module, attribute = re.split(r":|\.(?=\w+$)(?<!:)", name, maxsplit=1)
    if not module:
        named = {one for one in _subclasses(torch.nn.Module) if one.__name__ == name}
        current = [one for one in named if getattr(sys.modules.get(one.__module__), name, None) is one]
        own = [one for one in current if not one.__module__.startswith("torch.")]
        return sorted(own, key=lambda one: (one.__module__.startswith("rsl_rl."), one.__module__))
    if any(pattern.fullmatch(module[0]) and installed_version(owner) for owner, pattern in _SHIPPED.items()):
        with contextlib.suppress(ImportError):  # Another release may lack it.
            importlib.import_module(module[0])
    found = reduce(lambda holder, part: getattr(holder, part, None), attribute.split("."), sys.modules.get(module[0]))
    return [found] if isinstance(found, type) and issubclass(found, torch.nn.Module) else []


def import_advice(name: str) -> str:
    """How the user can supply the class of this name."""
    module = re.split(r":|\.(?=\w+$)", name)[0]
    wanted = module if module != name else f"MODULE for the module that defines {name}"
    return f"If you trust that code, give --import {wanted}. Or: {EXPORT_INSTEAD}"


def tensors_of(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """The entries of a state dict that can be hashed as weights."""
    return {key: value for key, value in state.items() if isinstance(value, Tensor)}


def _subclasses(base: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(base)
    for child in children:
        yield child
        yield from _subclasses(child)


def _leaves(inputs: Any) -> Iterator[Tensor]:
    if isinstance(inputs, Tensor):
        yield inputs
    else:
        for part in inputs.values() if isinstance(inputs, Mapping) else inputs:
            yield from _leaves(part)
