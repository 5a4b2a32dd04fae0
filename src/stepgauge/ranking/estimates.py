"""The figures that a ranking quotes for its metric."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepgauge.ranking.config import Criteria
from stepgauge.results.episodes import Episodes
from stepgauge.stats.contests import guarded_mean
from stepgauge.stats.intervals import Estimate
from stepgauge.stats.paired import paired_difference


def estimates(tables: Sequence[Episodes], criteria: Criteria) -> list[Estimate | None]:
    """Each table's score. None for one in which no episode finished."""
    return [
        criteria.metric.estimate(values, table) if table["finished"].any() else None
        for table, values in zip(tables, criteria.values(tables), strict=True)
    ]


def quotable(tables: Sequence[Episodes], finalists: Sequence[Episodes], criteria: Criteria) -> list[Estimate | None]:
    """As `estimates`, allowing for a rare failure that these episodes missed but that a finalist has shown."""
    plain = estimates(tables, criteria)
    if criteria.metric.is_rate:
        return plain
    values = criteria.by_env([*tables, *finalists])
    guarded = []
    for estimate, own in zip(plain, values, strict=False):
        seen = np.concatenate([own, *values[len(tables) :]])
        guarded.append(guarded_mean(own, (seen.min(), seen.max())) if estimate and len(own) > 1 else estimate)
    return guarded


def difference(a: Episodes, b: Episodes, finalists: Sequence[Episodes], criteria: Criteria) -> Estimate | None:
    """The score of `a` less that of `b`, which met the same starts. It allows for a rare failure as `quotable` does."""
    ours, theirs, *shown = criteria.by_env([a, b, *finalists])
    if criteria.metric.is_rate or len(ours) < 2:
        return paired_difference(ours, theirs, is_rate=criteria.metric.is_rate)
    ours_may, theirs_may = (np.concatenate([own, *shown]) for own in (ours, theirs))
    return guarded_mean(ours - theirs, (ours_may.min() - theirs_may.max(), ours_may.max() - theirs_may.min()))
