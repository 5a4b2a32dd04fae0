"""Where a training's numbers blew up, and whether that passed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepgauge.analyze.curves.progress import TagSeries
from stepgauge.analyze.health.signals import Signals, finite, level

LEAP = 1000
"""A value loss has leapt when it is above 1, and this many times the 90th percentile of the points before it."""
HUGE = 1e8
"""A value loss above this needs no history, unless the returns themselves are large enough to account for it."""

_HISTORY, _SHORTEST_HISTORY = 50, 5
_CALM = 5
"""How many ordinary points in a row end a leap."""
_LONGEST_SPIKE = 10
_LASTING = 3


@dataclass(frozen=True)
class BlowUp:
    """A stretch in which a signal was far above its usual size, or not finite.

    Attributes:
        start, end: Its first and last such step.
        usual: The signal's median before it. None at the start of a log.
        state: "passed"; "lasting"; or "open" for one at the end of the log that may yet be either.
    """

    signal: str
    start: int
    end: int
    usual: float | None
    peak: float
    state: str


def blow_ups(signals: Signals) -> list[BlowUp]:
    """Each leap of the value loss, a reward that ends exploded, and each signal that ends non-finite, in order."""
    events = _leaps(signals.value_loss, signals.reward) if signals.value_loss else []
    if signals.reward and (explosion := _exploded_reward(signals.reward)):
        events.append(explosion)
    others = {"std": signals.std, "reward": signals.logged_reward}
    others |= {f"reward term {name}": series for name, series in signals.terms.items()}
    for name, series in others.items():
        # NaN from the start, or for a moment, only says that no episode ended.
        if series is None or not len(good := np.flatnonzero(np.isfinite(series.y))):
            continue
        start = int(good[-1]) + 1
        lost = series.y[start:]
        has_gaps = len(good) < start - good[0]
        if len(lost) and (name == "std" or np.isinf(lost).any() or (len(lost) >= _LASTING and not has_gaps)):
            usual = float(np.median(series.y[good[-_HISTORY:]]))
            events.append(BlowUp(name, int(series.x[start]), int(series.x[-1]), usual, float(lost[0]), "lasting"))
    return sorted(events, key=lambda event: event.start)


def exploded_terms(signals: Signals, onset: int) -> list[BlowUp]:
    """The reward terms that, from just before `onset`, grew to `LEAP` times what the largest term had been."""
    splits = {name: max(0, int(np.searchsorted(term.x, onset)) - _CALM) for name, term in signals.terms.items()}
    histories = {name: _history(np.abs(signals.terms[name].y), split) for name, split in splits.items()}
    scale = max((float(np.quantile(history, 0.9)) for history in histories.values() if len(history)), default=0.0)
    events = []
    for name, split in splits.items():
        term = signals.terms[name]
        steps, values = term.x[split:], term.y[split:]
        is_large = np.abs(values) > (LEAP * scale if scale else HUGE)
        if is_large.any():
            peak = float(values[np.nanargmax(np.abs(values))])
            events.append(BlowUp(name, int(steps[is_large][0]), int(steps[is_large][-1]), None, peak, "lasting"))
    return sorted(events, key=lambda event: event.start)


def _leaps(loss: TagSeries, reward: TagSeries | None) -> list[BlowUp]:
    values = np.where(np.isfinite(loss.y), loss.y, np.inf)
    returns = float(np.median(np.abs(reward.y))) if reward else 0.0
    ceiling = max(HUGE, 100 * min(returns, 1e100) ** 2)
    # Nine in ten points are under the percentile, so a leap is also far above one of the last seven. That is quick.
    padded = np.append(np.full(7, np.inf), values)
    recent = np.minimum.reduce([padded[shift : shift + len(values)] for shift in range(7)])
    suspects = np.flatnonzero((values > ceiling) | ((values > 1) & (values / LEAP > recent)))
    events, end = [], -1
    for start in suspects.tolist():
        if start <= end:
            continue
        history = _history(values, start)
        base = float(np.quantile(history, 0.9)) if len(history) >= _SHORTEST_HISTORY else ceiling
        threshold = min(max(1.0, LEAP * base), ceiling)
        if values[start] <= threshold:
            continue
        high = start + np.flatnonzero(values[start:] > threshold)
        end = int(high[np.append(np.diff(high) > _CALM, True).argmax()])
        peak, after = float(loss.y[start : end + 1].max()), values[end + 1 :]
        if _follows_the_reward(peak, int(loss.x[start]), reward):
            continue
        is_short = end - start < _LONGEST_SPIKE
        if len(after) >= _CALM and (is_short or np.sort(after)[_LASTING - 1] <= 10 * base):
            state = "passed"
        elif np.count_nonzero(high <= end) < _LASTING and peak <= ceiling:
            state = "open"
        else:
            state = "lasting"
        usual = float(np.median(history)) if len(history) else None
        events.append(BlowUp("value loss", int(loss.x[start]), int(loss.x[end]), usual, peak, state))
    return events


def _exploded_reward(reward: TagSeries) -> BlowUp | None:
    """A reward that leaps and ends a million times its earlier size, which normalised returns keep from the loss."""
    sizes = np.abs(reward.y)
    lowest_from_here = np.minimum.accumulate(sizes[::-1])[::-1]
    leaps = (np.flatnonzero(lowest_from_here[1:] > LEAP * np.maximum(1, sizes[:-1])) + 1).tolist()
    start = next((at for at in leaps if sizes[-1] > LEAP**2 * max(1.0, np.median(_history(sizes, at)))), None)
    if start is None:
        return None
    # One episode stays in the mean for some time, and holds it at one level.
    state = "lasting" if sizes[start:].max() > 2 * sizes[start:].min() else "open"
    usual, peak = float(np.median(_history(reward.y, start))), float(reward.y[start + sizes[start:].argmax()])
    return BlowUp("reward", int(reward.x[start]), int(reward.x[-1]), usual, peak, state)


def _history(values: NDArray[np.float64], index: int) -> NDArray[np.float64]:
    before = values[max(0, index - _HISTORY) : index]
    return before[np.isfinite(before)]


def _follows_the_reward(peak: float, step: int, reward: TagSeries | None) -> bool:
    """Whether the returns rose by enough to account for a squared error of `peak`, as when a sparse reward is found."""
    if reward is None or not peak <= HUGE:
        return False
    later = finite(TagSeries(reward.x[reward.x >= step], reward.y[reward.x >= step], reward.tag))
    before = level(reward, -np.inf, step - 1)
    return later is not None and before is not None and bool(later.y.max() - before > np.sqrt(peak))
