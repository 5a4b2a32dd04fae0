"""Fewer points to draw: thinning that keeps every spike, and smoothing to lay over it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Points = tuple[NDArray[Any], NDArray[np.float64]]

BUCKETS = 2000
"""More than a panel is pixels wide."""


def thinned(x: NDArray[Any], y: NDArray[np.float64], buckets: int = BUCKETS) -> Points:
    """The ends, and each bucket's lowest and highest point. A bucket with no finite value stays a gap (NaN)."""
    finite = np.where(np.isfinite(y), y, np.nan)
    if len(y) <= 2 * buckets:
        return x, finite
    rows = _rows(finite, buckets)
    starts = np.arange(len(rows)) * rows.shape[1]
    lowest = np.where(np.isnan(rows), np.inf, rows).argmin(axis=1)
    highest = np.where(np.isnan(rows), -np.inf, rows).argmax(axis=1)
    keep = np.unique(np.concatenate([[0, len(y) - 1], starts + lowest, starts + highest]))
    return x[keep], finite[keep]


def smoothed(x: NDArray[Any], y: NDArray[np.float64], fraction: float, buckets: int = BUCKETS) -> Points | None:
    """A moving average over a `fraction` of the points, centred so that it does not lag. None if that is under 3."""
    rows = _rows(np.where(np.isfinite(y), y, np.nan), buckets)
    reach = int(fraction * len(rows) / 2)
    if reach < 1:
        return None
    present = (~np.isnan(rows)).sum(axis=1)
    sums, counts = (
        np.convolve(values, np.ones(2 * reach + 1))[reach:-reach] for values in (np.nansum(rows, axis=1), present)
    )
    middles = np.minimum(np.arange(len(rows)) * rows.shape[1] + rows.shape[1] // 2, len(y) - 1)
    return x[middles], np.where(present > 0, sums / np.maximum(counts, 1), np.nan)


def _rows(y: NDArray[np.float64], buckets: int) -> NDArray[np.float64]:
    width = max(1, -(-len(y) // buckets))
    return np.pad(y, (0, -len(y) % width), constant_values=np.nan).reshape(-1, width)
