"""Scores split by what each episode met, and the place where a policy is weakest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepgauge.base import units
from stepgauge.base.jsontext import JsonRecord
from stepgauge.results.commands import AXES, Command
from stepgauge.results.conditions import CONTROL, Condition
from stepgauge.results.episodes import COMMAND, FACTOR, GROUP, LEVEL, Episodes
from stepgauge.results.survival import ending_pays
from stepgauge.stats.clusters import clustered_mean, clustered_rate
from stepgauge.stats.intervals import Estimate

PERTURBATION = "perturbation"

_BINS = 4
_FEWEST_IN_A_BIN = 4
_UNITS = {"commanded_speed": " m/s", "mass": " kg", "cohesion": " Pa", "friction_angle": " rad", "depth_limit": " m"}

Rows = NDArray[np.bool_]


@dataclass(frozen=True)
class GroupScore(JsonRecord):
    """The episodes that met one value of a factor. `survival_rate` counts those that ended with no failure."""

    label: str
    episodes: int
    success_rate: Estimate | None
    survival_rate: Estimate | None
    mean_return: Estimate | None


def breakdown(episodes: Episodes) -> dict[str, list[GroupScore]]:
    """For each factor that differs between the episodes, the scores of its groups."""
    judge = GroupJudge(episodes)
    return {
        factor: [judge.score(label, rows) for label, rows in groups.items()]
        for factor, groups in _groups(episodes).items()
    }


def weakest(episodes: Episodes) -> str | None:
    """The group that falls furthest below the other episodes, in words. None unless one is clearly below.

    The two intervals must not overlap at a confidence that allows for the number of groups looked at.
    """
    judge = GroupJudge(episodes)
    groups = [(factor, *group) for factor, groups in _groups(episodes).items() for group in groups.items()]
    confidence = 1 - 0.05 / max(1, len(groups))
    rate = "success rate" if episodes.terms.success else "survival rate"
    measures = [(rate, judge.rate), ("mean return", judge.mean_return)]
    for name, estimate in measures[1:] if ending_pays(episodes) else measures:
        clear = []
        for factor, label, rows in groups:
            own, rest = estimate(rows, confidence), estimate(~rows, confidence)
            clear += [(own.value, rest.value, factor, label)] if own and rest and own.high < rest.low else []
        if clear:
            here, elsewhere, factor, label = min(clear, key=lambda one: one[0] - one[1])
            spell = units.percent if name == rate else units.number
            place = label if factor == PERTURBATION else f"{factor.replace('_', ' ')} {label}"
            return f"{place}, with a {name} of {spell(here)} against {spell(elsewhere)} elsewhere"
    return None


def condition_rows(episodes: Episodes) -> dict[Condition, Rows]:
    """The episodes of each condition that was dealt, the control's first."""
    columns = {name[len(LEVEL) :]: values for name, values in episodes.columns.items() if name.startswith(LEVEL)}
    control = np.ones(len(episodes), dtype=bool)
    found: dict[Condition, Rows] = {}
    for name, levels in columns.items():
        control &= np.isnan(levels)
        found |= {Condition(name, float(level)): levels == level for level in np.unique(levels[~np.isnan(levels)])}
    return {CONTROL: control, **found} if control.any() else found


def command_rows(episodes: Episodes) -> dict[Command, Rows]:
    """The episodes of each command that was held, in rising order. Empty if the task drew its own."""
    if COMMAND + AXES[0] not in episodes.columns:
        return {}
    held = np.column_stack([episodes[COMMAND + axis] for axis in AXES])
    distinct = np.unique(held[np.isfinite(held).all(axis=1)], axis=0)
    return {Command(*command.tolist()): np.all(held == command, axis=1) for command in distinct}


class GroupJudge:
    """Estimates for some rows of a table, by the rules of `Scores`, with each row's env kept as its cluster."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes

    def score(self, label: str, rows: Rows) -> GroupScore:
        episodes = self._episodes
        survived = episodes["finished"] & ~episodes.any_fired(episodes.terms.failures)
        success = self.rate(rows) if episodes.terms.success else None
        return GroupScore(label, int(rows.sum()), success, self._rate(survived, rows, 0.95), self.mean_return(rows))

    def rate(self, rows: Rows, confidence: float = 0.95) -> Estimate | None:
        """Of success or, on a task that has none, of reaching the time limit."""
        return self._rate(self._episodes.survived, rows, confidence)

    def mean_return(self, rows: Rows, confidence: float = 0.95) -> Estimate | None:
        episodes = self._episodes
        if not episodes["finished"][rows].any() or episodes.unstarted.any():
            return None
        rows = rows & ~episodes["nan"]
        return clustered_mean(episodes["return"][rows], episodes.cluster[rows], confidence)

    def _rate(self, hits: Rows, rows: Rows, confidence: float) -> Estimate | None:
        if self._episodes.unfinished[rows].all():
            return None
        return clustered_rate(hits[rows], self._episodes.cluster[rows], confidence)


def _groups(episodes: Episodes) -> dict[str, dict[str, Rows]]:
    found = {PERTURBATION: {str(condition): rows for condition, rows in condition_rows(episodes).items()}}
    found["command"] = {str(command): rows for command, rows in command_rows(episodes).items()}
    for column, values in episodes.columns.items():
        if column.startswith(GROUP) and values.any():
            factor, _, label = column[len(GROUP) :].partition("/")
            found.setdefault(factor, {})[label] = values
        elif column.startswith(FACTOR):
            found[column[len(FACTOR) :]] = _bins(column[len(FACTOR) :], values)
    return {factor: groups for factor, groups in found.items() if len(groups) > 1}


def _bins(factor: str, values: NDArray[np.float64]) -> dict[str, Rows]:
    """Each value of a factor that has few, and otherwise up to four ranges with equally many episodes."""
    known = values[np.isfinite(values)]
    if not known.size or np.ptp(known) <= 1e-4 * np.abs(known).max():
        return {}
    unit, distinct = _UNITS.get(factor, ""), np.unique(known)
    if factor == "terrain_level" or len(distinct) <= min(_BINS, known.size // _FEWEST_IN_A_BIN):
        return {f"{value:.4g}{unit}": values == value for value in distinct}
    count = min(_BINS, known.size // _FEWEST_IN_A_BIN)
    cuts = np.unique(np.quantile(known, np.arange(1, count) / max(1, count), method="lower"))
    place = np.where(np.isfinite(values), np.searchsorted(cuts, values), -1)
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(known)))))
    groups = [rows for index in range(len(cuts) + 1) if (rows := place == index).any()]
    return {f"{values[rows].min():.{decimals}f} to {values[rows].max():.{decimals}f}{unit}": rows for rows in groups}
