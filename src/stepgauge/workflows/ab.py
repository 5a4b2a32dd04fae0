"""Pairs of launches of two commands, until the verdict is clear."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepgauge.analyze.benchmarks.regression import check_threshold
from stepgauge.analyze.benchmarks.sequential import SequentialJudge
from stepgauge.analyze.benchmarks.task_checks import check_tasks
from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import StrPath, new_folder, writable_folder
from stepgauge.jobs.turns import machine_turn
from stepgauge.protocols import SILENT, Listener
from stepgauge.results.comparison import Comparison
from stepgauge.results.store import SUFFIX, save_result
from stepgauge.workflows.ab_coordinator import Coordinator
from stepgauge.workflows.ab_side import PLACEHOLDER, Side
from stepgauge.workflows.compare import blame_functions, write_reports

LONGEST_PAIR_S = 3600
PAIR_TIME_S = 4.0

# What people set two commands against each other to test. The size and timing of the work must still be equal.
_UNDER_TEST = ("overrides", "device", "simulator", "physics", "physics_backend", "rendering_backend", "presets")


@dataclass(frozen=True)
class AbTest:
    """A verdict on B against A.

    Attributes:
        order: The sides in the order of their launches, warm-ups aside.
        stopped: "clear", "launch limit" or "time limit".
        folder: Holds `a` and `b`, with a folder for each launch.
        interleaved: Whether the two launches of each pair took turns.
    """

    comparison: Comparison
    order: list[str]
    stopped: str
    folder: Path
    interleaved: bool = False

    def to_json(self) -> dict[str, Any]:
        how = {"launches": len(self.order) // 2, "order": self.order, "stopped": self.stopped, "folder": self.folder}
        return {**self.comparison.to_json(), **how, "interleaved": self.interleaved}


def ab(
    a: str,
    b: str,
    threshold: float = 0.05,
    strict: bool = False,
    *,
    interleave: bool = False,
    pair_time: float | None = None,
    min_launches: int = 4,
    max_launches: int = 20,
    max_time: float | None = None,
    warmup: int = 1,
    timeout: float | None = None,
    seed: int | None = None,
    vary: Sequence[str] = (),
    output_path: StrPath = "outputs/ab",
    markdown: StrPath | None = None,
    junit: StrPath | None = None,
    save: StrPath | None = None,
    listener: Listener = SILENT,
) -> AbTest:
    """Launch two shell commands in pairs, each pair in random order, and judge B against A.

    A command is judged by the benchmarks that it runs through stepgauge or writes to `{output}`, and otherwise
    by its wall time. The arguments not listed here are those of `compare`.

    Args:
        a: The baseline's command.
        b: The candidate's command.
        interleave: Keep both launches of a pair alive, and have them take short turns. Each must run `bench step`.
        pair_time: With `interleave`, the seconds for which a pair takes turns. The default is `PAIR_TIME_S`.
        min_launches: Launches a side before the first look at the data.
        max_launches: Launches a side after which it stops, clear or not.
        max_time: Seconds after which no new pair is started.
        warmup: Launches a side that only fill caches.
        timeout: The limit in seconds on each launch, or with `interleave` on each start and each turn.
        seed: For the order.
        output_path: Gets a new folder for the launches' files.

    Raises:
        WorkloadError: A launch failed.
    """
    check_threshold(threshold)
    require_positive(min_launches=min_launches, max_launches=max_launches, max_time=max_time, timeout=timeout)
    require_positive(pair_time=pair_time)
    if pair_time is not None and pair_time > LONGEST_PAIR_S:
        raise InputError(f"--pair_time is {pair_time:g} s.", f"Give {LONGEST_PAIR_S:,} at most.")
    if pair_time is not None and not interleave:
        raise InputError("--pair_time has no meaning without --interleave.", "Add --interleave, or leave it out.")
    if not a.strip() or not b.strip():
        raise InputError("A command is empty.", "For example: --a 'python old.py' --b 'python new.py'")
    for report in filter(None, (markdown, junit, save)):
        writable_folder(Path(report).parent)
    folder = new_folder(output_path).absolute()
    sides = first, second = Side("a", a, folder, timeout), Side("b", b, folder, timeout)
    judge = SequentialJudge(max(2, min_launches), max_launches, threshold, [*vary, *_UNDER_TEST])
    deadline, shuffler = time.monotonic() + (max_time or float("inf")), random.Random(seed)
    coordinator = Coordinator(shuffler, vary)

    def launch_pair(number: int, is_warmup: bool = False) -> list[str]:
        """Returns the order in which the sides were started."""
        launches = [(side, side.folder(number, is_warmup)) for side in shuffler.sample(sides, 2)]
        with machine_turn(listener) as variables:
            if interleave:
                coordinator.run_pair(launches, variables, 0.0 if is_warmup else pair_time or PAIR_TIME_S)
            for side, place in launches:
                seconds = None if interleave else side.run(place, variables)
                if not is_warmup:
                    side.collect(place, seconds)
        return [side.name for side, _ in launches]

    for number in range(warmup):
        listener.progress("Warming up", number, warmup)
        launch_pair(number + 1, is_warmup=True)

    order: list[str] = []
    comparison, stopped, rounds = None, "clear", 0
    while comparison is None:
        listener.progress("A and B are taking turns" if interleave else "Launching A and B", rounds, max_launches)
        rounds += 1
        order += launch_pair(rounds)
        if first.is_timed != second.is_timed:
            raise InputError(
                f"Only command {'B' if first.is_timed else 'A'} left benchmark results; see {folder}",
                f"Have the other write its files to {PLACEHOLDER}, as in --output_path {PLACEHOLDER}",
            )
        if rounds == max_launches or time.monotonic() > deadline:
            stopped = "launch limit" if rounds == max_launches else "time limit"
            comparison = judge.conclude(first.launches, second.launches)
        else:
            ask = judge.look if rounds in judge.looks else judge.check
            comparison = ask(first.launches, second.launches)

    comparison.baseline, comparison.candidate, comparison.strict = str(folder / "a"), str(folder / "b"), strict
    comparison.skipped = first.skipped + second.skipped
    comparison.warnings += [f"Skipped: {reason}" for reason in comparison.skipped]
    comparison.tasks = check_tasks(first.launches, second.launches)
    blame_functions(comparison, list(zip(first.profiles, second.profiles, strict=False)))
    save_result(comparison.to_result(), folder / f"comparison{SUFFIX}")  # For `report` to find.
    write_reports(comparison, markdown, junit, save)
    return AbTest(comparison, order, stopped, folder, interleave)
