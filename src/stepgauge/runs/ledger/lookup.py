"""Which row of the ledger a run's folder belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from stepgauge.runs.ledger.ledger import Ledger, ledgers_above

_STAMP = r"([\w-]*\d\d-\d\d-\d\d(-\d+)?_)?"


def kind_of(run_folder: Path) -> str | None:
    """The kind that a ledger gives a run, as it was typed. None if no ledger has a row for it.

    Ledgers are looked for in `docs/`, at and above the current folder and the run's. A row that has the run's
    path outranks one that only has its name, and among equals the latest row counts.

    Raises:
        InputError: A ledger cannot be read, so what it says of the run is unknown.
    """
    run = Path(os.path.abspath(run_folder))
    best, kind = 0, None
    for folder in dict.fromkeys([*ledgers_above(Path.cwd()), *ledgers_above(run)]):
        ledger = Ledger(folder)
        for row in reversed(ledger.finished.rows + ledger.ongoing.rows):
            values = row.values
            if values["kind"] and (match := closeness(values, ledger, run)) > best:
                best, kind = match, values["kind"]
    return kind


def local_path(values: Mapping[str, str], ledger: Ledger) -> Path | None:
    """Where a row's path leads, if that exists on this machine. A link in a cell is relative to its file."""
    typed = os.path.expanduser(values["path"].replace("\\", "/"))
    places = [ledger.root / typed, ledger.folder / typed] if typed else []
    return next((Path(os.path.realpath(place)) for place in places if os.path.exists(place)), None)


def closeness(values: Mapping[str, str], ledger: Ledger, run: Path) -> int:
    """How surely a row is about a run: 3 by its path, 2 by its folder's name, 1 by its run name, 0 not at all."""
    real = Path(os.path.realpath(run))
    if path := local_path(values, ledger):
        if path.is_relative_to(real):
            return 3
        if not real.is_relative_to(path):
            return 0
    elif values["path"].replace("\\", "/").rstrip("/").rpartition("/")[2] == real.name:
        return 2  # Trained on a cluster, and copied here.
    name = values["run_name"] or values["name"]
    return 2 if name == real.name else int(bool(re.fullmatch(_STAMP + re.escape(name), real.name)))
