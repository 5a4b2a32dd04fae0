"""What runs for each job on its Slurm node."""

from __future__ import annotations

import json
import signal
import time
from pathlib import Path
from typing import Any

from stepgauge.base.errors import StepgaugeError
from stepgauge.jobs.job import JobFolder, failure
from stepgauge.jobs.local import run_job

_SIGNAL_LAG_S = 2.0


class _NoteKeeper:
    """The `Listener` on a node: it keeps notes for whoever collects the job."""

    def __init__(self, events: Path) -> None:
        self._events = events
        events.write_bytes(b"")

    def progress(self, label: str, done: float = 0, total: float | None = None) -> None:
        pass

    def note(self, text: str) -> None:
        with self._events.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps({"note": text}) + "\n")


def run_on_node(path: str) -> None:
    """Do the job in a folder and save its outcome there. If Slurm ends the job first, nothing is saved."""
    folder = JobFolder(Path(path))
    if folder.has_outcome():  # Slurm requeued it, or the outcome was slow to show on the submitting machine.
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit would ignore it.
    outcome: dict[str, Any]
    try:
        outcome = {"value": run_job(folder.read_job(), _NoteKeeper(folder.events))}
    except StepgaugeError as error:
        time.sleep(_SIGNAL_LAG_S)  # Slurm may have signalled the worker just before us. That is no failure of the job.
        outcome = failure(error)
    folder.write_outcome(outcome)
