"""Timing one call at a time."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence

from stepgauge.results.measurements import StatisticalMeasurement

Prepare = Callable[[], Callable[[], object]]
"""Does whatever must not be timed, such as making inputs, and returns the call that must be."""

_FEWEST_CALLS = 10


def time_calls(
    prepare: Prepare,
    iterations: int,
    warmup: int,
    synchronize: Callable[[], object],
    max_seconds: float = math.inf,
    clock: Callable[[], int] = time.perf_counter_ns,
) -> list[int]:
    """Nanoseconds for each call after the warm-up, from an idle device to an idle device.

    Once the timed calls have taken `max_seconds` and there are at least ten, no more are made.
    """
    times = []
    spent_ns = 0
    for count in range(1 - warmup, iterations + 1):
        call = prepare()
        synchronize()
        started = clock()
        answer = call()
        synchronize()
        elapsed_ns = clock() - started
        del answer  # Freeing it is not part of the call.
        if count > 0:
            times.append(elapsed_ns)
            spent_ns += elapsed_ns
        if count >= _FEWEST_CALLS and spent_ns > max_seconds * 1e9:
            break
    return times


def timer_overhead_us(synchronize: Callable[[], object]) -> float:
    """What `time_calls` reads for a call that does nothing. Every figure includes it."""
    return statistics.median(time_calls(lambda: tuple, 1000, 10, synchronize)) / 1000


def in_microseconds(name: str, times_ns: Sequence[int]) -> StatisticalMeasurement:
    """The mean and standard deviation of what `time_calls` gave."""
    std = statistics.stdev(times_ns) if len(times_ns) > 1 else 0.0
    return StatisticalMeasurement(name, statistics.fmean(times_ns) / 1000, std / 1000, len(times_ns), "us")
