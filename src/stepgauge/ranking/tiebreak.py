"""Choosing among the checkpoints that are tied with the leader, by a second metric or by robustness."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepgauge.base.errors import InputError
from stepgauge.ranking.config import ALPHA, Criteria
from stepgauge.ranking.metrics import ROBUSTNESS
from stepgauge.ranking.standings import CandidateEpisodes, Standings
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.ranking import MOST_SWEPT, Tiebreak, TiebreakScore
from stepgauge.results.robustness import perturbation_rates
from stepgauge.results.survival import require_lasting_is_success
from stepgauge.stats.comparisons import lead_bounds

MOST_SWEEP_ROLLOUTS = 4

Sweep = Callable[[Sequence[CheckpointInfo], int], Sequence[CandidateEpisodes]]
"""Plays the nth rollout that these checkpoints share, with the task's default perturbations dealt across its envs."""


def break_tie(
    standings: Standings, tied: Sequence[int], criteria: Criteria, sweep: Sweep | None
) -> tuple[Standings, Tiebreak | None]:
    """The standings led by the winner among the `tied` candidates, and the record of the tiebreak.

    The leader, which comes first, stays in place unless another clearly beats it.
    """
    rule = criteria.tiebreak
    by_weights = {standings.entries[index].subject.weights_hash: index for index in reversed(tied)}
    finalists = [index for index in tied if index in by_weights.values()]
    if rule is None or len(finalists) < 2:
        return standings, None
    metric, second = rule.metric, Criteria(rule.metric, rule.minimize)
    entries, paired, looks = [standings.entries[index] for index in finalists], standings.paired, 1
    if metric.name == ROBUSTNESS:
        if sweep is None:
            raise InputError("--tiebreak robustness needs the simulator.", "Rank the checkpoints without --saved.")
        num_envs = standings.batch or int(entries[0].episodes.cluster[-1])
        entries, paired = entries[: min(MOST_SWEPT, max(2, num_envs // 2))], False
        looks = min(len(entries), MOST_SWEEP_ROLLOUTS)
        entries = _swept([entry.subject for entry in entries], sweep, second, looks)
        require_lasting_is_success([entry.episodes for entry in entries])
    tables = [entry.episodes for entry in entries]
    alpha = ALPHA / (len(tables) - 1)
    merits, incomplete = second.merits(tables), second.incomplete(tables, alpha)
    order = sorted(range(len(tables)), key=lambda place: (place in incomplete, -merits[place].mean()))

    def beats(place: int, other: int) -> bool:
        if (place in incomplete) != (other in incomplete):
            return other in incomplete
        return lead_bounds(merits[place], merits[other], second.extremes(merits), paired, alpha / looks)[0] > 0

    winner = next((place for place in order if place and beats(place, 0)), 0)
    order.sort(key=lambda place: place != winner)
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
    lead = metric.difference(tables[winner], tables[order[1]], metric.range_over(tables)) if paired else None
    is_clear = bool(winner) or all(beats(0, place) for place in order[1:])
    tiebreak = Tiebreak(metric.name, metric.is_rate, rule.minimize, rule.is_default, scores, lead, is_clear)
    if winner:
        standings = standings.led_by(finalists[winner])
        lost = f"led the search, and lost the tiebreak on {metric.name}"
        standings = replace(standings, details={**standings.details, finalists[0]: lost})
    return standings, tiebreak


def _swept(subjects: list[CheckpointInfo], sweep: Sweep, criteria: Criteria, rollouts: int) -> list[CandidateEpisodes]:
    """Each finalist's perturbed episodes. One that another clearly beats plays no further."""
    blocks: dict[CheckpointInfo, list[CandidateEpisodes]] = {subject: [] for subject in subjects}
    playing, alpha = subjects, ALPHA / (len(subjects) - 1) / rollouts
    for number in range(rollouts):
        for block in sweep(playing, number):
            blocks[block.subject].append(block)
        merits = criteria.merits([_joined(blocks[subject]).episodes for subject in playing])
        best, extremes = max(merits, key=lambda sample: sample.mean()), criteria.extremes(merits)
        is_beaten = [lead_bounds(best, own, extremes, False, alpha)[0] > 0 for own in merits]
        playing = [subject for subject, beaten in zip(playing, is_beaten, strict=True) if not beaten]
        if len(playing) < 2:
            break
    return [_joined(blocks[subject]) for subject in subjects]


def _joined(blocks: Sequence[CandidateEpisodes]) -> CandidateEpisodes:
    sample = {name: Episodes.join([block.sample[name] for block in blocks]) for name in blocks[0].sample}
    return CandidateEpisodes(blocks[0].subject, sample)
