"""Finding the best of many checkpoints by letting them share each batch of envs.

Each candidate has a stream of episodes. The *race* compares streams at lengths fixed beforehand, each twice
the last, and drops each candidate that another clearly beats. The best candidate can be dropped only by one of
(other candidates x stages) tests, each at `ALPHA` over that number, so it survives with probability `1 - ALPHA`.
Because a test reads only the start of each stream, this holds however the streams came to be as long as they
are: that is what lets the play-off spend freely, and a later ranking inherit episodes.

The *play-off* then halves the survivors down to a pick, which carries no guarantee of its own. If there is a
tiebreak, what is left of the budget then goes to showing which of them are within the margin of that leader.

A rollout replays the last one's seed for as long as the envs can be dealt so that nobody meets a start twice. The
finalists so come to have met the same starts, and hard ones no longer decide between them. The tests still take the
streams to be independent, which makes them cautious.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.ranking.config import ALPHA, Criteria
from stepgauge.ranking.gates import Objection
from stepgauge.ranking.metrics import MOST_MISSING, ROBUSTNESS
from stepgauge.ranking.standings import CandidateEpisodes, Standings, loss_text, rule_out
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.ranking import MOST_SWEPT
from stepgauge.stats.comparisons import Sample, beats, lead_bounds, room_above, with_imagined

STAGES = 7
FIRST_STAGE_ENVS = 24
"""Fewer say too little about a skewed return to be worth a test."""
RACE_FRACTION = 0.6
"""The most of the budget that the race may spend. The rest is the play-off's."""

ByScenario = Mapping[str, Episodes]
PlayShared = Callable[[NDArray[np.intp], bool], ByScenario]
"""Plays a rollout in each scenario, in which candidate `owner[i]` drives env i, from a new seed or the last again."""


@dataclass(frozen=True)
class RaceConfig:
    """What a race may spend, and what it starts from.

    Attributes:
        budget: Rollouts in each scenario, without the held-out evaluation.
        inherited: For each candidate, blocks of episodes that earlier races left, in random env order.
        barred: Why some cannot be recommended whatever they score, by the hash of their weights.
        tie_budget: Further rollouts, which may be spent only on showing ties.
    """

    num_envs: int
    budget: int
    inherited: Sequence[Sequence[ByScenario]] = ()
    barred: Mapping[str, Objection] = field(default_factory=dict)
    tie_budget: int = 0


def race(
    subjects: Sequence[CheckpointInfo],
    play: PlayShared,
    criteria: Criteria,
    config: RaceConfig,
    rng: np.random.Generator,
) -> Standings:
    """Race the candidates, then play off. `play` spends a rollout, and `rng` deals the envs."""
    return _Race(subjects, play, criteria, config, rng).run()


def deal_out(rollout: ByScenario, owner: NDArray[np.intp], rng: np.random.Generator) -> dict[int, ByScenario]:
    """Each candidate's part of a rollout, shuffled: a stream must not start with the low-numbered, easy envs."""
    per_env = len(next(iter(rollout.values()))) // len(owner)
    envs = rng.permutation(len(owner))
    rows = {int(i): (envs[owner[envs] == i, None] * per_env + np.arange(per_env)).ravel() for i in np.unique(owner)}
    return {index: {name: table.take(own) for name, table in rollout.items()} for index, own in rows.items()}


def deal_again(places: NDArray[np.intp], met: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.intp] | None:
    """Each env's owner in a replay, such that none gets a start that it has met. None if that cannot be done.

    Args:
        places: The candidates, each as often as it is to get an env.
        met: (candidates, envs): who has played which start of the seed. Those that most have are handed out first.
        rng: Breaks the ties.
    """
    checkpoints, counts = np.unique(places, return_counts=True)
    wanted = np.argsort(rng.random(len(places)) - met[checkpoints].sum(axis=0))
    owner = np.full_like(places, -1)
    for at in np.argsort(-counts - met[checkpoints].sum(axis=1), kind="stable"):  # The least free to choose go first.
        own = wanted[((owner < 0) & ~met[checkpoints[at]])[wanted]][: counts[at]]
        if len(own) < counts[at]:
            return None
        owner[own] = checkpoints[at]
    return owner


class _Race:
    def __init__(
        self,
        subjects: Sequence[CheckpointInfo],
        play: PlayShared,
        criteria: Criteria,
        config: RaceConfig,
        rng: np.random.Generator,
    ) -> None:
        self._subjects, self._play, self._criteria, self._config, self._rng = subjects, play, criteria, config, rng
        self._streams: dict[int, CandidateEpisodes] = {}
        for index, blocks in enumerate(config.inherited):
            self._extend(index, blocks)
        self._alive = list(range(len(subjects)))
        self._details: dict[int, str] = {}
        self._rollouts = 0
        self._met = np.zeros((len(subjects), config.num_envs), dtype=bool)
        self._level = ALPHA / (max(1, len(subjects) - 1) * STAGES)
        self._race_envs = max(1, math.floor(RACE_FRACTION * config.budget)) * config.num_envs
        first_envs = math.ceil(FIRST_STAGE_ENVS * len(subjects) / config.num_envs) * config.num_envs
        first = min(first_envs, self._race_envs) // len(subjects)
        if first < 2:
            raise InputError(
                f"{units.count(config.budget, 'rollout')} of {units.count(config.num_envs, 'env')} cannot "
                f"compare {len(subjects)} checkpoints.",
                "Raise --num_envs or --budget, or use --method full.",
            )
        self._stages = [first * 2**stage for stage in range(STAGES)]

    def run(self) -> Standings:
        self._race()
        ending = self._play_off()
        searched = self._rollouts
        self._show_ties()
        if self._rollouts > searched:
            ending += f" Then {units.count(self._rollouts - searched, 'rollout')} went to showing ties."
        entries = [self._streams[index] for index in range(len(self._subjects))]
        ruled_out = rule_out(entries, self._criteria, self._config.barred)
        eligible = [index for index in range(len(entries)) if index not in ruled_out]
        self._alive = [index for index in self._alive if index in eligible] or eligible
        # The play-off may have brought some pairs to a new stage, and any of these could now be recommended.
        for length in self._stages:
            self._drop_beaten(length, gates_met=True)
        group = self._best_first(self._alive, cautious=True)
        group += self._no_worse_than(group, [index for index in eligible if index not in group])
        details = {index: text for index, text in self._details.items() if index not in group}
        return Standings(entries, group, False, ruled_out, details, ending, self._config.num_envs)

    def _race(self) -> None:
        tested = dict.fromkeys(self._alive, 0)
        for stage, length in enumerate(self._stages):
            if stage and (len(self._alive) < 2 or self._contenders() == []):
                return
            tested |= dict.fromkeys(self._alive, length)
            if sum(tested.values()) > self._race_envs:
                return
            while any(self._length(index) < length for index in self._alive):
                self._spend(self._alive)
            self._drop_beaten(length)

    def _play_off(self) -> str:
        """Returns why it stopped."""
        budget = self._config.budget
        # Inherited episodes count as spent, but newcomers are owed a play-off.
        owed = min(self._rollouts, math.ceil(budget * (1 - RACE_FRACTION) / 2))
        rounds = min(budget - self._rollouts, max(budget - self._held(), owed))
        widest = max(2, min(len(self._alive), max(4, math.ceil(len(self._alive) / 2))))
        for size in np.geomspace(widest, 2, max(rounds, 0)):
            if not (contenders := self._contenders()):
                break
            self._spend(contenders[: round(size)])
        if not self._alive:
            return "Every checkpoint was ruled out."
        if self._contenders():
            return "The budget was spent."
        if len(self._alive) == 1:
            return "One checkpoint was clearly the best."
        margin = self._criteria.margin_at(float(self._merits(self._best_first(self._alive)[:1])[0].mean()))
        points = f"{100 * margin:g} percentage point{'s' * (margin != 0.01)}"
        amount = points if self._criteria.metric.is_rate else units.number(margin, 2)
        return f"More rollouts were unlikely to find a checkpoint better by {amount}."

    def _show_ties(self) -> None:
        if self._criteria.tiebreak is None:
            return
        unspent = max(0, self._config.budget - max(self._rollouts, self._held()))
        for rollouts_left in range(unspent + self._config.tie_budget, 0, -1):
            if not (nearly_tied := self._nearly_tied(rollouts_left * self._config.num_envs)):
                return
            self._spend(nearly_tied)

    def _nearly_tied(self, envs_left: int) -> list[int]:
        """The leader, and those that could win the tiebreak and that so many more envs may show to be tied with it."""
        criteria, order = self._criteria, self._best_first(self._alive, cautious=True)
        if len(order) < 2:
            return []
        merits = self._merits(order)
        extremes, margin = criteria.extremes(merits), criteria.tie_margin(merits, self._config.num_envs)
        needed, shown = {}, 0
        for index, own in zip(order[1:], merits[1:], strict=True):
            gap, bound = merits[0].mean() - own.mean(), lead_bounds(merits[0], own, extremes, False, ALPHA)[1]
            shown += bound <= margin
            if gap < margin < bound and self._may_win_tiebreak(index, order[0]):
                # The bound closes in on the gap with the square root of the envs.
                needed[index] = min(len(own), len(merits[0])) * ((bound - gap) / (margin - gap)) ** 2
        chosen = [order[0]]
        for index in sorted(needed, key=needed.__getitem__)[: max(0, MOST_SWEPT - 1 - shown)]:
            if sum(max(0.0, needed[index] - self._length(member)) for member in (*chosen, index)) <= envs_left:
                chosen.append(index)
        return chosen if len(chosen) > 1 else []

    def _may_win_tiebreak(self, index: int, leader: int) -> bool:
        rule = self._criteria.tiebreak
        if rule is None or rule.metric.name == ROBUSTNESS:
            return True
        own, leaders = rule.metric.merits([self._streams[at].episodes for at in (index, leader)], rule.minimize)
        return bool(own.mean() > leaders.mean())

    def _contenders(self) -> list[int]:
        """Whom more episodes could make a difference for, best first. Empty once the answer is settled."""
        order = self._best_first(self._alive)
        if not order:
            return []
        merits = self._merits(order)
        room = room_above(merits, 0, self._criteria.extremes(merits), ALPHA)
        margin = self._criteria.margin_at(float(merits[0].mean()))
        rivals = [index for index, above in zip(order[1:], room[1:], strict=True) if above > margin]
        if self._criteria.objection(self._streams[order[0]].sample) is not None:
            return order
        return [order[0], *rivals] if rivals else []

    def _spend(self, checkpoints: Sequence[int]) -> None:
        """Play one rollout, sharing the envs so that these candidates' streams come out as even as they can."""
        num_envs = self._config.num_envs
        places = np.array([self._length(index) for index in checkpoints])[:, None] + np.arange(num_envs)
        neediest = np.argsort(places, axis=None, kind="stable")[:num_envs] // num_envs
        dealt = np.asarray(checkpoints)[neediest]
        replay = deal_again(dealt, self._met, self._rng) if self._rollouts else None
        # At random, because difficulty often follows the env index.
        owner = self._rng.permutation(dealt) if replay is None else replay
        self._met &= replay is not None
        self._met[owner, np.arange(num_envs)] = True
        for index, block in deal_out(self._play(owner, replay is not None), owner, self._rng).items():
            self._extend(index, [block])
        self._rollouts += 1

    def _extend(self, index: int, blocks: Sequence[ByScenario]) -> None:
        if parts := [self._streams[index].sample, *blocks] if index in self._streams else blocks:
            sample = {name: Episodes.join([part[name] for part in parts]) for name in parts[0]}
            self._streams[index] = CandidateEpisodes(self._subjects[index], sample)

    def _drop_beaten(self, length: int, gates_met: bool = False) -> None:
        """Test the first `length` envs of every stream that has as many."""
        criteria, confidence = self._criteria, 1 - 2 * self._level
        starts = {index: self._start(index, length) for index in self._alive if self._length(index) >= length}
        out = {
            index: "met a NaN in every one of its first episodes"
            for index, start in starts.items()
            if start.episodes["nan"].all() or start.subject.weights_hash in self._config.barred
        }
        if tested := [index for index in starts if index not in out]:
            tables = [starts[index].episodes for index in tested]
            # Only a rival that could be recommended itself may knock a candidate out.
            qualified = np.array([gates_met or not criteria.objection(starts[i].sample, confidence) for i in tested])
            missing = np.array([0.0 if criteria.metric.is_rate else criteria.metric.missing(one) for one in tables])
            merits = criteria.merits(tables)
            wins = beats(merits, criteria.extremes(merits), self._level)
            wins &= qualified[:, None] & (missing[:, None] <= missing + MOST_MISSING)
            leaders = np.argsort([-one.mean() for one in merits], kind="stable")
            for index, lost in zip(tested, wins[leaders].T, strict=True):
                where = f"over the first {units.count(len(starts[index].episodes), 'episode')} of each"
                if not (gates_met or criteria.may_pass(starts[index].sample, confidence)):
                    out[index] = "clearly failed a gate in its first episodes"
                elif lost.any():
                    out[index] = loss_text(starts[index], starts[tested[leaders[lost.argmax()]]], criteria, where)
            able = np.flatnonzero(qualified)
            for place, objection in criteria.incomplete([tables[place] for place in able], self._level).items():
                out[tested[able[place]]] = objection.text
        self._details |= out
        self._alive = [index for index in self._alive if index not in out]

    def _no_worse_than(self, group: Sequence[int], dropped: Sequence[int]) -> list[int]:
        """Those that were dropped, yet over all their episodes did as well as a survivor that played as many.

        The tests read only the start of each stream, so of two rows that look alike one may have failed narrowly and
        the other passed. Taking the first back keeps the table consistent, and a larger group keeps its guarantee.
        """
        if not group or not dropped:
            return []
        everyone = [*group, *dropped]
        means = dict(zip(everyone, (one.mean() for one in self._merits(everyone)), strict=True))
        return [
            index
            for index in dropped
            if any(means[index] >= means[one] and self._length(one) >= self._length(index) - 1 for one in group)
        ]

    def _best_first(self, checkpoints: Sequence[int], cautious: bool = False) -> list[int]:
        """By gates, then mean, then return. `cautious` holds it against a candidate that it has few episodes."""
        if not checkpoints:
            return []
        criteria, merits = self._criteria, self._merits(checkpoints)
        means = with_imagined(merits, criteria.extremes(merits)[0])[0] if cautious else [one.mean() for one in merits]
        keys = {
            index: (criteria.may_pass(self._streams[index].sample, 0.0), mean, self._streams[index].mean_return, index)
            for index, mean in zip(checkpoints, means, strict=True)
        }
        return sorted(checkpoints, key=keys.__getitem__, reverse=True)

    def _merits(self, checkpoints: Sequence[int]) -> list[Sample]:
        return self._criteria.merits([self._streams[index].episodes for index in checkpoints])

    def _start(self, index: int, length: int) -> CandidateEpisodes:
        sample = {name: table.take(table.cluster <= length) for name, table in self._streams[index].sample.items()}
        return CandidateEpisodes(self._subjects[index], sample)

    def _held(self) -> int:
        """How many rollouts all the streams come to, inherited episodes included."""
        return sum(map(self._length, range(len(self._subjects)))) // self._config.num_envs

    def _length(self, index: int) -> int:
        """The number of envs in a stream."""
        return int(self._streams[index].episodes.cluster[-1]) if index in self._streams else 0
