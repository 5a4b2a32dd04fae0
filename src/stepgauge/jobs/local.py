"""Running a job in a subprocess on this machine: once, or as a session that stays up and answers calls."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from stepgauge.base import units
from stepgauge.base.errors import WorkloadError, require_positive
from stepgauge.base.files import writable_folder
from stepgauge.base.processes import describe_exit, last_words, own_environment, supervised
from stepgauge.base.streams import bounded_log
from stepgauge.jobs.job import SERVE, Job, JobFolder
from stepgauge.jobs.threads import thread_settings
from stepgauge.protocols import SILENT, Listener

CLOSE_LIMIT_S = 10.0
"""How long a simulator and its viewer may take to close once its job's outcome is saved."""

_POLL_S = 0.02


def run_job(job: Job, listener: Listener = SILENT, environment: Mapping[str, str] | None = None) -> Any:
    """Do a job and return what its function returned.

    The job is judged by the outcome that it saved, never by its exit code: a simulator may hang or crash
    while closing after good work, and may exit with 0 after a failure.

    Args:
        job: The work.
        listener: Hears the worker's progress and notes.
        environment: Variables to set for the worker, on top of this process's own.

    Raises:
        StepgaugeError: What the job raised, or a `WorkloadError` if it crashed or ran out of time.
    """
    with _Worker(job, listener, environment) as worker:
        return worker.finish()


class Session:
    """A worker that stays up, with its simulator, and answers calls. Use it as a context manager.

    The job's target is a class, and each call names one of its methods. An error in a call ends the session. The job's
    timeout covers only the time spent waiting for answers.
    """

    def __init__(self, job: Job, listener: Listener = SILENT) -> None:
        arguments = {"target": job.target, "arguments": job.arguments}
        self._worker = _Worker(replace(job, target=SERVE, arguments=arguments), listener, None)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Let the simulator close by itself, unless an error or an interruption is on its way out."""
        with self._worker:
            if kind is None:
                self._send("", {})
                self._worker.finish()

    def call(self, method: str, arguments: dict[str, Any]) -> Any:
        """What the method returned. A call that was interrupted here goes on in the worker, and this one follows it."""
        call = self._send(method, arguments)
        self._worker.wait_for(call)
        return call.value() if call.has_outcome() else self._worker.finish()

    def send(self, method: str, arguments: dict[str, Any]) -> None:
        """Start a call, and do not wait for it. If it fails, the next call raises its error."""
        self._send(method, arguments)

    def begin_closing(self) -> None:
        """Let the simulator close now. Leaving the block then has less to wait for."""
        self._send("", {})

    def _send(self, method: str, arguments: dict[str, Any]) -> JobFolder:
        call = next(call for call in self._worker.folder.calls() if not call.has_job())
        call.write_job(Job(method, arguments, log_path=""))
        return call


class _Worker(ExitStack):
    """A running job. Leaving the block ends its process."""

    def __init__(self, job: Job, listener: Listener, environment: Mapping[str, str] | None) -> None:
        super().__init__()
        require_positive(timeout=job.timeout)
        self._job, self._listener, self._log_path = job, listener, Path(job.log_path)
        self._time_left = job.timeout or float("inf")
        writable_folder(self._log_path.parent)
        with ExitStack() as stack:
            self.folder = JobFolder(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stepgauge-job-"))))
            self.folder.write_job(job)
            self.folder.events.touch()
            self._events = stack.enter_context(self.folder.events.open("rb"))
            self._supervision = stack.enter_context(ExitStack())
            self._log = self._supervision.enter_context(bounded_log(self._log_path))
            self._process = self._supervision.enter_context(
                supervised(
                    self.folder.worker_command(),
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=subprocess.STDOUT,
                    env={**own_environment(), **thread_settings(job), **(environment or {})},
                )
            )
            self.push(stack.pop_all())

    def wait_for(self, folder: JobFolder) -> None:
        """Relay the worker's events until that folder has an outcome, or the job itself has ended."""
        deadline = time.monotonic() + self._time_left
        while self._process.poll() is None and not folder.has_outcome() and not self.folder.has_outcome():
            _relay(self._events, self._listener)
            self._log.refuse_flood()
            if time.monotonic() > deadline:
                raise WorkloadError(
                    f"The workload did not finish within {units.duration(self._job.timeout)}.",
                    f"Raise --timeout, or see where it stopped in {self._log_path}",
                )
            time.sleep(_POLL_S)
        self._time_left = deadline - time.monotonic()
        _relay(self._events, self._listener)

    def finish(self) -> Any:
        """Wait for the job's outcome and for the process to end. Returns the value, or raises the job's error."""
        self.wait_for(self.folder)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(CLOSE_LIMIT_S)
        code, log_path = self._process.poll(), self._log_path
        self._supervision.close()
        try:
            if not self.folder.has_outcome():
                how = describe_exit(self._process.returncode)
                raise WorkloadError(
                    f"The worker {how} before it had a result.{last_words(log_path)}",
                    f"Its whole output is in {log_path}",
                )
            value = self.folder.value()
        except WorkloadError as error:
            _blame_a_full_disk(error, [log_path.parent, self.folder.path])
            raise
        if code is None:  # Slow and hung look alike from here.
            self._listener.note(
                f"The simulator or its viewer was still closing after {units.duration(CLOSE_LIMIT_S)}, and was ended. "
                "Nothing is lost: the result was saved before that."
            )
        elif code:
            how = describe_exit(code)
            self._listener.note(f"The simulator {how} while closing. The result was saved before that; see {log_path}")
        return value


def _blame_a_full_disk(error: WorkloadError, folders: list[Path]) -> None:
    """Libraries report one in many ways, and the log cannot take their traceback."""
    for folder in folders:
        if shutil.disk_usage(folder).free < 2**20:
            raise WorkloadError(
                f"{error.problem}\nThere is no space left for {folder}.", "Free some space there."
            ) from error


def _relay(events: BinaryIO, listener: Listener) -> None:
    """Pass on the whole lines that the worker has appended since the last call."""
    while line := events.readline():
        if not line.endswith(b"\n"):
            events.seek(-len(line), os.SEEK_CUR)
            return
        with suppress(json.JSONDecodeError):
            event = json.loads(line)
            if "note" in event:
                listener.note(event["note"])
            else:
                listener.progress(event["label"], event["done"], event["total"])
