"""Giving a policy what it ships with: its observations, actions and control rate, its default pose and its gains.

Only plain values are taken from a saved config. Nothing that it names is ever imported.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepgauge.base.errors import InputError
from stepgauge.base.trees import ABSENT, Difference, differences, lookup, same
from stepgauge.deploy.bundle import Bundle
from stepgauge.evaluation.differences import CODE_KEYS, Configured, as_json, comparable, is_same_file, lasting
from stepgauge.protocols import AdaptsToRuns, SavedRun, Task
from stepgauge.runs.folder import BundleRun, Run
from stepgauge.sims.managed.config import GAIN_OR_LIMIT
from stepgauge.sims.overrides import parse_overrides

if TYPE_CHECKING:
    from stepgauge.agents.policy import LoadedPolicy

_ORDER = "(order)"
_GROUPS = "(groups)"
_CHECK_OUT = "Check out the code that it was trained with, or test it on the task as it is with --no_restore."


@dataclass(frozen=True)
class SavedSettings(SavedRun):
    """A run's saved env config, and the part of it that its policy depends on.

    Attributes:
        bundle: The run, if it is one.
        own_keys: The `policy_settings` of the run's config, where the task can tell them.
        order_only: Whether only the order of joints and bodies is to be restored.
    """

    bundle: Bundle | None = None
    own_keys: Sequence[str] = ()
    order_only: bool = False

    def policy_keys(self, task: Configured) -> list[str]:
        """The task's `policy_settings` and the run's, without the groups that only a critic or a teacher reads."""
        # The run's actuators are compared under the task's names for them, once they are paired by their joints.
        keys = list(dict.fromkeys([*task.policy_settings, *(key for key in self.own_keys if ".actuators." not in key)]))
        if self.order_only:
            return [key for key in keys if key.endswith("_ordering")]
        groups = [f"observations.{group}" for group in self.groups]
        if "observations" not in keys or not any(lookup(self.config, key) for key in groups):
            return keys
        return [*groups, *(key for key in keys if key != "observations")]


def saved_settings(run: Run, policy: LoadedPolicy) -> SavedSettings | None:
    """What a policy's run or bundle saved of its env, if anything."""
    config, bundle = run.env_config(), run.bundle if isinstance(run, BundleRun) else None
    if bundle and config is None:
        raise InputError(f"{run.path} has lost its env config.", "Copy the bundle again, or export it again.")
    if config is None:
        return None
    offered = config.get("observations")
    usual = [name for name in policy.origin.default_groups if isinstance(offered, dict) and offered.get(name)]
    groups = policy.origin.groups or usual[:1]
    if bundle is None:
        return SavedSettings(run.name, config, groups)
    physics = bundle.manifest.source.get("physics") or ""
    return SavedSettings(run.name, config, groups, physics, bundle.manifest.robot.joint_names, bundle)


def restore(task: Task, saved: SavedSettings, overrides: Sequence[str]) -> list[Difference]:
    """Set what can be set, and return it, each as task against run. `mismatches` then says what is left."""
    before = mismatches(task, saved, overrides)
    if not before:
        return []
    theirs = comparable(task, saved.config)[1]
    for difference in before:
        for key, value in _remedies(difference, theirs):
            with suppress(InputError):
                task.set(key, value)
                break
    for section in (difference.path[:-1] for difference in before if difference.path[-1] == _GROUPS):
        is_edited = any(key[: len(section)] == section for key in _overridden(overrides))  # The edit would be lost.
        if isinstance(task, AdaptsToRuns) and not is_edited:
            task.regroup(section, lookup(saved.config, ".".join(section)))
    left = {difference.path for difference in mismatches(task, saved, overrides)}
    return [difference for difference in before if difference.path not in left]


def mismatches(task: Configured, saved: SavedSettings, overrides: Sequence[str]) -> list[Difference]:
    """Where the task (side a) would show a policy something other than its run (side b) did.

    A key that the user overrode is left out: that difference is meant.
    """
    config, theirs = comparable(task, saved.config)
    meant, settings = _overridden(overrides), saved.policy_keys(task)
    order_known = list(saved.config) != sorted(saved.config, key=str)  # A tool that sorted the keys has erased it.
    unlike = []
    for setting in settings:
        path = tuple(setting.split("."))
        a, b = lookup(config, setting, ABSENT), lookup(theirs, setting, ABSENT)
        if path[-1] == "joint_pos":  # Its patterns overlap, so one entry means nothing without the others.
            if b is not ABSENT and not same(_pose(a), _pose(b)):
                unlike.append(Difference(path, a, b))
        elif path[-1].endswith("_ordering"):
            if b is not ABSENT and not same(a, b):
                unlike.append(Difference(path, a, b))
        elif path[-1].endswith("_names_expr") or (
            path[-3:-2] == ("actuators",) and not lookup(theirs, ".".join(path[:-1]))
        ):
            continue  # A group that has no counterpart is reported with its robot's others.
        else:
            changes = (*differences(a, b, path), *(_reordered(a, b, path) if order_known else ()))
            unlike += [difference for difference in changes if _matters(difference, theirs)]
    for path, our_groups, their_groups in _actuator_sections(settings, config, theirs):
        if our_groups.keys() - their_groups.keys() and not _is_regrouped_by(meant, path):
            unlike.append(Difference((*path, _GROUPS), _joint_patterns(our_groups), _joint_patterns(their_groups)))
        unlike += _limits_without_a_home(our_groups, their_groups, path)
    return [difference for difference in unlike if not any(overlap(difference.path, key) for key in meant)]


def require_actuated(
    task: Configured, saved: SavedSettings, overrides: Sequence[str], joints: Callable[[], Sequence[str]]
) -> None:
    """Refuse a task that has no actuator for a joint that had one in the run, unless its robot lacks that joint too.

    Args:
        task: The task, with the run's settings restored.
        saved: The run.
        overrides: The user's.
        joints: Gives those of the built robot, or none if they are not known.
    """
    for path, ours, theirs in _actuator_sections(saved.policy_keys(task), *comparable(task, saved.config)):
        if _is_regrouped_by(_overridden(overrides), path):
            continue
        for pattern in _joint_patterns({name: group for name, group in theirs.items() if name not in ours}):
            names = joints()
            if not names or any(re.fullmatch(pattern, name) for name in names):
                raise InputError(
                    f"{saved.run} was trained with an actuator for {pattern}, and env.{'.'.join(path)} has none.",
                    _CHECK_OUT,
                )


def overlap(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two keys, each given as its parts, are equal or one lies within the other."""
    return all(a == b for a, b in zip(first, second, strict=False))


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
            _CHECK_OUT,
        )


def _overridden(overrides: Sequence[str]) -> list[tuple[str, ...]]:
    return [override.key for override in parse_overrides(overrides) if override.section == "env"]


def _actuator_sections(
    settings: Sequence[str], ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any], Mapping[str, Any]]]:
    """For each robot that both `comparable` configs have, the key of its actuators, the task's groups and the run's."""
    for key in dict.fromkeys(key.rsplit(".", 2)[0] for key in settings if key.endswith("_names_expr")):
        our_groups, their_groups = lookup(ours, key), lookup(theirs, key)
        if isinstance(our_groups, Mapping) and isinstance(their_groups, (Mapping, list)):
            yield tuple(key.split(".")), our_groups, their_groups if isinstance(their_groups, Mapping) else {}


def _is_regrouped_by(meant: Sequence[tuple[str, ...]], section: tuple[str, ...]) -> bool:
    """Whether an override removes one of a robot's actuator groups, or gives it other joints."""
    edits = [key[len(section) :] for key in meant if overlap(key, section)]
    return any(len(edit) <= 1 or edit[-1].endswith("_names_expr") for edit in edits)


def _limits_without_a_home(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], path: tuple[str, ...]
) -> Iterator[Difference]:
    """The gains and limits of the run's actuator groups that the task's model of the same joints lacks."""
    for name in [name for name in ours if ours[name] and theirs.get(name)]:
        for field, value in theirs[name].items():
            if field not in ours[name] and value and GAIN_OR_LIMIT.fullmatch(field) and not field.endswith("_expr"):
                yield Difference((*path, name, field), ABSENT, value)


def _joint_patterns(groups: Mapping[str, Any]) -> list[str]:
    patterns: list[str] = []
    for group in filter(None, groups.values()):
        for field in [field for field in group if field.endswith("_names_expr")]:
            patterns += [group[field]] if isinstance(group[field], str) else group[field] or []
    return patterns


def _pose(table: Any) -> Any:
    """Without the zeros at its end, which is what a joint gets anyway when no earlier pattern matches it."""
    entries = list(table.items()) if isinstance(table, Mapping) else []
    while entries and entries[-1][1] == 0:
        entries.pop()
    return dict(entries) if isinstance(table, Mapping) else table


def _is_structural(difference: Difference) -> bool:
    last, wanted = difference.path[-1], difference.b
    is_term = isinstance(wanted, Mapping) and not _is_plain(wanted) and difference.a in (ABSENT, None)
    has_no_robot = last == "joint_pos" and difference.a is ABSENT
    return last in (*CODE_KEYS, _ORDER, _GROUPS) or is_term or has_no_robot


def _brief(difference: dict[str, Any], side: str) -> str:
    text = repr(difference[side]) if side in difference else "absent"
    return text if len(text) <= 80 else f"{text[:77]}..."


def _matters(difference: Difference, saved: Mapping[str, Any]) -> bool:
    """Versions of a simulator add and drop options. One that is off, or that a run predates, changed nothing."""
    if difference.a is ABSENT:
        return bool(difference.b)
    if isinstance(difference.a, str) and isinstance(difference.b, str):
        if difference.path[-1] in CODE_KEYS:
            return _package_and_name(difference.a) != _package_and_name(difference.b)
        return not is_same_file(difference.a, difference.b)
    if difference.b is not ABSENT:
        return True
    if not isinstance(difference.a, Mapping):  # A newer option, unless it is an entry of a per-joint table.
        table = lookup(saved, ".".join(difference.path[:-1]))
        return len(difference.path) > 3 and isinstance(table, Mapping) and _is_plain(table)
    return bool(difference.a) and len(difference.path) > 1


def _package_and_name(reference: str) -> tuple[str, str]:
    """What stays of "module:name" when code moves within its project. Isaac Lab's packages are one project."""
    parts = re.split(r"[.:]", reference)
    return re.sub(r"^isaaclab_(tasks|contrib|newton|physx|ov)$", "isaaclab", parts[0]), parts[-1]


def _remedies(difference: Difference, saved: Mapping[str, Any]) -> Iterator[tuple[Sequence[str], Any]]:
    """Assignments that might remove a difference, the most direct first."""
    path, wanted = difference.path, difference.b
    if path[-1] in (*CODE_KEYS, _ORDER, _GROUPS) or (_is_tagged(difference.a) and wanted is not ABSENT):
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
