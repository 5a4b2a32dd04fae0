"""One side of `ab`: launching its command, and gathering what that measured."""

from __future__ import annotations

import math
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stepgauge.analyze.benchmarks.launch_files import find_launches
from stepgauge.analyze.benchmarks.launches import SavedLaunch
from stepgauge.analyze.benchmarks.metrics import WALL_TIME
from stepgauge.base import units
from stepgauge.base.errors import WorkloadError
from stepgauge.base.files import writable_folder
from stepgauge.base.processes import describe_exit, last_words, supervised
from stepgauge.base.streams import BoundedLog, bounded_log
from stepgauge.measure import provenance
from stepgauge.measure.outputs import COPY_VARIABLE
from stepgauge.measure.secrets import redact
from stepgauge.results.measurements import SingleMeasurement, TestPhase
from stepgauge.results.result import Result
from stepgauge.results.store import SUFFIX, save_result

PLACEHOLDER = "{output}"

_LOG = "output.log"


@dataclass
class Side:
    """A command and its launches so far. It `is_timed` if it leaves no benchmark of its own."""

    name: str
    command: str
    root: Path
    timeout: float | None
    launches: list[SavedLaunch] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    profiles: list[Path] = field(default_factory=list)
    is_timed: bool | None = None

    def folder(self, number: int, is_warmup: bool = False) -> Path:
        return self.root / (f"warmup/{self.name}_{number}" if is_warmup else f"{self.name}/launch_{number}")

    def collect(self, folder: Path, seconds: float | None) -> None:
        """Add what a launch measured, or else its wall time, which is None if it took turns."""
        found = find_launches(folder)
        if self.is_timed is None:
            self.is_timed = not found.launches and seconds is not None
        if self.is_timed and seconds is not None:
            found.launches = find_launches(self._save_time(folder, seconds)).launches
        elif not found.launches:
            raise WorkloadError(
                f"Command {self.name.upper()} left no benchmark results in {folder}.",
                f"A command that resumes, as `suite` does, needs {PLACEHOLDER} as its folder.",
            )
        self.launches += found.launches
        self.skipped += found.skipped
        self.profiles = found.profiles

    @contextmanager
    def start(self, folder: Path, variables: dict[str, str]) -> Iterator[tuple[subprocess.Popen[bytes], BoundedLog]]:
        """Launch the command, given a folder that exists. Leaving the block ends whatever is left of it."""
        script = self.command
        for spelling in (f'"{PLACEHOLDER}"', f"'{PLACEHOLDER}'", PLACEHOLDER):
            script = script.replace(spelling, shlex.quote(str(folder)))
        environment = {**os.environ, **variables, COPY_VARIABLE: str(folder)}
        with bounded_log(folder / _LOG) as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
            with supervised(["/bin/sh", "-c", script], env=environment, **streams) as process:
                yield process, log

    def run(self, folder: Path, variables: dict[str, str]) -> float:
        """The seconds that one launch took."""
        ended: list[float] = []
        writable_folder(folder)
        started = time.perf_counter()
        with self.start(folder, variables) as (process, log):

            def wait() -> None:  # `Popen.wait` with a limit polls, which would blur the time by 50 ms.
                process.wait()
                ended.append(time.perf_counter())

            waiter = threading.Thread(target=wait, daemon=True)
            waiter.start()
            deadline = started + (self.timeout or math.inf)
            while waiter.is_alive() and (left := deadline - time.perf_counter()) > 0:
                waiter.join(min(left, 1.0))
                log.refuse_flood()
            is_late = waiter.is_alive()
        if is_late or process.returncode != 0:
            how = f"ran past {units.duration(self.timeout)}" if is_late else describe_exit(process.returncode)
            raise self.failure(how, folder)
        return ended[0] - started

    def failure(self, how: str, folder: Path) -> WorkloadError:
        """The error for a launch that has ended badly, with the end of its log."""
        return WorkloadError(
            f"Command {self.name.upper()} {how}.{last_words(folder / _LOG, 4)}", f"See {folder / _LOG}"
        )

    def _save_time(self, folder: Path, seconds: float) -> Path:
        settings = {"workflow": "command", "command": redact([self.command])[0]}
        phases = [TestPhase("runtime", [SingleMeasurement(WALL_TIME, seconds, "s")])]
        result = Result("benchmark", "benchmark_command", settings, provenance.capture(), phases)
        return save_result(result, folder / f"wall_time{SUFFIX}")
