"""Which of several samples is clearly better than which. Higher is better throughout.

Returns are often skewed: a policy that fails once in a hundred episodes looks flawless, with no variance at
all, in a sample that misses the failure. So each comparison here first adds one imagined observation that goes
against it: the worst value seen to the side that seems better, and the best to the other. On 0/1 values this
is the usual small-sample correction for two proportions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stepgauge.stats.intervals import Estimate, t_quantile

Sample = NDArray[np.float64]


def doubted(samples: Sequence[Sample], imagined: float) -> tuple[Sample, Sample]:
    """Each sample's mean, and that mean's variance, with one more observation of `imagined`."""
    padded = [np.append(sample, imagined) for sample in samples]
    return np.array([one.mean() for one in padded]), np.array([one.var(ddof=1) / one.size for one in padded])


def guarded_mean(sample: Sample, extremes: tuple[float, float], confidence: float = 0.95) -> Estimate:
    """The mean, with a t interval whose ends each allow for one observation at that extreme."""
    critical = t_quantile((1 + confidence) / 2, len(sample))
    (low_mean,), (low_variance,) = doubted([sample], extremes[0])
    (high_mean,), (high_variance,) = doubted([sample], extremes[1])
    low, high = low_mean - critical * np.sqrt(low_variance), high_mean + critical * np.sqrt(high_variance)
    return Estimate(float(sample.mean()), float(low), float(high))


def beats(samples: Sequence[Sample], extremes: tuple[float, float], alpha: float) -> NDArray[np.bool_]:
    """`[i, j]` is whether sample i's mean is above sample j's, in a one-sided Welch test at level `alpha`.

    Args:
        samples: Independent samples.
        extremes: The worst and the best value that an observation is known to take.
        alpha: The level of each single test.
    """
    low_mean, low_variance = doubted(samples, extremes[0])
    high_mean, high_variance = doubted(samples, extremes[1])
    critical = t_quantile(1 - alpha, min(map(len, samples)))
    return low_mean[:, None] - high_mean > critical * np.sqrt(low_variance[:, None] + high_variance)


def beats_paired(samples: Sample, extremes: tuple[float, float], alpha: float) -> NDArray[np.bool_]:
    """As `beats`, for (K, n) samples whose columns are pairs: the same env from the same start."""
    count = samples.shape[1]
    critical = t_quantile(1 - alpha, count)
    adverse = np.full((len(samples), 1), extremes[0] - extremes[1])
    rows = []
    for sample in samples:
        gaps = np.hstack([sample - samples, adverse])
        rows.append(gaps.mean(axis=1) > critical * gaps.std(axis=1, ddof=1) / np.sqrt(count + 1))
    return np.array(rows)


def room_above(samples: Sequence[Sample], leader: int, extremes: tuple[float, float], alpha: float) -> Sample:
    """For each sample, an upper confidence bound on how far its mean may lie above the leader's."""
    (mean,), (variance,) = doubted([samples[leader]], extremes[0])
    high_mean, high_variance = doubted(samples, extremes[1])
    critical = t_quantile(1 - alpha, min(map(len, samples)))
    room: Sample = high_mean - mean + critical * np.sqrt(high_variance + variance)
    return room
