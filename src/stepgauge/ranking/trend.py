"""The best checkpoint so far of a run that is still training, and whether the run is still getting better."""

from __future__ import annotations

from dataclasses import dataclass, replace

from stepgauge.ranking.config import Criteria, RankConfig
from stepgauge.ranking.metrics import ROBUSTNESS
from stepgauge.ranking.standings import CandidateEpisodes, advantage, compare_whole_batches, name_beside, ties
from stepgauge.ranking.tiebreak import break_tie

IMPROVING, PLATEAU, COLLAPSED = "improving", "plateau", "collapsed"
PATIENCE = 5
"""A run has stopped improving when none of this many checkpoints is clearly better than the best before them."""
COLLAPSE = 0.25
"""A run's score has collapsed when its newest checkpoint has clearly lost this fraction of the best one's score, or of
what training had gained up to it if that is more."""


@dataclass(frozen=True)
class Trend:
    """Where a run stands.

    Attributes:
        best: The checkpoint that a ranking would now put first. None if all are ruled out.
        state: `IMPROVING`, `PLATEAU` or `COLLAPSED`.
        text: Unless it is improving, the state in a sentence, with its evidence.
    """

    best: CandidateEpisodes | None
    state: str = IMPROVING
    text: str = ""


def trend(entries: list[CandidateEpisodes], config: RankConfig) -> Trend:
    """Judge a run by its checkpoints, oldest first, which each played a whole batch from one seed.

    A file with no iteration, such as skrl's `best_agent.pt`, can be the best. It says nothing of the trend, because
    training overwrites it, and so it may be newer or older than any other.
    """
    criteria = config.criteria_for(entries[-1].episodes)
    if criteria.tiebreak and criteria.tiebreak.metric.name == ROBUSTNESS:  # That is left to the final ranking.
        criteria = replace(config, tiebreak=None).criteria_for(entries[-1].episodes)
    best, ungated = _best(entries, criteria), replace(criteria, gates=())
    numbered = [one for one in entries if one.subject.iteration is not None]
    if not numbered:
        return Trend(best)
    peak = _best(numbered, ungated) if criteria.gates or len(numbered) < len(entries) else best
    if peak and len(numbered) > 2 and _has_collapsed(numbered, peak, ungated):
        newest, metric = numbered[-1], criteria.metric
        now, then = metric.estimate(newest.episodes), metric.estimate(peak.episodes)
        score = f"has a {metric.name} of {metric.text(now.value)}" if now else metric.missing_text(newest.episodes)
        against = f", against {metric.text(then.value)} for {name_beside(peak.subject, newest.subject)}" if then else ""
        name = name_beside(newest.subject, peak.subject)
        return Trend(best, COLLAPSED, f"The run's score has collapsed: {name} {score}{against}.")
    earlier = _best(numbered[:-PATIENCE], ungated) if len(numbered) > PATIENCE else None
    if earlier and not any(_improves(one, earlier, ungated) for one in numbered[-PATIENCE:]):
        name = name_beside(earlier.subject, numbered[-1].subject)
        text = f"The run has stopped improving: none of its last {PATIENCE} checkpoints is clearly better than {name}."
        return Trend(best, PLATEAU, text)
    return Trend(best)


def _best(entries: list[CandidateEpisodes], criteria: Criteria) -> CandidateEpisodes | None:
    standings = compare_whole_batches(entries, criteria)
    standings, _ = break_tie(standings, ties(standings, criteria).members, criteria, sweep=None)
    return entries[standings.group[0]] if standings.group else None


def _has_collapsed(entries: list[CandidateEpisodes], peak: CandidateEpisodes, criteria: Criteria) -> bool:
    first, top = (float(one.mean()) for one in criteria.merits([entries[0].episodes, peak.episodes]))
    return advantage(peak, entries[-1], criteria)[0] > COLLAPSE * max(top - first, abs(top))


def _improves(newer: CandidateEpisodes, earlier: CandidateEpisodes, criteria: Criteria) -> bool:
    """Whether it is clearly better on the metric, or no worse on that and clearly better on the tiebreak."""
    low, high = advantage(newer, earlier, criteria)
    if low > 0 or high < 0 or criteria.tiebreak is None:
        return low > 0
    return advantage(newer, earlier, Criteria(criteria.tiebreak.metric, criteria.tiebreak.minimize))[0] > 0
