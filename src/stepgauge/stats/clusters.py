"""Intervals for observations that come in related groups, as one env's episodes do.

Treating them as independent would make an interval narrower with every episode that an env adds, even if all of
them say the same.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.stats.intervals import Estimate, mean_interval, t_quantile, wilson

_FEWEST_FOR_SKEWNESS = 30
"""Fewer clusters say next to nothing about the skewness."""
_STRETCH = 1.25
"""The second-order expansion of the t statistic gives about 0.4, but takes the sample's skewness for the true one,
which is far larger. This value comes from the coverage that benchmarks/ranking_intervals.py measures."""


def clustered_rate(hits: NDArray[Any], cluster: NDArray[Any], confidence: float = 0.95) -> Estimate | None:
    """Wilson's interval at the effective sample size, which lies between the numbers of clusters and of hits."""
    if hits.size == 0:
        return None
    rate = float(hits.mean())
    variance, clusters = _variance_of_mean(hits, cluster)
    if clusters in (1, hits.size) or rate in (0, 1):
        size = float(clusters)
    else:
        size = min(hits.size, max(clusters, rate * (1 - rate) / variance if variance else math.inf))
    bounds = wilson(rate * size, size, confidence)
    return bounds and Estimate(rate, bounds.low, bounds.high)


def clustered_mean(values: NDArray[Any], cluster: NDArray[Any], confidence: float = 0.95) -> Estimate | None:
    """The mean, with a t interval that takes each cluster as one observation and is stretched towards a long tail.

    A sample of skewed values usually holds too little of the tail, so its mean and its spread both come out too
    small. The end on the tail's side is therefore moved out in proportion to the skewness of the mean.
    """
    if values.size < 2:
        return mean_interval(values)
    mean = float(values.mean())
    variance, clusters = _variance_of_mean(values, cluster)
    if clusters < 2:
        return Estimate(mean, -math.inf, math.inf)
    critical = t_quantile((1 + confidence) / 2, clusters - 1)
    half, stretch = critical * math.sqrt(variance), 0.0
    if clusters >= _FEWEST_FOR_SKEWNESS and 0 < variance < math.inf:
        residuals = np.bincount(cluster, weights=values - mean)
        stretch = _STRETCH * critical * float(((residuals / np.linalg.norm(residuals)) ** 3).sum())
    return Estimate(mean, mean - half * (1 + max(0.0, -stretch)), mean + half * (1 + max(0.0, stretch)))


def unseen_rate(clusters: int, confidence: float = 0.95) -> float:
    """How common an event can be although none of this many independent observations met it: about 3 in that many."""
    return float(1 - (1 - confidence) ** (1 / clusters))


def _variance_of_mean(values: NDArray[Any], cluster: NDArray[Any]) -> tuple[float, int]:
    """Also the number of clusters. They are numbered by small integers."""
    clusters = int(np.count_nonzero(np.bincount(cluster)))
    residuals = np.bincount(cluster, weights=values - values.mean())
    return float(residuals @ residuals) / values.size**2 * clusters / max(1, clusters - 1), clusters
