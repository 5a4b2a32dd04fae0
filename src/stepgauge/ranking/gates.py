"""Conditions that a checkpoint must meet to be recommended, such as `full>=0.4`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.ranking.metrics import MOST_MISSING, RankMetric
from stepgauge.results.episodes import Episodes
from stepgauge.stats.clusters import clustered_mean, clustered_rate
from stepgauge.stats.intervals import Estimate

_GATE = re.compile(r"\s*([^<>=\s][^<>=]*?)\s*([<>])=?\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*")


def parse_gate(text: str) -> tuple[str, bool, float]:
    """The metric's name, whether the bound is a floor, and the bound."""
    match = _GATE.fullmatch(text.replace("\u2265", ">=").replace("\u2264", "<="))
    if match is None or math.isinf(float(match[3])):
        raise InputError(
            f"{text!r} is not a gate.", "Write it as 'full>=0.4' or 'depth_limit<=5%', in quotes for the shell's sake."
        )
    name, sign, bound, percent = match.groups()
    return name, sign == ">", float(bound) / (100 if percent else 1)


@dataclass(frozen=True)
class Objection:
    """Why a checkpoint cannot be recommended, in words that follow its name.

    Unless it `is_failure`, more episodes may remove it.
    """

    text: str
    is_failure: bool


@dataclass(frozen=True)
class Gate:
    """A bound on a metric. It must hold in every scenario, and is judged by the safe end of the interval."""

    text: str
    metric: RankMetric
    is_floor: bool
    bound: float

    def __post_init__(self) -> None:
        if self.metric.is_rate and not 0 < self.bound < 1:
            raise InputError(
                f"The gate {self.text!r} is on a rate, whose interval never lies wholly past {self.bound:g}.",
                "Use a bound between 0 and 1, such as 0.4 or 40%.",
            )

    def objections(self, sample: Mapping[str, Episodes], confidence: float = 0.95) -> Iterator[Objection]:
        """One for each scenario whose episodes do not prove that the gate is met."""
        for scenario, episodes in sample.items():
            estimate = self._estimate(episodes, confidence)
            where = f" in {scenario}" if scenario else ""
            if estimate is None:
                yield Objection(f"fails {self.text}{where}: it {self.metric.missing_text(episodes)}", is_failure=True)
            elif not self._allows(estimate.low if self.is_floor else estimate.high):
                is_failure = not self._allows(estimate.value)
                verb = "fails" if is_failure else "has too few episodes to prove"
                yield Objection(f"{verb} {self.text}{where}: {self._describe(episodes)}", is_failure)

    def may_hold(self, episodes: Episodes, confidence: float) -> bool:
        """Whether the hopeful end of the interval meets the gate. With a confidence of 0, whether the value does."""
        estimate = self._estimate(episodes, confidence)
        if estimate is None or np.isnan(estimate.low):
            return confidence > 0
        return self._allows(estimate.high if self.is_floor else estimate.low)

    def _estimate(self, episodes: Episodes, confidence: float) -> Estimate | None:
        """What the gate is judged by. An episode with no value takes the worst one, so this is never shown."""
        values = self.metric.values(episodes)
        if self.metric.is_rate:
            return clustered_rate(np.nan_to_num(values, nan=float(not self.is_floor)), episodes.cluster, confidence)
        if np.isnan(values).mean() > MOST_MISSING:
            return None
        worst = np.nanmin(values) if self.is_floor else np.nanmax(values)
        return clustered_mean(np.nan_to_num(values, nan=worst), episodes.cluster, confidence)

    def _allows(self, value: float) -> bool:
        return value >= self.bound if self.is_floor else value <= self.bound

    def _describe(self, episodes: Episodes) -> str:
        parts = []
        if estimate := self.metric.estimate(episodes):
            value, low, high = map(self.metric.text, (estimate.value, estimate.low, estimate.high))
            parts.append(f"{self.metric.name} is {value} ({low} to {high})")
        if self.metric.missing(episodes):
            parts.append(f"it {self.metric.missing_text(episodes)}, which counts against it")
        return ", and ".join(parts) or "no episode finished"
