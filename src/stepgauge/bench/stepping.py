"""Stepping an env against the clock."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from stepgauge.protocols import Array, Env, Step

_POOL_BYTES = 64 * 2**20
_POOL_SIZES = (16, 1024)


def random_actions(env: Env, seed: int, steps: int) -> Iterator[Array]:
    """Endless batches of actions, all made now and already on the device. A long run goes round them again.

    They are uniform within the action's bounds. An open end lies 2 from the other, or at 1 when both are open.
    """
    space, generator = env.action_space, np.random.default_rng(seed)
    count = min(steps, int(np.clip(_POOL_BYTES // (4 * env.num_envs * max(1, space.size)), *_POOL_SIZES)))
    if space.discrete:
        return itertools.cycle([env.native(generator.integers(space.size, size=env.num_envs)) for _ in range(count)])
    low, high = np.array(space.low, dtype=np.float64), np.array(space.high, dtype=np.float64)
    has_low, has_high = low > -1e30, high < 1e30  # Some tasks write float32's largest value for "no bound".
    low = np.where(has_low, low, np.where(has_high, high - 2, -1.0))
    high = np.where(has_high, high, low + 2)
    shape = (env.num_envs, space.size)
    return itertools.cycle([env.native(generator.uniform(low, high, shape).astype(np.float32)) for _ in range(count)])


@dataclass(frozen=True)
class Window:
    """Steps between two waits for the device.

    Attributes:
        seconds: From an idle device before the first step to an idle device after the last.
        step_seconds: How long each call of `step` took to return. A GPU may still have been working then.
    """

    seconds: float
    step_seconds: list[float]


def time_window(
    env: Env,
    actions: Iterator[Array],
    steps: int,
    sync_each_step: bool = False,
    clock: Callable[[], float] = time.perf_counter,
    keep: Callable[[Step], None] | None = None,
) -> Window:
    """Take `steps` steps with nothing between them but a reading of the clock, and a call of `keep` if it is given."""
    batches = list(itertools.islice(actions, steps))
    env.synchronize()
    ticks = [clock()]
    for batch in batches:
        step = env.step(batch)
        if keep:
            keep(step)
        if sync_each_step:
            env.synchronize()
        ticks.append(clock())
    env.synchronize()
    return Window(clock() - ticks[0], [after - before for before, after in itertools.pairwise(ticks)])
