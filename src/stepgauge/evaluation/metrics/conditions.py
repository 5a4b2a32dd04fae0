"""What a task says that each episode met, such as the strength of the soil."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from stepgauge.evaluation.metrics.base import Columns
from stepgauge.results.episodes import FACTOR
from stepgauge.sims.abilities import TellsConditions


class TaskConditions:
    """The `StepMetric` that makes each of them a factor of the breakdown."""

    def __init__(self, env: TellsConditions) -> None:
        self._env = env
        self.signals = {FACTOR + name: "first" for name in env.episode_conditions()}

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        return [torch.as_tensor(values, device=actions.device) for values in self._env.episode_conditions().values()]

    def columns(self, totals: Columns) -> Columns:
        return {name: totals[name] for name in self.signals}
