"""What the reward of a finished training did: it rose, it rose and fell, or it never rose."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stepgauge.analyze.curves.progress import TagSeries
from stepgauge.analyze.health.signals import Signals, finite, last_tenth, level
from stepgauge.base.units import number

FEWEST_POINTS = 20
"""A reward with fewer is not judged."""
FEWEST_TO_FAIL = 50
"""A reward that has not risen in fewer points than this may only have had no time to."""
COLLAPSE = 0.4
"""The fraction of its peak, or of its rise if that is more, which a reward must lose to have fallen."""

DECLINE = 0.15
"""The same for a reward that has only declined."""

_MOST_WINDOWS = 2000
_GOOD_ENDING = re.compile(r"time_?out|success|goal|reach|complete|done|full|finish|solved", re.IGNORECASE)


@dataclass(frozen=True)
class Fall:
    """A reward that ends well below its peak.

    Attributes:
        onset: The step after the last at which it was still near the peak.
        halfway: The step by which it had lost half of what it was to lose.
        lengths: The episode length at the peak and at the end, where it is logged.
        curriculum: The logged curriculum that made the task harder meanwhile, if that accounts for it.
        reweighted: The one reward term that stepped to a new level while the behaviour held, if that does.
    """

    onset: int
    halfway: int
    peak: float
    end: float
    lengths: tuple[float, float] | None
    curriculum: str | None
    reweighted: str | None

    @property
    def is_shorter(self) -> bool:
        """Whether the episodes became shorter too."""
        return self.lengths is not None and self.lengths[1] < 0.9 * self.lengths[0]


@dataclass(frozen=True)
class NoLearning:
    """The evidence that a training never learned. `signature` is "clipped", "quits" or None."""

    evidence: str
    signature: str | None = None


class RewardCurve:
    """A finite reward under a running median over 5% of its points.

    Attributes:
        noise: The standard deviation of the points around that median, with no weight on outliers.
    """

    def __init__(self, reward: TagSeries) -> None:
        self.points = reward
        values = reward.y.clip(-1e100, 1e100)
        self._reach = max(2, len(values) // 40)
        stride = len(values) // _MOST_WINDOWS + 1
        windows = sliding_window_view(np.pad(values, self._reach, mode="reflect"), 2 * self._reach + 1)
        self.x = reward.x[::stride]
        self.smooth: NDArray[np.float64] = np.median(windows[::stride, ::stride], axis=1)
        self.noise = _spread(values[::stride] - self.smooth)
        self.start, self.end = float(np.median(values[:3])), float(self.smooth[-1])

    def window(self, step: float) -> tuple[float, float]:
        """The first and last step of the median's window around a step."""
        at, steps = int(np.searchsorted(self.points.x, step)), self.points.x
        return steps[max(0, at - self._reach)], steps[min(len(steps) - 1, at + self._reach)]

    @property
    def rise(self) -> float:
        """From its lowest before its peak, to that peak."""
        top = int(self.smooth.argmax())
        return float(self.smooth[top] - min(self.start, self.smooth[: top + 1].min()))

    @property
    def has_hardly_moved(self) -> bool:
        """Whether it stayed within a tenth of its size, which a slowly wandering mean does by chance."""
        return bool(np.ptp([self.points.y[0], *_tenths(self.points.y)]) < 0.1 * abs(self.end))

    def has_lost(self, fraction: float) -> bool:
        """Whether it ends below its peak by more than its noise, and by this fraction of the peak or of its rise."""
        peak = float(self.smooth.max())
        return peak - self.end > max(3 * self.noise, fraction * max(self.rise, abs(peak)))

    def leaves(self, height: float) -> int:
        """The step after the last at which it is at or above a height."""
        last = int(np.flatnonzero(self.smooth >= height)[-1])
        return int(self.x[min(last + 1, len(self.x) - 1)])

    def flat_since(self) -> int | None:
        """The step at which it first rose to its final level, or None if it was still rising.

        It was if its last sixth beats the one before by 4% of all that it gained.
        """
        sixths = [float(np.median(part)) for part in np.array_split(self.points.y, 6)]
        tolerance = 0.04 * (sixths[-1] - min(self.start, *sixths))
        if sixths[-1] - sixths[-2] > tolerance:
            return None
        is_there = self.smooth >= sixths[-1] - tolerance
        return int(self.x[(is_there & np.logical_or.accumulate(~is_there)).argmax()])


def fall_of(curve: RewardCurve, signals: Signals) -> Fall | None:
    """The fall with which the reward ends, if it has one."""
    top = int(curve.smooth.argmax())
    peak = float(curve.smooth[top])
    lost = peak - curve.end
    if not curve.has_lost(COLLAPSE):
        return None
    before, after = curve.window(curve.x[top]), curve.window(curve.x[-1])
    long_before, long_after = level(signals.length, *before), level(signals.length, *after)
    lengths = (long_before, long_after) if long_before and long_after else None
    # Penalties add up as episodes lengthen, so the reward of a robot that learns to stay up may only fall.
    if lengths and peak < 0 and curve.end / lengths[1] > (1 + COLLAPSE) * peak / lengths[0] and lengths[1] > lengths[0]:
        return None
    onset = curve.leaves(peak - 0.1 * lost)
    is_ruin = lengths is not None and lengths[1] < lengths[0] / 2 and lost > 0.8 * curve.rise
    curriculum = None if is_ruin else _harder(signals, before, after)
    reweighted = None
    if lengths and lengths[1] >= 0.98 * lengths[0]:
        reweighted = _reweighted(curve, signals, onset, before, after)
    if reweighted:
        onset = _surprise(signals.value_loss, onset)
    return Fall(onset, curve.leaves(peak - 0.5 * lost), peak, curve.end, lengths, curriculum, reweighted)


def sagging_since(reward: TagSeries, onset: int) -> int | None:
    """The step from which the reward had been falling, if it had lost as much as in a collapse just before `onset`."""
    earlier = TagSeries(reward.x[reward.x < onset], reward.y[reward.x < onset], reward.tag)
    if len(earlier.y) < FEWEST_POINTS:
        return None
    curve = RewardCurve(earlier)
    peak = float(curve.smooth.max())
    lost = peak - float(np.median(earlier.y[-3:]))
    if lost <= max(3 * curve.noise, COLLAPSE * max(curve.rise, abs(peak))):
        return None
    return curve.leaves(peak - 0.1 * lost)


def has_not_gained(curve: RewardCurve, signals: Signals) -> bool:
    """Whether the reward ends no higher than it began, and not because longer episodes collect more penalties."""
    lengths = _tenths(signals.length.y) if signals.length and len(signals.length.y) >= 10 else None
    return curve.end <= curve.start and (lengths is None or lengths[-1] <= 1.25 * lengths[0] or curve.start > 0)


def no_learning(curve: RewardCurve, signals: Signals) -> NoLearning | None:
    """The evidence, if a training that began afresh never learned."""
    return _clipped(curve, signals) or _quits(curve, signals) or _flat(curve, signals)


def _clipped(curve: RewardCurve, signals: Signals) -> NoLearning | None:
    """The terms add up to less than zero, yet no reward ever did, and the std has not come down."""
    terms = [float(np.median(last_tenth(term))) for term in map(finite, signals.terms.values()) if term]
    reward, std = float(last_tenth(curve.points).mean()), finite(signals.std)
    if not terms or std is None or sum(terms) >= 0 or curve.points.y.min() < 0:
        return None
    if reward > 2 * sum(term for term in terms if term > 0) or std.y[-1] < 0.95 * std.y[0]:
        return None
    return NoLearning(
        f"the reward ends at {number(reward)}, its terms add up to {number(sum(terms))}, "
        f"and the std went from {number(std.y[0])} to {number(std.y[-1])}",
        "clipped",
    )


def _quits(curve: RewardCurve, signals: Signals) -> NoLearning | None:
    """Living costs reward and episodes end early. So it is on the way to a goal too, unless the log says otherwise."""
    if signals.length is None or curve.smooth.max() >= 0:
        return None
    length = float(np.median(last_tenth(signals.length)))
    longest = max(signals.time_limit or 0, float(np.quantile(signals.length.y, 0.98)))
    if length > longest / 4:
        return None
    outcomes = {name: finite(series) for name, series in signals.outcomes.items()}
    shares = {name: float(last_tenth(series).mean()) for name, series in outcomes.items() if series}
    if shares:
        if sum(share for name, share in shares.items() if _GOOD_ENDING.search(name)) > 0.1:
            return None
    elif curve.end - curve.smooth.min() > 0.1 * abs(curve.end):
        return None
    episodes = f"episodes last {length:,.0f} steps of {longest:,.0f}"
    return NoLearning(f"the reward stays negative and ends at {number(curve.end)}, and {episodes}", "quits")


def _flat(curve: RewardCurve, signals: Signals) -> NoLearning | None:
    """The tenths of the reward differ by no more than its noise, and episodes are as long as they were."""
    tenths = _tenths(curve.points.y)
    by_chance = max(1.5, 5 / np.sqrt(len(curve.points.y) / 10))  # The medians of short tenths scatter more.
    changes = np.diff(curve.points.y)
    noise = max(curve.noise, _spread(changes - np.median(changes)) / np.sqrt(2))  # A short median follows the noise.
    if np.ptp(tenths) > by_chance * noise or tenths[-1] - curve.points.y[0] > 3 * noise:
        return None
    if signals.length and len(signals.length.y) >= 10:
        lengths = _tenths(signals.length.y)
        if lengths.max() > 1.25 * lengths.min():
            return None
    return NoLearning(f"the reward began at {number(tenths[0])} and ends at {number(tenths[-1])}, and never rose")


def _harder(signals: Signals, before: tuple[float, float], after: tuple[float, float]) -> str | None:
    """A curriculum that rose, or a schedule that moved on. Terrain levels that fall are a sign of failure instead."""
    for name, series in signals.curriculum.items():
        old, new = level(series, *before), level(series, *after)
        if old is None or new is None or abs(new - old) <= 0.1 * np.nanmax(np.abs(series.y)):
            continue
        is_annealed = "level" not in name and (np.diff(np.abs(series.y)) <= 0).all()
        if abs(new) > abs(old) or is_annealed:
            return name
    return None


def _reweighted(
    curve: RewardCurve, signals: Signals, onset: int, before: tuple[float, float], after: tuple[float, float]
) -> str | None:
    """The term that alone accounts for a fall which ended on a steady level, with no rise in the std."""
    changes = {}
    for name, term in signals.terms.items():
        old, new = level(term, *before), level(term, *after)
        if old is not None and new is not None:
            changes[name] = new - old
    if len(changes) < 2:
        return None
    name = min(changes, key=changes.__getitem__)
    is_alone = -changes[name] > 0.95 * sum(map(abs, changes.values()))
    settled = curve.points.y[curve.points.x > (onset + curve.x[-1]) / 2]
    is_steady = len(settled) >= 5 and np.ptp(np.quantile(settled, [0.1, 0.9])) < 0.1 * (curve.smooth.max() - curve.end)
    # A task that has been forgotten leaves its term at nothing, whereas a lighter weight leaves a part of it.
    is_earned = abs(level(signals.terms[name], *after) or 0) > 0.1 * abs(changes[name])
    old_std, new_std = level(signals.std, *before), level(signals.std, *after)
    std_held = old_std is None or new_std is None or new_std <= 1.1 * old_std
    return name if is_alone and is_steady and is_earned and std_held else None


def _surprise(loss: TagSeries | None, onset: int) -> int:
    """The critic meets a new reward at once, whereas the mean return waits for episodes to end."""
    if loss is not None:
        end = int(np.searchsorted(loss.x, onset, side="right"))
        for index in range(max(5, end - 20), end):
            if loss.y[index] > 30 * loss.y[index - 5 : index].max():
                return int(loss.x[index])
    return onset


def _tenths(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([np.median(part) for part in np.array_split(values, 10)])


def _spread(residuals: NDArray[np.float64]) -> float:
    """From the 80th percentile of their sizes, since many residuals from a running median are exactly zero."""
    return float(np.quantile(np.abs(residuals), 0.8) / 1.2816)
