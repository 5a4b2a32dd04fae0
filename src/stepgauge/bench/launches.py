"""The saved results of one benchmark's launches, read together."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepgauge.results.measurements import SingleMeasurement, StatisticalMeasurement
from stepgauge.results.result import Result
from stepgauge.stats.intervals import Estimate, mean_interval
from stepgauge.stats.ratios import geometric_interval


@dataclass
class Launches:
    """One `Result` for each fresh process.

    Attributes:
        results: In the order that they ran, without their raw samples. Each has its `path`.
        files: What the back ends wrote for all of them.
    """

    results: list[Result] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    @property
    def last(self) -> Result:
        return self.results[-1]

    @property
    def warnings(self) -> list[str]:
        """Without repeats. One that only some launches gave names them."""
        given_by: dict[str, list[str]] = {}
        for number, result in enumerate(self.results, 1):
            for text in result.warnings:
                given_by.setdefault(text, []).append(str(number))
        return [
            text if len(numbers) >= len(self.results) else f"Launch {', '.join(numbers)}: {text}"
            for text, numbers in given_by.items()
        ]

    def values(self, phase_name: str, name: str) -> list[float]:
        """A measurement's value, or its mean, in each launch that has it. One that failed counts only if all did."""
        results = [result for result in self.results if result.complete] or self.results
        phases = (phase for result in results for phase in result.phases if phase.phase_name == phase_name)
        found = []
        for item in (phase.get_measurement(name) for phase in phases):
            if isinstance(item, (SingleMeasurement, StatisticalMeasurement)):
                found.append(item.value if isinstance(item, SingleMeasurement) else item.mean)
        return [value for value in found if value is not None]

    def mean(self, phase_name: str, name: str, scale: float = 1.0) -> float | None:
        """The geometric mean of a time or a size over the launches, as `suite` and `compare` quote it."""
        estimate = self.across(phase_name, name, scale)
        return estimate.value if estimate else None

    def average(self, phase_name: str, name: str) -> float | None:
        """The arithmetic mean, for what does not vary by factors: a reward, a utilisation."""
        values = self.values(phase_name, name)
        return statistics.fmean(values) if values else None

    def across(self, phase_name: str, name: str, scale: float = 1.0) -> Estimate | None:
        """`mean` with its interval, each launch being one sample. One launch leaves the interval open."""
        return _positive_mean(value * scale for value in self.values(phase_name, name))

    def rate(self, key: str = "env_steps_per_s") -> Estimate | None:
        """A rate, with the interval across launches if there are several, and otherwise the one within the launch."""
        rates = [rate for result in self.results if (rate := Estimate.from_json(result.data.get(key)))]
        return rates[0] if len(rates) == 1 else _positive_mean(rate.value for rate in rates)

    def to_json(self) -> dict[str, Any]:
        """The keys that every `bench` command prints."""
        return {
            "settings": self.last.settings,
            "physics": self.last.data.get("physics"),
            "launches": len(self.results),
            "unavailable": self.last.data.get("unavailable", {}),
            "warnings": self.warnings,
            "result": self.last.path,
            "results": [result.path for result in self.results],
            "files": self.files,
        }


def _positive_mean(values: Iterable[float]) -> Estimate | None:
    """Geometric, unless a value is zero, as that of a phase which a simulator lacks."""
    sample = list(values)
    if all(value > 0 for value in sample):
        return geometric_interval(sample)
    estimate = mean_interval(sample)
    return replace(estimate, low=max(0.0, estimate.low)) if estimate and len(sample) > 1 else estimate
