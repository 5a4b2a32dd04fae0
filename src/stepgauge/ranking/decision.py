"""From standings to a recommendation: test the pick on held-out episodes, or decline to pick."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stepgauge.ranking.config import Criteria
from stepgauge.ranking.gates import Objection
from stepgauge.ranking.held_out import EarlierEvidence, clearly_loses, latest
from stepgauge.ranking.standings import (
    CandidateEpisodes,
    Standings,
    advantage,
    name_beside,
    shortfall,
    table_rows,
    ties,
)
from stepgauge.ranking.tiebreak import Sweep, break_tie
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.ranking import PairedComparison, Ranking, scores_json
from stepgauge.results.scores import episode_warnings
from stepgauge.results.survival import require_lasting_is_success
from stepgauge.stats.clusters import unseen_rate

PlayHeldOut = Callable[[Sequence[CheckpointInfo], int], Sequence[CandidateEpisodes]]
"""Gives each checkpoint a whole batch, in every scenario, from the first (0) or second (1) of the `held_out_seeds`."""

_GATE_FIX = "Train further, loosen the gate, or narrow the intervals with a higher --num_envs."


@dataclass(frozen=True)
class DecisionInputs:
    """What a decision rests on besides the standings.

    Attributes:
        method: As in `Ranking`.
        contracts: By scenario.
        steps_needed: The step budget within which every episode ends.
        baseline: The checkpoint to beat, if there is one.
        play_held_out, sweep: None where no simulator is at hand.
    """

    method: str
    criteria: Criteria
    contracts: Mapping[str, Contract]
    steps_needed: int | None = None
    baseline: CheckpointInfo | None = None
    play_held_out: PlayHeldOut | None = None
    sweep: Sweep | None = None
    earlier: EarlierEvidence = field(default_factory=EarlierEvidence)


def decide(standings: Standings, inputs: DecisionInputs) -> Ranking:
    """The ranking, with a pick if the evidence allows one."""
    if inputs.criteria.assumes_survival:
        require_lasting_is_success([entry.episodes for entry in standings.entries])
    return _Decision(standings, inputs).make()


def withdrawn(ranking: Ranking, problem: str, fix: str) -> Ranking:
    """The same table with no pick, and why."""
    return replace(
        ranking,
        decision="none",
        pick=None,
        picked=None,
        top_group=[],
        candidates=[replace(row, standing="tied") if row.standing == "pick" else row for row in ranking.candidates],
        refusal={"problem": problem, "fix": fix},
        confirmation=None,
        pick_scores=None,
        shortfall=None,
        unseen_rate=None,
    )


class _Decision:
    def __init__(self, standings: Standings, inputs: DecisionInputs) -> None:
        self._inputs, self._criteria, self._metric = inputs, inputs.criteria, inputs.criteria.metric
        self._ties = ties(standings, inputs.criteria)
        self._seen = standings.seen(inputs.criteria)
        self._standings, self._tiebreak = break_tie(standings, self._ties.members, inputs.criteria, inputs.sweep)
        self._comparison: PairedComparison | None = None
        self._barred = inputs.earlier.objections(inputs.criteria)
        self._warnings: list[str] = []

    def make(self) -> Ranking:
        self._recall_earlier_rankings()
        entries, group, baseline = self._standings.entries, self._standings.group, self._inputs.baseline
        judged = entries[group[0]].episodes if group else Episodes.join([entry.episodes for entry in entries])
        if judged.unfinished.any() and not judged["finished"].any():
            problem = "The leading checkpoint finished no episode." if group else "No episode finished."
            return self._declined(problem, self._episode_warnings(judged.take(judged.unfinished))[0])
        if group and self._metric.estimate(judged) is None:
            fixes = [*self._episode_warnings(judged), "Train further, or choose another --metric."]
            return self._declined(f"The leading checkpoint has no {self._metric.name}.", fixes[0])
        if group:
            return self._compare(group[0])
        closest = self._ranking().candidates[0]
        index = next(i for i, entry in enumerate(entries) if entry.subject.checkpoint == closest.checkpoint)
        problem = f"No checkpoint can be recommended. The best by {self._metric.name}, {entries[index].subject.name}, "
        problem += f"{closest.reason}."
        if baseline is None or self._standings.index_of(baseline) is not None:
            return self._declined(problem, _GATE_FIX)
        # A baseline that took no part in the search has not been judged yet.
        return self._compare(index, problem)

    def _recall_earlier_rankings(self) -> None:
        standings = self._standings
        for entry in standings.entries:
            if (objection := self._barred.get(entry.subject.weights_hash)) and not self._criteria.objection(
                entry.sample
            ):
                self._warnings.append(f"{entry.subject.name} is ruled out: it {objection.text}.")
        if not standings.group:
            return
        leader = standings.entries[standings.group[0]].subject
        for index, entry in enumerate(standings.entries):
            if index not in standings.ruled_out and self._inputs.earlier.lost_to(leader, entry.subject, self._criteria):
                self._give_way(index, "the held-out episodes of another ranking")
                return

    def _compare(self, best: int, problem: str | None = None) -> Ranking:
        """Play the search's best beside its comparator. `problem` is why the search's best cannot be recommended."""
        inputs, criteria, entries = self._inputs, self._criteria, self._standings.entries
        sound = [one.subject for one in entries if not one.episodes["nan"].all()]
        challenger, rival = entries[best], inputs.baseline or latest(sound)
        is_same, place = rival.weights_hash == challenger.subject.weights_hash, self._standings.index_of(rival)
        if inputs.play_held_out is None:
            assert place is not None, "without a simulator the comparator is one of the entries"
            comparator = entries[place]
        else:
            played = inputs.play_held_out([challenger.subject] if is_same else [challenger.subject, rival], 0)
            challenger, comparator = played[0], replace(played[-1], subject=rival)
            problem = problem or self._check_gates(best, challenger)
        self._comparison = self._describe(challenger, comparator, is_same)
        objection = criteria.objection(comparator.sample) or self._barred.get(rival.weights_hash)
        fault = objection.text if objection else None if self._comparison.comparator_score else self._lack(comparator)

        if inputs.baseline and not fault:
            # Without held-out episodes the difference flatters the search's best, so the top group decides instead.
            wins = advantage(challenger, comparator, criteria, self._seen)[0] > 0
            if problem or not (wins if inputs.play_held_out else place not in self._standings.group):
                return self._kept(comparator, best, problem)
        cannot_keep = f"The baseline cannot be kept: it {fault}." if inputs.baseline and fault else ""
        if problem:
            return self._declined(f"{problem} {'' if is_same else cannot_keep}".rstrip(), _GATE_FIX)
        self._warnings += filter(None, [cannot_keep])
        if inputs.play_held_out and place is not None and place not in self._standings.ruled_out and not is_same:
            if clearly_loses(comparator, challenger, criteria, self._seen):
                why = f"clearly lost to {name_beside(challenger.subject, rival)} on held-out episodes"
                self._standings = self._standings.behind(place, why)
            elif not fault and clearly_loses(challenger, comparator, criteria, self._seen):
                self._give_way(place, "held-out episodes")
                self._comparison = replace(self._comparison, gave_way=True)
                # The score with which it won is flattered by having won, so it is scored once more.
                best, challenger = place, inputs.play_held_out([rival], 1)[0]
                if problem := self._check_gates(best, challenger):
                    return self._declined(problem, _GATE_FIX)
        return self._picked("recommend", challenger, shortfall(self._standings, best, criteria))

    def _check_gates(self, index: int, held_out: CandidateEpisodes) -> str | None:
        """Judged on the new episodes alone: of many checkpoints just short of a gate, one will have passed by luck."""
        if (objection := self._criteria.objection(held_out.sample)) is None:
            return None
        standings = self._standings
        self._standings = replace(
            standings,
            group=[other for other in standings.group if other != index],
            ruled_out={**standings.ruled_out, index: Objection(f"{objection.text}, on held-out episodes", True)},
        )
        return f"The search chose {held_out.subject.name}, but on held-out episodes it {objection.text}."

    def _give_way(self, winner: int, where: str) -> None:
        """Make another entry the pick, and put the leader behind it."""
        loser = self._standings.group[0]
        ours, theirs = self._standings.entries[loser].subject, self._standings.entries[winner].subject
        has_won = self._tiebreak and self._tiebreak.clear and self._tiebreak.winner == ours.checkpoint
        detail = f"{'won the tiebreak' if has_won else 'led the search'}, but clearly lost to "
        detail += f"{name_beside(theirs, ours)} on {where}"
        self._standings = self._standings.led_by(winner).behind(loser, detail)
        self._warnings.append(f"{name_beside(ours, theirs)} {detail}, and so gave way to it.")

    def _describe(self, challenger: CandidateEpisodes, comparator: CandidateEpisodes, same: bool) -> PairedComparison:
        metric = self._metric
        return PairedComparison(
            challenger=challenger.subject.checkpoint,
            comparator=comparator.subject.checkpoint,
            role="baseline" if self._inputs.baseline else "latest",
            challenger_score=metric.quoted(challenger.episodes, self._seen),
            comparator_score=metric.quoted(comparator.episodes, self._seen),
            difference=None if same else metric.difference(challenger.episodes, comparator.episodes, self._seen),
            held_out=self._inputs.play_held_out is not None,
            caveats={
                one.subject.checkpoint: self._lack(one)
                for one in (challenger, comparator)
                if not metric.estimate(one.episodes) or (not metric.is_rate and metric.missing(one.episodes))
            },
        )

    def _lack(self, entry: CandidateEpisodes) -> str:
        if entry.episodes.unfinished.all():
            return "finished no episode"
        return self._metric.missing_text(entry.episodes)

    def _kept(self, baseline: CandidateEpisodes, best: int, problem: str | None) -> Ranking:
        """Keep the baseline, and explain whatever in the table or the comparison seems to speak against it."""
        standings, place = self._standings, self._standings.index_of(baseline.subject)
        if problem and "held-out" in standings.ruled_out[best].text:
            self._warnings.append(problem)
        if not standings.group:
            self._warnings.append("Every ranked checkpoint is ruled out, so none can replace the baseline.")
        if place is not None and (objection := standings.ruled_out.get(place)):
            self._warnings.append(
                f"The baseline met the gates on held-out episodes. In the search it {objection.text}."
            )
        bound = shortfall(standings, best if place is None else place, self._criteria)
        if place is None:  # The best candidate's lead over the challenger, and the challenger's over the baseline.
            gap = self._comparison and self._comparison.difference
            lead = None if not gap else -gap.low if self._criteria.minimize else gap.high
            bound = None if bound is None or lead is None or not standings.group else max(0.0, bound + lead)
        return self._picked("keep_incumbent", baseline, bound)

    def _picked(self, decision: str, pick: CandidateEpisodes, bound: float | None) -> Ranking:
        metric, episodes, minimize = self._metric, pick.episodes, self._criteria.minimize
        terms, warnings = episodes.terms, self._warnings + self._episode_warnings(episodes)
        if not metric.is_rate and metric.missing(episodes) > episodes["nan"].mean():
            warnings.append(f"The pick {metric.missing_text(episodes)}, which its score leaves out.")
        if metric.name == "success_rate" and not minimize and not episodes.succeeded.any():
            warnings.append("The pick never succeeded, so it is only the least bad, by mean return. Train further.")
        if terms.success and metric.name in terms.failures and not minimize:
            warnings.append(f"{metric.name} is a failure, and the pick has the most of it. Did you mean --minimize?")
        if minimize and metric.name in ("success_rate", "mean_return", *terms.success):
            warnings.append(f"With --minimize the pick has the lowest {metric.name}. Did you mean another --metric?")
        has_mean = not all(one.is_rate for one in (metric, *(gate.metric for gate in self._criteria.gates)))
        return replace(
            self._ranking(),
            decision=decision,
            pick=pick.subject.checkpoint,
            picked=pick.subject,
            confirmation=metric.quoted(episodes, self._seen) if self._inputs.play_held_out else None,
            pick_scores=scores_json(episodes),
            shortfall=bound,
            unseen_rate=unseen_rate(int(episodes.cluster[-1])) if has_mean else None,
            warnings=warnings,
        )

    def _declined(self, problem: str, fix: str) -> Ranking:
        return withdrawn(self._ranking(), problem, fix)

    def _ranking(self) -> Ranking:
        standings = self._standings
        return Ranking(
            metric=self._metric.name,
            is_rate=self._metric.is_rate,
            minimize=self._criteria.minimize,
            method=self._inputs.method,
            decision="none",
            pick=None,
            top_group=[standings.entries[index].subject.checkpoint for index in standings.group],
            candidates=table_rows(standings, self._criteria, self._ties.members),
            contracts=dict(self._inputs.contracts),
            gates=[gate.text for gate in self._criteria.gates],
            comparison=self._comparison,
            ending=standings.ending,
            tiebreak=self._tiebreak,
            margin=self._ties.margin,
            warnings=self._warnings,
        )

    def _episode_warnings(self, episodes: Episodes) -> list[str]:
        steps = next(iter(self._inputs.contracts.values())).benchmark_steps
        return episode_warnings(episodes, steps, self._inputs.steps_needed)
