"""Ratios between two sets of launches. Speed varies by factors, so everything is done on logarithms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepgauge.stats.intervals import Estimate, mean_interval, t_quantile

LEAST_SPREAD = 0.001
"""Launches that agree more closely than this do so by rounding or by luck."""


@dataclass(frozen=True)
class Noise:
    """The standard deviation of one launch's logarithm, and the degrees of freedom behind it."""

    spread: float
    degrees: float


@dataclass(frozen=True)
class LogRatio:
    """The logarithm of a ratio of geometric means. Its standard `error` is infinite when the noise is unknown."""

    value: float
    error: float
    degrees: float

    def estimate(self) -> Estimate:
        """The ratio itself, with its 95% interval."""
        half = t_quantile(0.975, self.degrees) * self.error
        return Estimate(*(_exp(self.value + offset) for offset in (0.0, -half, half)))

    def p_above(self, bound: float) -> float:
        """The one-sided p-value for the claim that the true value is above `bound`."""
        from scipy.special import stdtr

        return float(stdtr(self.degrees, (bound - self.value) / self.error))

    def __neg__(self) -> LogRatio:
        return LogRatio(-self.value, self.error, self.degrees)


def log_ratio(baseline: Sequence[float], candidate: Sequence[float], noise: Noise | None = None) -> LogRatio:
    """Candidate over baseline by Welch's method, from positive values.

    A side with one launch borrows the spread of the other side, pooled with `noise` if that is given.
    """
    sides = [np.log(np.asarray(side, dtype=np.float64)) for side in (baseline, candidate)]
    value = float(sides[1].mean() - sides[0].mean())
    squares = [max(float(side.var()) * side.size, LEAST_SPREAD**2 * (side.size - 1)) for side in sides]
    reach = sum(1 / side.size for side in sides)
    total, degrees = sum(squares), float(sum(side.size - 1 for side in sides))
    if min(side.size for side in sides) == 1:
        if noise is not None:
            total, degrees = total + max(noise.spread, LEAST_SPREAD) ** 2 * noise.degrees, degrees + noise.degrees
        return LogRatio(value, math.sqrt(total / degrees * reach), degrees) if degrees else LogRatio(value, math.inf, 1)
    shares = [square / (side.size - 1) / side.size for square, side in zip(squares, sides, strict=True)]
    welch = sum(shares) ** 2 / sum(share**2 / (side.size - 1) for share, side in zip(shares, sides, strict=True))
    # Welch alone is too sure of itself when the smaller side's few launches happen to agree.
    return LogRatio(value, math.sqrt(max(sum(shares), total / degrees * reach)), welch)


def paired_log_ratio(baseline: Sequence[float], candidate: Sequence[float]) -> LogRatio:
    """Candidate over baseline from two or more pairs of positive values. Noise that a pair shares cancels."""
    logs = np.log(np.divide(candidate, baseline))
    spread = max(float(logs.std(ddof=1)), LEAST_SPREAD)
    return LogRatio(float(logs.mean()), spread / math.sqrt(logs.size), logs.size - 1)


def holm(p_values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """p-values adjusted by Holm's weighted method.

    Acting on those at or below alpha raises any false alarm at all with a chance of at most alpha, however the
    tests depend on each other. A test's weight is its share of that chance.
    """
    adjusted = [1.0] * len(p_values)
    remaining, highest = float(sum(weights)), 0.0
    for index in sorted(range(len(p_values)), key=lambda i: p_values[i] / weights[i]):
        highest = max(highest, p_values[index] * max(1.0, remaining / weights[index]))
        adjusted[index] = min(1.0, highest)
        remaining -= weights[index]
    return adjusted


def geometric_mean(values: Sequence[float]) -> float:
    """Of positive values."""
    return math.exp(math.fsum(map(math.log, values)) / len(values))


def geometric_interval(values: Sequence[float]) -> Estimate | None:
    """The geometric mean of positive values with its 95% interval, which one value leaves open."""
    logs = mean_interval(np.log(values)) if len(values) > 1 else None
    return Estimate(_exp(logs.value), _exp(logs.low), _exp(logs.high)) if logs else mean_interval(values)


def _exp(power: float) -> float:
    return math.exp(power) if power < 700 else math.inf
