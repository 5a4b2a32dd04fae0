"""Choosing among checkpoints that are as good as the best, by a second metric or by robustness."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepgauge.base.errors import InputError
from stepgauge.ranking.config import ALPHA, Criteria
from stepgauge.ranking.metrics import ROBUSTNESS
from stepgauge.ranking.standings import CandidateEpisodes, Standings
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.ranking import MOST_SWEPT, Tiebreak, TiebreakScore
from stepgauge.results.robustness import perturbation_rates
from stepgauge.stats.comparisons import with_imagined

Sweep = Callable[[Sequence[CheckpointInfo]], Sequence[CandidateEpisodes]]
"""Gives each checkpoint a whole batch from one seed, with the task's default perturbations dealt across the envs."""


def break_tie(
    standings: Standings, close: Sequence[int], criteria: Criteria, sweep: Sweep | None
) -> tuple[Standings, Tiebreak | None]:
    """The standings led by the winner among the `close` candidates, and the record of why it won."""
    rule = criteria.tiebreak
    if rule is None or len(close) < 2:
        return standings, None
    metric, entries, paired = rule.metric, [standings.entries[index] for index in close], standings.paired
    if metric.name == ROBUSTNESS:
        if sweep is None:
            raise InputError("--tiebreak robustness needs the simulator.", "Rank the checkpoints without --saved.")
        entries, paired = list(sweep([one.subject for one in entries[:MOST_SWEPT]])), True
    tables = [one.episodes for one in entries]
    second = Criteria(metric, rule.minimize)
    merits, incomplete = second.merits(tables), second.incomplete(tables, ALPHA / (len(tables) - 1))
    # After a race the finalists have played different numbers of episodes, and the fewer must not win by luck.
    means = [one.mean() for one in merits] if paired else with_imagined(merits, second.extremes(merits)[0])[0]
    order = sorted(range(len(tables)), key=lambda place: (place in incomplete, -means[place]))
    scores = [
        TiebreakScore(
            entries[place].subject.checkpoint,
            metric.estimate(tables[place]),
            len(tables[place]),
            perturbation_rates(tables[place]) if metric.name == ROBUSTNESS else {},
        )
        for place in order
    ]
    if scores[0].estimate is None:
        return standings, None
    lead = metric.difference(tables[order[0]], tables[order[1]], metric.range_over(tables)) if paired else None
    tiebreak = Tiebreak(metric.name, metric.is_rate, rule.minimize, rule.is_default, scores, lead)
    if order[0]:
        standings = standings.led_by(close[order[0]])
        standings = replace(standings, details={**standings.details, close[0]: f"lost the tiebreak on {metric.name}"})
    return standings, tiebreak
