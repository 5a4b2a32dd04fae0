"""Gymnasium's registry as a simulator. An env's settings are its constructor's arguments."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.jsontext import plain
from stepgauge.protocols import Env, PhaseTimer, Task, TaskRequest, untimed
from stepgauge.sims import devices
from stepgauge.sims.learner import ppo_config
from stepgauge.sims.overrides import apply_overrides, parse_overrides, set_value
from stepgauge.sims.registry import import_modules
from stepgauge.sims.seeding import seed_everything

_DEFAULT_NUM_ENVS = 64


class GymnasiumSimulator:
    """The `Simulator` for any registered Gymnasium env that is not Isaac Lab's."""

    name = "gymnasium"
    extensions: Mapping[str, str] = {
        "viewer": "stepgauge.sims.gymnasium.viewer:open_viewer",
        "handover": "stepgauge.sims.gymnasium.handover:open_handover",
    }

    def version(self) -> str | None:
        return plugins.installed_version("gymnasium")

    def tasks(self) -> list[str]:
        registry = plugins.require("gymnasium", "sim", "A Gymnasium task").registry
        return sorted(name for name, spec in registry.items() if "env_cfg_entry_point" not in spec.kwargs)

    def load_task(self, request: TaskRequest, phase: PhaseTimer = untimed) -> Task:
        devices.cpu_only(request.device, "Gymnasium")
        module, _, name = request.task.rpartition(":")
        with phase("python_imports"):
            import_modules([*request.imports, *filter(None, [module])])
            known = self.tasks()
        if name not in known:
            raise InputError(f"Gymnasium has no env {name!r}.", did_you_mean(name, known))
        with phase("task_config"):
            return GymnasiumTask(request)


class GymnasiumTask:
    """The `Task` of a Gymnasium env."""

    notes: Sequence[str] = ()
    incidental_settings: Sequence[str] = ("seed", "num_envs")

    def __init__(self, request: TaskRequest) -> None:
        import gymnasium

        self.name = request.task  # With its `module:` prefix, which is how a run finds the env again.
        self._spec = gymnasium.spec(request.task.rpartition(":")[2])
        self._render = request.render
        self._defaults = _constructor_arguments(self._spec)
        self._settings = {
            **copy.deepcopy(self._defaults),
            "max_episode_steps": self._spec.max_episode_steps,
            "num_envs": _DEFAULT_NUM_ENVS,
        }
        self._agent = ppo_config(
            self._spec.name.lower(),
            max_iterations=100,
            save_interval=10,
            num_steps_per_env=32,
            hidden_dims=[64, 64],
            use_clipped_value_loss=False,
        )
        overrides = parse_overrides(request.overrides)
        apply_overrides(self._settings, overrides, "env")
        apply_overrides(self._agent, overrides, "agent")
        self._settings["num_envs"] = request.num_envs or self._settings["num_envs"]
        self.seed: int = self._agent["seed"] if request.seed is None else request.seed
        words = ("obs", "action", "decimation", "frame_skip")
        self.policy_settings: Sequence[str] = [
            key for key in self._defaults if key == "dt" or (any(w in key for w in words) and "obstacle" not in key)
        ]

    def config(self) -> dict[str, Any]:
        return {**self._settings, "seed": self.seed}

    def set(self, key: Sequence[str], value: Any) -> None:
        set_value(self._settings, key, value)

    def agent_config(self) -> dict[str, Any]:
        return copy.deepcopy(self._agent)

    def make_env(self, phase: PhaseTimer = untimed) -> Env:
        from stepgauge.sims.gymnasium.env import GymnasiumEnv

        changed = {
            key: self._settings[key] for key, default in self._defaults.items() if self._settings[key] != default
        }
        if self._render:
            changed["render_mode"] = "rgb_array"
        with phase("env_creation"):
            seed_everything(self.seed)
            return GymnasiumEnv(self._spec.id, self._settings["num_envs"], self._settings["max_episode_steps"], changed)


def _constructor_arguments(spec: Any) -> dict[str, Any]:
    """The arguments that have a plain value by default or from the registration."""
    from gymnasium.error import DependencyNotInstalled

    try:
        constructor = plugins.load(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    except (DependencyNotInstalled, ModuleNotFoundError) as error:
        raise InputError(f"{spec.id} needs a package that is not installed: {error}") from error
    parameters = inspect.signature(constructor).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    arguments = {}
    for name, value in {**defaults, **spec.kwargs}.items():
        with suppress(TypeError):
            arguments[name] = value if isinstance(value, float) else plain(value)
    arguments.pop("render_mode", None)
    return arguments
