"""Comparing settings that a person or an exporter may have rounded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepgauge.deploy.findings import Mistake, factor_text, pose_text
from stepgauge.deploy.manifest import limits
from stepgauge.deploy.pipeline import Floats

_SLIGHT = 0.005
_SAFETY_LIMIT = 50.0
"""A bound this far out, such as the usual 100, only guards against a run that has already diverged."""


class _Field(NamedTuple):
    """A list of settings.

    Attributes:
        decimals: The decimals to which even a small value may be rounded.
        share: The share of a value that rounding may take, however few digits that leaves.
    """

    kind: str
    name: str
    decimals: int
    share: float = 0.0


_FIELDS = {
    "default_joint_pos": _Field("default_pose", "the default pose", 2),
    "action_offset": _Field("default_pose", "the action offset", 2),
    "held_joint_pos": _Field("default_pose", "the held pose", 2),
    "action_scale": _Field("action_scale", "the action scale", 2),
    "stiffness": _Field("gains", "the stiffness", 3, 0.05),
    "damping": _Field("gains", "the damping", 3, 0.05),
    "effort_limit": _Field("clipping", "the effort limit", 2),
    "action_smoothing": _Field("action_smoothing", "the action smoothing", 3),
    "scale": _Field("observation_scale", "the scale", 3),
}


def is_rounding(given: float, right: float, decimals: int, share: float = 0.0) -> bool:
    """Whether `given` is `right`, rounded to the digits that it has.

    It must keep two significant digits, or `decimals` decimals, or be within `share` of `right`.
    """
    decade = 10.0 ** np.floor(np.log10(abs(right))) if right else 0.0
    coarsest = max(min(decade / 10, 1), decade / 100, 10.0**-decimals, min(2 * share * abs(right), 1))
    return bool(abs(given - right) <= min(10.0 ** -_digits(given)[0], coarsest) / 2 + 2e-6 * abs(right))


def wrong_places(given: Any, right: Any, decimals: int, share: float = 0.0) -> list[int]:
    """Where two lists differ by more than rounding. NaN in either is not compared.

    A list is rounded alike throughout, to so many decimals or to so many significant digits. So 0.9 stands for 0.907
    beside 2.6, and does not beside 2.558.
    """
    pairs = enumerate(zip(np.array(given, dtype=float), np.array(right, dtype=float), strict=True))
    known = {place: (value, truth) for place, (value, truth) in pairs if not np.isnan([value, truth]).any()}
    # A plainly wrong value says nothing about the digits of the others.
    if wrong := [place for place, pair in known.items() if not is_rounding(*pair, decimals, share)]:
        return wrong
    digits = [_digits(value) for value, _ in known.values()]
    most_decimals, most_significant = np.max(digits, axis=0) if digits else (0, 0)
    for place, (value, truth) in known.items():
        by_significant = 10.0 ** (np.floor(np.log10(abs(truth))) + 1 - most_significant) if truth else 0.0
        step = max(10.0**-most_decimals, by_significant)
        if abs(value - truth) > max(step / 2 + 2e-6 * abs(truth), _SLIGHT * abs(truth), 1e-4):
            wrong.append(place)
    return wrong


def _digits(value: float) -> tuple[int, int]:
    """The decimals and the significant digits that it takes to write a value. Zeros at the end do not count."""
    if not value or not np.isfinite(value):
        return 0, 0
    _, digits, exponent = Decimal(f"{value:.7g}").normalize().as_tuple()
    return -int(exponent), len(digits)


def compare_values(key: str, names: Sequence[str], given: Any, right: Any) -> list[Mistake]:
    """The mistake, if any, in one of the lists that have a value for each of `names`."""
    field = _FIELDS[key]
    wrong = wrong_places(given, right, field.decimals, field.share)
    if not wrong:
        return []
    if key in ("default_joint_pos", "action_offset"):
        return [Mistake(field.kind, pose_text(names, given, right, wrong))]
    return [Mistake(field.kind, factor_text(field.name, names, given, right, wrong))]


def order_that_fits(given: Mapping[str, Floats], right: Mapping[str, Floats]) -> list[int] | None:
    """An order of the bundle's joints in which all these lists are right. Joints that look alike move the least."""
    count = len(next(iter(given.values())))

    def fits(place: int, joint: int) -> bool:
        pairs = ((values[place], right[key][joint], _FIELDS[key]) for key, values in given.items())
        return all(
            np.isnan([value, truth]).any() or is_rounding(value, truth, field.decimals, field.share)
            for value, truth, field in pairs
        )

    order = [place if fits(place, place) else -1 for place in range(count)]
    for place in (place for place in range(count) if order[place] < 0):
        free = [joint for joint in range(count) if joint not in order and fits(place, joint)]
        if not free:
            return None
        order[place] = min(free, key=lambda joint: order[joint] != place)
    return order if order != list(range(count)) else None


class Clips(NamedTuple):
    """The bounds before and after a scale and an offset. Each is one `Bounds`, a list of them, or None."""

    before: Any
    after: Any

    def ends(self, scale: Floats, offset: Floats, safety_limits: bool = True) -> Floats:
        """(2, columns): the lowest and highest result. Without `safety_limits`, far bounds count as none."""
        before, after = (np.array(limits(bounds)) for bounds in self)
        if not safety_limits:
            before, after = (
                np.where(np.abs(ends) < _SAFETY_LIMIT, ends, [[-np.inf], [np.inf]]) for ends in (before, after)
            )
        scaled = np.sort(before * np.where(scale == 0, 1, scale) + offset, axis=0)
        ends: Floats = np.clip(scaled, after[0], after[1])
        return ends


def clips_otherwise(given: Clips, right: Clips, scale: Floats, offset: Floats, results: Floats) -> bool:
    """Whether two pairs of bounds let other results through, given the (T, columns) results of the reference trace.

    A bound that the bundle does not have is a safety margin, unless it would cut the reference's own values.
    """
    theirs, own = given.ends(scale, offset), right.ends(scale, offset)
    slack = 0.006 * np.minimum(np.abs(scale), 1) + _SLIGHT * np.where(np.isfinite(own), np.abs(own), 0)
    slack = np.where(offset != 0, np.maximum(slack, 0.006), slack)
    is_same: NDArray[np.bool_] = (theirs >= own - slack) & (theirs <= own + slack)
    reached = np.array([results.min(axis=0), results.max(axis=0)])
    cuts = np.array([reached[0] < theirs[0] - 1e-4, reached[1] > theirs[1] + 1e-4])
    matters = np.isfinite(right.ends(scale, offset, safety_limits=False)) | (np.abs(reached - own) < 1e-4)
    return bool((~is_same & (cuts | matters))[:, scale != 0].any())
