"""What run folders hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from stepgauge.analyze.checkpoints.inventory import Inventory
from stepgauge.base import units
from stepgauge.report.terminal.screen import Screen

_NAMES_SHOWN = 8


def show_inventories(screen: Screen, inventories: Sequence[Inventory]) -> None:
    """Each run's contents, then its notes and problems."""
    for inventory in inventories:
        screen.heading(str(inventory.path))
        screen.fields((label, text) for label, text in _fields(inventory) if text)
        inside = f"{inventory.path}/"
        for note in inventory.notes:
            screen.line(f"  note: {note.replace(inside, '')}", "cyan")
        for problem in inventory.problems:
            screen.line(f"  problem: {problem.replace(inside, '')}", "red")
        if not inventory.problems:
            screen.line("  No problems found.", "green")


def _fields(inventory: Inventory) -> Iterator[tuple[str, str | None]]:
    absent = "none" if inventory.path.is_dir() else None
    yield "Library", inventory.library
    yield "Task", inventory.task
    planned = f" (max_iterations {inventory.planned_iterations:,})" if inventory.planned_iterations else ""
    yield "Iterations", f"{inventory.iterations:,}{planned}" if inventory.iterations else None
    if parent := inventory.resumed_from:
        where = parent.run.name if parent.run else f"{parent.load_run} (not beside this run)"
        yield "Resumed from", f"{where}, {parent.load_checkpoint}"
    yield "Configs", ", ".join(file.name for file in inventory.configs) or absent
    yield "Checkpoints", f"{len(inventory.checkpoints):,}" if inventory.checkpoints else absent
    for (status, network), group in groupby(inventory.checkpoints, lambda file: (file.status, file.network)):
        names = [file.path.name for file in group]
        listed = ", ".join(names) if len(names) <= _NAMES_SHOWN else f"{names[0]} to {names[-1]} ({len(names)})"
        yield "", listed + ("" if status == "ok" else f": {status}")
        yield "", network and f"  {network}"
    for export in inventory.exports:
        sizes = f"{export.num_observations} > {export.num_actions}" if export.num_observations else None
        origin = f"from {export.exported_from.name}" if export.exported_from else None
        status = None if export.status in ("ok", "unchecked") else export.status
        yield "Export", ", ".join(filter(None, [export.path.name, export.network, sizes, origin, status]))
    yield "Curves", units.count(len(inventory.tags), "tag") if inventory.tags else absent
    for number, attempt in enumerate(inventory.attempts, 1):
        label = f"attempt {number}: " if len(inventory.attempts) > 1 else ""
        resumes = "".join(f", resumed at {resume.step:,}" for resume in attempt.resumes)
        first, last = attempt.steps
        yield "", f"{label}steps {first:,} to {last:,} in {units.count(len(attempt.sources), 'file')}{resumes}"
    yield "Evaluations", f"{inventory.evaluations:,}" if inventory.evaluations else None
