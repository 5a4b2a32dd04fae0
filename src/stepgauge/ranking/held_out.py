"""The held-out evaluation: its seeds, its comparator, and what the saved ones of earlier rankings still prove."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.ranking.config import Criteria, RankConfig
from stepgauge.ranking.gates import Objection
from stepgauge.ranking.metrics import NOTHING_SEEN
from stepgauge.ranking.standings import CandidateEpisodes, advantage
from stepgauge.results.contract import Contract, derived_seed
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo, load_evaluation
from stepgauge.results.store import SUFFIX, load_result
from stepgauge.runs.folder import checkpoint_iteration

_SAME_MOMENT_S = 60
"""Files written this close together were probably copied together, so their dates say nothing of their order."""
_NOT_OF_THE_WORLD = ("seed", "episode_seed", "num_envs", "episodes_per_env", "success_terms")
_SAVED_AT = (f"rollouts/*/confirmations/*{SUFFIX}", f"play_*/held_out/*{SUFFIX}")


def held_out_seeds(
    contract: Contract, candidates: Sequence[CheckpointInfo], baseline: CheckpointInfo | None, config: RankConfig
) -> list[tuple[int, int]]:
    """The `seed` and `episode_seed` of the comparison, and those with which a comparator that wins it is scored.

    Both are new, so that even what a task draws as it is built is drawn again. They are new for each question asked,
    since a seed whose results the user has acted on is no longer held out.
    """
    weights = sorted(subject.weights_hash for subject in candidates)
    question = [config.metric, config.minimize, list(config.gates), config.budget, config.margin]
    question += [config.tiebreak] if config.tiebreak else []
    seed = derived_seed("confirmation", contract.episode_seed, weights, baseline and baseline.weights_hash, question)
    return [(derived_seed("build", episodes), episodes) for episodes in (seed, derived_seed("comparator", seed))]


def latest(subjects: Sequence[CheckpointInfo]) -> CheckpointInfo:
    """The checkpoint with the highest iteration, in the run that wrote one last."""

    def written(subject: CheckpointInfo) -> float:
        with suppress(OSError):
            return os.path.getmtime(subject.checkpoint)
        return 0.0

    ordered = sorted(subjects, key=lambda one: (one.iteration or 0, written(one)))
    last_of_each = {os.path.dirname(one.checkpoint): one for one in ordered}.values()
    newest = max(map(written, last_of_each))
    recent = [one for one in last_of_each if written(one) >= newest - _SAME_MOMENT_S]
    return max(recent, key=lambda one: (one.iteration or 0, written(one)))


def latest_file(paths: Sequence[str]) -> str:
    """As `latest`, for files that have not been read."""
    return latest([CheckpointInfo(path, "", iteration=checkpoint_iteration(path)) for path in paths]).checkpoint


def clearly_loses(
    ours: CandidateEpisodes, theirs: CandidateEpisodes, criteria: Criteria, seen: tuple[float, float] = NOTHING_SEEN
) -> bool:
    """Whether one checkpoint is clearly worse than another from the same starts."""
    return advantage(ours, theirs, criteria, seen)[1] < 0


@dataclass(frozen=True)
class EarlierEvidence:
    """The held-out episodes that earlier rankings saved. They never enter a score, but they can count against one.

    Attributes:
        batches: By the hash of the weights, and then by what decides a batch's starts.
        episodes: How many episodes the present ranking's own held-out evaluation has in a scenario.
    """

    batches: Mapping[str, Mapping[object, CandidateEpisodes]] = field(default_factory=dict)
    episodes: int = 0

    @classmethod
    def read(
        cls,
        folders: Iterable[Path],
        subjects: Iterable[CheckpointInfo],
        contracts: Mapping[str, Contract],
        own_seeds: Collection[int] = (),
    ) -> EarlierEvidence:
        """Find those of some checkpoints, played in the same world.

        Args:
            folders: Rankings' folders and runs.
            subjects: The checkpoints.
            contracts: By scenario.
            own_seeds: The present ranking's, which are left out so that repeating a command gives the same answer.
        """
        by_weights = {subject.weights_hash: subject for subject in subjects}
        found: dict[str, dict[object, CandidateEpisodes]] = {}
        for path in sorted({path for folder in set(folders) for where in _SAVED_AT for path in folder.glob(where)}):
            with suppress(InputError, KeyError, TypeError):  # A damaged file proves nothing.
                header = load_result(path, with_samples=False)
                subject, was = by_weights[header.data["subject"]["weights_hash"]], Contract.from_json(header.settings)
                for scenario, contract in contracts.items():
                    if was.episode_seed not in own_seeds and _is_same_world(was, contract):
                        own = found.setdefault(subject.weights_hash, {})
                        starts = was.seed, was.episode_seed, was.num_envs, was.episodes_per_env
                        sample = {scenario: load_evaluation(path).episodes.rescored(contract.success_terms)}
                        own[starts] = CandidateEpisodes(
                            subject, {**(own[starts].sample if starts in own else {}), **sample}
                        )
        contract = next(iter(contracts.values()))
        return cls(found, contract.num_envs * contract.episodes_per_env)

    def objections(self, criteria: Criteria) -> dict[str, Objection]:
        """Why each checkpoint whose held-out episodes, taken together, do not meet the gates is ruled out.

        Fewer episodes than the present ranking will play rule one out only if they clearly fail a gate.
        """
        found = {}
        for weights, batches in self.batches.items():
            samples = [one.sample for one in batches.values()]
            for scenario in dict.fromkeys(name for sample in samples for name in sample):
                tables = [sample[scenario] for sample in samples if scenario in sample]
                for gate in criteria.gates:
                    if measured := [table for table in tables if gate.metric.is_measured(table)]:
                        pooled = Episodes.join(measured)
                        objection = next(gate.objections({scenario: pooled}), None)
                        if objection and (len(pooled) >= self.episodes or not gate.may_hold(pooled, 0.95)):
                            text = f"{objection.text}, on the held-out episodes of another ranking"
                            found[weights] = replace(objection, text=text)
        return found

    def lost_to(self, loser: CheckpointInfo, winner: CheckpointInfo, criteria: Criteria) -> bool:
        """Whether one clearly lost a held-out comparison with the other, and never clearly won one."""
        ours, theirs = self.batches.get(loser.weights_hash, {}), self.batches.get(winner.weights_hash, {})
        pairs = [
            (ours[starts], theirs[starts])
            for starts in ours
            if starts in theirs and list(ours[starts].sample) == list(theirs[starts].sample)
            if criteria.metric.is_measured(ours[starts].episodes)
        ]
        return any(clearly_loses(a, b, criteria) for a, b in pairs) and not any(
            clearly_loses(b, a, criteria) for a, b in pairs
        )


def _is_same_world(a: Contract, b: Contract) -> bool:
    free = _NOT_OF_THE_WORLD + (
        ("env_config_hash", "benchmark_steps") if a.env_config_hash != b.env_config_hash else ()
    )
    return a.same_world(b) and all(name in free for name, _, _ in a.differences(b))
