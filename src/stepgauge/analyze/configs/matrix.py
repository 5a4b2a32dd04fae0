"""The settings in which several runs differ, with every run's value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stepgauge.analyze.configs.diff import BEHAVIOUR, Change, comparable, diff_settings, kind_of
from stepgauge.base.trees import ABSENT, Difference, canonical_text, lookup
from stepgauge.base.yamltags import bare_scalar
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


def varied_leaves(runs: Mapping[str, Settings]) -> list[Varied]:
    """Every single value that differs among runs, behaviour first. Unlike above, no subtree counts as one setting."""
    as_text = any(one.from_wandb for one in runs.values())
    leaves = {name: dict(_leaves(comparable(one.tree, as_text))) for name, one in runs.items()}
    found = []
    for path in dict.fromkeys(path for own in leaves.values() for path in own):
        values = {name: own.get(path, ABSENT) for name, own in leaves.items()}
        by_repr = {repr(value): value for value in values.values()}  # Most are the same in all runs, and this is quick.
        first, *others = {comparable_text(value): value for value in by_repr.values()}.values()
        if kinds := [kind_of(Difference(path, first, other)) for other in others]:
            found.append(Varied(".".join(path), BEHAVIOUR if BEHAVIOUR in kinds else kinds[0], values))
    return sorted(found, key=lambda one: one.kind != BEHAVIOUR)


def comparable_text(value: Any) -> str:
    """Text that is equal for equal values, also where one config has a number in quotes."""
    is_number = isinstance(value, str) and type(bare_scalar(value)) in (int, float)
    return canonical_text(bare_scalar(value) if is_number else value)


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    else:
        yield path, value
