"""The seam for per-episode metrics, and the running totals that they share.

A metric gives (N,) signals on the simulator's device at every step. Each signal is reduced over an episode there,
and only the finished totals are copied to the host, where the metric turns them into an episode's columns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Columns = Mapping[str, NDArray[np.float64]]

REDUCTIONS = ("mean", "sum", "max", "min", "first", "last")
_KEPT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "max": torch.maximum,
    "min": torch.minimum,
    "first": lambda before, now: before,
    "last": lambda before, now: now,
}


class StepMetric(Protocol):
    """Something measured on every step, before the envs that finish are reset."""

    @property
    def signals(self) -> Mapping[str, str]:
        """Each signal's name, which no other metric may use, and which of `REDUCTIONS` turns it into one number."""

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        """The signals in order, as (N,) or several to a (rows, N) tensor, without waiting for the device.

        `is_first` marks an episode's first step.
        """

    def columns(self, totals: Columns) -> Columns:
        """The episode table's columns, such as `metric/power`, from the reduced signals. NaN means no value."""


class Totals:
    """Every signal of some metrics, reduced over each env's current episode."""

    def __init__(self, metrics: Sequence[StepMetric], num_envs: int, device: Any) -> None:
        self._metrics = metrics
        how = {name: reduction for metric in metrics for name, reduction in metric.signals.items()}
        self.names = tuple(how)
        self._is = {
            reduction: torch.tensor([one == reduction for one in how.values()], device=device)[:, None]
            for reduction in REDUCTIONS
        }
        self._others = [reduction for reduction in _KEPT if reduction in how.values()]
        self._values = torch.zeros(len(how), num_envs, dtype=torch.float64, device=device)
        self._count = torch.zeros(num_envs, dtype=torch.float64, device=device)

    def add(self, actions: Tensor, skipped: Tensor | None = None) -> None:
        """Measure one step, except in the `skipped` envs."""
        is_first = self._count == 0
        signals = [signal for metric in self._metrics for signal in metric.measure(actions, is_first)]
        now = torch.vstack(signals).to(torch.float64)
        values = self._values + now
        for reduction in self._others:
            values = torch.where(self._is[reduction], _KEPT[reduction](self._values, now), values)
        values = torch.where(is_first, now, values)
        self._values = values if skipped is None else torch.where(skipped, self._values, values)
        self._count += 1 if skipped is None else ~skipped

    def reduced(self) -> Tensor:
        """(signals, N) for the episodes so far. NaN where no step has been measured."""
        values = torch.where(self._is["mean"], self._values / self._count, self._values)
        return values.masked_fill(self._count == 0, torch.nan)

    def reset(self, done: Tensor) -> None:
        self._count.masked_fill_(done, 0)

    def columns(self, totals: Columns) -> dict[str, NDArray[np.float64]]:
        with np.errstate(all="ignore"):
            return {name: values for metric in self._metrics for name, values in metric.columns(totals).items()}
