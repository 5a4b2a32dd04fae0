"""Which of several samples is clearly better than which, and by how much at most. Higher is better throughout.

Returns are often skewed: a policy that fails once in a hundred episodes looks flawless, with no variance at
all, in a sample that misses the failure. So each comparison here first adds one imagined observation that goes
against it: the worst value seen to the sample that seems better, and the best to the other. On 0/1 values this
is the usual small-sample correction for two proportions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepgauge.stats.intervals import Estimate, mean_interval, t_quantile

Sample = NDArray[np.float64]

_DRAWS = 2000


def with_imagined(samples: Sequence[Sample], imagined: float) -> tuple[Sample, Sample]:
    """Each sample's mean, and that mean's variance, with one more observation of `imagined`."""
    sizes = np.array([len(sample) for sample in samples])
    means = np.array([sample.sum() for sample in samples]) / sizes
    deviations = [sample - mean for sample, mean in zip(samples, means, strict=True)]
    squares = np.array([np.dot(deviation, deviation) for deviation in deviations])
    shift = (imagined - means) / (sizes + 1)
    return means + shift, squares / (sizes * (sizes + 1)) + shift**2


def guarded_mean(sample: Sample, extremes: tuple[float, float], confidence: float = 0.95) -> Estimate:
    """The mean, with a t interval whose ends each allow for one observation at that extreme."""
    critical = t_quantile((1 + confidence) / 2, len(sample))
    (low_mean,), (low_variance,) = with_imagined([sample], extremes[0])
    (high_mean,), (high_variance,) = with_imagined([sample], extremes[1])
    low, high = low_mean - critical * np.sqrt(low_variance), high_mean + critical * np.sqrt(high_variance)
    return Estimate(float(sample.mean()), float(low), float(high))


def paired_difference(a: ArrayLike, b: ArrayLike, is_rate: bool = False) -> Estimate | None:
    """The mean of `a - b` with a t interval, for two policies that met the same starts.

    For rates, one imagined pair in each direction is added to the interval (after Bonett and Price), so that
    it does not shrink to nothing when the two never disagree.
    """
    gaps = np.asarray(a, dtype=np.float64) - np.asarray(b, dtype=np.float64)
    plain = mean_interval(gaps)
    if plain is None or not is_rate:
        return plain
    padded = mean_interval(np.append(gaps, [-1.0, 1.0]))
    assert padded is not None
    low, high = min(padded.low, plain.value), max(padded.high, plain.value)
    return Estimate(plain.value, max(-1.0, low) if math.isfinite(low) else -1.0, min(1.0, high))


def beats(samples: Sequence[Sample], extremes: tuple[float, float], alpha: float) -> NDArray[np.bool_]:
    """`[i, j]` is whether sample i's mean is above sample j's, in a one-sided Welch test.

    Args:
        samples: Independent samples.
        extremes: The worst and the best value that an observation is known to take.
        alpha: The level of each single test.
    """
    low_mean, low_variance = with_imagined(samples, extremes[0])
    high_mean, high_variance = with_imagined(samples, extremes[1])
    critical = t_quantile(1 - alpha, min(map(len, samples)))
    return low_mean[:, None] - high_mean > critical * np.sqrt(low_variance[:, None] + high_variance)


def beats_paired(rivals: Sample, samples: Sample, extremes: tuple[float, float], alpha: float) -> NDArray[np.bool_]:
    """`[i, j]` is whether `rivals[i]` beats `samples[j]`. Both are (K, n), and a column is one env from one start."""
    count = samples.shape[1]
    critical = t_quantile(1 - alpha, count)
    adverse = np.full((len(samples), 1), extremes[0] - extremes[1])
    rows = []
    for rival in rivals:
        gaps = np.hstack([rival - samples, adverse])
        rows.append(gaps.mean(axis=1) > critical * gaps.std(axis=1, ddof=1) / np.sqrt(count + 1))
    return np.array(rows)


def room_above(samples: Sequence[Sample], leader: int, extremes: tuple[float, float], alpha: float) -> Sample:
    """For each sample, an upper confidence bound on how far its mean may lie above the leader's."""
    (mean,), (variance,) = with_imagined([samples[leader]], extremes[0])
    high_mean, high_variance = with_imagined(samples, extremes[1])
    critical = t_quantile(1 - alpha, min(map(len, samples)))
    room: Sample = high_mean - mean + critical * np.sqrt(high_variance + variance)
    return room


def lead_bounds(a: Sample, b: Sample, extremes: tuple[float, float], paired: bool, alpha: float) -> tuple[float, float]:
    """A lower and an upper bound on how far the mean of `a` lies above that of `b`. Each fails with chance `alpha`.

    Args:
        a, b: The samples.
        extremes: The worst and the best value that an observation is known to take.
        paired: Whether the two met the same starts, observation by observation.
        alpha: The level of each bound.
    """
    if min(len(a), len(b)) < 2:
        return -math.inf, math.inf
    if paired:
        width = extremes[1] - extremes[0]
        gap = guarded_mean(a - b, (-width, width), 1 - 2 * alpha)
        return gap.low, gap.high
    return -float(room_above([a, b], 0, extremes, alpha)[1]), float(room_above([b, a], 0, extremes, alpha)[1])


def largest_lead(
    chosen: Sample, rivals: Sequence[Sample], extremes: tuple[float, float], paired: bool, confidence: float
) -> float:
    """An upper bound on how far the best of the rivals' true means lies above that of `chosen`. It is at least 0.

    Every mean is drawn many times from its posterior under a flat prior, and the bound is a quantile of the largest
    lead in each draw. Taking the largest within a draw is what allows for `chosen` having won by luck.

    Args:
        chosen: The sample that was picked.
        rivals: The others.
        extremes: The worst and the best value that an observation is known to take.
        paired: Whether all the samples met the same starts, observation by observation.
        confidence: The quantile.
    """
    if not rivals:
        return 0.0
    rng = np.random.default_rng(0)
    if paired:
        gaps = np.hstack([np.array(rivals) - chosen, np.full((len(rivals), 1), extremes[1] - extremes[0])])
        count, leads = gaps.shape[1], gaps.mean(axis=1, keepdims=True)
        # The factor has the covariance of the leads, and no more columns than there are rivals or observations.
        factor = np.transpose(np.linalg.qr((gaps - leads).T, mode="r")) / math.sqrt(count * (count - 1))
        scale = np.sqrt((count - 1) / rng.chisquare(count - 1, _DRAWS))
        draws = leads + factor @ rng.standard_normal((factor.shape[1], _DRAWS)) * scale
    else:

        def posterior(samples: Sequence[Sample], imagined: float) -> Sample:
            means, variances = with_imagined(samples, imagined)
            noise = rng.standard_t([[len(one)] for one in samples], (len(samples), _DRAWS))
            return means[:, None] + np.sqrt(variances)[:, None] * noise

        draws = np.minimum(posterior(rivals, extremes[1]), extremes[1]) - posterior([chosen], extremes[0])
    return max(0.0, float(np.quantile(draws.max(axis=0), confidence)))
