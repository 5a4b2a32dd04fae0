"""Policies that only their own classes can run, such as CNNs, built by the installed rsl_rl from the run's config."""

from __future__ import annotations

import contextlib
import importlib
import io
import re
import sys
from collections.abc import Mapping
from functools import reduce
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.layouts import NOISE, Actor
from stepgauge.agents.policy import LoadedPolicy, Origin, hash_weights
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import dumps
from stepgauge.base.plugins import installed_version, require

EXPORT_INSTEAD = "Export the policy to ONNX or TorchScript with the code that trained it, and give that file."

_SHIPPED = {
    "mjlab": re.compile(r"mjlab(\.tasks\.[a-z]\w*)?\.rl(\.[a-z]\w*)+"),
    "isaaclab": re.compile(r"(isaaclab_tasks(\.[a-z]\w*)+\.agents|isaaclab_rl\.rsl_rl)(\.[a-z]\w*)+"),
}
"""By distribution, the modules in which a simulator keeps its networks. No other is imported on a file's word."""


class LibraryPolicy(LoadedPolicy):
    """An actor of rsl_rl 4 or later. It is built on the first call, as its class needs the observations' shapes."""

    def __init__(self, origin: Origin, actor: Actor, settings: Mapping[str, Any]) -> None:
        acting = {
            key: value for key, value in actor.weights.items() if torch.is_tensor(value) and not NOISE.fullmatch(key)
        }
        description = f"{settings.get('class_name')}, built by rsl_rl {installed_version('rsl-rl-lib')}"
        super().__init__(origin, hash_weights(acting, dumps(settings)), description)
        self._actor = actor
        self._arguments = self._with_classes({"class_name": "MLPModel", **settings})
        self.is_recurrent = bool(getattr(self._arguments["class_name"], "is_recurrent", False))
        self.num_actions = next((len(value) for key, value in actor.weights.items() if NOISE.fullmatch(key)), None)
        self._model: Any = None
        self._num_envs = 0

    def __call__(self, observations: Any) -> Tensor:
        from tensordict import TensorDict

        groups = self.origin.select(observations)
        batch = TensorDict(groups, batch_size=[len(next(iter(groups.values())))])
        if self._model is None:
            self._model = self._build(batch, list(groups))
        if len(batch) != self._num_envs:
            self._num_envs = len(batch)
            self.reset()
        try:
            with torch.no_grad():
                actions: Tensor = self._model(batch)
        except (RuntimeError, KeyError) as error:
            raise self._misfit(error) from error
        self.num_actions = actions.shape[-1]
        return actions

    def reset(self, done: Any = None) -> None:
        if self._model is not None:
            with torch.inference_mode():  # The state may have been made in that mode, and is changed in place.
                self._model.reset(None if done is None else self._finished(done, self._num_envs))

    def _build(self, batch: Any, groups: list[str]) -> Any:
        import inspect

        arguments = dict(self._arguments)
        model_class = arguments.pop("class_name")
        accepted = inspect.signature(model_class).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            # Configs carry fields for other model classes too. A weight that one of them implied would fail below.
            arguments = {name: value for name, value in arguments.items() if name in accepted}
        role = self._actor.role
        failure: Exception = ValueError("the number of actions is unknown")
        for num_actions in self._action_counts():
            try:
                with contextlib.redirect_stdout(io.StringIO()), torch.random.fork_rng(devices=[]):
                    model = model_class(batch, {role: groups}, role, num_actions, **_copied(arguments))
                model.load_state_dict(self._actor.weights, strict=True)
            except (RuntimeError, ValueError, TypeError, KeyError) as error:
                failure = error
            else:
                return model.to(self.origin.device).eval()
        raise self._misfit(failure) from failure

    def _action_counts(self) -> list[int]:
        """Without saved noise, the last layer has one or two outputs for each action, and only one count will load."""
        if self.num_actions:
            return [self.num_actions]
        widths = [len(value) for key, value in self._actor.weights.items() if re.fullmatch(r"mlp\..*bias", key)]
        return [widths[-1] // 2, widths[-1]][widths[-1] % 2 :] if widths else []

    def _with_classes(self, section: Any) -> Any:
        """Resolve each `class_name` here, since rsl_rl would import and call whatever a config names."""
        if isinstance(section, list):
            return [self._with_classes(item) for item in section]
        if not isinstance(section, Mapping):
            return section
        return {
            key: self._find_class(str(value)) if key == "class_name" else self._with_classes(value)
            for key, value in section.items()
        }

    def _find_class(self, name: str) -> type:
        found = imported_class(name)
        if found is None:
            module = re.split(r":|\.(?=\w+$)", name)[0]
            hint = f"If you trust that code, give --import {module}. " if module != name else ""
            raise InputError(
                f"{self.origin.path} is a {name}, which is not a model class of the installed rsl_rl "
                "or of an imported module.",
                hint + EXPORT_INSTEAD,
            )
        return found

    def _misfit(self, error: Exception) -> InputError:
        return InputError(
            f"{self.origin.path} ({self.description}) does not fit its config or these observations: "
            f"{' '.join(str(error).split())[:400]}",
            f"Use the task and the rsl_rl that it was trained with. Or: {EXPORT_INSTEAD}",
        )


def imported_class(name: str) -> type | None:
    """The torch module class of that name, from rsl_rl, a simulator's own networks or an imported module."""
    homes = [require(f"rsl_rl.{part}", "rl", f"A {name} policy") for part in ("modules", "models")]
    *module, attribute = re.split(r":|\.(?=\w+$)(?<!:)", name, maxsplit=1)
    for home in [_trusted_module(module[0])] if module else homes:
        found = reduce(lambda holder, part: getattr(holder, part, None), attribute.split("."), home)
        if isinstance(found, type) and issubclass(found, torch.nn.Module):
            return found
    return None


def _trusted_module(name: str) -> ModuleType | None:
    if any(pattern.fullmatch(name) and installed_version(simulator) for simulator, pattern in _SHIPPED.items()):
        with contextlib.suppress(ImportError):  # Another release of the simulator may lack it.
            importlib.import_module(name)
    return sys.modules.get(name)


def _copied(value: Any) -> Any:
    """Constructors pop keys from the sections that they are given."""
    return {key: _copied(item) for key, item in value.items()} if isinstance(value, dict) else value
