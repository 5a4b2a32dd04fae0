"""A chart as a PNG. Colour tells runs apart when there are several, and otherwise quantities."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.analyze.curves.chart import Chart, Line, Mark, Panel
from stepgauge.analyze.curves.thinning import smoothed, thinned
from stepgauge.base.files import atomic_open
from stepgauge.base.plugins import require

MAX_PANELS = 48
MAX_LEGEND_ENTRIES = 16

_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),  # Okabe and Ito's, safe for the colour-blind
    *("#7b3294", "#8c564b", "#8a9a00", "#e7298a", "#17becf", "#555555"),
)
_DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (6, 1.5, 1, 1.5)), (0, (9, 3)), (0, (4, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX"
GREY = "#555555"
_LARGEST = 1e300  # matplotlib's axis arithmetic overflows beyond it.
_STYLE = {
    "text.parse_math": False,  # A tag or a title with two dollar signs is not a formula.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def write_png(chart: Chart, path: Path, title: str, smoothing: float) -> Path:
    """Draw the first `MAX_PANELS` panels. `smoothing` is the moving average's width as a share of each curve."""
    panels = chart.panels[:MAX_PANELS]
    is_core = chart.kind == "core"
    columns = 1 if is_core or len(panels) <= 3 else 2 if len(panels) <= 12 else 3
    rows = math.ceil(len(panels) / columns)
    size = max(11, 5 * columns), 0.8 + rows * (3 if columns == 1 else 2.4)
    with saved_figure(path, title, size) as figure:
        legend: dict[str, dict[str, Any]] = {}
        for index, panel in enumerate(panels):
            shared = figure.axes[0] if is_core and index else None
            axes = figure.add_subplot(rows, columns, index + 1, sharex=shared)
            entries = _draw(axes, panel, _Styles(chart, panel), smoothing)
            if is_core:
                add_legend(axes, entries, loc="upper left", bbox_to_anchor=(1.09, 1))
            else:
                legend |= entries
        if legend:
            add_legend(figure, legend, loc="outside lower left", ncols=1 if max(map(len, legend)) > 60 else 2)
    return path


@contextmanager
def saved_figure(path: Path, title: str, inches: tuple[float, float]) -> Iterator[Any]:
    """A matplotlib figure in the style that every plot shares. It is saved as the block ends."""
    matplotlib = require("matplotlib", "plots", "Plotting")
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        figure = Figure(figsize=inches, layout="constrained")
        figure.suptitle(printable(title, 130), x=0.01, ha="left", fontsize=12, fontweight="bold")
        yield figure
        with atomic_open(path) as stream:
            figure.savefig(stream, format="png", dpi=130)


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


@dataclass
class _Styles:
    """How each run, quantity and test of a panel is drawn."""

    chart: Chart
    panel: Panel

    def __post_init__(self) -> None:
        self.runs = self.chart.runs
        alike = [panel for panel in self.chart.panels if panel.key in ("shares", "counts")]
        scope = alike if self.chart.kind == "core" and self.panel.key != "training" else [self.panel]
        names = [line.name for panel in scope for line in panel.lines]
        self.names = list(dict.fromkeys(names + [mark.name for panel in scope for mark in panel.marks]))
        self.tests = list(dict.fromkeys(mark.test for panel in self.chart.panels for mark in panel.marks))

    def of(self, run: str, name: str) -> dict[str, Any]:
        if len(self.runs) == 1:
            return {"color": colour(self.names.index(name)), "linestyle": "-"}
        return {"color": colour(self.runs.index(run)), "linestyle": _pick(_DASHES, self.names.index(name))}

    def marker(self, mark: Mark) -> dict[str, Any]:
        """With colour taken by the run, the shape says which quantity it is, and the filling which test."""
        test = self.tests.index(mark.test)
        if len(self.runs) == 1:
            return {"marker": _pick(_MARKERS, test), "markerfacecolor": "white", "linestyle": ""}
        filling = _pick(("white", "black", "grey", "yellow"), test)
        return {"marker": _pick(_MARKERS, self.names.index(mark.name)), "markerfacecolor": filling, "linestyle": ""}

    def legend(self) -> dict[str, dict[str, Any]]:
        entries: dict[str, dict[str, Any]] = {}
        for line in self.panel.lines if len(self.runs) > 1 else ():
            unit = f"by {line.unit}" if line.unit != self.panel.unit else ""
            remarks = "".join(f", {remark}" for remark in (line.remark, unit) if remark)
            entries[printable(line.run, 60) + remarks] = {"color": self.of(line.run, line.name)["color"]}
        drawn = {line.name for line in self.panel.lines}
        marked = {mark.name: mark for mark in self.panel.marks}
        for name in self.names if self.chart.kind == "core" else ():
            style = self.of(self.runs[0], name) | ({"color": GREY} if len(self.runs) > 1 else {})
            if name in marked and (len(self.runs) > 1 or name not in drawn):
                style |= self.marker(marked[name]) | ({"linestyle": style["linestyle"]} if name in drawn else {})
            if name in drawn or name in marked:
                entries[printable(name, 40) + (" (right axis)" if name == self.panel.second_axis else "")] = style
        for mark in self.panel.marks:
            entries.setdefault(f"{printable(mark.test, 60)}, 95% interval", {"color": GREY, **self.marker(mark)})
        if self.panel.resumes:
            entries["resumed"] = {"color": GREY, "linestyle": "", "marker": "|", "markersize": 10}
        return entries


def _draw(axes: Any, panel: Panel, styles: _Styles, smoothing: float) -> dict[str, dict[str, Any]]:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    axes.set(title=printable(panel.title, 70), xlabel=panel.unit)
    axes.grid(alpha=0.25)
    by_name = dict.fromkeys(styles.names, axes)
    if panel.second_axis is not None:
        axes.set_ylabel(styles.names[0])
        if panel.second_axis in styles.names[1:]:
            second = by_name[panel.second_axis] = axes.twinx()
            second.set_ylabel(panel.second_axis)
            second.spines["right"].set_visible(True)
    for line in panel.lines:
        _draw_line(by_name[line.name], line, styles.of(line.run, line.name), smoothing)
    for mark in panel.marks:
        value, low, high = mark.estimate.value, mark.estimate.low, mark.estimate.high
        reach = [[max(0, value - low)], [max(0, high - value)]] if math.isfinite(high - low) else None
        style = styles.of(mark.run, mark.name) | styles.marker(mark)
        by_name[mark.name].errorbar(mark.iteration, value, reach, markersize=4.5, capsize=2, zorder=4, **style)
    for run, x in panel.resumes:
        colour = styles.of(run, styles.names[0])["color"] if len(styles.runs) > 1 and run in styles.runs else GREY
        axes.axvline(x, color=colour, linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], integer=True))
    if panel.second_axis in by_name:
        by_name[str(panel.second_axis)].update_datalim([(0, 0)], updatex=False)  # Or rounding noise fills the axis.
    if panel.key == "counts":
        axes.update_datalim([(0, 0)], updatex=False)
    if panel.is_share:
        axes.set_ylim(-0.04, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return styles.legend()


def _draw_line(axes: Any, line: Line, style: dict[str, Any], smoothing: float) -> None:
    values = np.where(np.isfinite(line.series.y), line.series.y.clip(-_LARGEST, _LARGEST), np.nan)
    x, y = thinned(line.series.x, values)
    smooth = smoothed(line.series.x, values, smoothing)
    raw = {"linewidth": 0.8, "alpha": 0.35, "linestyle": "-"} if smooth else {"linewidth": 1.4}
    # A point between two gaps has no line to show it.
    absent = np.pad(np.isnan(y), 1, constant_values=True)
    alone = ~absent[1:-1] & absent[:-2] & absent[2:]
    axes.plot(x, y, **(style | raw))
    axes.plot(x[alone], y[alone], ".", color=style["color"], markersize=4)
    if smooth:
        axes.plot(*smooth, linewidth=1.6, **style)


def add_legend(holder: Any, entries: dict[str, dict[str, Any]], **place: Any) -> None:
    from matplotlib.lines import Line2D

    shown = list(entries.items())
    if len(shown) > MAX_LEGEND_ENTRIES:
        more = f"and {len(shown) - MAX_LEGEND_ENTRIES + 1} more: see the CSV"
        shown[MAX_LEGEND_ENTRIES - 1 :] = [(more, {"linestyle": ""})]
    # The space keeps matplotlib from hiding a label that starts with an underscore.
    holder.legend([Line2D([], [], **style) for _, style in shown], [f" {label}" for label, _ in shown], **place)


def _pick(choices: Any, index: int) -> Any:
    return choices[index % len(choices)]


def printable(text: str, limit: int) -> str:
    """Printable, and cut in the middle, since run names differ at both ends."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}\u2026{text[-(limit // 2) :]}"
