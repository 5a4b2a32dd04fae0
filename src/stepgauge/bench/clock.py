"""Timing the five phases of start-up, with or without the profiler. Standard library only."""

from __future__ import annotations

import cProfile
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stepgauge.protocols import PHASES

__all__ = ["PHASES", "PhaseClock"]


class PhaseClock:
    """A `PhaseTimer`. A phase that is entered more than once adds up."""

    def __init__(self, profile: bool = False) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.cpu_seconds = 0.0
        self.profiles = {phase: cProfile.Profile() for phase in PHASES} if profile else {}

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        profile = self.profiles.get(phase)
        cpu_before, started = _cpu_seconds(), time.perf_counter()
        if profile:
            profile.enable()
        try:
            yield
        finally:
            if profile:
                profile.disable()
            self.seconds[phase] += time.perf_counter() - started
            self.cpu_seconds += _cpu_seconds() - cpu_before


def _cpu_seconds() -> float:
    """This process's, and that of children that have exited, such as compilers."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
