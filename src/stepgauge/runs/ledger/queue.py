"""What Slurm's queue says about a row's status."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stepgauge.runs.squeue import QueuedJob

LEFT_QUEUE = "left the queue"

_JOB_ID = re.compile(r"(\d+(?:[_+]\d+)?)(?:_\[[^\]]*\]|_\*)?")
_FILLER = re.compile(r"slurm|jobs?|ids?|and|[\s,;:#/>\u2192-]", re.IGNORECASE)
_ALIVE = re.compile(r"$|pending|running|queued|submitted", re.IGNORECASE)
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")


def job_ids(cell: str) -> list[str]:
    """The Slurm jobs that a cell names. None if it says anything else, such as "local" or "pid 4711"."""
    return [] if _FILLER.sub("", _JOB_ID.sub("", cell)) else _JOB_ID.findall(cell)


def status_in(queue: Sequence[QueuedJob], ids: Sequence[str], status: str) -> str:
    """The status that a row should have. A job that Slurm has forgotten is never taken for a success."""
    jobs = [job for job in queue if job.id in ids or re.split(r"[_+]", job.id)[0] in ids]
    if alive := [job for job in jobs if not job.ended]:
        now = "pending" if all(job.state in _WAITING for job in alive) else "running"
    elif not _ALIVE.match(re.sub(r"^\W+", "", status)):
        return status  # An earlier sync, or a person, already said how it ended.
    elif failures := sorted({job.state for job in jobs} - {"COMPLETED"}):
        now = f"ended ({', '.join(failures)})"
    else:
        seen = {part for job in jobs for part in (job.id, re.split(r"[_+]", job.id)[0])}
        # The tasks of an array are forgotten one by one, so those that are left do not speak for all.
        whole = seen >= set(ids) and all(job.id in ids for job in jobs)
        now = "ended (COMPLETED)" if whole else LEFT_QUEUE
    return status if re.sub(r"^\W+", "", status).casefold().startswith(now) else now
