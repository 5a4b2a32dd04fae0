"""The difference between two policies that met the same starts."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from stepgauge.stats.intervals import Estimate, mean_interval


def paired_difference(a: ArrayLike, b: ArrayLike, is_rate: bool = False) -> Estimate | None:
    """The mean of `a - b` with a t interval.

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
