"""An evaluation's failures as a PNG: a panel for each early signal, with the failures and the successes over time."""

from __future__ import annotations

import math
from pathlib import Path

from stepgauge.report.failures import signal_curves
from stepgauge.report.plots.figure import GREY, add_legend, colour, printable, saved_figure
from stepgauge.results.evaluation import Evaluation

_COLUMNS, _KINDS = 3, 3
_COLOURS = {"failures": colour(1), "successes": colour(0)}


def write_failures_png(evaluation: Evaluation, path: Path) -> Path:
    """Draw the commonest kinds of failure that have precursors. There must be one."""
    accounts = [account for account in evaluation.failures if account.precursors][:_KINDS]
    most = _COLUMNS if len(accounts) > 1 else None
    panels = [(account, curves) for account in accounts for curves in signal_curves(evaluation, account)[:most]]
    columns, rows = min(_COLUMNS, len(panels)), math.ceil(len(panels) / _COLUMNS)
    title = f"Before the failures of {Path(evaluation.subject.checkpoint).name} on {evaluation.contract.task}"
    with saved_figure(path, title, (max(6.5, 3.8 * columns), 0.8 + 2.5 * rows)) as figure:
        for index, (account, curves) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            for group, (low, median, high) in curves.groups.items():
                axes.fill_between(curves.time, low, high, color=_COLOURS[group], alpha=0.18, linewidth=0)
                axes.plot(curves.time, median, color=_COLOURS[group], linewidth=1.4)
            for end in curves.precursor.ends:
                axes.axhline(end, color=GREY, linestyle="--", linewidth=0.9)
            axes.axvline(curves.onset, color=GREY, linestyle=":", linewidth=0.9)
            axes.set(
                title=printable(curves.title, 48), xlabel=f"{curves.time_label} ({printable(account.outcome, 24)})"
            )
            axes.grid(alpha=0.25)
        add_legend(
            figure,
            {
                "failures: median, and 10% to 90%": {"color": _COLOURS["failures"]},
                "successes at the same steps": {"color": _COLOURS["successes"]},
                "end of the usual range": {"color": GREY, "linestyle": "--", "linewidth": 0.9},
                "half of the failures had left it": {"color": GREY, "linestyle": ":", "linewidth": 0.9},
            },
        )
    return path
