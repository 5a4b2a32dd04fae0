"""How a training went: return, episode length and outcomes by iteration, whichever library logged them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.runs import tags
from stepgauge.runs.attempts import Attempt
from stepgauge.runs.folder import Run
from stepgauge.runs.logs import Curve
from stepgauge.runs.sources import Source, read_history

_EXCAVATION_OUTCOMES = ("full", "close", "partial", "timeout", "tot_negative")
_TOTALS = ("total", "all", "sum", "episodes")
_ROUNDING = 1e-4
_MOST_ROLLBACKS = 100


class TagSeries(NamedTuple):
    """Values against steps, in order. In an outcome's fraction, NaN is a gap: no episode finished then."""

    x: NDArray[Any]
    y: NDArray[np.float64]
    tag: str


@dataclass
class Progress:
    """One attempt's core curves.

    Attributes:
        unit: What `x` counts: "iteration" wherever the log or the config allows, else the library's own step.
        shares: By outcome, from 0 to 1.
        counts: By outcome, if the log holds counts.
        logged_as: "counts" or "shares", or "" with no outcomes. The same tag holds either, by version.
        resumes: The values of `x` from which training was resumed.
        steps_per_unit: How many of the log's steps, which also number the checkpoints, make one of `unit`.
        reward_terms, curriculum: The curves of each as they were logged, by the rest of the tag.
    """

    unit: str
    reward: TagSeries | None = None
    length: TagSeries | None = None
    shares: dict[str, TagSeries] = field(default_factory=dict)
    counts: dict[str, TagSeries] = field(default_factory=dict)
    logged_as: str = ""
    resumes: list[float] = field(default_factory=list)
    steps_per_unit: int = 1
    reward_terms: dict[str, TagSeries] = field(default_factory=dict)
    curriculum: dict[str, TagSeries] = field(default_factory=dict)


def training_progress(source: Source) -> Progress | None:
    """The core curves of a run's latest attempt, from TensorBoard or W&B. None if it has no readable log."""
    with suppress(InputError):
        for attempt in read_history(source, tags.is_progress).attempts[-1:]:
            return progress_of(attempt, saved_configs(source))
    return None


def saved_configs(source: Source) -> dict[str, Any]:
    """The `env` and `agent` configs that can be read. Curves only take hints from them."""
    configs: dict[str, Any] = {}
    if isinstance(source, Run):
        for name, read in (("env", source.env_config), ("agent", source.agent_config)):
            with suppress(InputError):
                configs |= {name: config} if (config := read()) else {}
    return configs


def progress_of(attempt: Attempt, configs: Mapping[str, Any], counted: bool = False) -> Progress:
    """Pick the core curves out of an attempt. `counted` says that its outcomes are known to be counts."""
    family = tags.family_of(attempt.spans)
    unit, per_iteration = axis_unit(family, configs)
    progress = Progress(unit, resumes=[resume.step / per_iteration for resume in attempt.resumes])
    progress.steps_per_unit = per_iteration

    def scaled(steps: NDArray[np.int64]) -> NDArray[Any]:
        return steps if per_iteration == 1 else steps / per_iteration

    steps = [np.empty(0, np.int64)]
    for quantity in ("reward", "length"):
        if spelt := tags.own_names(attempt.curves, family, quantity):
            curve = joined([attempt.curves[tag] for tag in spelt])
            setattr(progress, quantity, TagSeries(scaled(curve.step), curve.value, spelt[0]))
            steps.append(curve.step)
    progress.reward_terms = named_curves(attempt, tags.reward_term_of, per_iteration)
    progress.curriculum = named_curves(attempt, tags.curriculum_of, per_iteration)
    outcomes, named_counts = _outcome_tags(attempt.curves)
    if outcomes:
        curves = {name: joined([attempt.curves[tag] for tag in spelt]) for name, spelt in outcomes.items()}
        grid, table = _on_one_grid(list(curves.values()), np.concatenate(steps))
        # mjlab always logs counts, which stay at one while envs finish one at a time.
        is_mjlab = lookup(configs, "env.scale_rewards_by_dt") is not None
        counted = counted or named_counts or is_mjlab or bool((table > 1 + _ROUNDING).any())
        total = np.nansum(table, axis=0)
        total[~(total > 0) | np.isinf(total)] = np.nan
        shares = np.nan_to_num(table) / total if counted else np.where(np.isnan(total), np.nan, table)
        progress.logged_as = "counts" if counted else "shares"
        for (name, spelt), logged, share in zip(outcomes.items(), table, shares, strict=True):
            progress.shares[name] = TagSeries(scaled(grid), share, spelt[0])
            if counted:
                progress.counts[name] = TagSeries(scaled(grid), logged, spelt[0])
    return progress


def joined(curves: list[Curve]) -> Curve:
    """One quantity that was logged under several spellings, as happens when a run is resumed after an upgrade."""
    whole, *later = sorted(
        (curve.where(in_order(curve.step)) for curve in curves), key=lambda curve: curve.wall_time[:1].tolist()
    )
    for curve in filter(len, later):
        whole = whole.where(whole.step < curve.step[0]).then(curve)
    return whole


def in_order(steps: NDArray[np.int64]) -> NDArray[np.intp] | slice:
    """The points of a curve that stand, by step. One log may go back over its own steps, as a resumed W&B run does."""
    if not (steps[1:] < steps[:-1]).any():
        return slice(None)
    stands = np.ones(len(steps), bool)
    for start in rollbacks(steps):
        stands[:start] &= steps[:start] < steps[start]
    kept = np.flatnonzero(stands)
    return kept[np.argsort(steps[kept], kind="stable")]


def rollbacks(steps: NDArray[np.int64]) -> list[int]:
    """Where a curve goes back and carries on from there. A lone late point is none, nor is a curve in no order."""
    starts = np.flatnonzero((steps[1:-1] < steps[:-2]) & (steps[2:] <= steps[:-2]) & (steps[2:] >= steps[1:-1])) + 1
    return starts.tolist() if len(starts) <= max(1, min(_MOST_ROLLBACKS, len(steps) // 20)) else []


def axis_unit(family: tags.Family | None, configs: Mapping[str, Any]) -> tuple[str, int]:
    """What the x axis counts, and how many of the log's steps make one of those."""
    if family is None:
        return "step", 1
    keys = {"skrl": ["agent.agent.rollouts"], "Stable-Baselines3": ["agent.n_steps", "env.scene.num_envs"]}
    factors = [lookup(configs, key) for key in keys.get(family.library, [])]
    if factors and all(isinstance(factor, int) and 0 < factor < 2**31 for factor in factors):
        return tags.ITERATION, int(np.prod(factors))
    return family.step, 1


def named_curves(
    attempt: Attempt, name_of: Callable[[str], str | None], steps_per_unit: int = 1
) -> dict[str, TagSeries]:
    """The curves whose tags `name_of` gives a name to, by that name."""
    spellings: dict[str, list[str]] = {}
    for tag in attempt.curves:
        if name := name_of(tag):
            spellings.setdefault(name, []).append(tag)
    series = {}
    for name, spelt in spellings.items():
        curve = joined([attempt.curves[tag] for tag in spelt])
        series[name] = TagSeries(curve.step / steps_per_unit, curve.value, spelt[0])
    return series


def _outcome_tags(curves: Mapping[str, Curve]) -> tuple[dict[str, list[str]], bool]:
    """The tags of each outcome, and whether their names say that they are counts."""
    found: dict[str, dict[str, list[str]]] = {"count": {}, "termination": {}}
    for tag, curve in curves.items():
        if len(curve) and (outcome := tags.outcome_of(tag)):
            found[outcome[0]].setdefault(outcome[1], []).append(tag)
    counts = {name: spelt for name, spelt in found["count"].items() if name.lower() not in _TOTALS}
    if "tot_negative" in counts:  # It sums the other negative outcomes, which must not be counted twice.
        counts = {name: counts[name] for name in _EXCAVATION_OUTCOMES if name in counts}
    return counts or found["termination"], bool(counts)


def _on_one_grid(curves: list[Curve], other_steps: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """A row for each curve over all steps, so that an iteration which logged no outcome shows as a gap."""
    grid = np.unique(np.concatenate([curve.step for curve in curves]))
    if np.isin(grid, other_steps).mean() > 0.5:  # They count the same thing.
        grid = np.union1d(grid, other_steps)
    table = np.full((len(curves), len(grid)), np.nan)
    for row, curve in zip(table, curves, strict=True):
        row[np.searchsorted(grid, curve.step)] = curve.value
    return grid, table
