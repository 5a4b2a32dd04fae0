"""Estimates with confidence intervals."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. The ends are infinite when the data cannot bound it."""

    value: float
    low: float
    high: float

    def to_json(self) -> dict[str, float]:
        return {"value": self.value, "low": self.low, "high": self.high}

    @classmethod
    def from_json(cls, document: Mapping[str, Any] | None) -> Estimate | None:
        """The inverse of `to_json`, after strict JSON has turned an open end into null."""
        if document is None or document["value"] is None:
            return None
        low, high = document["low"], document["high"]
        return cls(document["value"], -math.inf if low is None else low, math.inf if high is None else high)


def t_quantile(probability: float, degrees_of_freedom: float) -> float:
    """The quantile of Student's t distribution."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, probability))


def wilson(successes: float, trials: float, confidence: float = 0.95) -> Estimate | None:
    """A rate with Wilson's score interval, which keeps its coverage near 0 and 1. None without trials."""
    if trials == 0:
        return None
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    rate = successes / trials
    centre = (successes + z * z / 2) / (trials + z * z)
    half = z * math.sqrt(trials * rate * (1 - rate) + z * z / 4) / (trials + z * z)
    return Estimate(rate, 0.0 if successes == 0 else centre - half, 1.0 if successes == trials else centre + half)


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> Estimate | None:
    """The mean of independent values with Student's t interval. None without values."""
    sample = np.asarray(values, dtype=np.float64)
    if sample.size == 0:
        return None
    mean = float(sample.mean())
    if sample.size == 1:
        return Estimate(mean, -math.inf, math.inf)
    half = t_quantile((1 + confidence) / 2, sample.size - 1) * float(sample.std(ddof=1)) / math.sqrt(sample.size)
    return Estimate(mean, mean - half, mean + half)
