"""What `profile check` prints."""

from __future__ import annotations

from collections import defaultdict

from stepgauge.base import units
from stepgauge.report.terminal.screen import Screen
from stepgauge.trace.check import Check


def show_check(screen: Screen, check: Check) -> None:
    """Print each failure, the reasons for skipping, and the count."""
    skipped = defaultdict(list)
    for entry in check.entries:
        if entry.status == "skipped":
            skipped[entry.reason].append(entry.name)
    for reason, names in skipped.items():
        screen.line(f"skipped  {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}", "dim")
    for entry in check.failures:
        screen.line(f"FAILED   {entry}", "red")
    if any(entry.reason.endswith("is not installed.") for entry in check.failures):
        screen.line("Check in the program's interpreter with --python, or excuse such entries with --skip_uninstalled.")
    resolved = sum(entry.status == "ok" for entry in check.entries)
    counts = f"{resolved} of {units.count(len(check.entries), 'function')} resolved, {len(check.failures)} failed"
    screen.line(f"{check.path}: {counts}, {sum(map(len, skipped.values()))} skipped.", "bold")
