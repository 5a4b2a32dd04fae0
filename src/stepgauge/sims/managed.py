"""What Isaac Lab and mjlab have in common: torch envs built from managers, and configs made of objects."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import yaml

from stepgauge.base.yamlfile import parse_yaml
from stepgauge.protocols import ActionSpace, Array, Observations, Step
from stepgauge.sims import devices

_SUCCESS_NAME = re.compile(r"(^|_)success$|^success_")


def as_saved(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's dict as it reads back from the `params/*.yaml` that these simulators write."""
    dumper = getattr(yaml, "CDumper", yaml.Dumper)
    data: dict[str, Any] = parse_yaml(yaml.dump(config, Dumper=dumper, sort_keys=False), "the task's config")
    return data


class ManagedEnv:
    """The `Env` of a manager-based or direct env.

    Args:
        env: The env, wrapped or not.
        close_simulator: Called after the env is closed.
    """

    def __init__(self, env: Any, close_simulator: Callable[[], object] = lambda: None) -> None:
        self._env = env
        self._close_simulator = close_simulator
        self.raw = raw = env.unwrapped
        self.num_envs: int = raw.num_envs
        self.device = str(raw.device)
        self.step_dt: float | None = raw.step_dt
        self.max_episode_length: int | None = int(raw.max_episode_length)
        self.action_space = _action_space(raw.single_action_space)
        self._terminations = getattr(raw, "termination_manager", None)
        if self._terminations is None:
            names, limits = ["terminated", "time_out"], ["time_out"]
        else:
            names = list(self._terminations.active_terms)
            limits = [name for name in names if self._terminations.get_term_cfg(name).time_out]
        self.terms: Sequence[str] = sorted(names, key=limits.__contains__)
        self.time_out_terms: Sequence[str] = limits
        self.success_terms: Sequence[str] = [name for name in names if _SUCCESS_NAME.search(name)]
        self._extras: Mapping[str, Any] = {}
        self._was_reset = False
        self._frozen_at: int | None = None

    def reset(self, seed: int) -> Observations:
        if self._frozen_at is not None:
            self.raw.common_step_counter = self._frozen_at
        if not self._was_reset:  # The first reset is unlike all later ones, and would be an easier test.
            self._env.reset(seed=seed)
            self._was_reset = True
        observations: Observations = self._env.reset(seed=seed)[0]
        return observations

    def step(self, actions: Array) -> Step:
        observations, reward, terminated, truncated, self._extras = self._env.step(
            actions[:, None] if self.action_space.discrete else actions
        )
        return Step(observations, reward, terminated, truncated)

    def fired_terms(self) -> Mapping[str, Array]:
        # Not from extras["log"], which holds shares of all envs and goes stale between resets.
        if self._terminations is None:
            return {"terminated": self.raw.reset_terminated, "time_out": self.raw.reset_time_outs}
        return {name: self._terminations.get_term(name) for name in self.terms}

    def episode_metrics(self) -> Mapping[str, Array]:
        metrics: Mapping[str, Array] = self._extras.get("episode_metrics", {})
        return metrics

    def native(self, array: Array) -> Array:
        import torch

        return torch.as_tensor(array, dtype=None if self.action_space.discrete else torch.float32, device=self.device)

    def synchronize(self) -> None:
        devices.synchronize(self.device)

    def freeze_curriculum(self) -> None:
        # The step counter still runs within a rollout, since terms key their caches on it. Each reset rewinds it.
        self._frozen_at = self.raw.common_step_counter
        if manager := getattr(self.raw, "curriculum_manager", None):
            manager.compute = _do_nothing
        for terrain in (getattr(self.raw.scene, "terrain", None), getattr(self.raw, "_terrain", None)):
            if hasattr(terrain, "update_env_origins"):  # Direct envs promote and demote by calling it themselves.
                setattr(terrain, "update_env_origins", _do_nothing)  # noqa: B010

    def stagger_episodes(self) -> None:
        import torch

        self.raw.episode_length_buf = torch.randint_like(self.raw.episode_length_buf, int(self.raw.max_episode_length))

    def training_log(self) -> Mapping[str, Any]:
        return dict(self._extras.get("log", {}))

    def close(self) -> None:
        try:
            self._env.close()
        finally:
            self._close_simulator()


def _do_nothing(*args: object, **kwargs: object) -> None:
    pass


def _action_space(space: Any) -> ActionSpace:
    import numpy as np

    if hasattr(space, "n"):
        return ActionSpace(int(space.n), discrete=True)
    low, high = (
        np.broadcast_to(getattr(space, end, default), space.shape).ravel().tolist()
        for end, default in (("low", -math.inf), ("high", math.inf))
    )
    return ActionSpace(len(low), low, high)
