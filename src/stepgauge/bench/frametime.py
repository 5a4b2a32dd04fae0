"""Splitting a step into physics, rendering and the rest.

A simulator's "frametime" extension is `open_frametime(env)`, which gives, for "physics" and for "render", the
`(object, method name)` pairs that do that work.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from stepgauge.bench import rates
from stepgauge.bench.launch import BenchLaunch
from stepgauge.bench.recording import LaunchBenchmark
from stepgauge.bench.stepping import time_window
from stepgauge.protocols import Array, Env
from stepgauge.sims.registry import extension

Parts = Mapping[str, Sequence[tuple[object, str]]]


def add_frametime(
    launch: BenchLaunch, recording: LaunchBenchmark, env: Env, actions: Iterator[Array], steps: int
) -> None:
    """Add the `frametime` phase if the `summary` back end is on. Its waits slow a step, so it has steps of its own."""
    if "summary" not in launch.backends or recording.has_kit_frametimes:
        return
    open_frametime = extension(launch.simulator, "frametime")
    if open_frametime is None:
        recording.not_measured("frametime", f"the {launch.simulator.name} adapter cannot split a step")
        return
    launch.context.progress("Splitting a step")
    try:
        split = split_steps(env, actions, steps, open_frametime(env))
    except Exception as error:  # The benchmark proper is done, and may have taken hours.
        recording.not_measured("frametime", f"{type(error).__name__}: {error}")
        recording.warn(f"A step could not be split into its parts: {error}")
        return
    for part, seconds in split.items():
        recording.add_values("frametime", "ms", rates.spread(f"{part.title()} Time", [1000 * s for s in seconds]))
        recording.add_samples(f"frametime/{part}_s", seconds)


def split_steps(
    env: Env, actions: Iterator[Array], steps: int, parts: Parts, clock: Callable[[], float] = time.perf_counter
) -> dict[str, list[float]]:
    """Each step's seconds in each part, in "other", and in all ("step"). A part within another counts for itself."""
    spent = dict.fromkeys(parts, 0.0)

    def timed(part: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            env.synchronize()
            started, counted = clock(), sum(spent.values())
            try:
                return method(*args, **kwargs)
            finally:
                env.synchronize()
                nested = sum(spent.values()) - counted
                spent[part] += clock() - started - nested

        return call

    rows: dict[str, list[float]] = {name: [] for name in (*parts, "other", "step")}
    with ExitStack() as stack:
        for part, methods in parts.items():
            for owner, name in methods:
                stack.enter_context(_replaced(owner, name, timed(part, getattr(owner, name))))
        for _ in range(steps):
            spent.update(dict.fromkeys(parts, 0.0))
            whole = time_window(env, actions, 1, clock=clock).seconds
            for name, seconds in {**spent, "other": whole - sum(spent.values()), "step": whole}.items():
                rows[name].append(seconds)
    return rows


@contextmanager
def _replaced(owner: object, name: str, stand_in: object) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)
