"""Ranges merged by their path from the outermost: the data of a flame graph."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepgauge.analyze.profiles.nesting import Intervals, Nesting, sum_by


@dataclass(frozen=True)
class CallNode:
    """All the ranges that were reached by one path. In a list of them, `parent` is an index, or None for a root."""

    name: str
    domain: str
    parent: int | None
    depth: int
    calls: int
    total_ns: int
    self_ns: int


def call_tree(nesting: Nesting, within: Intervals | None = None, keep: Any = None) -> list[CallNode]:
    """The nodes in drawing order: each is followed by its descendants, and the longest sibling comes first.

    Args:
        nesting: The ranges.
        within: Count only this time.
        keep: A mask of the ranges to show. The children of the others move up.
    """
    ranges, label_count = nesting.ranges, max(len(nesting.labels), 1)
    total, own = nesting.times(within)
    shown = nesting.stacked if keep is None else nesting.stacked & keep
    node = np.full(len(total) + 1, -1, dtype=np.int64)  # The extra -1 is what a parent of -1 finds.
    paths: dict[int, int] = {}
    for level in nesting.levels():
        node[level] = node[nesting.parent[level]]
        level = level[shown[level]]
        keys, which = np.unique((node[level] + 1) * label_count + ranges.label[level], return_inverse=True)
        node[level] = np.array([paths.setdefault(key, len(paths)) for key in keys.tolist()], dtype=np.int64)[which]

    calls, totals, selves = (
        sum_by(node[:-1][shown], values[shown], len(paths)).tolist() for values in (nesting.is_call, total, own)
    )
    children = defaultdict(list)
    for key, number in sorted(paths.items(), key=lambda item: totals[item[1]]):
        children[key // label_count - 1].append((number, nesting.labels[key % label_count]))
    tree: list[CallNode] = []
    waiting: list[tuple[Any, int | None, int]] = [(child, None, 0) for child in children[-1]]
    while waiting:
        (number, label), parent, depth = waiting.pop()
        waiting += [(child, len(tree), depth + 1) for child in children[number]]
        tree.append(CallNode(label.name, label.domain, parent, depth, calls[number], totals[number], selves[number]))
    return tree
