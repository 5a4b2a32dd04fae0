"""One pair of `ab --interleave`: both commands stay alive and take short turns, so that they meet the same noise."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

from stepgauge.base import units
from stepgauge.base.errors import InputError, WorkloadError
from stepgauge.base.processes import is_out_of_memory
from stepgauge.measure.limits import memory_limit
from stepgauge.workflows.ab_process import SideFailed, SideProcess
from stepgauge.workflows.ab_side import PLACEHOLDER, Side

TURN_S = 0.02
"""Longer turns share less of their noise. Shorter ones would spend more of their time on cold caches."""

_UNTIMED_ROUNDS = 3
_MOST_HELP = 0.05  # A task is single-threaded if its other threads use under this share of the CPU time.
_PLAIN_AB = "Leave out --interleave, so that `ab` runs one command at a time, or lower --num_envs."


@dataclass
class Coordinator:
    """Runs pairs of launches, and gives out their turns.

    Attributes:
        vary: The settings that may differ between two benchmarks that take turns with each other.
    """

    shuffler: random.Random
    vary: Collection[str]
    _is_first_pair: bool = True

    def run_pair(self, launches: Sequence[tuple[Side, Path]], variables: dict[str, str], seconds: float) -> None:
        """Run both commands to their ends, giving each benchmark in them at least `seconds` of turns.

        Raises:
            WorkloadError: A side died or hung, or there is no room for both.
            InputError: A command has no `bench step` in it.
        """
        processes: list[SideProcess] = []
        try:
            with ExitStack() as stack:
                for side, folder in launches:
                    if processes and self._is_first_pair:  # One at a time, to see whether the second will fit.
                        _await_workers(processes)
                        _require_room_for_another(processes[0])
                    processes.append(stack.enter_context(SideProcess(side, folder, variables)))
                self._is_first_pair = False
                while ready := _await_workers(processes):
                    self._take_turns(self._partners(ready), seconds)
        except SideFailed as failed:
            error = failed.process.side.failure(failed.how, failed.process.folder)
            if len(processes) > 1 and is_out_of_memory(error.problem):
                raise WorkloadError(
                    error.problem, f"The two commands may not both fit in memory. {_PLAIN_AB} {error.fix}"
                ) from None
            raise error from None

    def _partners(self, ready: list[SideProcess]) -> list[SideProcess]:
        """Both, unless the candidate has come to a benchmark that the baseline lacks. It then takes its turns alone."""
        names = [name for name in ("task", "num_envs") if name not in self.vary]
        is_alike = len({tuple((process.ready or {})[name] for name in names) for process in ready}) == 1
        return ready if is_alike else [max(ready, key=lambda process: process.side.name)]

    def _take_turns(self, processes: list[SideProcess], seconds: float) -> None:
        """Both sides take the same steps in each round, in a random order.

        Single-threaded work on a CPU allows more. Both sides then share one core in a round, since cores differ in
        speed, and the time that each spent queueing behind other processes is left out. With several threads or a GPU,
        work goes on while the main thread queues, so wall time is used as it is.
        """
        hellos = [process.ready or {} for process in processes]
        cores = sorted(set.intersection(*(set(hello["cores"]) for hello in hellos)))
        own_cpu, other_cpu = dict.fromkeys(processes, 0.0), dict.fromkeys(processes, 0.0)
        steps, spent, taken = 1, 0.0, 0

        def run_round(timed: bool, core: int | None) -> None:
            nonlocal steps, spent, taken
            for process in self.shuffler.sample(processes, len(processes)):
                report = process.turn(steps, timed, core)
                own_cpu[process] += report["own_cpu"]
                other_cpu[process] += report["other_cpu"]
                spent, taken = spent + report["seconds"], taken + steps
            steps = max(1, min(round(TURN_S * taken / spent), 8 * steps))

        def is_single_threaded() -> bool:
            return bool(cores) and all(other_cpu[process] <= _MOST_HELP * own_cpu[process] for process in processes)

        for _ in range(_UNTIMED_ROUNDS):
            run_round(False, None)
        shares_a_core, rounds = is_single_threaded(), 0
        left, deadline = max(hello["steps"] for hello in hellos), time.monotonic() + seconds
        while left > 0 or time.monotonic() < deadline:
            left, rounds = left - steps, rounds + 1
            run_round(True, cores[rounds // 16 % len(cores)] if shares_a_core else None)
        pair, without_queueing = os.urandom(8).hex(), shares_a_core and is_single_threaded()
        for process in processes:
            process.dismiss(pair, without_queueing)


def _await_workers(processes: list[SideProcess]) -> list[SideProcess]:
    """Those that have a worker waiting for turns. The others' commands have ended."""
    for process in processes:
        process.await_worker(*processes)
        if not process.benchmarks:
            raise InputError(
                f"Command {process.side.name.upper()} ended without taking a turn. Its output is in {process.folder}",
                "With --interleave, each command must run `stepgauge bench step`, from a stepgauge that has this flag. "
                f"If its launcher clears the environment, add --output_path {PLACEHOLDER}. "
                "For any other command, leave out --interleave.",
            )
    return [process for process in processes if process.ready is not None]


def _require_room_for_another(process: SideProcess) -> None:
    """Refuse before the kernel kills something. A GPU that is too small shows when the second side starts."""
    needed, free, limit = process.private_bytes(), psutil.virtual_memory().available, memory_limit()
    room = free if limit is None else min(free, limit - needed)
    if needed > room:
        raise WorkloadError(
            f"The two commands do not fit in memory at once. Command {process.side.name.upper()} holds "
            f"{units.size(needed)}, and {units.size(max(0, room))} is left for the other.",
            _PLAIN_AB,
        )
