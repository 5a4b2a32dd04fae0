"""The two ledger files together: where they are, who may write, and how a row moves between them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from stepgauge.base.errors import InputError, WorkloadError, did_you_mean
from stepgauge.base.files import StrPath, absolute_path, writable_folder
from stepgauge.runs.ledger.fields import ONGOING_FIELDS, TITLES
from stepgauge.runs.ledger.file import LedgerFile, Row

ONGOING = "EXPERIMENTS_ONGOING.md"
FINISHED = "EXPERIMENTS_RUN.md"

_LOCK = ".experiments.lock"
_LOCK_WAIT_S = 120


class Ledger:
    """Both files, as they were when it was made. `root` is the project's folder, which paths are relative to."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, folder.parent
        # In this order, a row that another process is moving is seen twice rather than not at all.
        self.ongoing = LedgerFile(folder / ONGOING, "Ongoing experiments", ONGOING_FIELDS)
        self.finished = LedgerFile(folder / FINISHED, "Finished experiments", tuple(TITLES))

    def find(self, name: str) -> Row:
        """The one ongoing row with this name or, failing that, this run name."""
        for field in ("name", "run_name"):
            rows = [row for row in self.ongoing.rows if row.values[field] == name.strip() != ""]
            if len(rows) > 1:
                lines = " and ".join(str(row.line.number) for row in rows)
                raise InputError(f"{self.ongoing.path} has {name!r} on lines {lines}.", "Give each row its own name.")
            if rows:
                return rows[0]
        if any(row.name == name for row in self.finished.rows):
            raise InputError(f"{name!r} is already closed.", f"Its row is in {self.finished.path}.")
        fix = did_you_mean(name, (row.name for row in self.ongoing.rows), "`stepgauge ledger list` shows the names.")
        raise InputError(f"{self.ongoing.path} has no experiment {name!r}.", fix)

    def close(self, row: Row, outcome: Mapping[str, str]) -> Row:
        """Move a row to the finished file with the cells of `outcome`. Repeating a move cut short completes it."""
        row.require_aligned()
        moved = self._copy_of(row)
        if moved:
            moved.put(outcome)
        else:
            moved = self.finished.append({**row.typed, **outcome})
        self.ongoing.remove(row)
        return moved

    def save(self) -> None:
        """Finished rows first: a crash in between leaves a row in both files, never in neither."""
        self.finished.save()
        self.ongoing.save()

    @property
    def warnings(self) -> list[str]:
        """What a person should look at."""
        found = []
        for ledger_file in (self.ongoing, self.finished):
            found += [
                f"{problem} Write a | inside a cell as \\|."
                for row in ledger_file.rows
                if (problem := row.misalignment)
            ]
            found += [
                f"{ledger_file.path}, line {line.number}: a row with no header and |---| line above it was not read."
                for line in ledger_file.strays
            ]
        closed = {row.name for row in self.finished.rows}
        return found + [
            f"{row.name!r} is in both files. If closing it was cut short, `stepgauge ledger close` completes that."
            for row in self.ongoing.rows
            if row.name in closed
        ]

    def _copy_of(self, row: Row) -> Row | None:
        """The finished row that says all that this one does, but for what closing sets."""
        said = {key: text for key, text in row.values.items() if text and key not in ("status", "result", "artefacts")}
        return next((other for other in self.finished.rows if said.items() <= other.values.items()), None)


@contextmanager
def editing(folder: Path) -> Iterator[Ledger]:
    """The ledger, read once no other command is writing it, and saved if the block ends without an error."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(writable_folder(folder) / _LOCK, timeout=_LOCK_WAIT_S):
            ledger = Ledger(folder)
            yield ledger
            ledger.save()
    except Timeout as error:
        raise WorkloadError(
            f"Another command has held the ledger in {folder} for {_LOCK_WAIT_S} s.", "Let it end, and try again."
        ) from error


def ledgers_above(start: Path) -> Iterator[Path]:
    """The `docs` folders that hold a ledger, in `start` and the folders above it, nearest first."""
    for folder in (start, *start.parents):
        if any(os.path.lexists(folder / "docs" / name) for name in (ONGOING, FINISHED)):
            yield folder / "docs"


def ledger_folder(given: StrPath | None = None) -> Path:
    """The folder given, or else the nearest ledger within this git repository, or else `./docs`."""
    if given:
        return absolute_path(given)
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), Path(here.anchor))
    return next((folder for folder in ledgers_above(here) if folder.is_relative_to(top)), here / "docs")
