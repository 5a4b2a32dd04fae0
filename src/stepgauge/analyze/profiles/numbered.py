"""Ranges whose names differ only by a number, such as `Copy 10` and `Copy 20`, counted as one: `Copy N`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stepgauge.trace.probe.plan import IMPORT_PREFIX
from stepgauge.trace.profile import Label, Numbering, Profile

_APART = re.compile(r"(?<![^\W_])(\d+)(?![^\W_])")
_ANYWHERE = re.compile(r"(\d+)")
_FEWEST_INSIDE_WORDS = 8
"""Digits inside a word are usually part of a name, as in `conv1d` and `conv2d`. So many variants are a counter."""


def grouped(profile: Profile, kept: Collection[str] = ()) -> tuple[Profile, Counter[Label]]:
    """The profile with such ranges under one label, and how many names each label stands for.

    The names in `kept` stay as they are, and so do those of the functions and imports that stepgauge traced.
    """
    own = {*kept, *(name for names in profile.journal.names.values() for name in names)}
    used = [profile.labels[number] for number in np.unique(profile.ranges.label).tolist()]
    free = [label for label in used if label.name not in own and not label.name.startswith(IMPORT_PREFIX)]
    renamed = _families(free, _ANYWHERE, _FEWEST_INSIDE_WORDS)
    renamed |= _families([label for label in free if label not in renamed], _APART, 2)
    numbers = Numbering()
    number_of = np.array([numbers[renamed.get(label, label)] for label in profile.labels], np.int64)
    ranges = profile.ranges._replace(label=number_of[profile.ranges.label])
    return replace(profile, labels=list(numbers), ranges=ranges), Counter(renamed.get(label, label) for label in used)


def _families(labels: list[Label], number: re.Pattern[str], fewest: int) -> dict[Label, Label]:
    """The new label of each that has at least `fewest` of its kind. A number that they all share stays."""
    families = defaultdict(list)
    for label in labels:
        pieces = number.split(label.name)
        families[(label.domain, *pieces[::2])].append((label, pieces))
    renamed: dict[Label, Label] = {}
    for (domain, *_), members in families.items():
        if len(members) >= fewest:
            columns = zip(*(pieces for _, pieces in members), strict=True)
            name = "".join(column[0] if len(set(column)) == 1 else "N" for column in columns)
            renamed |= {label: Label(name, domain) for label, _ in members}
    return renamed
