"""Any `Env` as the `VecEnv` that rsl_rl trains on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict

from stepgauge.protocols import Env, Observations


class TrainingEnv:
    """Hands rsl_rl tensors of its own, since it keeps them across steps and simulators reuse theirs."""

    def __init__(self, env: Env, config: Mapping[str, Any], seed: int, clip_actions: float | None) -> None:
        self.num_envs = env.num_envs
        self.num_actions = env.action_space.size
        self.max_episode_length = env.max_episode_length
        self.device = env.device
        self.cfg = dict(config)
        self._env = env
        self._clip = clip_actions
        # In a finite-horizon task the time limit is a true end, so no value is bootstrapped past it.
        self._bootstraps = not config.get("is_finite_horizon", False)
        self._observations = self._as_tensors(env.reset(seed))

    @property
    def unwrapped(self) -> Any:
        """The simulator's own env, where symmetry functions and curiosity rewards look for it."""
        return self._env.raw

    def get_observations(self) -> TensorDict:
        return self._observations

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        if self._clip is not None:
            actions = actions.clamp(-self._clip, self._clip)
        if self._env.action_space.discrete:
            actions = actions.argmax(dim=-1)
        step = self._env.step(self._env.native(actions))
        self._observations = self._as_tensors(step.observations)
        terminated, truncated = torch.as_tensor(step.terminated), torch.as_tensor(step.truncated)
        extras: dict[str, Any] = {"time_outs": truncated & ~terminated} if self._bootstraps else {}
        if log := self._env.training_log():
            extras["log"] = dict(log)
        reward = torch.as_tensor(step.reward).to(torch.float32, copy=True)
        return self._observations, reward, (terminated | truncated).long(), extras

    def _as_tensors(self, observations: Observations) -> TensorDict:
        return TensorDict(dict(observations), batch_size=[self.num_envs]).clone()
