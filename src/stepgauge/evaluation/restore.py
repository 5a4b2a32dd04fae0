"""Giving a policy the observations, actions and control rate that it was trained with.

Only plain values are taken from a saved config. Nothing that it names is ever imported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.trees import ABSENT, Difference, differences, lookup, without
from stepgauge.protocols import Task
from stepgauge.runs.folder import Run
from stepgauge.sims.overrides import parse_overrides

_CODE_KEYS = ("func", "class_type", "__tag__")


def restore(task: Task, saved: Mapping[str, Any], overrides: Sequence[str]) -> list[Difference]:
    """Set what can be set, and return it, each as task against run. `mismatches` then says what is left."""
    before = list(mismatches(task, saved, overrides))
    for difference in before:
        for key, value in _remedies(difference, saved):
            with suppress(InputError):
                task.set(key, value)
                break
    left = {difference.path for difference in mismatches(task, saved, overrides)}
    return [difference for difference in before if difference.path not in left]


def mismatches(task: Task, saved: Mapping[str, Any], overrides: Sequence[str]) -> Iterator[Difference]:
    """Where the task (side a) would show a policy something other than its run (side b) did.

    A key that the user overrode is left out: that difference is meant.
    """
    config = without(task.config(), task.incidental_settings)
    theirs = without(saved, task.incidental_settings)
    meant = [override.key for override in parse_overrides(overrides) if override.section == "env"]
    order_known = list(saved) != sorted(saved, key=str)  # A tool that sorted the keys has erased it.
    for setting in task.policy_settings:
        path = tuple(setting.split("."))
        a, b = lookup(config, setting, ABSENT), lookup(theirs, setting, ABSENT)
        for difference in (*differences(a, b, path), *(_reordered(a, b, path) if order_known else ())):
            if _matters(difference, theirs) and not any(difference.path[: len(key)] == key for key in meant):
                yield difference


def refuse_mismatches(task: Task, runs: Iterable[tuple[Run, Mapping[str, Any]]], overrides: Sequence[str]) -> None:
    """Refuse runs, each with its saved config, that still have `mismatches` once the first has been restored."""
    first = None
    for run, saved in runs:
        found = [as_json(d) for d in mismatches(task, saved, overrides)]
        if found and first is None:
            changes = [f"{d['key']} was {_brief(d, 'run')} and is {_brief(d, 'task')}" for d in found[:5]]
            raise InputError(
                f"{run.name} was trained with settings that cannot be restored: {'; '.join(changes)}.",
                "Check out the code that it was trained with, or test it on the task as it is with --no_restore.",
            )
        if found and first is not None:
            key = found[0]["key"]
            raise Refusal(
                f"The contracts differ in {key}: {_brief(found[0], 'task')} for {first.name}, "
                f"and {_brief(found[0], 'run')} for {run.name}.",
                f"Rank these runs separately, or set {key}=VALUE to test them all under one value.",
            )
        first = first or run


def other_differences(task: Task, saved: Mapping[str, Any]) -> list[Difference]:
    """How the rewards, terminations, scene and the rest differ between the task (a) and the run (b)."""
    skipped = [*task.incidental_settings, *task.policy_settings]
    return list(differences(without(task.config(), skipped), without(saved, skipped)))


def as_json(difference: Difference) -> dict[str, Any]:
    """`{key, task, run}`, without the side that lacks the key."""
    sides = {"task": difference.a, "run": difference.b}
    return {"key": f"env.{difference.key}", **{side: value for side, value in sides.items() if value is not ABSENT}}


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
        return len(difference.path) > 3 and _is_plain(lookup(saved, ".".join(difference.path[:-1])))
    return bool(difference.a) and len(difference.path) > 1


def _remedies(difference: Difference, saved: Mapping[str, Any]) -> Iterator[tuple[Sequence[str], Any]]:
    """Assignments that might remove a difference, the most direct first."""
    path, wanted = difference.path, difference.b
    if path[-1] in _CODE_KEYS or path[-1] == "(order)" or (_is_tagged(difference.a) and wanted is not ABSENT):
        return
    if wanted is ABSENT and isinstance(difference.a, Mapping):
        yield path, None  # A term that was added since the run.
    elif wanted is not ABSENT and _is_plain(wanted):
        yield path, wanted
    parent: Any = saved
    for part in path[:-1]:
        parent = parent[int(part)] if isinstance(parent, list) else parent.get(part, {})
    if len(path) > 1 and _is_plain(parent):
        yield path[:-1], parent


def _reordered(a: Any, b: Any, path: tuple[str, ...]) -> Iterator[Difference]:
    """Terms are joined in order, so two that have swapped places scramble a policy's input or output."""
    if not (isinstance(a, Mapping) and isinstance(b, Mapping)):
        return
    shared = [key for key in a if isinstance(a[key], Mapping) and isinstance(b.get(key), Mapping)]
    terms = [key for key in shared if "func" in a[key] or path == ("actions",)]
    if "func" not in a and terms != (theirs := [key for key in b if key in terms]):
        yield Difference((*path, "(order)"), terms, theirs)
    for key in shared:
        yield from _reordered(a[key], b[key], (*path, str(key)))


def _is_tagged(value: Any) -> bool:
    return isinstance(value, Mapping) and "__tag__" in value


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return not any(key in value for key in _CODE_KEYS) and all(map(_is_plain, value.values()))
    return all(map(_is_plain, value)) if isinstance(value, list) else True
