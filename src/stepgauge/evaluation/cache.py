"""Spending a ranking's rollouts on an evaluator. Each is saved as it ends, and none is played twice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError
from stepgauge.evaluation.folders import evaluation_folder, find_evaluation, new_subfolder, save_evaluation
from stepgauge.evaluation.requests import CachePaths
from stepgauge.results.conditions import Condition
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.result import Result
from stepgauge.results.robustness import ROLLOUT_KIND
from stepgauge.results.store import load_result, save_result

if TYPE_CHECKING:
    from stepgauge.evaluation.evaluator import Evaluator, LoadedCheckpoint

HELD_OUT_KIND = "confirmation"


@dataclass(frozen=True)
class SharedRollout:
    """A rollout in which env `i` was driven by the checkpoint whose weights have the hash `weights[owner[i]]`."""

    episodes: Episodes
    owner: NDArray[np.intp]
    weights: list[str]

    @classmethod
    def load(cls, path: Path) -> SharedRollout:
        saved = load_result(path)
        try:
            owner = np.array(saved.samples.pop("owner"))
            return cls(Episodes(saved.samples, Terms.from_json(saved.data["terms"])), owner, saved.data["weights"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is a damaged rollout.") from error


class RolloutCache:
    """An evaluator that saves what it plays, and looks there first.

    Attributes:
        store: The folder for episodes under the evaluator's contract that are no ordinary evaluation.
        rollouts: How many it has had to play.
    """

    def __init__(self, evaluator: Evaluator, paths: CachePaths) -> None:
        self.evaluator, self._paths = evaluator, paths
        self.store = Path(
            paths.folder, "rollouts", fingerprint([evaluator.contract.to_json(), evaluator.setup.cache_key])
        )
        self.rollouts = 0
        self._root = Path(paths.evaluations_root) if paths.evaluations_root else None
        self._played: set[tuple[str, Contract]] = set()

    def evaluate(self, checkpoint: LoadedCheckpoint, label: str) -> Path:
        """The file of a whole batch under the contract, saved where `eval` would put it."""
        folder = evaluation_folder(Path(checkpoint.subject.checkpoint), self._root)
        evaluation = self._whole_batch(checkpoint, self.evaluator.contract.episode_seed, folder, label)
        return evaluation.path or save_evaluation(evaluation, new_subfolder(folder))

    def held_out(self, checkpoint: LoadedCheckpoint, seed: int, label: str) -> Path:
        """The file of a whole batch from another seed. It is kept apart, so that no search ever reads it."""
        folder = self.store / "confirmations"
        evaluation = self._whole_batch(checkpoint, seed, folder, label)
        if evaluation.path:
            return evaluation.path
        own = evaluation_folder(Path(checkpoint.subject.checkpoint), self._root)
        if self._root is None and not folder.is_relative_to(own.parent.resolve()):
            # A ranking of several runs lies outside them all, where a later ranking of this run would not look.
            save_evaluation(evaluation, own / "held_out", kind=HELD_OUT_KIND)
        return save_evaluation(evaluation, folder, kind=HELD_OUT_KIND)

    def perturbed(self, checkpoint: LoadedCheckpoint, seed: int, conditions: Sequence[Condition], label: str) -> Path:
        """The file of a whole batch with these conditions dealt across the envs, in place of the contract's."""
        folder = self.store / "perturbed" / checkpoint.subject.weights_hash[:16]
        evaluation = self._whole_batch(checkpoint, seed, folder, label, conditions)
        return evaluation.path or save_evaluation(evaluation, folder, kind=ROLLOUT_KIND)

    def play_shared(
        self, checkpoints: Sequence[LoadedCheckpoint], owner: Sequence[int], seed: int, path: Path, label: str
    ) -> None:
        """Play one rollout of a race, and save it for `SharedRollout.load`."""
        evaluator = self.evaluator
        policies = [one.policy for one in checkpoints]
        episodes = evaluator.play(policies, seed, np.array(owner), on_step=evaluator.progress(label))
        self.rollouts += 1
        samples = {"owner": list(owner), **{name: values.tolist() for name, values in episodes.columns.items()}}
        weights = [one.subject.weights_hash for one in checkpoints]
        data = {"weights": weights, "episode_seed": seed, "terms": episodes.terms.to_json()}
        result = Result("rollout", evaluator.task.name, evaluator.contract.to_json(), data=data, samples=samples)
        save_result(result, path)

    def _whole_batch(
        self,
        checkpoint: LoadedCheckpoint,
        seed: int,
        folder: Path,
        label: str,
        conditions: Sequence[Condition] | None = None,
    ) -> Evaluation:
        """It has a path only if it was found saved, under the checkpoint's present name."""
        evaluator, weights = self.evaluator, checkpoint.subject.weights_hash
        contract, found = evaluator.contract_of(seed, conditions), None
        if not self._paths.fresh or (weights, contract) in self._played:
            found = find_evaluation(folder, contract, weights, evaluator.setup)
        if found is not None:
            is_current = found.subject == checkpoint.subject and found.spec == evaluator.spec_of(seed, conditions)
            return found if is_current else evaluator.evaluation(checkpoint, found.episodes, seed, conditions)
        evaluation = evaluator.evaluate(checkpoint, seed, label, conditions)
        self.rollouts += 1
        self._played.add((weights, contract))
        return evaluation
