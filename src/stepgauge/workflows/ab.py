"""Interleaved launches of two commands, until the verdict is clear."""

from __future__ import annotations

import os
import random
import shlex
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgauge.analyze.benchmarks.launch_files import find_launches
from stepgauge.analyze.benchmarks.launches import Launch
from stepgauge.analyze.benchmarks.metrics import WALL_TIME
from stepgauge.analyze.benchmarks.regression import check_threshold
from stepgauge.analyze.benchmarks.sequential import SequentialJudge
from stepgauge.base import units
from stepgauge.base.errors import InputError, WorkloadError, require_positive
from stepgauge.base.files import StrPath, new_folder, writable_folder
from stepgauge.base.processes import describe_exit, last_words, supervised
from stepgauge.jobs.turns import machine_turn
from stepgauge.measure import provenance
from stepgauge.measure.benchmark import COPY_VARIABLE
from stepgauge.measure.secrets import redact
from stepgauge.protocols import SILENT, Listener
from stepgauge.results.comparison import Comparison
from stepgauge.results.measurements import SingleMeasurement, TestPhase
from stepgauge.results.result import Result
from stepgauge.results.store import SUFFIX, save_result
from stepgauge.workflows.compare import blame_functions, write_reports

PLACEHOLDER = "{output}"

# What people set two commands against each other to test. The size and timing of the work must still be equal.
_UNDER_TEST = ("overrides", "device", "simulator", "physics", "physics_backend", "rendering_backend", "presets")


@dataclass(frozen=True)
class AbTest:
    """A verdict on B against A.

    Attributes:
        order: The sides in the order of their launches, warm-ups aside.
        stopped: "clear", "launch limit" or "time limit".
        folder: Holds `a` and `b`, with a folder for each launch.
    """

    comparison: Comparison
    order: list[str]
    stopped: str
    folder: Path

    def to_json(self) -> dict[str, Any]:
        how = {"launches": len(self.order) // 2, "order": self.order, "stopped": self.stopped, "folder": self.folder}
        return {**self.comparison.to_json(), **how}


def ab(
    a: str,
    b: str,
    threshold: float = 0.05,
    strict: bool = False,
    *,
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
        min_launches: Launches a side before the first look at the data.
        max_launches: Launches a side after which it stops, clear or not.
        max_time: Seconds after which no new pair is started.
        warmup: Launches a side that only fill caches.
        timeout: The limit on each launch, in seconds.
        seed: For the order.
        output_path: Gets a new folder for the launches' files.

    Raises:
        WorkloadError: A launch failed.
    """
    check_threshold(threshold)
    require_positive(min_launches=min_launches, max_launches=max_launches, max_time=max_time, timeout=timeout)
    if not a.strip() or not b.strip():
        raise InputError("A command is empty.", "For example: --a 'python old.py' --b 'python new.py'")
    for report in filter(None, (markdown, junit, save)):
        writable_folder(Path(report).parent)
    folder = new_folder(output_path).absolute()
    sides = first, second = _Side("a", a, folder, timeout), _Side("b", b, folder, timeout)
    referee = SequentialJudge(max(2, min_launches), max_launches, threshold, [*vary, *_UNDER_TEST])
    deadline, shuffler = time.monotonic() + (max_time or float("inf")), random.Random(seed)
    for number in range(warmup):
        listener.progress("Warming up", number, warmup)
        for side in shuffler.sample(sides, 2):
            with machine_turn(listener) as variables:
                side.run(folder / "warmup" / f"{side.name}_{number + 1}", variables)

    order: list[str] = []
    comparison, stopped, rounds = None, "clear", 0
    while comparison is None:
        listener.progress("Launching A and B", rounds, max_launches)
        rounds += 1
        with machine_turn(listener) as variables:
            for side in shuffler.sample(sides, 2):
                side.measure(rounds, variables)
                order.append(side.name)
        if first.is_timed != second.is_timed:
            raise InputError(
                f"Only command {'B' if first.is_timed else 'A'} left benchmark results; see {folder}",
                f"Have the other write its files to {PLACEHOLDER}, as in --output_path {PLACEHOLDER}",
            )
        if rounds == max_launches or time.monotonic() > deadline:
            stopped = "launch limit" if rounds == max_launches else "time limit"
            comparison = referee.conclude(first.launches, second.launches)
        else:
            ask = referee.look if rounds in referee.looks else referee.check
            comparison = ask(first.launches, second.launches)

    comparison.baseline, comparison.candidate, comparison.strict = str(folder / "a"), str(folder / "b"), strict
    comparison.skipped = first.skipped + second.skipped
    comparison.warnings += [f"Skipped: {reason}" for reason in comparison.skipped]
    blame_functions(comparison, list(zip(first.profiles, second.profiles, strict=False)))
    write_reports(comparison, markdown, junit, save)
    return AbTest(comparison, order, stopped, folder)


@dataclass
class _Side:
    name: str
    command: str
    root: Path
    timeout: float | None
    launches: list[Launch] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    profiles: list[Path] = field(default_factory=list)
    is_timed: bool | None = None

    def measure(self, number: int, variables: dict[str, str]) -> None:
        """Launch the command, and add what it measured, or else its wall time."""
        folder = self.root / self.name / f"launch_{number}"
        seconds = self.run(folder, variables)
        found = find_launches(folder)
        if self.is_timed is None:
            self.is_timed = not found.launches
        if self.is_timed:
            found.launches = find_launches(self._save_time(folder, seconds)).launches
        elif not found.launches:
            raise WorkloadError(
                f"Command {self.name.upper()} left no benchmark results in {folder}, though it did before.",
                f"A command that resumes, as `suite` does, needs {PLACEHOLDER} as its folder.",
            )
        self.launches += found.launches
        self.skipped += found.skipped
        self.profiles = found.profiles

    def run(self, folder: Path, variables: dict[str, str]) -> float:
        """The seconds that one launch took."""
        log_path = writable_folder(folder) / "output.log"
        script = self.command
        for spelling in (f'"{PLACEHOLDER}"', f"'{PLACEHOLDER}'", PLACEHOLDER):
            script = script.replace(spelling, shlex.quote(str(folder)))
        environment = {**os.environ, **variables, COPY_VARIABLE: str(folder)}
        ended: list[float] = []
        with log_path.open("wb") as log:
            started = time.perf_counter()
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
            with supervised(["/bin/sh", "-c", script], env=environment, **streams) as process:

                def wait() -> None:  # `Popen.wait` with a limit polls, which would blur the time by 50 ms.
                    process.wait()
                    ended.append(time.perf_counter())

                waiter = threading.Thread(target=wait, daemon=True)
                waiter.start()
                waiter.join(self.timeout)
                is_late = waiter.is_alive()
        if is_late or process.returncode != 0:
            how = f"ran past {units.duration(self.timeout)}" if is_late else describe_exit(process.returncode)
            raise WorkloadError(f"Command {self.name.upper()} {how}.{last_words(log_path)}", f"See {log_path}")
        return ended[0] - started

    def _save_time(self, folder: Path, seconds: float) -> Path:
        settings = {"workflow": "command", "command": redact([self.command])[0]}
        phases = [TestPhase("runtime", [SingleMeasurement(WALL_TIME, seconds, "s")])]
        result = Result("benchmark", "benchmark_command", settings, provenance.capture(), phases)
        return save_result(result, folder / f"wall_time{SUFFIX}")
