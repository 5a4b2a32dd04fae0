"""Keeping the experiment ledger: what `ledger add`, `update`, `sync`, `close` and `list` do."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from stepgauge.base.errors import InputError, Refusal, did_you_mean
from stepgauge.base.files import StrPath
from stepgauge.base.jsontext import JsonRecord
from stepgauge.runs.ledger.cells import escape
from stepgauge.runs.ledger.fields import TITLES, column_keys, is_blank
from stepgauge.runs.ledger.file import Row
from stepgauge.runs.ledger.ledger import Ledger, editing, ledger_folder
from stepgauge.runs.ledger.queue import job_ids, status_in
from stepgauge.runs.squeue import read_queue
from stepgauge.workflows.ledger_outcome import find_outcome, from_root, runs_of

ENDINGS = ("finished", "failed", "abandoned")

_NO_POLICY_TO_JUDGE = re.compile(r"smoke|diag|debug|bench|profil", re.IGNORECASE)


@dataclass(frozen=True)
class Entries(JsonRecord):
    """Rows of the ledger: all of them, or those that a command changed.

    Attributes:
        ongoing, finished: Each row's fields, with the user's own columns under "extra".
    """

    folder: Path
    ongoing: list[dict[str, Any]] = field(default_factory=list)
    finished: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def add(name: str, values: Mapping[str, str], ledger_dir: StrPath | None = None) -> Entries:
    """Enter an experiment. `values` is by field or column title; the rest is filled from its run, if that exists."""
    if is_blank(name.strip()):
        raise InputError(f"{name!r} cannot be an experiment's name.", "Give a short name that you will recognise.")
    with editing(ledger_folder(ledger_dir)) as ledger:
        _require_unused(ledger, name)
        given = _by_field(values, ledger)
        known = {"kind": "training", "date": datetime.now(timezone.utc).date().isoformat(), "status": "pending"}
        runs = runs_of(dict.fromkeys(TITLES, "") | given, ledger) if given.get("path") else []
        if len(runs) == 1:
            known |= {"run_name": runs[0].name, "task": runs[0].task or ""}
        row = ledger.ongoing.append(_cells({"name": name, **known, **given}))
        return _entries(ledger, ongoing=[row])


def update(name: str, values: Mapping[str, str], ledger_dir: StrPath | None = None) -> Entries:
    """Change cells of an ongoing experiment's row. An empty value clears a cell."""
    if not values:
        raise InputError("There is nothing to change.", "Give a new value, such as --status running.")
    folder = ledger_folder(ledger_dir)
    Ledger(folder).find(name)  # Before the lock, which would make a folder where there is no ledger.
    with editing(folder) as ledger:
        row, given = ledger.find(name), _by_field(values, ledger)
        if given.get("name", row.name) != row.name:
            _require_unused(ledger, given["name"])
        row.put(_cells(given))
        if not row.name:
            raise InputError("That would leave the row with no name.", "Give it another name instead.")
        return _entries(ledger, ongoing=[row])


def sync(ledger_dir: StrPath | None = None) -> Entries:
    """Set the status of each row that has a job id from Slurm's queue, and return the rows that changed."""
    before = Ledger(ledger_folder(ledger_dir))
    # Only jobs that were listed before Slurm was asked: one submitted since would seem to have left the queue.
    asked = {tuple(job_ids(row.values["job_id"])) for row in before.ongoing.rows} - {()}
    if not asked:
        return _entries(before)
    queue, changed = read_queue(), []
    with editing(before.folder) as ledger:
        for row in ledger.ongoing.rows:
            ids, status = job_ids(row.values["job_id"]), row.values["status"]
            if tuple(ids) in asked and not row.misalignment and (now := status_in(queue, ids, status)) != status:
                row.put(_cells({"status": now}))
                changed.append(row)
        return _entries(ledger, ongoing=changed)


def close(
    name: str,
    status: str = "finished",
    *,
    result: str = "",
    artefacts: Sequence[str] = (),
    path: StrPath | None = None,
    evidence: Sequence[StrPath] = (),
    ledger_dir: StrPath | None = None,
) -> Entries:
    """Move an experiment to the finished ones, with what its rankings or evaluations found.

    Args:
        result: Words of your own, put after what was found.
        path: The run's folder, if the row lacks it.
        evidence: Rankings and evaluations that were saved outside the run's folder and `outputs/ranking`.

    Raises:
        Refusal: It is a training run that nothing has evaluated, and `status` is "finished".
    """
    if status not in ENDINGS:
        raise InputError(
            f"An experiment cannot be closed as {status!r}.",
            did_you_mean(status, ENDINGS, f"Use {', '.join(ENDINGS)}."),
        )
    before = Ledger(ledger_folder(ledger_dir))
    row = before.find(name)
    row.require_aligned()
    placed = {"path": from_root(path, before)} if path else {}
    values = row.values | placed
    outcome = find_outcome(values, before, evidence)
    if status == "finished" and not outcome.text and not _NO_POLICY_TO_JUDGE.search(values["kind"]):
        raise Refusal(
            " ".join([f"{row.name!r} has no evaluation, so it cannot be closed as finished.", *outcome.warnings]),
            f"{outcome.advice} Or close it with --status failed or --status abandoned.",
        )
    if len(outcome.runs) == 1 and not values["path"]:
        placed = {"path": from_root(outcome.runs[0].path, before)}
    with editing(before.folder) as ledger:
        row = ledger.find(name)
        typed = row.typed
        notes = [escape(outcome.text), typed.get("result", ""), escape(result)]
        files = [typed.get("artefacts", ""), *(escape(from_root(one, ledger)) for one in [*outcome.files, *artefacts])]
        joined = {
            key: "<br>".join(dict.fromkeys(part for part in parts if not is_blank(part)))
            for key, parts in (("result", notes), ("artefacts", files))
        }
        moved = ledger.close(row, _cells({"status": status, **placed}) | joined)
        return _entries(ledger, finished=[moved], warnings=outcome.warnings)


def list_entries(ledger_dir: StrPath | None = None) -> Entries:
    """Every row of both files."""
    ledger = Ledger(ledger_folder(ledger_dir))
    return _entries(ledger, ledger.ongoing.rows, ledger.finished.rows)


def _by_field(values: Mapping[str, str], ledger: Ledger) -> dict[str, str]:
    """`values` under the keys of their columns, with a path made relative to the project."""
    own = {key.casefold(): key for table in ledger.ongoing.tables for key in table.keys}
    given = {
        title if title in TITLES else own.get(title.casefold()) or column_keys([escape(title)])[0]: text.strip()
        for title, text in values.items()
    }
    return given | ({"path": from_root(given["path"], ledger)} if given.get("path") else {})


def _cells(values: Mapping[str, str]) -> dict[str, str]:
    return {key: escape(text) for key, text in values.items()}


def _require_unused(ledger: Ledger, name: str) -> None:
    for ledger_file in (ledger.ongoing, ledger.finished):
        if taken := next((row for row in ledger_file.rows if row.name == name.strip()), None):
            raise InputError(
                f"{ledger_file.path}, line {taken.line.number}, already has {name!r}.", "Choose another name."
            )


def _entries(
    ledger: Ledger, ongoing: Sequence[Row] = (), finished: Sequence[Row] = (), warnings: Sequence[str] = ()
) -> Entries:
    def plain(row: Row) -> dict[str, Any]:
        values = row.values
        return {**{key: values.pop(key) for key in TITLES}, "name": row.name, "extra": values}

    return Entries(ledger.folder, [*map(plain, ongoing)], [*map(plain, finished)], [*warnings, *ledger.warnings])
