"""Finding the best of many checkpoints by letting them share each batch of envs.

Each candidate has a stream of episodes. The *race* compares streams at lengths fixed beforehand, each twice
the last, and drops whoever a rival clearly beats. The best candidate can be dropped only by one of
(rivals x stages) tests, each at `ALPHA` over that number, so it survives with probability `1 - ALPHA`.
Because a test reads only the start of each stream, this holds however the streams came to be as long as they
are: that is what lets the play-off spend freely, and a later ranking inherit episodes.

The *play-off* then halves the survivors down to a pick, which carries no guarantee of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.ranking.config import ALPHA, Criteria
from stepgauge.ranking.standings import CandidateEpisodes, Standings
from stepgauge.results.episodes import Episodes, deal_out
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.stats.contests import Sample, beats, doubted, room_above

STAGES = 7
FIRST_STAGE_ENVS = 24
"""Fewer say too little about a skewed return to be worth a test."""
RACE_FRACTION = 0.6
"""The most of the budget that the race may spend. The rest is the play-off's."""

PlayShared = Callable[[NDArray[np.intp]], Episodes]
"""Plays one rollout on a new seed, in which candidate `owner[i]` drives env i."""


@dataclass(frozen=True)
class RaceConfig:
    """The sizes of a race. `budget` is in rollouts, without the confirmation."""

    num_envs: int
    episodes_per_env: int
    budget: int
    margin: float | None = None


def race(
    subjects: Sequence[CheckpointInfo],
    play: PlayShared,
    criteria: Criteria,
    race_config: RaceConfig,
    rng: np.random.Generator,
    inherited: Sequence[Sequence[Episodes]] = (),
) -> Standings:
    """Race, then play off.

    Args:
        subjects: The candidates.
        play: Spends one rollout.
        criteria: What "best" means.
        course: How much may be spent.
        rng: Deals the envs.
        inherited: For each candidate, blocks of episodes that earlier races left, in random env order.
    """
    return _Race(subjects, play, criteria, race_config, rng, inherited).run()


class _Race:
    def __init__(
        self,
        subjects: Sequence[CheckpointInfo],
        play: PlayShared,
        criteria: Criteria,
        race_config: RaceConfig,
        rng: np.random.Generator,
        inherited: Sequence[Sequence[Episodes]],
    ) -> None:
        self._subjects, self._play, self._criteria, self._config, self._rng = subjects, play, criteria, race_config, rng
        self._streams = {index: Episodes.join(blocks) for index, blocks in enumerate(inherited) if blocks}
        self._alive = list(range(len(subjects)))
        self._rollouts = 0
        self._level = ALPHA / (max(1, len(subjects) - 1) * STAGES)
        self._race_envs = max(1, math.floor(RACE_FRACTION * race_config.budget)) * race_config.num_envs
        first_envs = math.ceil(FIRST_STAGE_ENVS * len(subjects) / race_config.num_envs) * race_config.num_envs
        first = min(first_envs, self._race_envs) // len(subjects)
        if first < 2:
            raise InputError(
                f"{units.count(race_config.budget, 'rollout')} of {units.count(race_config.num_envs, 'env')} cannot "
                f"compare {len(subjects)} checkpoints.",
                "Raise --num_envs or --budget, or use --method full.",
            )
        self._stages = [first * 2**stage for stage in range(STAGES)]

    def run(self) -> Standings:
        self._race()
        ending = self._play_off()
        entries = [
            CandidateEpisodes(subject, {"": self._streams[index]}) for index, subject in enumerate(self._subjects)
        ]
        eligible = [index for index, entry in enumerate(entries) if self._criteria.objection(entry.sample) is None]
        self._alive = [index for index in self._alive if index in eligible] or eligible
        # The play-off may have brought some pairs to a new stage, and any of these could now be recommended.
        for length in self._stages:
            self._drop_beaten(length, gates_met=True)
        return Standings(entries, self._best_first(self._alive, cautious=True), paired=False, ending=ending)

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
        held = sum(map(self._length, range(len(self._subjects)))) // self._config.num_envs
        # Inherited episodes count as spent, but newcomers are owed a play-off.
        owed = min(self._rollouts, math.ceil(budget * (1 - RACE_FRACTION) / 2))
        rounds = min(budget - self._rollouts, max(budget - held, owed))
        widest = max(2, min(len(self._alive), max(4, math.ceil(len(self._alive) / 2))))
        for size in np.geomspace(widest, 2, max(rounds, 0)):
            if not (contenders := self._contenders()):
                break
            self._spend(contenders[: round(size)])
        if not self._alive:
            return "No checkpoint could meet the gates."
        if self._contenders():
            return "The budget was spent."
        if len(self._alive) == 1:
            return "One checkpoint was clearly the best."
        margin = self._margin(self._merits(self._best_first(self._alive)[:1])[0])
        points = f"{100 * margin:g} percentage point{'s' * (margin != 0.01)}"
        amount = points if self._criteria.metric.is_rate else units.number(margin, 2)
        return f"More rollouts were unlikely to find a checkpoint better by {amount}."

    def _contenders(self) -> list[int]:
        """Whom more episodes could make a difference for, best first. Empty once the answer is settled."""
        order = self._best_first(self._alive)
        if not order:
            return []
        merits = self._merits(order)
        room = room_above(merits, 0, self._criteria.extremes(merits), ALPHA)
        margin = self._margin(merits[0])
        rivals = [index for index, above in zip(order[1:], room[1:], strict=True) if above > margin]
        if self._criteria.objection({"": self._streams[order[0]]}) is not None:
            return order
        return [order[0], *rivals] if rivals else []

    def _margin(self, leader: Sample) -> float:
        if self._config.margin is not None:
            return self._config.margin
        level = abs(float(leader.mean()))
        if self._criteria.metric.is_rate:  # Near 100%, a point is the difference between one failure and two.
            return min(0.01, max(0.002, round(min(level, 1 - level) / 10, 3)))
        return 0.005 * level

    def _spend(self, field: Sequence[int]) -> None:
        """Play one rollout, sharing the envs so that the field's streams come out as even as they can."""
        num_envs = self._config.num_envs
        places = np.array([self._length(index) for index in field])[:, None] + np.arange(num_envs)
        neediest = np.argsort(places, axis=None, kind="stable")[:num_envs] // num_envs
        # At random, because difficulty often follows the env index.
        owner = self._rng.permutation(np.asarray(field)[neediest])
        for index, block in deal_out(self._play(owner), owner, self._rng).items():
            self._streams[index] = Episodes.join([self._streams[index], block]) if index in self._streams else block
        self._rollouts += 1

    def _drop_beaten(self, length: int, gates_met: bool = False) -> None:
        field = [index for index in self._alive if self._length(index) >= length]
        if not field:
            return
        starts = [self._streams[index].take(slice(length * self._config.episodes_per_env)) for index in field]
        confidence = 1 - 2 * self._level
        hopeless = np.array([not (gates_met or self._criteria.may_pass(start, confidence)) for start in starts])
        # Only a rival that could be recommended itself may knock a candidate out.
        qualified = np.array([gates_met or not self._criteria.objection({"": start}, confidence) for start in starts])
        merits = self._criteria.merits(starts)
        beaten = beats(merits, self._criteria.extremes(merits), self._level)[qualified].any(axis=0)
        out = {index for index, lost in zip(field, hopeless | beaten, strict=True) if lost}
        self._alive = [index for index in self._alive if index not in out]

    def _best_first(self, field: Sequence[int], cautious: bool = False) -> list[int]:
        """By gates, then mean, then return. `cautious` holds it against a candidate that it has few episodes."""
        if not field:
            return []
        merits = self._merits(field)
        means = doubted(merits, self._criteria.extremes(merits)[0])[0] if cautious else [one.mean() for one in merits]
        keys = {
            index: (
                self._criteria.may_pass(self._streams[index], 0.0),
                mean,
                self._streams[index]["return"].mean(),
                index,
            )
            for index, mean in zip(field, means, strict=True)
        }
        return sorted(field, key=keys.__getitem__, reverse=True)

    def _merits(self, field: Sequence[int]) -> list[Sample]:
        return self._criteria.merits([self._streams[index] for index in field])

    def _length(self, index: int) -> int:
        return len(self._streams[index]) // self._config.episodes_per_env if index in self._streams else 0
