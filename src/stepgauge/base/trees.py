"""Comparing configs: nested dicts and lists of plain values, addressed by dotted keys."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Final


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT: Final = _Absent()
"""Stands for the side of a difference that lacks the key."""


@dataclass(frozen=True)
class Difference:
    """One place where two trees differ. A subtree that only one side has is a single difference."""

    path: tuple[str, ...]
    a: Any
    b: Any

    @property
    def key(self) -> str:
        return ".".join(self.path)


def canonical(value: Any) -> Any:
    """One spelling for equal values: tuples as lists, whole floats as integers, keys as text."""
    if isinstance(value, Mapping):
        return {str(key): canonical(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def canonical_text(value: Any) -> str:
    """Text that is equal exactly when the values are, with NaN equal to itself and True unlike 1."""
    return json.dumps(canonical(value), sort_keys=True, default=repr)


def same(a: Any, b: Any) -> bool:
    """Whether two config values mean the same."""
    return canonical_text(a) == canonical_text(b)


def differences(a: Any, b: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    """Every difference, in `a`'s key order. Lists of sections of equal length are compared by index."""
    left, right = _children(a), _children(b)
    comparable = isinstance(a, Mapping) == isinstance(b, Mapping) and (
        isinstance(a, Mapping) or len(left or ()) == len(right or ())
    )
    if left is None or right is None or not comparable:
        if not same(a, b):
            yield Difference(path, a, b)
        return
    for key in {**left, **right}:
        if key in left and key in right:
            yield from differences(left[key], right[key], (*path, key))
        else:
            yield Difference((*path, key), left.get(key, ABSENT), right.get(key, ABSENT))


def lookup(tree: Any, key: str, default: Any = None) -> Any:
    """The value at a dotted key, or `default`."""
    for part in key.split("."):
        children = _children(tree)
        if children is None or part not in children:
            return default
        tree = children[part]
    return tree


def without(tree: Mapping[str, Any], patterns: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """A copy of a tree, less the subtrees whose dotted keys match any of the `fnmatch` patterns."""
    return {
        key: without(value, patterns, f"{prefix}{key}.") if isinstance(value, Mapping) else value
        for key, value in tree.items()
        if not any(fnmatchcase(f"{prefix}{key}", pattern) for pattern in patterns)
    }


def _children(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, (list, tuple)) and any(isinstance(item, Mapping) for item in value):
        return {str(index): item for index, item in enumerate(value)}
    return None
