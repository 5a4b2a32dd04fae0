"""Where a ranking contradicts the curves that its runs logged in training."""

from __future__ import annotations

import math

import numpy as np

from stepgauge.analyze.curves.progress import TagSeries, saved_configs, training_progress
from stepgauge.base import units
from stepgauge.results.ranking import Candidate, Ranking
from stepgauge.runs.folder import Run, run_of
from stepgauge.stats.intervals import Estimate, wilson

_WINDOW = 5
"""Iterations averaged, up to a checkpoint's own."""
_RETURN_GAP = 0.25
"""Of the curve's whole range. Exploration noise alone explains smaller gaps."""
_SHARE_GAP = 0.15


def disagreements(ranking: Ranking) -> list[str]:
    """Each contradiction in a sentence. Only the leading checkpoint's run is looked at: rewards differ between runs."""
    leader = ranking.candidates[0]
    run = run_of(leader.checkpoint)
    progress = training_progress(run)
    if progress is None or progress.unit != "iteration":
        return []
    found, lag = [], _lag(run, leader)
    if progress.reward is not None:
        found += _favourite(ranking, run, progress.reward)
        finite = progress.reward.y[np.isfinite(progress.reward.y)]
        spread = float(np.ptp(finite)) if finite.size else 0.0
        logged, tested = _near(progress.reward, leader), Estimate.from_json(leader.scores["mean_return"])
        allowed = _RETURN_GAP * max(spread, abs(tested.value) if tested else 0.0)
        if logged is not None and tested and _gap(progress.reward, leader, lag, tested) > allowed:
            found.append(
                f"Training logged a return of {units.number(logged)} at iteration {leader.iteration}, "
                f"and that checkpoint's evaluation gives {units.number(tested.value)}."
            )
    shares = []
    for outcome, series in progress.shares.items():
        logged, tested = _near(series, leader), _share(leader, outcome, ranking)
        if logged is not None and tested and _gap(series, leader, lag, tested) > _SHARE_GAP:
            shares.append(
                f"Training logged {outcome} for {units.percent(logged)} of episodes at iteration {leader.iteration}, "
                f"and that checkpoint's evaluation gives {units.percent(tested.value)}."
            )
    return found + (shares[:1] if len(progress.shares) == 2 else shares)  # Of two outcomes, each mirrors the other.


def _lag(run: Run, candidate: Candidate) -> int:
    """The iterations until the curves show only episodes that began after a checkpoint: two episodes' worth."""
    steps, length = (saved_configs(run).get("agent") or {}).get("num_steps_per_env"), candidate.scores["mean_length"]
    return math.ceil(2 * length["value"] / steps) if length and isinstance(steps, int) and steps > 0 else 0


def _gap(series: TagSeries, candidate: Candidate, lag: int, tested: Estimate) -> float:
    """The closest that the curve comes to the evaluation's interval, from the checkpoint's iteration on."""
    logged = [value for later in range(lag + 1) if (value := _near(series, candidate, later)) is not None]
    return min(max(tested.low - value, value - tested.high) for value in logged)


def _favourite(ranking: Ranking, run: Run, reward: TagSeries) -> list[str]:
    """Whether choosing by the reward curve would have been a mistake."""
    own = [one for one in ranking.candidates if run_of(one.checkpoint) == run]
    logged = [(value, one) for one in own if (value := _near(reward, one)) is not None]
    if ranking.pick is None or not logged:
        return []
    favourite = max(logged, key=lambda pair: pair[0])[1]
    if favourite.standing not in ("behind", "ruled_out"):
        return []
    verdict = favourite.reason or f"is clearly behind in {ranking.metric}"
    return [f"The reward curve is highest at iteration {favourite.iteration}, but that checkpoint {verdict}."]


def _share(candidate: Candidate, outcome: str, ranking: Ranking) -> Estimate | None:
    """An outcome that never occurred has a fraction of 0, provided that episodes ended and the task has such a term."""
    rates = candidate.scores["outcome_rates"]
    if outcome in rates:
        return Estimate.from_json(rates[outcome])
    is_known = outcome in ranking.contract.success_terms or any(
        outcome in one.scores["outcomes"] for one in ranking.candidates
    )
    return wilson(0, candidate.episodes) if is_known and candidate.estimate else None


def _near(series: TagSeries, candidate: Candidate, later: int = 0) -> float | None:
    if candidate.iteration is None:
        return None
    end = candidate.iteration + later
    values = series.y[(series.x <= end) & (series.x > end - _WINDOW)]
    return float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else None
