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
from stepgauge.sims.learner import agent_for, ppo_config, seed_of
from stepgauge.sims.other_versions import version_mismatch
from stepgauge.sims.overrides import apply_overrides, parse_overrides, set_value
from stepgauge.sims.registry import import_modules
from stepgauge.sims.seeding import seed_everything

_DEFAULT_NUM_ENVS = 64
_MODE, _OWN, _LOOP = "vectorization_mode", "vector_entry_point", "sync"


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
        module, _, name = request.task.rpartition(":")
        with phase("python_imports"):
            import_modules([*request.imports, *filter(None, [module])])
            known = self.tasks()
        if name not in known:
            raise InputError(f"Gymnasium has no env {name!r}.", did_you_mean(name, known))
        with phase("task_config"):
            return GymnasiumTask(request)


class GymnasiumTask:
    """The `Task` of a Gymnasium env.

    Attributes:
        benchmark_settings: What a benchmark's result records besides the request, so that unlike ones never compare.
        whitelist_name: The default whitelist of `bench startup`, which depends on how the env is vectorised.
    """

    notes: Sequence[str] = ()
    incidental_settings: Sequence[str] = ("seed", "num_envs", "device")

    def __init__(self, request: TaskRequest) -> None:
        import gymnasium

        self.name = request.task  # With its `module:` prefix, which is how a run finds the env again.
        self._spec = gymnasium.spec(request.task.rpartition(":")[2])
        self._render = request.render
        overrides = parse_overrides(request.overrides)
        modes = [one for one in overrides if (one.section, one.key) == ("env", (_MODE,))]
        overrides = [one for one in overrides if one not in modes]
        self._mode = _vectorization(self._spec, modes[-1].text if modes else None)
        self.benchmark_settings = {_MODE: self._mode}
        self.whitelist_name = "gymnasium" if self._mode == "sync" else f"gymnasium_{self._mode}"
        self._defaults = _constructor_arguments(self._spec, self._mode)
        # Only a vector version can keep its envs on a GPU, and it then usually takes the device as an argument.
        self._placement = (
            {"device": devices.choose_device(request.device)}
            if request.device and self._mode == _OWN and "device" in self._defaults
            else {}
        )
        if not self._placement:
            devices.cpu_only(request.device, "Gymnasium")
        limit = self._defaults.pop("max_episode_steps", None) if self._mode == _OWN else None
        self._settings = {
            **copy.deepcopy(self._defaults),
            "max_episode_steps": self._spec.max_episode_steps or limit,
            "num_envs": _DEFAULT_NUM_ENVS,
        }
        ppo = ppo_config(
            self._spec.name.lower(),
            max_iterations=100,
            save_interval=10,
            num_steps_per_env=32,
            hidden_dims=[64, 64],
            use_clipped_value_loss=False,
        )
        self._agent = agent_for(request, ppo)
        apply_overrides(self._settings, overrides, "env")
        apply_overrides(self._agent, overrides, "agent")
        self._settings["num_envs"] = request.num_envs or self._settings["num_envs"]
        self.seed: int = (seed_of(self._agent) or 0) if request.seed is None else request.seed
        words = ("obs", "action", "decimation", "frame_skip")
        self.policy_settings: Sequence[str] = [
            key for key in self._defaults if key == "dt" or (any(w in key for w in words) and "obstacle" not in key)
        ]

    def config(self) -> dict[str, Any]:
        # The loop is left unsaid, as in the first release, so that its saved evaluations still match.
        return {**self._settings, **({_MODE: _OWN} if self._mode == _OWN else {}), "seed": self.seed}

    def set(self, key: Sequence[str], value: Any) -> None:
        set_value(self._settings, key, value)

    def agent_config(self) -> dict[str, Any]:
        return copy.deepcopy(self._agent)

    def make_env(self, phase: PhaseTimer = untimed) -> Env:
        from stepgauge.sims.gymnasium.env import make_env

        changed = {
            key: self._settings[key] for key, default in self._defaults.items() if self._settings[key] != default
        }
        if self._render:
            changed["render_mode"] = "rgb_array"
        with phase("env_creation"):
            seed_everything(self.seed)
            sizes = self._settings["num_envs"], self._settings["max_episode_steps"]
            return make_env(self._spec.id, *sizes, changed | self._placement, own_vector=self._mode == _OWN)


def _vectorization(spec: Any, asked: str | None) -> str:
    """Gymnasium cannot put the wrappers of a registration around a vector version, so those take the loop."""
    possible = [_OWN] * (spec.vector_entry_point is not None and not spec.additional_wrappers)
    possible += [_LOOP] * (spec.entry_point is not None)
    if not possible or asked not in (None, *possible):
        raise InputError(
            f"{spec.id} cannot be vectorized with {_MODE}={asked or _OWN}.",
            f"Give --{_MODE} {' or '.join(possible)}." if possible else "Register it with an entry_point.",
        )
    return asked or possible[0]


def _constructor_arguments(spec: Any, mode: str) -> dict[str, Any]:
    """The arguments that have a plain value by default or from the registration."""
    from gymnasium.error import DependencyNotInstalled

    entry_point = spec.vector_entry_point if mode == _OWN else spec.entry_point
    try:
        constructor = plugins.load(entry_point) if isinstance(entry_point, str) else entry_point
    except (DependencyNotInstalled, ModuleNotFoundError) as error:
        missing = InputError(f"{spec.id} needs a package that is not installed: {error}")
        raise version_mismatch(spec.id, error) or missing from error
    parameters = inspect.signature(constructor).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    arguments = {}
    for name, value in {**defaults, **spec.kwargs}.items():
        with suppress(TypeError):
            arguments[name] = value if isinstance(value, float) else plain(value)
    for name in ("render_mode", *["num_envs"] * (mode == _OWN)):
        arguments.pop(name, None)
    return arguments
