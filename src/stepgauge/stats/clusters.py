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
    """The mean, with a t interval that takes each cluster as one observation."""
    if values.size < 2:
        return mean_interval(values)
    mean = float(values.mean())
    variance, clusters = _variance_of_mean(values, cluster)
    half = t_quantile((1 + confidence) / 2, clusters - 1) * math.sqrt(variance) if clusters > 1 else math.inf
    return Estimate(mean, mean - half, mean + half)


def _variance_of_mean(values: NDArray[Any], cluster: NDArray[Any]) -> tuple[float, int]:
    """Also the number of clusters. They are numbered by small integers."""
    clusters = int(np.count_nonzero(np.bincount(cluster)))
    residuals = np.bincount(cluster, weights=values - values.mean())
    return float(residuals @ residuals) / values.size**2 * clusters / max(1, clusters - 1), clusters
