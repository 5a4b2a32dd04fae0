"""Which episodes of a rollout are kept. It is decided on the host, as they end.

The failures are a uniform sample of each kind. When one is taken, so are the same steps of a few other episodes that
are as far along. Whichever of those goes on to succeed is set beside it, so the two never differ in when they were
seen. Where a task has a goal, a failure may outlast every success. It then gets one that ended sooner, and only the
steps that they share are compared.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.results.kept import EVENTS, Floats

MOST_OF_A_KIND, MOST_SAMPLED, MOST_WORST = 64, 96, 64
"""With a success beside each sampled failure, they come to `MOST_KEPT`."""
PEERS = 8
"""How many other episodes' steps are taken with a failure's."""
LAG_PEERS = 32
MOST_EARLY_SUCCESSES = 64

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Window:
    """An episode's latest (T, C) frames, still on the device, and the (T,) steps that it had taken at each."""

    row: int
    steps: NDArray[np.int64]
    frames: Tensor


@dataclass
class Failure:
    """A failed episode that is being kept.

    Attributes:
        rank: Of two failures, the one with the lower rank stays.
    """

    kind: str
    rank: tuple[float, float]
    window: Window
    peers: list[Window] = field(default_factory=list)
    event_lags: Floats = field(default_factory=lambda: np.zeros((0, len(EVENTS)), np.float32))


@dataclass(frozen=True)
class Moment:
    """The recorded envs after a step in which some episodes ended. Each array has one entry for each.

    Attributes:
        rows: The row of its episode in the table.
        is_first: Whether that is its first episode. All of those have taken equally many steps.
        kinds: The kind of failure of an episode that has just failed, and "" for any other.
        groups: A number for each condition that was dealt.
        event_lags: As in `KeptEpisode`.
        window: Takes the window of one of the envs.
    """

    rows: Rows
    is_first: NDArray[np.bool_]
    kinds: NDArray[np.object_]
    succeeded: NDArray[np.bool_]
    timed_out: NDArray[np.bool_]
    returns: NDArray[np.float64]
    groups: Rows
    event_lags: Floats
    window: Callable[[int], Window]


def _overlap(failure: Window, success: Window) -> bool:
    """Whether they share a quarter of the failure's frames."""
    return bool(np.isin(failure.steps, success.steps).mean() >= 0.25)


class Selection:
    """A bounded choice of windows, whatever the number of episodes that it is shown.

    Only first episodes are compared, since an env's later ones share its luck. They fill what room is left.
    """

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._counts: Counter[str] = Counter()
        self._sampled: dict[int, Failure] = {}
        self._worst: dict[str | int, Failure] = {}
        self._early_successes: dict[tuple[float, int], Window] = {}

    def add(self, moment: Moment) -> None:
        failed = np.flatnonzero(moment.kinds != "")
        self._counts.update(moment.kinds[failed])
        if len(failed):
            self._sample_failures(moment, failed)
        for env in failed[np.argsort(moment.returns[failed], kind="stable")].tolist():
            rank = float(moment.returns[env]), float(moment.rows[env])
            for key in (moment.kinds[env], int(moment.groups[env])):
                if rank < self._worst[key].rank if key in self._worst else len(self._worst) < MOST_WORST:
                    self._worst[key] = Failure(moment.kinds[env], rank, moment.window(env))
        early = np.flatnonzero(moment.succeeded & moment.is_first & ~moment.timed_out).tolist()
        drawn = {(self._rng.random(), env) for env in early}
        staying = sorted([*self._early_successes, *drawn])[:MOST_EARLY_SUCCESSES]
        self._early_successes = {
            key: moment.window(key[1]) if key in drawn else self._early_successes[key] for key in staying
        }

    def chosen(self, survived: NDArray[np.bool_]) -> Iterator[tuple[Failure, bool, Window | None]]:
        """Each failure, whether it is of the sample of first episodes, and its success. No success comes twice."""
        used: set[int] = set()
        counts = self._counts  # The commonest kind chooses first.
        for failure in sorted(self._sampled.values(), key=lambda failure: (-counts[failure.kind], failure.rank)):
            candidates = [*failure.peers, *self._early_successes.values()] if len(failure.event_lags) else []
            usable = (peer for peer in candidates if survived[peer.row] and _overlap(failure.window, peer))
            if success := next((peer for peer in usable if peer.row not in used), None):
                used.add(success.row)
            yield failure, len(failure.event_lags) > 0, success
        for row, failure in {failure.window.row: failure for failure in self._worst.values()}.items():
            if row not in self._sampled:
                yield failure, False, None

    def _sample_failures(self, moment: Moment, failed: Rows) -> None:
        """Each failure draws a rank, and the lowest stay. The commonest kinds make room for the rarer."""
        new = {int(moment.rows[env]): int(env) for env in failed}
        ranked = [(failure.rank, row, failure.kind) for row, failure in self._sampled.items()]
        ranked += [
            ((float(not moment.is_first[env]), self._rng.random()), row, moment.kinds[env]) for row, env in new.items()
        ]
        counts: Counter[str] = Counter()
        places = []
        for rank, row, kind in sorted(ranked):
            counts[kind] += 1
            if counts[kind] <= MOST_OF_A_KIND:
                places.append((counts[kind], rank, row))
        staying = {row: rank for _, rank, row in sorted(places)[:MOST_SAMPLED]}
        self._sampled = {row: failure for row, failure in self._sampled.items() if row in staying}
        for row in sorted(staying.keys() & new.keys()):
            self._sampled[row] = self._take(moment, new[row], staying[row])

    def _take(self, moment: Moment, env: int, rank: tuple[float, float]) -> Failure:
        failure = Failure(moment.kinds[env], rank, moment.window(env))
        if moment.is_first[env]:
            others = self._rng.permutation(np.flatnonzero(moment.is_first))
            others = others[others != env]
            failure.event_lags = moment.event_lags[[env, *others[:LAG_PEERS]]]
            failure.peers = [moment.window(peer) for peer in others[moment.kinds[others] == ""][:PEERS].tolist()]
        return failure
