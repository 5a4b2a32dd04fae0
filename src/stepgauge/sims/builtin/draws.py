"""Random numbers with a stream for each env, so that what one env draws never depends on another."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from stepgauge.sims.builtin.arrays import Floats, Ids, Words

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class Draws:
    """One SplitMix64 generator per env. Env i's stream depends on the seed and on i, and on nothing else."""

    def __init__(self, seed: int, num_envs: int) -> None:
        self._states = np.random.default_rng(seed).integers(2**64, size=num_envs, dtype=np.uint64)

    def uniform(self, ids: Ids, low: ArrayLike, high: ArrayLike, count: int = 1) -> Floats:
        """(len(ids), count) numbers from `low` up to `high`, which broadcast against that shape."""
        states = self._states[ids, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN_GAMMA
        self._states[ids] = states[:, -1]
        unit = (_mix(states) >> np.uint64(11)) * 2.0**-53
        values: Floats = np.add(low, np.subtract(high, low) * unit)
        return values

    def one(self, ids: Ids, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Floats:
        """(len(ids),) numbers from `low` up to `high`, which broadcast against that shape."""
        values: Floats = np.add(low, np.subtract(high, low) * self.uniform(ids, 0.0, 1.0)[:, 0])
        return values


def _mix(words: Words) -> Words:
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
