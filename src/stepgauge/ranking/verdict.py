"""From standings to a recommendation: confirm the pick on fresh episodes, or decline to pick."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stepgauge.base.jsontext import plain
from stepgauge.ranking.criteria import Criteria
from stepgauge.ranking.standings import Entry, Standings
from stepgauge.results.contract import Contract, derived_seed
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import Subject
from stepgauge.results.ranking import Candidate, Duel, Ranking
from stepgauge.results.scores import doubts, score
from stepgauge.stats.contests import guarded_mean
from stepgauge.stats.intervals import Estimate
from stepgauge.stats.paired import paired_difference

Confirm = Callable[[Sequence[Subject], int], Sequence[Entry]]
"""Gives each checkpoint a whole batch, in every scenario, from one episode seed."""


@dataclass(frozen=True)
class Hearing:
    """What a verdict rests on besides the standings.

    Attributes:
        method: As in `Ranking`.
        contracts: By scenario.
        steps_needed: The step budget within which every episode ends.
        baseline: The incumbent, if there is one.
        confirm: None where no simulator is at hand.
    """

    method: str
    criteria: Criteria
    contracts: Mapping[str, Contract]
    steps_needed: int | None = None
    baseline: Subject | None = None
    confirm: Confirm | None = None

    @property
    def contract(self) -> Contract:
        return next(iter(self.contracts.values()))


def confirmation_seed(contract: Contract, candidates: Sequence[Subject], baseline: Subject | None) -> int:
    """New for each field of candidates, since a seed whose results the user has acted on is no longer held out."""
    field = sorted(subject.weights_hash for subject in candidates)
    return derived_seed("confirmation", contract.episode_seed, field, baseline and baseline.weights_hash)


def decide(standings: Standings, hearing: Hearing) -> Ranking:
    """The ranking, with a pick if the evidence allows one."""
    criteria, entries = hearing.criteria, standings.entries
    ranking = Ranking(
        metric=criteria.metric.name,
        is_rate=criteria.metric.is_rate,
        minimize=criteria.minimize,
        method=hearing.method,
        decision="none",
        pick=None,
        top_group=[],
        candidates=_candidates(standings, hearing),
        contracts=dict(hearing.contracts),
        gates=[gate.text for gate in criteria.gates],
        ending=standings.ending,
    )
    best = entries[standings.group[0]] if standings.group else None
    judged = best.episodes if best else Episodes.join([entry.episodes for entry in entries])
    if judged.unfinished.any() and not judged["finished"].any():
        fix = doubts(judged.take(judged.unfinished), hearing.contract.benchmark_steps, hearing.steps_needed)[0]
        return _declined(
            ranking, "The leading checkpoint finished no episode." if best else "No episode finished.", fix
        )
    if best is None:
        closest = ranking.candidates[0]
        return _declined(
            ranking,
            f"No checkpoint can be recommended. The best by {ranking.metric}, {closest.checkpoint}, {closest.reason}.",
            "Train further, loosen the gate, or narrow the intervals with a higher --num_envs.",
        )
    ranking = replace(ranking, top_group=[entries[index].subject.checkpoint for index in standings.group])
    return _confirmed(ranking, best, standings, hearing)


def _confirmed(ranking: Ranking, best: Entry, standings: Standings, hearing: Hearing) -> Ranking:
    criteria, subjects = hearing.criteria, [entry.subject for entry in standings.entries]
    rival = hearing.baseline or max(subjects, key=lambda subject: (subject.run, subject.iteration or 0))
    is_same = rival.weights_hash == best.subject.weights_hash
    if hearing.confirm is None:
        challenger, comparator = best, next(entry for entry in standings.entries if entry.subject == rival)
        objection = None
    else:
        seed = confirmation_seed(hearing.contract, subjects, hearing.baseline)
        played = hearing.confirm([best.subject] if is_same else [best.subject, rival], seed)
        challenger, comparator = played[0], replace(played[-1], subject=rival)
        # The gates are tried again with the new episodes added, as the pick may have scraped through by luck.
        objection = criteria.objection(
            {name: Episodes.join([best.sample[name], new]) for name, new in challenger.sample.items()}
        )
    finalists = [standings.entries[index].episodes for index in standings.group]
    challenger_score, comparator_score = _quotable([challenger.episodes, comparator.episodes], finalists, criteria)
    duel = Duel(
        challenger=challenger.subject.checkpoint,
        comparator=rival.checkpoint,
        role="baseline" if hearing.baseline else "latest",
        challenger_score=challenger_score,
        comparator_score=comparator_score,
        difference=None if is_same else _difference(challenger, comparator, hearing),
        held_out=hearing.confirm is not None,
    )
    ranking = replace(ranking, comparison=duel)
    gain = _gain(duel.difference, criteria)
    if hearing.baseline and criteria.objection(comparator.sample) is None:
        # Without fresh episodes the difference flatters the search's winner, so the top group decides instead.
        is_better = gain[0] > 0 if duel.held_out else rival.checkpoint not in ranking.top_group
        if objection or not is_better:
            return _picked(ranking, "keep_incumbent", comparator, duel.comparator_score, hearing)
    if objection:
        return _declined(
            ranking,
            f"The search chose {best.subject.checkpoint}, but with the confirmation's episodes it {objection}.",
            "Train further, loosen the gate, or narrow the intervals with a higher --num_envs.",
        )
    ranking = _picked(ranking, "recommend", challenger, duel.challenger_score, hearing)
    if hearing.baseline and (fault := criteria.objection(comparator.sample)):
        ranking.warnings.append(f"The incumbent cannot be kept: it {fault}.")
    elif gain[1] < 0 and criteria.objection(comparator.sample) is None:
        ranking.warnings.append(
            "On fresh episodes the latest checkpoint beat the pick. Rank again with a higher --budget or --num_envs."
        )
    return ranking


def _picked(ranking: Ranking, decision: str, pick: Entry, estimate: Estimate | None, hearing: Hearing) -> Ranking:
    warnings = doubts(pick.episodes, hearing.contract.benchmark_steps, hearing.steps_needed)
    if ranking.metric == "success_rate" and not pick.episodes.succeeded.any():
        warnings.append("The pick never succeeded, so it is only the least bad, by mean return. Train further.")
    terms = pick.episodes.terms
    if terms.success and ranking.metric in terms.failures and not ranking.minimize:
        warnings.append(f"{ranking.metric} is a failure, and the pick has the most of it. Did you mean --minimize?")
    return replace(
        ranking,
        decision=decision,
        pick=pick.subject.checkpoint,
        confirmation=estimate if hearing.confirm else None,
        pick_scores=plain(score(pick.episodes)),
        warnings=warnings,
    )


def _declined(ranking: Ranking, problem: str, fix: str) -> Ranking:
    candidates = [replace(one, standing="tied") if one.standing == "pick" else one for one in ranking.candidates]
    return replace(ranking, top_group=[], candidates=candidates, refusal={"problem": problem, "fix": fix})


def _candidates(standings: Standings, hearing: Hearing) -> list[Candidate]:
    criteria, entries, group = hearing.criteria, standings.entries, standings.group
    overall = _estimates([entry.episodes for entry in entries], criteria)
    by_scenario = {
        name: _estimates([entry.sample[name] for entry in entries], criteria) for name in hearing.contracts if name
    }
    candidates = []
    for index, (entry, estimate) in enumerate(zip(entries, overall, strict=True)):
        reason = criteria.objection(entry.sample)
        is_pick = group[:1] == [index]
        standing = "pick" if is_pick else "tied" if index in group else "ruled_out" if reason else "behind"
        is_paired = standings.paired and group and not is_pick
        candidates.append(
            Candidate(
                checkpoint=entry.subject.checkpoint,
                run=entry.subject.run,
                iteration=entry.subject.iteration,
                weights_hash=entry.subject.weights_hash,
                estimate=estimate,
                episodes=len(entry.episodes),
                standing=standing,
                reason=reason,
                scores=plain(score(entry.episodes)),
                scenarios={name: estimates[index] for name, estimates in by_scenario.items()},
                scenario_scores={name: plain(score(entry.sample[name])) for name in by_scenario},
                behind_pick=_difference(entry, entries[group[0]], hearing) if is_paired else None,
                results=entry.results,
            )
        )

    def place(candidate: Candidate) -> tuple[int, bool, float]:
        value = candidate.estimate.value if candidate.estimate else 0.0
        tier = {"pick": 0, "ruled_out": 2}.get(candidate.standing, 1)
        return tier, candidate.estimate is None, value if criteria.minimize else -value

    return sorted(candidates, key=place)


def _estimates(tables: Sequence[Episodes], criteria: Criteria) -> list[Estimate | None]:
    return [
        criteria.metric.estimate(values) if table["finished"].any() else None
        for table, values in zip(tables, criteria.values(tables), strict=True)
    ]


def _quotable(tables: Sequence[Episodes], finalists: Sequence[Episodes], criteria: Criteria) -> list[Estimate | None]:
    """As `_estimates`, allowing for a rare failure that these episodes missed but that a finalist has shown."""
    estimates = _estimates(tables, criteria)
    if criteria.metric.is_rate:
        return estimates
    values = criteria.values([*tables, *finalists])
    guarded = []
    for estimate, own in zip(estimates, values, strict=False):
        seen = np.concatenate([own, *values[len(tables) :]])
        guarded.append(guarded_mean(own, (seen.min(), seen.max())) if estimate and len(own) > 1 else estimate)
    return guarded


def _difference(a: Entry, b: Entry, hearing: Hearing) -> Estimate | None:
    ours, theirs = [
        values.reshape(-1, hearing.contract.episodes_per_env).mean(axis=1)
        for values in hearing.criteria.values([a.episodes, b.episodes])
    ]
    return paired_difference(ours, theirs, is_rate=hearing.criteria.metric.is_rate)


def _gain(difference: Estimate | None, criteria: Criteria) -> tuple[float, float]:
    """The ends of a difference's interval, turned so that above zero favours the challenger."""
    if difference is None:
        return 0.0, 0.0
    return (-difference.high, -difference.low) if criteria.minimize else (difference.low, difference.high)
