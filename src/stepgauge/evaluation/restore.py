"""Giving a policy what it ships with: its observations, actions and control rate, its default pose and its gains.

Only plain values are taken from a saved config. Nothing that it names is ever imported.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.base.trees import ABSENT, Difference, differences, lookup, same
from stepgauge.evaluation.differences import CODE_KEYS, Configured, as_json, comparable, lasting
from stepgauge.protocols import Task
from stepgauge.sims.overrides import parse_overrides

_ORDER = "(order)"


@dataclass(frozen=True)
class SavedSettings:
    """A run's saved env config, and the part of it that its policy depends on.

    Attributes:
        run: The run's name.
        groups: The observation groups that the policy reads. Empty if that is not known, and then all are checked.
    """

    run: str
    config: Mapping[str, Any]
    groups: Sequence[str] = ()

    def policy_keys(self, task: Configured) -> list[str]:
        """The task's `policy_settings`, without the observation groups that only a critic or a teacher reads."""
        own = [f"observations.{group}" for group in self.groups]
        if "observations" not in task.policy_settings or not any(lookup(self.config, key) for key in own):
            return list(task.policy_settings)
        return [*own, *(key for key in task.policy_settings if key != "observations")]


def restore(task: Task, saved: SavedSettings, overrides: Sequence[str]) -> list[Difference]:
    """Set what can be set, and return it, each as task against run. `mismatches` then says what is left."""
    before = mismatches(task, saved, overrides)
    theirs = comparable(task, saved.config)[1] if before else {}
    for difference in before:
        for key, value in _remedies(difference, theirs):
            with suppress(InputError):
                task.set(key, value)
                break
    left = {difference.path for difference in mismatches(task, saved, overrides)} if before else set()
    return [difference for difference in before if difference.path not in left]


def mismatches(task: Configured, saved: SavedSettings, overrides: Sequence[str]) -> list[Difference]:
    """Where the task (side a) would show a policy something other than its run (side b) did.

    A key that the user overrode is left out: that difference is meant.
    """
    config, theirs = comparable(task, saved.config)
    meant = [override.key for override in parse_overrides(overrides) if override.section == "env"]
    order_known = list(saved.config) != sorted(saved.config, key=str)  # A tool that sorted the keys has erased it.
    found = []
    for setting in saved.policy_keys(task):
        path = tuple(setting.split("."))
        a, b = lookup(config, setting, ABSENT), lookup(theirs, setting, ABSENT)
        if path[-1] == "joint_pos":  # Its patterns overlap, so one entry means nothing without the others.
            found += [Difference(path, a, b)] if b is not ABSENT and not same(_pose(a), _pose(b)) else []
        elif path[-1].endswith("_names_expr"):  # No actuator of the run drove these joints and no others.
            found += [Difference(path, a, b)] if b is ABSENT and lookup(theirs, ".".join(path[:-2])) else []
        else:
            changes = (*differences(a, b, path), *(_reordered(a, b, path) if order_known else ()))
            found += [difference for difference in changes if _matters(difference, theirs)]
    return [one for one in found if not any(one.path[: len(key)] == key[: len(one.path)] for key in meant)]


def require_restored(
    task: Configured, saved: SavedSettings, overrides: Sequence[str], built: Configured | None = None
) -> None:
    """Refuse a task that still has `mismatches` after `restore`.

    Until there is the config of the `built` env as well, only a term that is missing, moved or computed by other
    code is sure to stay wrong.
    """
    left = mismatches(task, saved, overrides)
    left = lasting(left, mismatches(built, saved, overrides)) if built else list(filter(_is_structural, left))
    if changes := [f"{d['key']} was {_brief(d, 'run')} and is {_brief(d, 'task')}" for d in map(as_json, left[:5])]:
        raise InputError(
            f"{saved.run} was trained with settings that cannot be restored: {'; '.join(changes)}.",
            "Check out the code that it was trained with, or test it on the task as it is with --no_restore.",
        )


def _pose(table: Any) -> Any:
    """Without the zeros at its end, which is what a joint gets anyway when no earlier pattern matches it."""
    entries = list(table.items()) if isinstance(table, Mapping) else []
    while entries and entries[-1][1] == 0:
        entries.pop()
    return dict(entries) if isinstance(table, Mapping) else table


def _is_structural(difference: Difference) -> bool:
    last, wanted = difference.path[-1], difference.b
    is_term = isinstance(wanted, Mapping) and not _is_plain(wanted) and difference.a in (ABSENT, None)
    return last in (*CODE_KEYS, _ORDER) or last.endswith("_names_expr") or is_term


def _brief(difference: dict[str, Any], side: str) -> str:
    text = repr(difference[side]) if side in difference else "absent"
    return text if len(text) <= 80 else f"{text[:77]}..."


def _matters(difference: Difference, saved: Mapping[str, Any]) -> bool:
    """Versions of a simulator add and drop options. One that is off, or that a run predates, changed nothing."""
    if difference.a is ABSENT:
        return bool(difference.b)
    if difference.b is not ABSENT:
        return True
    if not isinstance(difference.a, Mapping):  # A newer option, unless it is an entry of a per-joint table.
        table = lookup(saved, ".".join(difference.path[:-1]))
        return len(difference.path) > 3 and isinstance(table, Mapping) and _is_plain(table)
    return bool(difference.a) and len(difference.path) > 1


def _remedies(difference: Difference, saved: Mapping[str, Any]) -> Iterator[tuple[Sequence[str], Any]]:
    """Assignments that might remove a difference, the most direct first."""
    path, wanted = difference.path, difference.b
    if path[-1] in (*CODE_KEYS, _ORDER) or (_is_tagged(difference.a) and wanted is not ABSENT):
        return
    if wanted is ABSENT and isinstance(difference.a, Mapping):
        yield path, None  # A term that was added since the run.
    elif wanted is not ABSENT and _is_plain(wanted):
        yield path, wanted
    parent: Any = saved
    for part in path[:-1]:
        parent = parent[int(part)] if isinstance(parent, list) else parent.get(part, {})
    if len(path) > 1 and _is_plain(parent) and not path[-1].endswith("_names_expr"):
        yield path[:-1], parent


def _reordered(a: Any, b: Any, path: tuple[str, ...]) -> Iterator[Difference]:
    """Terms are joined in order, so two that have swapped places scramble a policy's input or output."""
    if not (isinstance(a, Mapping) and isinstance(b, Mapping)):
        return
    shared = [key for key in a if isinstance(a[key], Mapping) and isinstance(b.get(key), Mapping)]
    terms = [key for key in shared if "func" in a[key] or path == ("actions",)]
    if "func" not in a and terms != (theirs := [key for key in b if key in terms]):
        yield Difference((*path, _ORDER), terms, theirs)
    for key in shared:
        yield from _reordered(a[key], b[key], (*path, str(key)))


def _is_tagged(value: Any) -> bool:
    return isinstance(value, Mapping) and "__tag__" in value


def _is_plain(value: Any) -> bool:
    """Whether it is data alone, with no object or function of the simulator's anywhere in it."""
    if isinstance(value, Mapping):
        is_object = any(key in value for key in CODE_KEYS) or {"name", "joint_names"} <= value.keys()
        return not is_object and all(map(_is_plain, value.values()))
    return all(map(_is_plain, value)) if isinstance(value, list) else True
