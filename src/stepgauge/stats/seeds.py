"""Summing up a recipe's runs over training seeds."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepgauge.stats.intervals import Estimate

_RESAMPLES = 10_000
_FEWEST_RUNS = 3


def interquartile_mean(scores: ArrayLike) -> NDArray[np.float64]:
    """The mean of the middle half along the last axis, which one lucky or failed seed cannot move far."""
    ordered = np.sort(np.asarray(scores, dtype=np.float64), axis=-1)
    cut = ordered.shape[-1] // 4
    middle: NDArray[np.float64] = ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)
    return middle


def bootstrap_iqm(scores: ArrayLike, rng: np.random.Generator, minus: ArrayLike | None = None) -> Estimate:
    """The interquartile mean, or its difference from that of `minus`, with a percentile bootstrap interval.

    With fewer than three runs on a side, resampling says nothing and the interval is left open.
    """
    sides = [np.asarray(side, dtype=np.float64) for side in (scores, minus) if side is not None]
    signs = (1, -1)[: len(sides)]
    value = float(sum(sign * interquartile_mean(side) for sign, side in zip(signs, sides, strict=True)))
    if min(map(len, sides)) < _FEWEST_RUNS:
        return Estimate(value, -np.inf, np.inf)
    draws = [interquartile_mean(rng.choice(side, (_RESAMPLES, len(side)))) for side in sides]
    low, high = np.quantile(np.tensordot(signs, draws, axes=1), [0.025, 0.975])
    return Estimate(value, float(low), float(high))
