"""What the ledger records about an experiment, and the column titles that stand for each field."""

from __future__ import annotations

import re

from stepgauge.runs.ledger.cells import unescape

TITLES = {
    "name": "Name",
    "run_name": "Run name",
    "task": "Task",
    "kind": "Kind",
    "date": "Date (UTC)",
    "status": "Status",
    "intention": "Intention",
    "job_id": "Job ID",
    "wandb": "W&B",
    "path": "Path",
    "result": "Result",
    "artefacts": "Artefacts",
}
ONGOING_FIELDS = tuple(TITLES)[:-2]
ADDRESSES = ("wandb", "path")
"""Fields in which a link stands for where it leads, not for its label."""

_OTHER_TITLES = {
    "name": "experiment experimentname",
    "run_name": "run",
    "task": "taskname taskid env environment",
    "kind": "type runtype",
    "date": "date utcdate started startedutc startdate launched launchedutc",
    "status": "state",
    "intention": "intent purpose goal",
    "job_id": "job jobs jobids slurm slurmid slurmjob slurmjobid",
    "wandb": "wandb wblink wandblink wburl wandburl wbrun wandbrun",
    "path": "runpath runfolder rundir folder logdir logpath",
    "result": "results outcome",
    "artefacts": "artifacts artefact artifact",
}
_BLANKS = {"", "-", "--", "\u2013", "\u2014", "?", "n/a", "tbd"}


def column_keys(titles: list[str]) -> list[str]:
    """Each column's field, or its title if it is none of the ledger's. No two columns get the same key."""
    words = [_squeezed(unescape(title)) for title in titles]
    keys: dict[int, str] = {}
    for spellings in ({field: _squeezed(title) for field, title in TITLES.items()}, _OTHER_TITLES):
        for field, known in spellings.items():
            free = [index for index, word in enumerate(words) if index not in keys and word in known.split()]
            if free and field not in keys.values():
                keys[free[0]] = field
    for index, title in enumerate(titles):
        key = unescape(title) or f"Column {index + 1}"
        while index not in keys:
            if key not in keys.values() and key not in TITLES:
                keys[index] = key
            key += "'"
    return [keys[index] for index in range(len(titles))]


def is_ledger(keys: list[str]) -> bool:
    """Whether a table with these columns lists experiments, rather than being part of the prose."""
    known = TITLES.keys() & keys
    return len(known) >= 3 and bool(known & {"name", "run_name"})


def is_blank(text: str) -> bool:
    """Whether a cell is empty, or holds what people type for "nothing yet"."""
    return text.casefold() in _BLANKS


def _squeezed(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.casefold())
