"""The scale of observation noise as `--noise_scale` gives it: GROUP=SIZE[,SIZE...]."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from stepgauge.base.errors import InputError

_FORM = "Write it as GROUP=SIZE for all of a group's inputs, or with one size for each, as in policy=0.1,0.1,0.5."


def parse_noise_scale(words: Iterable[str]) -> dict[str, list[float]]:
    """The standard deviations of the noise at level 1, by observation group. A nested group's name has slashes."""
    scale = {}
    for word in words:
        group, _, text = word.rpartition("=")
        try:
            sizes = [float(size) for size in text.strip(" [],").split(",")]
        except ValueError:
            sizes = []
        if not group.strip() or not sizes or not all(0 <= size < math.inf for size in sizes):
            raise InputError(f"Cannot read the noise scale {word[:80]!r}.", _FORM)
        scale[group.strip()] = sizes
    return scale


def noise_scale_words(scale: Mapping[str, Sequence[float]], digits: int = 12) -> tuple[str, ...]:
    """The inverse of `parse_noise_scale`, to so many significant digits."""
    return tuple(f"{group}={','.join(f'{size:.{digits}g}' for size in sizes)}" for group, sizes in scale.items())
