"""What was at its physical limit for much of the time before a failure: a joint's torque, or the feet's grip.

A joint that is too weak is at its limit in successes too, so it never leaves their range and is no precursor.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.jsontext import JsonRecord
from stepgauge.results.kept import CONTACT, POSITION, SATURATION, SLIP, KeptEpisode
from stepgauge.results.precursors import Pairs, Precursor
from stepgauge.stats.exact import signed_rank_test

SLIDING = "sliding"
SLIDING_SPEED = 0.5
"""In m/s. A foot on the ground that moves faster is sliding, and not just rolling over its heel or toe."""
_LEAST_SATURATION, _LEAST_SLIDING = 0.4, 0.5
"""The shares from which a strain is named. A sound robot reaches smaller ones in the course of any fall."""


@dataclass(frozen=True)
class Strain(JsonRecord):
    """A limit that failures were at for a large share of their kept steps.

    Attributes:
        signal: "saturation/JOINT", or "sliding" for the feet, whose share is of their steps on the ground.
        in_failures, in_successes: The median share in each group. The latter is None if too few could be compared.
    """

    signal: str
    in_failures: float
    in_successes: float | None


def strains_of(failures: Sequence[KeptEpisode], names: Sequence[str]) -> list[Strain]:
    """Those of failures that have no successes to be compared with, the largest first."""
    signals, shares = _shares([failure.signals for failure in failures], names)
    strains = [
        Strain(signal, float(share), None)
        for signal, share in zip(signals, np.median(shares, axis=0), strict=True)
        if share >= _least(signal)
    ]
    return sorted(strains, key=lambda strain: -strain.in_failures)


def compared_strains(pairs: Pairs, names: Sequence[str], precursors: Sequence[Precursor], alpha: float) -> list[Strain]:
    """Those that the failures have more of than their successes, or whose joint also left its usual positions."""
    signals, own = _shares([failure.signals[np.isin(failure.steps, other.steps)] for failure, other in pairs], names)
    _, others = _shares([other.signals[np.isin(other.steps, failure.steps)] for failure, other in pairs], names)
    least = np.array([_least(signal) for signal in signals])
    # Which are tested does not depend on the group that has the larger share, or the test would be biased.
    tried = np.median(np.maximum(own, others), axis=0) >= least
    gave_way = {precursor.signal.replace(POSITION, SATURATION, 1) for precursor in precursors}
    strains = [
        Strain(signal, float(np.median(own[:, index])), float(np.median(others[:, index])))
        for index, signal in enumerate(signals)
        if np.median(own[:, index]) >= least[index]
        if signal in gave_way or signed_rank_test(own[:, index] - others[:, index]) <= alpha / tried.sum()
    ]
    return sorted(strains, key=lambda strain: -strain.in_failures)


def _least(signal: str) -> float:
    return _LEAST_SLIDING if signal == SLIDING else _LEAST_SATURATION


def _shares(episodes: Sequence[NDArray[np.float32]], names: Sequence[str]) -> tuple[list[str], NDArray[np.float64]]:
    """The names of K strains, and their (episodes, K) shares, from each episode's (T, S) signals."""
    joints, slips, contacts = (
        [index for index, name in enumerate(names) if name.startswith(prefix)] for prefix in (SATURATION, SLIP, CONTACT)
    )
    shares = np.zeros((len(episodes), len(joints) + 1))
    for row, signals in zip(shares, episodes, strict=True):
        row[:-1] = (signals[:, joints] > 0).sum(axis=0) / max(1, len(signals))
        row[-1] = (signals[:, slips] > SLIDING_SPEED).sum() / max(1, (signals[:, contacts] > 0).sum())
    return [*(names[index] for index in joints), SLIDING], shares
