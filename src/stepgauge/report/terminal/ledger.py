"""Rows of the experiment ledger on the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepgauge.report.terminal.screen import Screen
from stepgauge.runs.ledger.fields import TITLES

Entry = Mapping[str, Any]


def show_entry(screen: Screen, done: str, entry: Entry) -> None:
    """One row in full, under a line saying what was done to it."""
    screen.line(done, "bold")
    cells = {TITLES[key]: entry[key] for key in TITLES if key != "name"} | entry["extra"]
    screen.fields(
        ("" if index else title, line) for title, text in cells.items() for index, line in enumerate(text.splitlines())
    )


def show_entries(screen: Screen, heading: str, entries: Sequence[Entry], last: str) -> None:
    """Rows in brief, ending in the field `last`. Columns that are empty throughout are left out."""
    if entries:
        keys = [
            key for key in ("name", "task", "kind", "date", "status", "job_id", last) if any(e[key] for e in entries)
        ]
        screen.line(heading, "bold")
        screen.table([TITLES[key] for key in keys], ([entry[key] for key in keys] for entry in entries))
