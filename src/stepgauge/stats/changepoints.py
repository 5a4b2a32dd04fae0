"""Where a noisy series steps to a new level.

Candidates come from binary segmentation over windows of every scale, so that a slowdown which was later
reverted is found too. They are then pruned, weakest first, until each is both significant and large.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepgauge.stats.intervals import t_quantile
from stepgauge.stats.ratios import LEAST_SPREAD, Noise

SHORTEST_LEVEL = 3
"""One or two odd points are outliers, and no change."""

Floats = NDArray[np.float64]


def change_points(logs: ArrayLike, least_step: float, alpha: float) -> list[int]:
    """The index of the first point of each new level.

    Args:
        logs: The logarithms of the values, in order of time.
        least_step: The smallest difference between neighbouring levels that matters.
        alpha: The chance of finding any change in a series that has none.
    """
    series = np.asarray(logs, dtype=np.float64)
    if series.size < 2 * SHORTEST_LEVEL:
        return []
    # Differences between neighbours show the noise whatever the levels are. 0.954 is their median size at spread 1.
    spread = max(float(np.median(np.abs(np.diff(series)))) / 0.954, LEAST_SPREAD)
    series = _tame_outliers(series - series.mean(), 4 * spread)
    sums = np.concatenate([[0.0], np.cumsum(series)])
    bar = spread * math.sqrt(2 * math.log(series.size))
    edges, open_spans = [0, series.size], [(0, series.size)]
    while open_spans:
        start, stop = open_spans.pop()
        if (split := _find_split(sums, start, stop, bar)) is not None:
            edges.append(split)
            open_spans += [(start, split), (split, stop)]
    edges.sort()
    _settle(sums, edges, range(1, len(edges) - 1))
    return _prune(series, sums, edges, least_step, alpha)


def recent_change(logs: ArrayLike, changes: list[int], least_step: float, alpha: float) -> int | None:
    """Where the last one or two points leave their level, if they do. It is too early to call that a change.

    Args:
        logs: The logarithms of the values, in order of time.
        changes: What `change_points` found in them.
        least_step: Each of those points must be this far from the level, on the same side.
        alpha: The chance that noise alone puts them so far out.
    """
    series, start = np.asarray(logs, dtype=np.float64), changes[-1] if changes else 0
    for count in range(SHORTEST_LEVEL - 1, 0, -1):
        level, degrees = series[start:-count], series.size - count - len(changes) - 1
        if level.size < 2:
            continue
        squares = sum(float(part.var()) * part.size for part in np.split(series[:-count], changes))
        error = max(math.sqrt(squares / degrees), LEAST_SPREAD) * math.sqrt(1 / count + 1 / level.size)
        steps = series[-count:] - level.mean()
        step = float(steps.mean())
        is_clear = abs(step) > error * t_quantile(1 - alpha / 4, degrees)  # Two directions, and two counts.
        if is_clear and (steps * np.sign(step) > max(least_step, abs(step) / 2)).all():
            return series.size - count
    return None


def noise_within_levels(logs: ArrayLike, changes: list[int]) -> Noise | None:
    """How single points scatter about their levels. None for fewer than three points."""
    series = np.asarray(logs, dtype=np.float64)
    degrees = series.size - len(changes) - 1
    if degrees < 2:
        return None
    squares = sum(float(level.var()) * level.size for level in np.split(series, changes))
    return Noise(math.sqrt(squares / degrees), degrees)


def _tame_outliers(series: Floats, reach: float) -> Floats:
    """Pull each point to within `reach` of the median of five around it. That leaves steps as they are."""
    medians = np.pad(np.median(np.lib.stride_tricks.sliding_window_view(series, 5), axis=1), 2, mode="edge")
    return np.asarray(np.clip(series, medians - reach, medians + reach))


def _best_split(sums: Floats, starts: NDArray[np.int_], width: int) -> tuple[float, int]:
    """The largest standardised difference of means at any split of any window, and where it is."""
    left = np.arange(SHORTEST_LEVEL, width - SHORTEST_LEVEL + 1)
    first = starts[:, None]
    share = (sums[first + width] - sums[first]) * left / width
    scores = np.abs(sums[first + left] - sums[first] - share) * np.sqrt(width / (left * (width - left)))
    window, place = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[window, place]), int(starts[window] + left[place])


def _find_split(sums: Floats, start: int, stop: int, bar: float) -> int | None:
    width = stop - start
    while width >= 2 * SHORTEST_LEVEL:
        starts = np.append(np.arange(start, stop - width, width // 2), stop - width)
        score, split = _best_split(sums, starts, width)
        if score > bar:
            return split
        width //= 2
    return None


def _settle(sums: Floats, edges: list[int], which: range) -> None:
    """Move edges to where they fit best between their present neighbours."""
    for index in which:
        start, stop = edges[index - 1], edges[index + 1]
        edges[index] = _best_split(sums, np.array([start]), stop - start)[1]


def _prune(series: Floats, sums: Floats, edges: list[int], least_step: float, alpha: float) -> list[int]:
    from scipy.special import stdtrit

    square_sums = np.concatenate([[0.0], np.cumsum(series**2)])
    tail = alpha / (2 * series.size * math.log2(series.size))  # Either direction, at any place and scale.
    while len(edges) > 2:
        sizes = np.diff(edges)
        means = np.diff(sums[edges]) / sizes
        squares = np.diff(square_sums[edges]) - sizes * means**2
        degrees = series.size - sizes.size
        nearby = (squares[:-1] + squares[1:]) / (sizes[:-1] + sizes[1:] - 2)  # A noisy period is no change.
        variances = np.maximum(nearby, max(squares.sum() / degrees, LEAST_SPREAD**2))
        steps = np.abs(np.diff(means))
        scores = steps / np.sqrt(variances * (1 / sizes[:-1] + 1 / sizes[1:]))
        failing = (scores < -stdtrit(degrees, tail)) | (steps < least_step)
        if not failing.any():
            break
        gone = int(np.where(failing, scores, np.inf).argmin()) + 1
        del edges[gone]
        _settle(sums, edges, range(max(1, gone - 1), min(len(edges) - 1, gone + 1)))
    return edges[1:-1]
