"""What changed between two runs' settings, with what alters behaviour apart from paths, names and seeds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepgauge.analyze.configs.arrays import array_values
from stepgauge.base.trees import ABSENT, Difference, differences, lookup, same
from stepgauge.base.yamltags import bare_scalar
from stepgauge.runs.configs import Settings

BEHAVIOUR = "behaviour"

_KINDS_BY_KEY = {
    "seed": re.compile(r"(^|[._])seed$"),
    "name": re.compile(r"(^|\.)((run|experiment|full_experiment)_name|load_run|load_checkpoint|(wandb|neptune)_\w+)$"),
    "path": re.compile(r"(^|\.)(log_root|directory|(train|usd)_dir|\w*(output|export|log|cache)_(dir|path|dir_path))$"),
    "logging": re.compile(r"(^|\.)(logger|save_interval|upload_model|logging_level|save_logs_to_file)(\.|$)"),
    "display": re.compile(r"(^|\.)(viewer|debug_vis|\w*visualizer_cfgs?|ui_window_class_type|video_recorders?)(\.|$)"),
    "device": re.compile(r"(^|[._])device$"),
}
_PATH = re.compile(r"(/(?!World|Visuals)|~/|\.\.?/|[A-Za-z]:[\\/]|\w+://).*")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NON_FINITE = ("Infinity", "-Infinity", "NaN")
_WANDB_SLICE = ("slice_start", "slice_stop", "slice_step")
_SLICE = "python/object/apply:builtins.slice"


@dataclass(frozen=True)
class Change:
    """One difference. `kind` is "behaviour", or else "seed", "name", "path", "logging", "display" or "device"."""

    key: str
    a: Any
    b: Any
    kind: str


@dataclass(frozen=True)
class ConfigDiff:
    """Two runs' differences, each list with behaviour first. A subtree that only one run has is one change."""

    run_a: str
    run_b: str
    changed: list[Change]
    only_a: list[Change]
    only_b: list[Change]
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "run_a": self.run_a,
            "run_b": self.run_b,
            "changed": [vars(change) for change in self.changed],
            "only_a": [change.key for change in self.only_a],
            "only_b": [change.key for change in self.only_b],
            "one_sided": {change.key: change.a for change in self.only_a}
            | {change.key: change.b for change in self.only_b},
            "warnings": self.warnings,
        }


def diff_settings(a: Settings, b: Settings, names: tuple[str, str], contains: Sequence[str] = ()) -> ConfigDiff:
    """Compare two runs' settings. With `contains`, only keys that hold one of those texts, in any letter case."""
    as_text = a.from_wandb or b.from_wandb
    left, right = comparable(a.tree, as_text), comparable(b.tree, as_text)
    for section in a.unreadable + b.unreadable:
        left.pop(section, None)
        right.pop(section, None)
    texts = [text.casefold() for text in contains]
    found = [one for one in differences(left, right) if not _differ_only_in_quotes(one.a, one.b)]
    kept = [part for difference in found for part in _matching(difference, texts)] if texts else found
    changes = [Change(difference.key, difference.a, difference.b, kind_of(difference)) for difference in kept]
    changes.sort(key=lambda change: change.kind != BEHAVIOUR)
    warnings = a.warnings + b.warnings + list(_reorderings(left, right))
    for name, own, other in ((names[0], left, right), (names[1], right, left)):
        warnings += [
            f"{name} has no {part} config to compare." for part in ("env", "agent") if part in other.keys() - own
        ]
    if found and not kept:
        warnings.append(f"No differing key contains {' or '.join(map(repr, contains))}; {len(found)} others differ.")
    return ConfigDiff(
        *names,
        changed=[change for change in changes if change.a is not ABSENT and change.b is not ABSENT],
        only_a=[change for change in changes if change.b is ABSENT],
        only_b=[change for change in changes if change.a is ABSENT],
        warnings=warnings,
    )


def comparable(value: Any, as_text: bool = False) -> Any:
    """With arrays as their values, and without what differs between any two processes.

    `as_text` gives Python's objects one spelling in YAML and W&B.
    """
    if isinstance(value, Mapping) and "__tag__" in value:
        value = array_values(value)
    if isinstance(value, Mapping):
        if as_text and value.get("__tag__") == _SLICE:
            return f"slice({', '.join(map(str, value.get('items', ())))})"
        if as_text and value.keys() == set(_WANDB_SLICE):
            return f"slice({', '.join(str(value[key]) for key in _WANDB_SLICE)})"
        return {key: comparable(item, as_text) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable(item, as_text) for item in value]
    if not isinstance(value, str):
        return value
    if as_text and value in _NON_FINITE:
        return float(value)
    return _ADDRESS.sub("", value.removeprefix("python/name:") if as_text else value)


def _differ_only_in_quotes(a: Any, b: Any) -> bool:
    """PyYAML reads `1e-4` as text, so a config that has been through it may hold `"1e-4"` for the number."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_differ_only_in_quotes, a, b))
    if any(type(side) in (int, float) for side in (a, b)):
        a, b = (bare_scalar(side) if isinstance(side, str) else side for side in (a, b))
    return same(a, b)


def kind_of(difference: Difference) -> str:
    """The `kind` of its `Change`."""
    for kind, pattern in _KINDS_BY_KEY.items():
        if pattern.search(difference.key):
            return kind
    # The same file in another checkout is no change of behaviour, whereas another robot's file is.
    if all(isinstance(side, str) and _PATH.fullmatch(side) for side in (difference.a, difference.b)):
        a, b = (re.split(r"[\\/]+", side.rstrip("\\/")) for side in (difference.a, difference.b))
        shared = min(2, len(a) - 2, len(b) - 2) or 1
        if a[-shared:] == b[-shared:]:
            return "path"
    return BEHAVIOUR


def _matching(difference: Difference, texts: Sequence[str]) -> Iterator[Difference]:
    """The difference itself, or the matching keys inside a subtree that only one side has."""
    if any(text in difference.key.casefold() for text in texts):
        yield difference
    elif isinstance(difference.a, Mapping) != isinstance(difference.b, Mapping):
        a, b = (side if isinstance(side, Mapping) else {} for side in (difference.a, difference.b))
        for inner in differences(a, b, difference.path):
            yield from _matching(inner, texts)


def _reorderings(a: Any, b: Any) -> Iterator[str]:
    """Observation and action terms are concatenated in order, so there the order of keys is a setting too."""
    groups = lookup(a, "env.observations")
    keys = (
        [f"env.observations.{name}{end}" for name in groups for end in ("", ".terms")]
        if isinstance(groups, dict)
        else []
    )
    for key in [*keys, "env.actions"]:
        left, right = lookup(a, key), lookup(b, key)
        if isinstance(left, dict) and isinstance(right, dict):
            terms = {name for name in left if isinstance(left[name], dict) and isinstance(right.get(name), dict)}
            orders = [[str(name) for name in side if name in terms] for side in (left, right)]
            sorted_by_a_tool = any(list(side) == sorted(side, key=str) for side in (a["env"], b["env"]))
            if orders[0] != orders[1] and not sorted_by_a_tool:
                yield f"The terms of {key} are in another order ({' against '.join(map(', '.join, orders))})."
