"""The velocity that the base reaches under a held command."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from stepgauge.evaluation.metrics.base import Columns
from stepgauge.protocols import Env
from stepgauge.results.commands import AXES
from stepgauge.results.episodes import ACHIEVED, METRIC
from stepgauge.results.tracking import SETTLING_S
from stepgauge.sims.robot import Robot, Unavailable


class AchievedVelocity:
    """The `StepMetric` of the base's mean velocity after `SETTLING_S`, or after half of a shorter episode.

    How long an episode lasts is not known as it starts. So each env keeps the running sum of its velocity at each of
    its first steps, and every step works out the mean as if it were the last.

    Raises:
        Unavailable: The base's velocity or the length of a step is not known.
    """

    def __init__(self, env: Env, robot: Robot) -> None:
        robot.base_velocity()
        if not env.step_dt:
            raise Unavailable("the task does not say how long a step is")
        self.signals = {METRIC + ACHIEVED + axis: "last" for axis in AXES}
        self._robot, self._settling = robot, round(SETTLING_S / env.step_dt)
        self._envs = torch.arange(env.num_envs, device=env.device)
        self._steps = torch.zeros_like(self._envs)
        self._sum = torch.zeros(env.num_envs, 3, dtype=torch.float64, device=env.device)
        # Row n has the sum over n steps. A spare row takes those of the later steps.
        self._early_sums = self._sum.new_zeros(self._settling + 2, env.num_envs, 3)

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        self._steps = self._steps.masked_fill(is_first, 0) + 1
        self._sum = self._sum.masked_fill(is_first[:, None], 0) + self._robot.base_velocity()
        self._early_sums[self._steps.clamp(max=self._settling + 1), self._envs] = self._sum
        left_out = (self._steps // 2).clamp(max=self._settling)
        return [(self._sum - self._early_sums[left_out, self._envs]).T / (self._steps - left_out)]

    def columns(self, totals: Columns) -> Columns:
        return {name: totals[name] for name in self.signals}
