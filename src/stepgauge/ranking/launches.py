"""Where a ranking's episodes are played: in workers on this machine, or in jobs on Slurm."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from stepgauge.base import units
from stepgauge.base.errors import Refusal
from stepgauge.base.files import safe_name
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import Session
from stepgauge.protocols import Listener
from stepgauge.results.contract import fingerprint

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions


class StillQueued(Refusal):
    """The jobs are on Slurm, and the caller chose not to wait for them."""


@dataclass(frozen=True)
class Call:
    """A call of one of `RankWorker`'s methods.

    Attributes:
        name: Tells it from the other calls of its step.
        launch: Equal for calls that need the same env. None for one that builds no env.
    """

    name: str
    launch: Hashable
    method: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class WorkerOptions:
    """What all of a ranking's workers are started with.

    Attributes:
        arguments: Those of `RankWorker`.
        log_stem: The path of the log, less its suffix.
        timeout: The limit on each launch's wall time, in seconds.
        command: The command line to record as the episodes' origin.
    """

    arguments: dict[str, Any]
    log_stem: str
    timeout: float | None = None
    command: Sequence[str] = field(default_factory=lambda: sys.argv)


class Launches(Protocol):
    """Runs calls. `batch_size` is the most checkpoints that one call should play, or None for no limit."""

    batch_size: int | None

    def run(self, calls: Sequence[Call], keep_up: bool = False) -> list[Any]:
        """Each call's value. `keep_up` says that calls to the same launches will follow, so none should be closed."""


class LocalLaunches:
    """Workers on this machine. A worker stays up until another launch needs the memory, or the block is left."""

    batch_size: int | None = None

    def __init__(self, options: WorkerOptions, listener: Listener) -> None:
        log = f"{options.log_stem}.log"
        self._job = Job(
            "stepgauge.ranking.worker:RankWorker", options.arguments, log, options.timeout, list(options.command)
        )
        self._listener = listener
        self._sessions: dict[Hashable, Session] = {}
        self._stack = ExitStack()

    def __enter__(self) -> LocalLaunches:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def run(self, calls: Sequence[Call], keep_up: bool = False) -> list[Any]:
        values = {}
        for call in sorted(calls, key=lambda call: call.launch not in self._sessions):
            values[call.name] = self._session(call.launch, keep_up).call(call.method, call.arguments)
        return [values[call.name] for call in calls]

    def _session(self, launch: Hashable, keep_up: bool) -> Session:
        if launch not in self._sessions and None in self._sessions:  # It has built no env yet, so it can be any launch.
            self._sessions[launch] = self._sessions.pop(None)
        if launch not in self._sessions:
            if not keep_up:
                self._stack.close()
                self._sessions.clear()
            self._sessions[launch] = self._stack.enter_context(Session(self._job, self._listener))
        return self._sessions[launch]


class SlurmLaunches:
    """A job for each call. Outcomes are kept for as long as none of `files` changes, so a repeated command resumes."""

    def __init__(
        self,
        options: WorkerOptions,
        listener: Listener,
        slurm: SlurmOptions,
        batch_size: int | None,
        files: Sequence[Path],
    ) -> None:
        self._options, self._listener, self._slurm, self.batch_size = options, listener, slurm, batch_size
        stamps = [(str(file), file.lstat().st_size, file.lstat().st_mtime_ns) for file in files]
        self._state = Path(options.log_stem).parent / "slurm" / fingerprint(stamps)

    def run(self, calls: Sequence[Call], keep_up: bool = False) -> list[Any]:
        worker = self._options.arguments
        jobs = {call.name: {"worker": worker, "method": call.method, "arguments": call.arguments} for call in calls}
        return self.run_jobs("stepgauge.ranking.worker:call_once", jobs)

    def run_jobs(self, target: str, calls: Mapping[str, dict[str, Any]]) -> list[Any]:
        """The values of a function that runs on the nodes, given its arguments by job name."""
        from stepgauge.jobs.slurm import run_on_slurm

        jobs = {
            name: Job(target, arguments, f"{self._options.log_stem}_{safe_name(name)}.log", self._options.timeout)
            for name, arguments in calls.items()
        }
        reports = run_on_slurm(jobs, self._state, self._slurm, self._listener)
        if waiting := sum(report.pending for report in reports.values()):
            raise StillQueued(
                f"Still queued or running on Slurm: {units.count(waiting, 'job')}.",
                "Repeat the command to collect.",
                {"pending": waiting},
            )
        for report in reports.values():
            if report.error:
                raise report.error
        return [reports[name].value for name in jobs]

    def forget(self) -> None:
        """Drop the outcomes, so that the next command asks the task again whether its episodes still hold."""
        shutil.rmtree(self._state, ignore_errors=True)
