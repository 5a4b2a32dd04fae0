"""Pairing a robot's left joints and feet with its right ones, by their names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
_LEFT = re.compile("left|Left|LEFT")
_LONGEST_ABBREVIATION = 2
"""As in FL and LH. In longer ones an L is seldom a side: a hand's LFJ1 and RFJ1 are its little and ring fingers."""


def side_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Each left name with its right one, in the order given. A name with no mirror image, or several, is left out."""
    pairs = []
    for name in names:
        mirrored = [other for other in _mirror_images(name) if other in names]
        if len(mirrored) == 1:
            pairs.append((name, mirrored[0]))
    sides = [name for pair in pairs for name in pair]
    return [pair for pair in pairs if all(sides.count(name) == 1 for name in pair)]


def _mirror_images(name: str) -> Iterator[str]:
    if _LEFT.search(name):
        yield _LEFT.sub(lambda side: _RIGHT[side[0]], name)
        return
    for word in _WORD.finditer(name):
        if len(word[0]) <= _LONGEST_ABBREVIATION:
            for at in range(*word.span()):
                if name[at] in _RIGHT:
                    yield name[:at] + _RIGHT[name[at]] + name[at + 1 :]
