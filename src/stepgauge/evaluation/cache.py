"""Spending a ranking's rollouts on a testbed. Each is saved as it ends, and none is played twice."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError
from stepgauge.base.files import write_text
from stepgauge.base.jsontext import read_json
from stepgauge.evaluation.evaluator import Evaluator, LoadedCheckpoint
from stepgauge.evaluation.folders import evaluation_folder, find_evaluation, new_subfolder, save_evaluation
from stepgauge.results.contract import derived_seed, fingerprint
from stepgauge.results.episodes import Episodes, deal_out
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.result import Result
from stepgauge.results.store import SUFFIX, load_result, save_result


class RolloutCache:
    """A testbed with a memory.

    Args:
        testbed: Where rollouts are played.
        folder: The ranking's folder. Shared rollouts and confirmations are kept below it.
        evaluations_root: Where evaluations go instead of into their runs.
        fresh: Whether to ignore what earlier commands saved.
    """

    def __init__(self, evaluator: Evaluator, folder: Path, evaluations_root: Path | None, fresh: bool) -> None:
        self.evaluator = evaluator
        self.rollouts = 0
        self._evaluations_root, self._fresh = evaluations_root, fresh
        self._store = folder / "rollouts" / fingerprint([evaluator.contract.to_json(), evaluator.setup.cache_key])

    def evaluate(self, loaded_checkpoint: LoadedCheckpoint, label: str) -> Evaluation:
        """A whole batch under the contract, saved where `eval` would put it."""
        folder = evaluation_folder(Path(loaded_checkpoint.subject.checkpoint), self._evaluations_root)
        evaluation = self._whole_batch(loaded_checkpoint, self.evaluator.contract.episode_seed, folder, label)
        return evaluation if evaluation.path else save_evaluation(evaluation, new_subfolder(folder))

    def confirm(self, loaded_checkpoint: LoadedCheckpoint, seed: int) -> Evaluation:
        """A whole batch from another seed. It is kept apart, so that no search ever reads it."""
        label = f"Confirming {Path(loaded_checkpoint.subject.checkpoint).name} on a fresh seed"
        evaluation = self._whole_batch(loaded_checkpoint, seed, self._store / "confirmations", label)
        return (
            evaluation
            if evaluation.path
            else save_evaluation(evaluation, self._store / "confirmations", kind="confirmation")
        )

    def open_race(self, checkpoints: Sequence[LoadedCheckpoint], rules: object) -> SharedRollouts:
        """The rollouts of one race, which is known by its field and by `rules`, as JSON data."""
        name = fingerprint([[one.subject.weights_hash for one in checkpoints], rules])
        return SharedRollouts(self, checkpoints, self._store / "races" / name, self._fresh)

    def _whole_batch(self, loaded_checkpoint: LoadedCheckpoint, seed: int, folder: Path, label: str) -> Evaluation:
        evaluator, policy = self.evaluator, loaded_checkpoint.policy
        weights = loaded_checkpoint.subject.weights_hash
        found = (
            None
            if self._fresh
            else find_evaluation(folder, replace(evaluator.contract, episode_seed=seed), weights, evaluator.setup)
        )
        if found is not None and found.subject == loaded_checkpoint.subject:
            return found
        if found is None:
            self.rollouts += 1
        episodes = found.episodes if found else evaluator.play([policy], seed, None, evaluator.progress(label))
        return evaluator.evaluation(loaded_checkpoint, episodes, seed)


class SharedRollouts:
    """A race's `PlayShared`.

    A race is a function of its seed and of the episodes that it is given. So replaying its saved rollouts in
    order resumes it exactly, provided that it inherits the same episodes: those are listed when it first starts.
    """

    def __init__(self, cache: RolloutCache, checkpoints: Sequence[LoadedCheckpoint], folder: Path, fresh: bool) -> None:
        self._cache, self._checkpoints, self._folder, self._fresh = cache, checkpoints, folder, fresh
        self._evaluator = cache.evaluator
        self._played = 0
        self._weights = [one.subject.weights_hash for one in checkpoints]
        self.rng = np.random.default_rng(derived_seed("deal", self._evaluator.contract.episode_seed, folder.name))

    def inherited(self) -> list[list[Episodes]]:
        """Each contestant's episodes from other races under the same contract."""
        races, listing = self._folder.parent, self._folder / "inherits.json"
        if self._fresh or not listing.exists():
            others = [] if self._fresh else sorted(races.glob(f"*/*{SUFFIX}"))
            names = [path.relative_to(races).as_posix() for path in others if path.parent != self._folder]
            write_text(listing, json.dumps(names))
        blocks: dict[str, list[Episodes]] = {}
        for name in read_json(listing):
            with suppress(InputError):  # A damaged rollout is only episodes lost.
                saved = load_result(races / name)
                owner = np.array(saved.samples.pop("owner"))
                for index, block in deal_out(Episodes(saved.samples, self._evaluator.terms), owner, self.rng).items():
                    blocks.setdefault(saved.data["weights"][index], []).append(block)
        return [blocks.get(weights, []) for weights in self._weights]

    def __call__(self, owner: NDArray[np.intp]) -> Episodes:
        self._played += 1
        path = self._folder / f"rollout_{self._played:04}{SUFFIX}"
        if not self._fresh:
            with suppress(InputError):
                saved = load_result(path)
                if saved.samples.pop("owner") == owner.tolist():
                    return Episodes(saved.samples, self._evaluator.terms)
        evaluator = self._evaluator
        seed = derived_seed("rollout", evaluator.contract.episode_seed, self._folder.name, self._played)
        policies = [one.policy for one in self._checkpoints]
        label = f"Rollout {self._played}, shared by {len(set(owner.tolist()))} checkpoints"
        episodes = evaluator.play(policies, seed, owner, evaluator.progress(label))
        self._cache.rollouts += 1
        samples = {"owner": owner.tolist(), **{name: values.tolist() for name, values in episodes.columns.items()}}
        data = {"weights": self._weights, "episode_seed": seed, "terms": episodes.terms.to_json()}
        save_result(
            Result("rollout", evaluator.task.name, evaluator.contract.to_json(), data=data, samples=samples), path
        )
        return episodes
