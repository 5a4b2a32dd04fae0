"""Running a job in a subprocess on this machine."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from stepgauge.base import units
from stepgauge.base.errors import WorkloadError, require_positive
from stepgauge.base.files import writable_folder
from stepgauge.base.processes import describe_exit, last_words, supervised
from stepgauge.jobs.job import Job, JobFolder
from stepgauge.protocols import SILENT, Listener

CLOSE_LIMIT_S = 10.0
"""How long a simulator and its viewer may take to close once its job's outcome is saved."""

_POLL_S = 0.05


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
    require_positive(timeout=job.timeout)
    log_path = Path(job.log_path)
    writable_folder(log_path.parent)
    with tempfile.TemporaryDirectory(prefix="stepgauge-job-") as scratch:
        folder = JobFolder(Path(scratch))
        folder.write_job(job)
        folder.events.touch()
        with (
            log_path.open("ab") as log,
            folder.events.open("rb") as events,
            supervised(
                folder.worker_command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(environment or {})},
            ) as worker,
        ):
            deadline = time.monotonic() + (job.timeout or float("inf"))
            while worker.poll() is None and not folder.has_outcome():
                _relay(events, listener)
                if time.monotonic() > deadline:
                    raise WorkloadError(
                        f"The workload did not finish within {units.duration(job.timeout)}.",
                        f"Raise --timeout, or see where it stopped in {log_path}",
                    )
                time.sleep(_POLL_S)
            _relay(events, listener)
            with suppress(subprocess.TimeoutExpired):
                worker.wait(CLOSE_LIMIT_S)
            code = worker.poll()
        try:
            if not folder.has_outcome():
                raise WorkloadError(
                    f"The worker {describe_exit(worker.returncode)} before it had a result.{last_words(log_path)}",
                    f"Its whole output is in {log_path}",
                )
            value = folder.value()
        except WorkloadError as error:
            _blame_a_full_disk(error, [log_path.parent, folder.path])
            raise
    if code is None:  # Slow and hung look alike from here.
        listener.note(
            f"The simulator or its viewer was still closing after {units.duration(CLOSE_LIMIT_S)}, and was ended. "
            "Nothing is lost: the result was saved before that."
        )
    elif code:
        how = describe_exit(code)
        listener.note(f"The simulator {how} while closing. The result was saved before that; see {log_path}")
    return value


def _blame_a_full_disk(error: WorkloadError, folders: list[Path]) -> None:
    """Libraries report one in many ways, and the log cannot take their traceback."""
    for folder in folders:
        if shutil.disk_usage(folder).free < 2**20:
            raise WorkloadError(f"{error.problem}\nThere is no space left for {folder}.", "Free some.") from error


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
