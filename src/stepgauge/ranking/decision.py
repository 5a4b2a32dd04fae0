"""From standings to a recommendation: confirm the pick on fresh episodes, or decline to pick."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from stepgauge.base.jsontext import plain
from stepgauge.ranking.config import Criteria, RankConfig
from stepgauge.ranking.estimates import difference, estimates, quotable
from stepgauge.ranking.standings import CandidateEpisodes, Standings
from stepgauge.results.contract import Contract, derived_seed
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.ranking import Candidate, PairedComparison, Ranking
from stepgauge.results.scores import episode_warnings, score
from stepgauge.stats.intervals import Estimate

Confirm = Callable[[Sequence[CheckpointInfo]], Sequence[CandidateEpisodes]]
"""Gives each checkpoint a whole batch, in every scenario, from the `held_out_seed`."""

_GATE_FIX = "Train further, loosen the gate, or narrow the intervals with a higher --num_envs."


@dataclass(frozen=True)
class DecisionInputs:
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
    baseline: CheckpointInfo | None = None
    confirm: Confirm | None = None

    @property
    def contract(self) -> Contract:
        return next(iter(self.contracts.values()))


def held_out_seed(
    contract: Contract, candidates: Sequence[CheckpointInfo], baseline: CheckpointInfo | None, rank_config: RankConfig
) -> int:
    """New for each question asked, since a seed whose results the user has acted on is no longer held out."""
    field = sorted(subject.weights_hash for subject in candidates)
    question = [
        rank_config.metric,
        rank_config.minimize,
        list(rank_config.gates),
        rank_config.budget,
        rank_config.margin,
    ]
    return derived_seed("confirmation", contract.episode_seed, field, baseline and baseline.weights_hash, question)


def decide(standings: Standings, inputs: DecisionInputs) -> Ranking:
    """The ranking, with a pick if the evidence allows one."""
    criteria, entries = inputs.criteria, standings.entries
    ranking = Ranking(
        metric=criteria.metric.name,
        is_rate=criteria.metric.is_rate,
        minimize=criteria.minimize,
        method=inputs.method,
        decision="none",
        pick=None,
        top_group=[],
        candidates=_candidates(standings, inputs),
        contracts=dict(inputs.contracts),
        gates=[gate.text for gate in criteria.gates],
        ending=standings.ending,
    )
    best = entries[standings.group[0]] if standings.group else None
    judged = best.episodes if best else Episodes.join([entry.episodes for entry in entries])
    if judged.unfinished.any() and not judged["finished"].any():
        fix = episode_warnings(judged.take(judged.unfinished), inputs.contract.benchmark_steps, inputs.steps_needed)[0]
        return _declined(
            ranking, "The leading checkpoint finished no episode." if best else "No episode finished.", fix
        )
    if best is None:
        closest = ranking.candidates[0]
        # An incumbent that took no part in the search has not been judged yet.
        if not inputs.baseline or any(one.weights_hash == inputs.baseline.weights_hash for one in ranking.candidates):
            return _declined(ranking, _none_passes(ranking), _GATE_FIX)
        best = next(entry for entry in entries if entry.subject.checkpoint == closest.checkpoint)
    ranking = replace(ranking, top_group=[entries[index].subject.checkpoint for index in standings.group])
    return _confirmed(ranking, best, standings, inputs)


def _none_passes(ranking: Ranking) -> str:
    closest = ranking.candidates[0]
    return f"No checkpoint can be recommended. The best by {ranking.metric}, {closest.checkpoint}, {closest.reason}."


def _confirmed(ranking: Ranking, best: CandidateEpisodes, standings: Standings, inputs: DecisionInputs) -> Ranking:
    criteria, subjects = inputs.criteria, [entry.subject for entry in standings.entries]
    rival = inputs.baseline or max(subjects, key=lambda subject: (subject.run, subject.iteration or 0))
    is_same = rival.weights_hash == best.subject.weights_hash
    if inputs.confirm is None:
        challenger, comparator = (
            best,
            next(entry for entry in standings.entries if entry.subject.checkpoint == rival.checkpoint),
        )
        objection = None
    else:
        played = inputs.confirm([best.subject] if is_same else [best.subject, rival])
        challenger, comparator = played[0], replace(played[-1], subject=rival)
        # On the new episodes alone: of many checkpoints just short of a gate, one will have cleared it by luck.
        objection = criteria.objection(challenger.sample)
    finalists = standings.finalists
    challenger_score, comparator_score = quotable([challenger.episodes, comparator.episodes], finalists, criteria)
    comparison = PairedComparison(
        challenger=challenger.subject.checkpoint,
        comparator=rival.checkpoint,
        role="baseline" if inputs.baseline else "latest",
        challenger_score=challenger_score,
        comparator_score=comparator_score,
        difference=None if is_same else difference(challenger.episodes, comparator.episodes, finalists, criteria),
        held_out=inputs.confirm is not None,
    )
    ranking = replace(ranking, comparison=comparison)
    gain = _gain(comparison.difference, criteria)
    fault = criteria.objection(comparator.sample) or (None if comparator_score else "finished no episode")
    problem = objection and f"The search chose {best.subject.checkpoint}, but on fresh episodes it {objection}."
    if inputs.baseline and not fault:
        # Without fresh episodes the difference flatters the search's winner, so the top group decides instead.
        is_better = gain[0] > 0 if comparison.held_out else rival.checkpoint not in ranking.top_group
        if problem or not is_better or not standings.group:
            return _kept(ranking, comparator, comparison, problem, inputs)
    if problem := problem if standings.group else _none_passes(ranking):
        also = f" The incumbent cannot be kept: it {fault}." if inputs.baseline and not is_same else ""
        return _declined(ranking, problem + also, _GATE_FIX)
    ranking = _picked(ranking, "recommend", challenger, comparison.challenger_score, inputs)
    if inputs.baseline and fault:
        ranking.warnings.append(f"The incumbent cannot be kept: it {fault}.")
    elif gain[1] < 0 and not fault:
        ranking.warnings.append(
            "On fresh episodes the latest checkpoint beat the pick. Rank again with a higher --budget or --num_envs."
        )
    return ranking


def _kept(
    ranking: Ranking,
    baseline_info: CandidateEpisodes,
    comparison: PairedComparison,
    problem: str | None,
    inputs: DecisionInputs,
) -> Ranking:
    """Keep the incumbent, and explain whatever in the table or the duel seems to speak against it."""
    ranking = _picked(ranking, "keep_incumbent", baseline_info, comparison.comparator_score, inputs)
    if not ranking.top_group:
        ranking.warnings.append("Every ranked checkpoint is ruled out, so none can replace the incumbent.")
    elif problem:
        ranking.warnings.append(problem)
    for one in ranking.candidates:
        if one.checkpoint == ranking.pick and one.reason:
            ranking.warnings.append(f"The incumbent met the gates on fresh episodes. In the search it {one.reason}.")
    return ranking


def _picked(
    ranking: Ranking, decision: str, pick: CandidateEpisodes, estimate: Estimate | None, inputs: DecisionInputs
) -> Ranking:
    warnings = episode_warnings(pick.episodes, inputs.contract.benchmark_steps, inputs.steps_needed)
    if ranking.metric == "success_rate" and not ranking.minimize and not pick.episodes.succeeded.any():
        warnings.append("The pick never succeeded, so it is only the least bad, by mean return. Train further.")
    terms = pick.episodes.terms
    if terms.success and ranking.metric in terms.failures and not ranking.minimize:
        warnings.append(f"{ranking.metric} is a failure, and the pick has the most of it. Did you mean --minimize?")
    if ranking.minimize and ranking.metric in ("success_rate", "mean_return", *terms.success):
        warnings.append(f"With --minimize the pick has the lowest {ranking.metric}. Did you mean another --metric?")
    return replace(
        ranking,
        decision=decision,
        pick=pick.subject.checkpoint,
        confirmation=estimate if inputs.confirm else None,
        pick_scores=plain(score(pick.episodes)),
        warnings=warnings,
    )


def _declined(ranking: Ranking, problem: str, fix: str) -> Ranking:
    candidates = [replace(one, standing="tied") if one.standing == "pick" else one for one in ranking.candidates]
    return replace(ranking, top_group=[], candidates=candidates, refusal={"problem": problem, "fix": fix})


def _candidates(standings: Standings, inputs: DecisionInputs) -> list[Candidate]:
    criteria, entries, group = inputs.criteria, standings.entries, standings.group
    overall = estimates([entry.episodes for entry in entries], criteria)
    scenarios = list(inputs.contracts) if any(inputs.contracts) else []
    by_scenario = {name: estimates([entry.sample[name] for entry in entries], criteria) for name in scenarios}
    finalists, candidates = standings.finalists, []
    for index, (entry, estimate) in enumerate(zip(entries, overall, strict=True)):
        reason = criteria.objection(entry.sample)
        is_pick = group[:1] == [index]
        standing = "pick" if is_pick else "tied" if index in group else "ruled_out" if reason else "behind"
        is_paired = standings.paired and group and not is_pick and estimate and overall[group[0]]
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
                scenarios={name: column[index] for name, column in by_scenario.items()},
                scenario_scores={name: plain(score(entry.sample[name])) for name in by_scenario},
                behind_pick=difference(entry.episodes, finalists[0], finalists, criteria) if is_paired else None,
                results=entry.results,
                file_hash=entry.subject.file_hash,
            )
        )

    def place(candidate: Candidate) -> tuple[int, bool, float]:
        value = candidate.estimate.value if candidate.estimate else 0.0
        tier = {"pick": 0, "ruled_out": 2}.get(candidate.standing, 1)
        return tier, candidate.estimate is None, value if criteria.minimize else -value

    return sorted(candidates, key=place)


def _gain(gap: Estimate | None, criteria: Criteria) -> tuple[float, float]:
    """The ends of a difference's interval, turned so that above zero favours the challenger."""
    if gap is None:
        return 0.0, 0.0
    return (-gap.high, -gap.low) if criteria.minimize else (gap.low, gap.high)
