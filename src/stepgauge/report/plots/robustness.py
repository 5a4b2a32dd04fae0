"""A robustness sweep as a PNG: a panel for each perturbation, and a line for each checkpoint."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepgauge.report.plots.figure import GREY, add_legend, colour, printable, saved_figure
from stepgauge.report.recommendation import distinct_names
from stepgauge.results.robustness import SCENARIO, Robustness, Sweep

_COLUMNS = 3


def write_robustness_png(found: Robustness, path: Path) -> Path:
    """Draw the success rate at each level, with its 95% interval."""
    panels = found.by_perturbation
    columns, rows = min(_COLUMNS, len(panels)), math.ceil(len(panels) / _COLUMNS)
    names = distinct_names([one.subject.checkpoint for one in found.checkpoints])
    title = f"Success under perturbations on {found.contract.task}"
    with saved_figure(path, title, (max(6.5, 3.8 * columns), 1.1 + 2.6 * rows)) as figure:
        for index, sweeps in enumerate(panels.values()):
            _draw(figure.add_subplot(rows, columns, index + 1), sweeps, found.threshold)
        entries: dict[str, dict[str, Any]] = {
            printable(name, 60): {"color": colour(index), "marker": "o", "markersize": 4}
            for index, name in enumerate(names.values())
        }
        entries["threshold"] = {"color": GREY, "linestyle": "--", "linewidth": 0.9}
        entries["breaking point"] = {"color": GREY, "linestyle": "", "marker": "X", "markersize": 8}
        entries["unperturbed"] = {"color": GREY, "linestyle": ":", "linewidth": 0.9}
        add_legend(figure, entries)
    return path


def _draw(axes: Any, sweeps: Sequence[Sweep], threshold: float) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    first = sweeps[0]
    is_named = first.perturbation == SCENARIO
    places = list(range(len(first.levels))) if is_named else [one.place for one in first.levels]
    # The checkpoints stand a little apart, so that their intervals do not hide each other.
    gap = (max(places) - min(places)) * min(0.015, 0.06 / len(sweeps))
    for index, sweep in enumerate(sweeps):
        shift = gap * (index - (len(sweeps) - 1) / 2)
        points = [(x + shift, one, one.success_rate) for x, one in zip(places, sweep.levels, strict=True)]
        known = [(x, one, rate) for x, one, rate in points if rate]
        axes.errorbar(
            [x for x, _, _ in known],
            [rate.value for _, _, rate in known],
            [
                [max(0, rate.value - rate.low) for *_, rate in known],
                [max(0, rate.high - rate.value) for *_, rate in known],
            ],
            color=colour(index),
            linestyle="" if is_named else "-",
            marker="o",
            markersize=4,
            linewidth=1.3,
            elinewidth=0.8,
        )
        for x, one, rate in known:
            if one is sweep.breaking_level:
                axes.plot(x, rate.value, "X", color=colour(index), markersize=9, markeredgecolor="white", zorder=5)
    axes.axhline(threshold, color=GREY, linestyle="--", linewidth=0.9)
    axes.axvline(places[[one.control for one in first.levels].index(True)], color=GREY, linestyle=":", linewidth=0.9)
    axes.set(title=first.perturbation, xlabel=first.axis_unit, ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    if is_named:
        axes.set_xticks(places, [printable(one.label, 16) for one in first.levels])
        axes.set_xlim(-0.5, len(places) - 0.5)
    elif first.axis_unit == "steps":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
