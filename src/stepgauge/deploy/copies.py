"""Finding the one signal of which a recorded column is a scaled, offset and clipped copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from stepgauge.deploy.manifest import Bounds, limits
from stepgauge.deploy.pipeline import Floats, Indices
from stepgauge.deploy.reproduction import TOLERANCE, differs

_FEWEST_VALUES = 8
"""A line through two values always fits, so it takes many more before a fit is evidence."""
_TELLING_ROWS = 16
_LEAST_SPREAD = 100 * TOLERANCE
_FLOAT32 = 2.0**-23


@dataclass(frozen=True)
class Copy:
    """`clip((signal - offset) * scale, bounds)`. A bound is None unless the trace reached it."""

    scale: float
    offset: float
    bounds: Bounds

    def of(self, signal: Floats) -> Floats:
        copied: Floats = np.clip((signal - self.offset) * self.scale, *limits(self.bounds))
        return copied


def varies(values: Floats) -> bool:
    """Whether a column moves by much more than rounding does."""
    return bool(np.ptp(values) > _LEAST_SPREAD * max(1.0, np.abs(values).max()))


def telling_rows(values: Floats) -> Indices:
    """A few rows with different values, none of which may be a bound or a history's zero. Empty if too few are."""
    inner = _inner_rows(values)
    if len(inner) < _FEWEST_VALUES or not varies(values[inner]):
        return inner[:0]
    distinct = inner[np.unique((values[inner] / np.ptp(values[inner])).round(4), return_index=True)[1]]
    if len(distinct) < _FEWEST_VALUES:
        return inner[:0]
    spread: Indices = distinct[np.unique(np.linspace(0, len(distinct) - 1, _TELLING_ROWS).astype(int))]
    return spread


def in_line_with(values: Floats, signals: Floats) -> Indices:
    """Which of (rows, K) signals a straight line takes to (rows,) values."""
    centred, wanted = signals - signals.mean(axis=0), values - values.mean()
    slopes = wanted @ centred / np.maximum(np.square(centred).sum(axis=0), 1e-300)
    misfits = np.abs(centred * slopes - wanted[:, None]).max(axis=0)
    return np.flatnonzero(misfits <= TOLERANCE * max(1.0, np.abs(values).max()))


def fit_copy(values: Floats, signal: Floats, usual_offsets: Iterable[float] = ()) -> Copy | None:
    """The copy of a signal that gives all these values, in the roundest numbers that do. None if there is none.

    Args:
        usual_offsets: Those to try before any round number, such as a joint's default position.
    """
    inner = _inner_rows(values)
    if len(inner) < _FEWEST_VALUES or not varies(signal[inner]):
        return None
    given, wanted = signal[inner], values[inner]
    fitted_scale, intercept = np.polyfit(given, wanted, 1)
    noise = max(np.abs(given * fitted_scale + intercept - wanted).max(), _FLOAT32 * np.abs(wanted).max())

    def best_offset(scale: float) -> float:
        return float((given - wanted / scale).mean())

    def fits(scale: float, offset: float) -> bool:
        return bool(np.abs((given - offset) * scale - wanted).max() <= 3 * noise)

    scale = roundest(fitted_scale, lambda scale: scale != 0 and fits(scale, best_offset(scale)))
    usual = [offset for offset in (0.0, *usual_offsets) if fits(scale, offset)]
    offset = usual[0] if usual else roundest(best_offset(scale), lambda offset: fits(scale, offset))
    unclipped, margin = (signal - offset) * scale, TOLERANCE * max(1.0, np.abs(values).max())
    low = _as_typed(values.min()) if unclipped.min() < values.min() - margin else None
    high = _as_typed(values.max()) if unclipped.max() > values.max() + margin else None
    copy = Copy(scale, offset, [low, high])
    return None if differs(copy.of(signal), values).any() else copy


def roundest(value: float, is_near_enough: Callable[[float], bool]) -> float:
    """A number in the fewest significant digits that pass a test, or else as it is."""
    if not value or not math.isfinite(value):
        return float(value)
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 9))
    return next((number for number in rounded if is_near_enough(number)), float(value))


def _as_typed(value: float) -> float:
    """The number that a float32 stands for."""
    return roundest(value, lambda number: abs(number - value) <= 2 * _FLOAT32 * abs(value))


def _inner_rows(values: Floats) -> Indices:
    others = values[values != 0]
    if not len(others) or not np.isfinite(values).all():
        return np.arange(0)
    margin = TOLERANCE * max(1.0, np.abs(values).max())
    return np.flatnonzero((values != 0) & (values > others.min() + margin) & (values < others.max() - margin))
