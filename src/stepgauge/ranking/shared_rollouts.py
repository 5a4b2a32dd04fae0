"""A race's rollouts on disk, from which it resumes and later races inherit."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.files import write_text
from stepgauge.base.jsontext import read_json
from stepgauge.evaluation.cache import SharedRollout
from stepgauge.ranking.race import ByScenario, deal_out
from stepgauge.results.contract import derived_seed, fingerprint
from stepgauge.results.store import SUFFIX

PlayAndSave = Callable[[Mapping[str, Path], list[int], int, str], None]
"""Given a file for each scenario, the envs' owners, a seed and a label, plays a rollout in each and saves it there."""


class SharedRollouts:
    """A race's `PlayShared`.

    A race is a function of its seed and of the episodes that it is given. So replaying its saved rollouts in
    order resumes it exactly, provided that it inherits the same episodes: those are listed when it first starts.

    Args:
        stores: Each scenario's `RolloutCache.store`.
        weights: The hash of each candidate's weights.
        rules: Whatever else tells this race from another, as JSON data.
        episode_seed: The contract's.
        fresh: Whether to ignore what earlier commands saved.
        play: Called for the rollouts that are not saved.
    """

    def __init__(
        self,
        stores: Mapping[str, Path],
        weights: Sequence[str],
        rules: object,
        episode_seed: int,
        fresh: bool,
        play: PlayAndSave,
    ) -> None:
        self._races = {scenario: store / "races" for scenario, store in stores.items()}
        self._weights, self._episode_seed, self._fresh, self._play = weights, episode_seed, fresh, play
        self._name = fingerprint([weights, rules])
        self._played = self._seed = 0
        self.rng = np.random.default_rng(derived_seed("deal", episode_seed, self._name))

    def inherited(self) -> list[list[ByScenario]]:
        """Each candidate's episodes from other races under the same contracts."""
        races = next(iter(self._races.values()))
        listing = races / self._name / "inherits.json"
        if self._fresh or not listing.exists():
            others = [] if self._fresh else sorted(races.glob(f"*/*{SUFFIX}"))
            names = [path.relative_to(races).as_posix() for path in others if path.parent.name != self._name]
            write_text(listing, json.dumps(names))
        blocks: dict[str, list[ByScenario]] = {}
        for name in read_json(listing):
            # A rollout that is damaged or outdated, or that a scenario lacks, is only episodes lost.
            saved = list(filter(None, (SharedRollout.reusable(folder / name) for folder in self._races.values())))
            if len(saved) == len(self._races) and all(np.array_equal(one.owner, saved[0].owner) for one in saved):
                rollout = {scenario: one.episodes for scenario, one in zip(self._races, saved, strict=True)}
                for index, block in deal_out(rollout, saved[0].owner, self.rng).items():
                    # Two files with the same weights may have met the same starts, which must not count twice.
                    if saved[0].weights.index(weights := saved[0].weights[index]) == index:
                        blocks.setdefault(weights, []).append(block)
        return [blocks.get(weights, []) for weights in self._weights]

    def __call__(self, owner: NDArray[np.intp], is_replay: bool) -> ByScenario:
        self._played += 1
        if not is_replay:
            self._seed = derived_seed("rollout", self._episode_seed, self._name, self._played)
        name = f"{self._name}/rollout_{self._played:04}{SUFFIX}"
        files = {scenario: folder / name for scenario, folder in self._races.items()}
        if unsaved := {scenario: file for scenario, file in files.items() if not self._is_saved(file, owner)}:
            label = f"Rollout {self._played}, shared by {len(set(owner.tolist()))} checkpoints"
            self._play(unsaved, owner.tolist(), self._seed, label)
        return {scenario: SharedRollout.load(file).episodes for scenario, file in files.items()}

    def _is_saved(self, file: Path, owner: NDArray[np.intp]) -> bool:
        saved = None if self._fresh else SharedRollout.reusable(file)
        return saved is not None and np.array_equal(saved.owner, owner)
