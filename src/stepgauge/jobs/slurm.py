"""Running jobs on Slurm, so that none is lost, and none is done or counted twice.

All state is in one folder on the shared file system. A job is finished when its own folder holds an outcome,
and alive while `squeue` lists it; a job that is neither is submitted again. Each array gets a unique name,
which is written down before it is submitted, so the submitting command can die at any moment.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from stepgauge.base import units
from stepgauge.base.errors import InputError, StepgaugeError, WorkloadError
from stepgauge.base.files import StrPath, safe_name, unique_token, writable_folder, write_text
from stepgauge.base.jsontext import dumps, plain, read_json
from stepgauge.base.trees import canonical_text
from stepgauge.jobs.job import Job, JobFolder
from stepgauge.jobs.slurm_submit import SlurmOptions, check_cluster, submit_array
from stepgauge.protocols import SILENT, Listener
from stepgauge.runs.squeue import QueuedJob, read_queue

__all__ = ["JobReport", "SlurmOptions", "run_on_slurm"]

_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001.
_POLL_S = (1.0, 30.0)
_OUTAGE_LIMIT_S = 900.0
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "OUT_OF_MEMORY": "ran out of memory",
}
_STUCK = ("Partition", "JobHeld", "Invalid", "BadConstraints", "ReqNodeNotAvail")


@dataclass(frozen=True)
class JobReport:
    """Where one job stands: it is `pending`, or it has an `error`, or else `value` is what it returned."""

    value: Any = None
    error: StepgaugeError | None = None
    pending: bool = False
    attempts: int = 0


def run_on_slurm(
    jobs: Mapping[str, Job], state_folder: StrPath, options: SlurmOptions, listener: Listener = SILENT
) -> dict[str, JobReport]:
    """Submit the jobs that have no outcome and are not in the queue, and report on each by name.

    Call it again with the same jobs and folder to collect. A job is the same while its name, target and
    arguments are. One that Slurm ended is submitted again, `options.retries` times at most. One that failed by
    itself is not, until a call has reported that nothing is pending: the call after that gives it a new start.
    """
    root = Path(state_folder).expanduser().absolute()
    check_cluster(root)
    campaign = _Campaign(jobs, writable_folder(root), options, listener)
    pause, last_answer = _POLL_S[0], time.monotonic()
    try:
        while True:
            try:
                reports = campaign.advance()
                last_answer = time.monotonic()
            except WorkloadError as outage:
                if not options.wait or time.monotonic() - last_answer > _OUTAGE_LIMIT_S:
                    raise
                listener.note(f"{outage.problem} Still waiting.")
            else:
                finished = sum(not report.pending for report in reports.values())
                if finished == len(jobs) or not options.wait:
                    return reports
                listener.progress("Waiting for Slurm", finished, len(jobs))
            time.sleep(pause)
            pause = min(pause * 1.1, _POLL_S[1])
    except KeyboardInterrupt:
        listener.note(f"The jobs go on. Repeat the command to collect them, or end them with: {campaign.cancel_line()}")
        raise


class _Campaign:
    """The jobs of one state folder. `arrays.json` lists each array's name and the jobs that it was given."""

    def __init__(self, jobs: Mapping[str, Job], root: Path, options: SlurmOptions, listener: Listener) -> None:
        self._jobs, self._root, self._options, self._listener = jobs, root, options, listener
        self._keys = {name: _key(name, job) for name, job in jobs.items()}
        self._state_path = root / "arrays.json"
        self._arrays: dict[str, list[str | None]] = {}
        self._finished: dict[str, JobReport] = {}
        self._is_first_look = True

    def advance(self) -> dict[str, JobReport]:
        """Look at the queue once, and submit what is needed."""
        with FileLock(self._root / ".lock"):  # Two commands may be collecting.
            state = read_json(self._state_path) if self._state_path.exists() else {"arrays": {}, "failed": []}
            self._arrays = state["arrays"]
            if self._is_first_look:
                self._is_first_look = False
                self._forget(set(state["failed"]) & set(self._keys.values()))
            # The queue is read before the outcomes: a job that ends in between then counts as alive, not as lost.
            attempts = self._attempts()
            reports, wanted = {}, []
            for name, key in self._keys.items():
                report = self._finished.get(name) or self._judge(name, attempts.get(key, []))
                if report is None:
                    wanted.append(name)
                elif not report.pending:
                    self._finished[name] = report
                reports[name] = report or JobReport(pending=True, attempts=len(attempts.get(key, [])) + 1)
            for start in range(0, len(wanted), _ARRAY_SIZE):
                self._submit(wanted[start : start + _ARRAY_SIZE])
            if len(self._finished) == len(reports):
                self._save([self._keys[name] for name, report in reports.items() if report.error])
            return reports

    def cancel_line(self) -> str:
        return "; ".join(f"scancel --name {array}" for array in self._arrays)

    def _folder(self, key: str) -> JobFolder:
        return JobFolder(self._root / "jobs" / key)

    def _save(self, failed: list[str] | None = None) -> None:
        write_text(self._state_path, dumps({"arrays": self._arrays, "failed": failed or []}))

    def _forget(self, keys: set[str]) -> None:
        """Give a new start to the jobs that an earlier call reported as failed."""
        if keys:
            for key in keys:
                with suppress(StepgaugeError, FileNotFoundError):
                    self._folder(key).value()
                    continue  # Its result turned up after all.
                shutil.rmtree(self._folder(key).path, ignore_errors=True)
            self._arrays = {array: [None if k in keys else k for k in given] for array, given in self._arrays.items()}
            self._save()

    def _attempts(self) -> dict[str, list[QueuedJob | None]]:
        """Each job's submissions in order, as the queue shows them. None is one that Slurm has forgotten."""
        queue = read_queue(self._arrays) if self._arrays else []
        listed = {(job.name, job.id.partition("_")[2] or "0"): job for job in queue}  # A lone job is no array.
        attempts: dict[str, list[QueuedJob | None]] = {}
        for array, keys in self._arrays.items():
            for index, key in enumerate(keys):
                if key is not None:
                    attempts.setdefault(key, []).append(listed.get((array, str(index))))
        return attempts

    def _judge(self, name: str, attempts: list[QueuedJob | None]) -> JobReport | None:
        """None if the job must be submitted."""
        folder = self._folder(self._keys[name])
        with suppress(OSError):
            os.listdir(folder.path)  # Makes NFS drop its memory that the outcome was not there.
        if folder.has_outcome():
            return self._collect(folder, len(attempts))
        if not attempts:
            return None
        for job in attempts:
            if job is not None and not job.ended:
                if job.state == "PENDING" and job.reason.startswith(_STUCK):
                    self._listener.note(f"Slurm is holding jobs back ({job.reason}); see `squeue --name {job.name}`.")
                return JobReport(pending=True, attempts=len(attempts))
        last = attempts[-1]
        ending = _ENDINGS.get(last.state if last else "", "ended without a result")
        if len(attempts) <= self._options.retries:
            self._listener.note(f"{name} {ending}; submitting attempt {len(attempts) + 1}.")
            return None
        error = WorkloadError(
            f"Its Slurm job {ending} ({units.count(len(attempts), 'attempt')}).",
            f"See {self._root / 'logs'}; if that is empty, the nodes cannot reach the folder. "
            "Repeat the command to try again, with more --time or --mem if it lacked those.",
        )
        return JobReport(error=error, attempts=len(attempts))

    def _collect(self, folder: JobFolder, attempts: int) -> JobReport:
        with suppress(OSError, ValueError):
            for line in folder.events.read_text(encoding="utf-8").splitlines():
                self._listener.note(json.loads(line)["note"])
        try:
            return JobReport(value=folder.value(), attempts=attempts)
        except StepgaugeError as error:
            return JobReport(error=error, attempts=attempts)

    def _submit(self, names: list[str]) -> None:
        folders = [self._folder(self._keys[name]) for name in names]
        for name, folder in zip(names, folders, strict=True):
            folder.write_job(self._jobs[name])
        array = f"stepgauge-{unique_token()}"
        self._arrays[array] = [self._keys[name] for name in names]
        self._save()
        try:
            submit_array(array, [folder.path for folder in folders], self._root / "logs", self._options)
        except InputError:
            with suppress(WorkloadError):
                if not read_queue([array]):  # sbatch can time out on a submission that went through.
                    del self._arrays[array]
                    self._save()
            raise
        self._listener.note(f"Submitted {units.count(len(names), 'job')} to Slurm as {array}.")


def _key(name: str, job: Job) -> str:
    """The name of a job's folder. Changed work gets another, and so never inherits an old outcome."""
    digest = hashlib.sha256(canonical_text([name, job.target, plain(job.arguments)]).encode())
    return f"{safe_name(name, 60)}-{digest.hexdigest()[:12]}"
