"""Commanded against achieved velocity as a PNG, with a panel for each axis that was commanded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.report.plots.figure import GREY, add_legend, colour, saved_figure
from stepgauge.results.commands import AXES, AXIS_UNITS
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.tracking import CommandScore

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {"vx": "Forward, vx", "vy": "To the left, vy", "wz": "Turning left, wz"}
_ALONE, _MIXED, _FAILED, _IDEAL = "this axis alone", "with other axes", "this share failed", "as commanded"
_STYLES: dict[str, dict[str, Any]] = {
    _ALONE: {"color": colour(0), "marker": "o", "markersize": 4, "linewidth": 1.3},
    _MIXED: {"color": colour(2), "marker": "s", "markersize": 4, "linestyle": ""},
    _FAILED: {"color": colour(1), "marker": "o", "markersize": 10, "fillstyle": "none", "linestyle": ""},
    _IDEAL: {"color": GREY, "linestyle": "--", "linewidth": 0.9},
}


def write_commands_png(evaluation: Evaluation, path: Path) -> Path:
    """Draw the velocity that was achieved under each held command, with its 95% interval."""
    scores = evaluation.commands
    shown = [axis for index, axis in enumerate(AXES) if any(score.command[index] for score in scores)] or list(AXES)
    title = f"Velocity of {Path(evaluation.subject.checkpoint).name} on {evaluation.contract.task}"
    with saved_figure(path, title, (max(6.5, 3.8 * len(shown)), 4.2)) as figure:
        drawn: set[str] = set()
        for index, axis in enumerate(shown):
            drawn |= _draw(figure.add_subplot(1, len(shown), index + 1), axis, scores)
        add_legend(figure, {label: style for label, style in _STYLES.items() if label in drawn})
    return path


def _draw(axes: Axes, axis: str, scores: Sequence[CommandScore]) -> set[str]:
    """One panel. It returns the labels of the styles that it used."""
    index, drawn = AXES.index(axis), {_IDEAL}
    points: dict[str, list[tuple[float, float, float, float]]] = {_ALONE: [], _MIXED: []}
    for score in sorted(scores, key=lambda score: score.command[index]):
        commanded, achieved = score.command[index], score.achieved[axis]
        has_others = any(speed for other, speed in enumerate(score.command) if other != index)
        if achieved is None or (has_others and not commanded):
            continue
        below, above = achieved.value - achieved.low, achieved.high - achieved.value
        if not math.isfinite(below + above):
            below = above = 0.0
        points[_MIXED if has_others else _ALONE].append((commanded, achieved.value, below, above))
        if score.survival_rate and score.survival_rate.value < 1:
            place, failed = (commanded, achieved.value), 100 * (1 - score.survival_rate.value)
            axes.plot(*place, **_STYLES[_FAILED])
            text = f"{failed:.0f}%" if failed >= 1 else "<1%"
            axes.annotate(text, place, (8, -12), textcoords="offset points", color=colour(1), fontsize=8)
            drawn.add(_FAILED)
    for label, rows in points.items():
        if rows:
            x, y, *errors = zip(*rows, strict=True)
            axes.errorbar(x, y, errors, elinewidth=0.8, **_STYLES[label])
            drawn.add(label)
    ends = [end(0.0, *(score.command[index] for score in scores)) for end in (min, max)]
    axes.plot(ends, ends, zorder=1, **_STYLES[_IDEAL])
    unit = AXIS_UNITS[axis]
    axes.set(title=_TITLES[axis], xlabel=f"commanded ({unit})", ylabel=f"achieved ({unit})")
    axes.margins(0.12)
    axes.grid(alpha=0.25)
    return drawn
