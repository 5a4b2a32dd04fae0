"""A quantity over time, in bounded memory however long the run."""

from __future__ import annotations

import math
from typing import NamedTuple

CAPACITY = 256


class Point(NamedTuple):
    """Consecutive samples as one: the time of the last, and their mean, peak and total weight."""

    time: float
    mean: float
    peak: float
    weight: float

    def merged(self, later: Point) -> Point:
        weight = self.weight + later.weight
        mean = self.mean + (later.mean - self.mean) * later.weight / weight
        return Point(later.time, mean, max(self.peak, later.peak), weight)


class SampleSeries:
    """Exact statistics of every sample, and at most `capacity` points that span the whole run.

    When the points run out, neighbours merge in pairs. Each keeps its peak, so a spike is never averaged away.
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        self.points: list[Point] = []
        self.n = 0
        self.mean = 0.0
        self.peak = -math.inf
        self._capacity = max(2, capacity - capacity % 2)
        self._samples_per_point = 1
        self._weight = 0.0
        self._squares = 0.0

    def add(self, time: float, value: float, weight: float = 1.0) -> None:
        """Add a sample. One that averages over a stretch of time takes that stretch as its weight."""
        point = Point(time, value, value, weight)
        if self.n == self._capacity * self._samples_per_point:
            self.points = [a.merged(b) for a, b in zip(self.points[::2], self.points[1::2], strict=True)]
            self._samples_per_point *= 2
        if self.n % self._samples_per_point:
            self.points[-1] = self.points[-1].merged(point)
        else:
            self.points.append(point)

        self._weight += weight
        deviation = value - self.mean
        self.mean += deviation * weight / self._weight
        self._squares += weight * deviation * (value - self.mean)
        self.peak = max(self.peak, value)
        self.n += 1

    @property
    def std(self) -> float:
        """The sample standard deviation, or 0 for a single sample."""
        return math.sqrt(max(0.0, self._squares) / self._weight * self.n / (self.n - 1)) if self.n > 1 else 0.0

    def to_samples(self, name: str, scale: float = 1.0) -> dict[str, list[float]]:
        """The points as a `Result`'s samples: `<name>/time` in seconds, `<name>/mean` and `<name>/peak`."""
        points = list(self.points)
        return {
            f"{name}/time": [round(point.time, 3) for point in points],
            f"{name}/mean": [round(point.mean * scale, 4) for point in points],
            f"{name}/peak": [round(point.peak * scale, 4) for point in points],
        }
