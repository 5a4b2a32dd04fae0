"""Comparing settings that a person or an exporter may have rounded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from stepgauge.deploy.findings import Mistake, factor_text, pose_text
from stepgauge.deploy.manifest import limits
from stepgauge.deploy.pipeline import Floats

_FIELDS = {
    "default_joint_pos": ("default_pose", "the default pose", 2),
    "action_offset": ("default_pose", "the action offset", 2),
    "action_scale": ("action_scale", "the action scale", 2),
    "stiffness": ("gains", "the stiffness", 3),
    "damping": ("gains", "the damping", 3),
    "action_smoothing": ("action_smoothing", "the action smoothing", 3),
    "scale": ("observation_scale", "the scale", 3),
}
"""Each one's kind of finding, its name, and the decimals to which even a small value may be rounded."""


def is_rounding(given: float, right: float, decimals: int) -> bool:
    """Whether `given` is `right`, rounded to the digits that it has. It must keep two of them, or else `decimals`."""
    written = (
        10.0 ** int(Decimal(f"{given:.7g}").normalize().as_tuple().exponent) if given and np.isfinite(given) else 1.0
    )
    decade = 10.0 ** np.floor(np.log10(abs(right))) if right else 0.0
    coarsest = max(min(decade / 10, 1), decade / 100, 10.0**-decimals)
    return bool(abs(given - right) <= min(written, coarsest) / 2 + 2e-6 * abs(right))


def compare_values(key: str, names: Sequence[str], given: Any, right: Any) -> list[Mistake]:
    """The mistake, if any, in one of the lists that have a value for each of `names`."""
    kind, what, decimals = _FIELDS[key]
    if not (wrong := wrong_places(given, right, decimals)):
        return []
    return [
        Mistake(
            kind,
            pose_text(names, given, right, wrong)
            if kind == "default_pose"
            else factor_text(what, names, given, right, wrong),
        )
    ]


def wrong_places(given: Any, right: Any, decimals: int) -> list[int]:
    """Where two lists differ by more than rounding. A right value that is not known allows any."""
    pairs = enumerate(zip(given, np.array(right, dtype=float), strict=True))
    return [at for at, (a, b) in pairs if not np.isnan(b) and not is_rounding(float(a), b, decimals)]


def as_numbers(key: str, values: Any) -> Floats:
    """A stated number or list, with NaN for null."""
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key} is not a list of numbers") from error


def order_that_fits(given: Mapping[str, Floats], right: Mapping[str, Floats]) -> list[int] | None:
    """An order of the bundle's joints in which all these lists are right. Joints that look alike move the least."""
    count = len(next(iter(given.values())))

    def fits(place: int, joint: int) -> bool:
        return not any(
            wrong_places([values[place]], [right[key][joint]], _FIELDS[key][2]) for key, values in given.items()
        )

    order = [place if fits(place, place) else -1 for place in range(count)]
    for place in (place for place in range(count) if order[place] < 0):
        free = [joint for joint in range(count) if joint not in order and fits(place, joint)]
        if not free:
            return None
        order[place] = min(free, key=lambda joint: order[joint] != place)
    return order


def clips_otherwise(given: Any, right: Any, values: Floats) -> bool:
    """A bound that the bundle does not have is a safety margin, unless it would cut the reference's own values."""
    for side, (own, theirs) in enumerate(zip(limits(right), limits(given), strict=True)):
        own, theirs = np.broadcast_arrays(own, theirs)
        bites = (values > theirs + 1e-4 if side else values < theirs - 1e-4).any(axis=0)
        if (bites & np.isinf(own)).any() or wrong_places(theirs[np.isfinite(own)], own[np.isfinite(own)], 2):
            return True
    return False
