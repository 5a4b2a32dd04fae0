"""The settings in which several runs differ, with every run's value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepgauge.analyze.configs.diff import BEHAVIOUR, Change, comparable, diff_settings
from stepgauge.base.trees import ABSENT, lookup
from stepgauge.runs.configs import Settings


@dataclass(frozen=True)
class Varied:
    """One setting. `kind` is as in a `Change`, and `values` are by run, with `ABSENT` where a run lacks it."""

    key: str
    kind: str
    values: dict[str, Any]


def varied_settings(runs: Mapping[str, Settings]) -> tuple[list[Varied], list[str]]:
    """What differs among runs, behaviour first, and the warnings of their diffs."""
    first, *others = runs
    diffs = {name: diff_settings(runs[first], runs[name], (first, name)) for name in others}
    changes = {
        name: {change.key: change for change in (*diff.changed, *diff.only_a, *diff.only_b)}
        for name, diff in diffs.items()
    }
    telling: dict[str, Change] = {}
    for own in changes.values():
        telling |= {key: change for key, change in own.items() if key not in telling or change.kind == BEHAVIOUR}

    def value(name: str, key: str) -> Any:
        if key in changes[name]:
            return changes[name][key].b
        overlaps = any(other.startswith(f"{key}.") or key.startswith(f"{other}.") for other in changes[name])
        return lookup(comparable(runs[name].tree), key, ABSENT) if overlaps else telling[key].a

    found = [
        Varied(key, change.kind, {first: change.a} | {name: value(name, key) for name in others})
        for key, change in telling.items()
    ]
    warnings = dict.fromkeys(warning for diff in diffs.values() for warning in diff.warnings)
    return sorted(found, key=lambda one: one.kind != BEHAVIOUR), list(warnings)
