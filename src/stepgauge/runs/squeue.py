"""Asking Slurm what is in its queue. `sacct` is never used: many clusters have no accounting database."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from stepgauge.base.errors import InputError, WorkloadError

_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_FORMAT = "%i|%T|%M|%N|%r|%j"  # The name comes last, as it may hold the separator.
_ROW = re.compile(r"\s*(\d[^|]*)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)")
_LIMIT_S = 120


@dataclass(frozen=True)
class QueuedJob:
    """A job, or one task of an array.

    Attributes:
        id: "4711", or "4711_3" for a task of an array.
        state: As Slurm spells it: "PENDING", "RUNNING", "TIMEOUT".
        elapsed: As Slurm spells it: "1-02:03:04".
        reason: Why it is waiting, or "None".
    """

    id: str
    state: str
    elapsed: str
    nodes: str
    reason: str
    name: str

    @property
    def ended(self) -> bool:
        """Whether it will run no more. A state that is unknown here counts as alive."""
        return self.state in _ENDED


def read_queue(names: Iterable[str] = ()) -> list[QueuedJob]:
    """Every job that Slurm remembers, or those with one of `names`. It forgets a job minutes after its end.

    Raises:
        InputError: Slurm is not installed.
        WorkloadError: Slurm did not answer. That says nothing about the jobs.
    """
    if shutil.which("squeue") is None:
        raise InputError("Slurm's squeue is not on the PATH.", "Run this on a login node of the cluster.")
    command = ["squeue", "--noheader", "--all", "--array", "--states=all", f"--format={_FORMAT}"]
    if wanted := ",".join(names):
        command.append(f"--name={wanted}")
    # A user's SQUEUE_PARTITION or the like would hide jobs, which would then be taken for lost.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment, timeout=_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise WorkloadError(f"squeue did not answer within {_LIMIT_S} s.", "Try again later.") from error
    if done.returncode != 0:
        raise WorkloadError(f"squeue failed: {' '.join(done.stderr.split())}", "Try again once Slurm answers.")
    lines = [line for line in done.stdout.split("\n") if line.lstrip()[:1].isdigit()]
    jobs = [QueuedJob(*row.groups()) for row in map(_ROW.fullmatch, lines) if row]
    if lines and not jobs:  # Read as an empty queue, this would make every job seem to have ended.
        raise WorkloadError(
            f"squeue did not answer in the format that was asked for: {lines[0].strip()[:80]!r}.",
            "If it is a wrapper script, put Slurm's own squeue first on the PATH.",
        )
    return jobs
