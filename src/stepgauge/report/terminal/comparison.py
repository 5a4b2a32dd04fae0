"""What `compare` and `ab` print."""

from __future__ import annotations

from stepgauge.report import verdicts
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.comparison import Comparison

_STYLES = {"pass": "green", "regression": "red", "broken": "red", "inconclusive": "yellow"}
_MOST_ROWS = 60


def show_comparison(screen: Screen, comparison: Comparison) -> None:
    """The table, the reasons, and last the verdict. A long table keeps only the rows that need attention."""
    rows = comparison.metrics if len(comparison.metrics) <= _MOST_ROWS else verdicts.notable(comparison)
    if rows:
        styles = (("" if row.headline else "dim") if row.verdict == "pass" else _STYLES[row.verdict] for row in rows)
        screen.table(verdicts.COLUMNS, map(verdicts.cells, rows), styles)
    if hidden := len(comparison.metrics) - len(rows):
        screen.line(f"{hidden:,} metrics that need no attention are left out; --json has them.", "dim")
    screen.line()
    for line in verdicts.findings(comparison):
        screen.line(line)
    if comparison.path:
        screen.line(f"Saved {comparison.path}", "dim")
    is_doubtful = comparison.verdict == "pass" and any(check.verdict == "changed" for check in comparison.tasks)
    screen.line(verdicts.headline(comparison), f"bold {'yellow' if is_doubtful else _STYLES[comparison.verdict]}")
