"""A task in a few lines of torch, whose every score can be worked out by hand. It runs on any device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from stepgauge.protocols import ActionSpace, Array, Observations, Step
from stepgauge.sims import devices
from stepgauge.sims.robot import PhysicalParameter, Robot, Terrain

DT, MASS, FRICTION, GAIN = 0.1, 2.0, 0.5, 4.0
COMMAND = (1.0, 0.5)
JOINTS = ("left_slider", "right_slider")
FORCE_LIMIT, REACH = 3.0, 0.3
TIME_LIMIT, EARLY_END = 12, 9
"""In steps. Every third env ends early."""


class Sliders:
    """The `Env`: masses that slide on a plane. An action is a force, and the reward is the speed along x."""

    action_space = ActionSpace(2, (-10.0, -10.0), (10.0, 10.0))
    step_dt: float | None = DT
    max_episode_length: int | None = TIME_LIMIT
    terms: Sequence[str] = ("stopped", "time_out")
    time_out_terms: Sequence[str] = ("time_out",)
    success_terms: Sequence[str] = ("time_out",)

    def __init__(self, num_envs: int, device: str) -> None:
        self.raw: Any = self
        self.num_envs, self.device = num_envs, device
        self.position, self.velocity, self.force = torch.zeros(3, num_envs, 2, device=device).unbind()
        self.clock, self.earned = torch.zeros(2, num_envs, device=device).unbind()
        self.mass, self.friction, self.gain = (torch.full_like(self.clock, one) for one in (MASS, FRICTION, GAIN))
        self.command = torch.tensor([*COMMAND, 0.0], device=device).expand(num_envs, 3)
        self.kind = torch.arange(num_envs, device=device) % 3
        self._fired: dict[str, Tensor] = {}
        self._before_reset: list[Callable[[], object]] = []

    def reset(self, seed: int) -> Observations:
        return self._restart(torch.ones_like(self.clock, dtype=torch.bool))

    def step(self, actions: Array) -> Step:
        self.force = self.gain[:, None] * actions
        self.velocity += DT * (self.force - self.friction[:, None] * self.velocity) / self.mass[:, None]
        self.position += DT * self.velocity
        self.clock += 1
        reward = self.velocity[:, 0].clone()
        self.earned += reward
        stopped, timed_out = (self.kind == 0) & (self.clock == EARLY_END), self.clock == TIME_LIMIT
        self._fired = {"stopped": stopped, "time_out": timed_out}
        for callback in self._before_reset:
            callback()
        return Step(self._restart(stopped | timed_out), reward, stopped, timed_out)

    def before_reset(self, callback: Callable[[], object]) -> None:
        self._before_reset.append(callback)

    def fired_terms(self) -> Mapping[str, Array]:
        return self._fired

    def episode_metrics(self) -> Mapping[str, Array]:
        return {}

    def native(self, array: Array) -> Array:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def synchronize(self) -> None:
        devices.synchronize(self.device)

    def freeze_curriculum(self) -> None:
        """It has none."""

    def stagger_episodes(self) -> None:
        """It is never trained."""

    def training_log(self) -> Mapping[str, Any]:
        return {}

    def close(self) -> None:
        """It holds only tensors."""

    def _restart(self, done: Tensor) -> Observations:
        for state in (self.position, self.velocity, self.clock[:, None], self.earned[:, None]):
            state.masked_fill_(done[:, None], 0)
        return {"policy": self.command[:, :2] - self.velocity}


class SliderRobot(Robot):
    """Each mass as a robot with two sliding joints and one foot, so that every metric and perturbation applies."""

    def __init__(self, env: Sliders) -> None:
        super().__init__()
        self._env = env

    def reward_sums(self) -> Mapping[str, Tensor]:
        return {"speed": self._env.earned}

    def joint_torque(self) -> Tensor:
        return self._env.force

    def joint_velocity(self) -> Tensor:
        return self._env.velocity

    def joint_position(self) -> Tensor:
        return self._env.position

    def base_velocity(self) -> Tensor:
        return torch.nn.functional.pad(self._env.velocity, (0, 1))

    def ground_velocity(self) -> Tensor:
        return self._env.velocity

    def velocity_command(self) -> Tensor:
        return self._env.command

    def feet(self) -> tuple[Tensor, Tensor]:
        return self._env.velocity[:, None], self._env.mass[:, None] > 0

    def joint_names(self) -> Sequence[str]:
        return JOINTS

    def foot_names(self) -> Sequence[str]:
        return ("foot",)

    def torque_limits(self) -> Tensor:
        return torch.full_like(self._env.force, FORCE_LIMIT)

    def joint_limits(self) -> Tensor:
        reach = torch.full_like(self._env.position, REACH)
        return torch.stack([-reach, reach], dim=2)

    def mass(self) -> Tensor:
        return self._env.mass.clone()

    def friction(self) -> Tensor:
        return self._env.friction.clone()

    def terrain(self) -> Terrain:
        return Terrain(self._env.kind, self._env.kind.clamp(max=1), ("short", "long"))

    def pusher(self) -> Callable[[Tensor], object]:
        return self._env.velocity.add_

    def contact_friction(self) -> Sequence[PhysicalParameter]:
        return [PhysicalParameter.within(lambda: self._env.friction)]

    def base_mass(self) -> PhysicalParameter:
        return PhysicalParameter.within(lambda: self._env.mass)

    def gains(self) -> Sequence[PhysicalParameter]:
        return [PhysicalParameter.within(lambda: self._env.gain)]
