"""Training curves as a PNG. Colour tells quantities apart for one run; several runs get a panel for each quantity."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.analyze.curves.chart import STD, VALUE_LOSS, Chart, Mark, Onset, Panel
from stepgauge.analyze.curves.lines import Line
from stepgauge.analyze.curves.thinning import BUCKETS, Points, smoothed, thinned
from stepgauge.report.plots.figure import COLOURS, GREY, add_legend, colour, printable, saved_figure
from stepgauge.report.plots.scales import choose_scale
from stepgauge.runs import tags

MAX_PANELS = 48

_DASHES = ("-", (0, (4, 2)), (0, (6, 1.5, 1, 1.5)), (0, (9, 3)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 3)))
_MARKERS = "osD^vPX"
_REPLACED = {"linestyle": (0, (1, 1.5)), "linewidth": 1.1, "alpha": 0.7}
_NOT_FINITE = {"linestyle": "", "marker": "x", "markersize": 6}
_LARGEST = 1e300  # matplotlib's axis arithmetic overflows beyond it.
_SECONDS = {"hours": 3600, "minutes": 60, "seconds": 1}
_TITLES = {"shares": "Fraction that ended as {}", "counts": "Count that ended as {}, as logged", STD: "Action std"}

Legend = dict[str, dict[str, Any]]


def panels_of(chart: Chart) -> list[Panel]:
    """The panels of a chart's figure. With several runs, each quantity of the core figure gets its own."""
    if chart.kind != "core" or len(chart.runs) == 1:
        return chart.panels
    return [one for panel in sorted(chart.panels, key=lambda one: one.holds_outcomes) for one in _by_name(panel)]


def _by_name(panel: Panel) -> Iterator[Panel]:
    for name in _names(panel):
        yield replace(
            panel,
            title=_TITLES[panel.key].format(name) if panel.holds_outcomes else _TITLES.get(name, name.capitalize()),
            lines=[line for line in panel.lines if line.name == name],
            marks=[mark for mark in panel.marks if mark.name == name],
            second_axis=None,
        )


def write_png(chart: Chart, path: Path, title: str, smoothing: float) -> Path:
    """Draw the first `MAX_PANELS` panels. `smoothing` is the moving average's width as a fraction of each curve."""
    panels = panels_of(chart)[:MAX_PANELS]
    styles = _Styles(chart)
    is_stacked = styles.is_by_name or len(panels) <= (3 if len(styles.runs) == 1 else 2)
    columns = 1 if is_stacked else 2 if len(panels) <= 12 else 3
    rows = math.ceil(len(panels) / columns)
    height = 2.4 if columns == 3 or (is_stacked and rows > 3) else 3
    with saved_figure(path, title, (max(11, 5 * columns), 0.6 + rows * height)) as figure:
        legend: Legend = {}
        for index, panel in enumerate(panels):
            is_shared = chart.kind == "core" and index and panel.unit == panels[0].unit
            axes = figure.add_subplot(rows, columns, index + 1, sharex=figure.axes[0] if is_shared else None)
            _draw(axes, panel, styles, smoothing)
            legend |= styles.legend(panel)
        legend |= styles.signs(panels)
        if legend:
            add_legend(figure, legend)
    return path


@dataclass
class _Styles:
    """How each run, quantity and test of a chart is drawn."""

    chart: Chart

    def __post_init__(self) -> None:
        self.runs = self.chart.runs
        panels = sorted(self.chart.panels, key=_colour_order)
        self.names = list(dict.fromkeys(name for panel in panels for name in _names(panel)))
        self.tests = list(dict.fromkeys(mark.test for panel in panels for mark in panel.marks))
        self.is_by_name = self.chart.kind == "core" and len(self.runs) == 1
        self.remarks: dict[str, dict[str, None]] = {run: {} for run in self.runs}
        for panel in panels:  # Where the lines of a panel differ in kind, the legend says which is which.
            is_mixed, unit = len({line.remark for line in panel.lines}) > 1, panel.unit
            for line in panel.lines:
                remarks = [line.remark * is_mixed, f"by {line.unit}" * (line.unit != unit)]
                self.remarks[line.run] |= dict.fromkeys(filter(None, remarks))

    def of(self, panel: Panel, run: str, name: str) -> dict[str, Any]:
        """Past the last colour, and for two spellings of a tag that were logged side by side, the dashes differ."""
        index = self.names.index(name) if self.is_by_name else self.runs.index(run)
        spelling = 0 if self.chart.kind == "core" else _names(panel).index(name)
        return {"color": colour(index), "linestyle": _DASHES[(index // len(COLOURS) + spelling) % len(_DASHES)]}

    def onset(self, onset: Onset) -> dict[str, Any]:
        shade = "black" if len(self.runs) == 1 else colour(self.runs.index(onset.run))
        return {"color": shade, "linestyle": (0, (5, 3)), "linewidth": 1.1}

    def marker(self, mark: Mark) -> dict[str, Any]:
        shape = _MARKERS[self.tests.index(mark.test) % len(_MARKERS)]
        return {"marker": shape, "markerfacecolor": "white", "linestyle": ""}

    def legend(self, panel: Panel) -> Legend:
        """The entries for a panel's lines, and for its marks that have no line."""
        entries: Legend = {}
        drawn = {(line.run, line.name) for line in panel.lines}
        for item in [*panel.lines, *(mark for mark in panel.marks if (mark.run, mark.name) not in drawn)]:
            assert isinstance(item, (Line, Mark))
            style = self.of(panel, item.run, item.name)
            if self.is_by_name:
                label = printable(item.name, 60) + (" (right axis)" if item.name == panel.second_axis else "")
                entries.setdefault(label, style | self.marker(item) if isinstance(item, Mark) else style)
                continue
            words = [printable(item.run, 200)] * (len(self.runs) > 1 or getattr(item, "band", None) is not None)
            words += [printable(item.name, 60)] * (self.chart.kind != "core" and len(_names(panel)) > 1)
            entries |= {", ".join([*words, *self.remarks[item.run]]): style} if words else {}
        return entries

    def signs(self, panels: list[Panel]) -> Legend:
        """The entries that say what the marks, rules, dots and bands mean."""
        lines = [line for panel in panels for line in panel.lines]
        entries: Legend = {}
        for mark in (mark for panel in panels for mark in panel.marks):
            entries.setdefault(f"{printable(mark.test, 120)}, 95% interval", {"color": GREY, **self.marker(mark)})
        for onset in self.chart.onsets:
            run = f"{printable(onset.run, 200)}: " if len(self.runs) > 1 else ""
            entries[run + printable(onset.text, 200)] = self.onset(onset)
        if self.chart.kind == "core" and any(len(_not_finite(line)) for line in lines):
            entries["infinite or NaN"] = {"color": GREY, **_NOT_FINITE}
        if any(line.resumes for line in lines):
            entries["resumed"] = {"color": GREY, "linestyle": "", "marker": "|", "markersize": 10}
        if any(line.replaced for line in lines):
            entries["replaced by a resume"] = {"color": GREY, **_REPLACED}
        if any(line.band for line in lines):
            entries["band: lowest to highest run; line: mean"] = {"color": GREY, "linewidth": 8, "alpha": 0.2}
        return entries


def _colour_order(panel: Panel) -> int:
    """The reward gets the first colour, and the outcomes the next."""
    return 0 if panel.key == "training" else 1 if panel.holds_outcomes else 2


def _names(panel: Panel) -> list[str]:
    return list(dict.fromkeys([*(line.name for line in panel.lines), *(mark.name for mark in panel.marks)]))


def _draw(axes: Any, panel: Panel, styles: _Styles, smoothing: float) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

    names, label, scale = _names(panel), panel.unit, 1
    if panel.unit == tags.SECOND:
        lines = [line for one in styles.chart.panels for line in one.lines if line.unit == tags.SECOND]
        longest = max((line.series.x[-1] for line in lines if len(line.series.x)), default=0)
        label, scale = next((f"{name} of training", s) for name, s in _SECONDS.items() if longest > 3 * s or s == 1)
    axes.set(title=printable(panel.title, 70), xlabel=label)
    axes.grid(alpha=0.25)
    by_name = dict.fromkeys(names, axes)
    if panel.second_axis is not None:
        axes.set_ylabel(names[0])
        if panel.second_axis in names[1:]:
            second = by_name[panel.second_axis] = axes.twinx()
            second.set_ylabel(panel.second_axis)
            second.spines["right"].set_visible(True)
    faint = 0.35 if len(styles.runs) <= 2 else 0.15
    is_core = styles.chart.kind == "core"
    if is_core:
        for name, own in by_name.items():
            choose_scale(own, name, [line.series.y for line in panel.lines if line.name == name])
    for onset in styles.chart.onsets:
        if onset.unit == panel.unit:
            axes.axvline(onset.x / scale, zorder=5, **styles.onset(onset))
    for line in panel.lines:
        style = styles.of(panel, line.run, line.name)
        _draw_line(by_name[line.name], line, scale, style, smoothing, faint)
        if is_core and len(lost := _not_finite(line)):
            along_top = {"transform": axes.get_xaxis_transform(), "clip_on": False, "color": style["color"]}
            axes.plot(lost / scale, np.ones(len(lost)), **along_top, **_NOT_FINITE)
        for at in line.resumes:
            axes.axvline(line.series.x[at] / scale, color=GREY if styles.is_by_name else style["color"], linewidth=0.8)
    for mark in panel.marks:
        value, low, high = mark.estimate.value, mark.estimate.low, mark.estimate.high
        reach = [[max(0, value - low)], [max(0, high - value)]] if math.isfinite(high - low) else None
        style = styles.of(panel, mark.run, mark.name) | styles.marker(mark)
        by_name[mark.name].errorbar(mark.x / scale, value, reach, markersize=4.5, capsize=2, zorder=4, **style)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], integer=True))
    if panel.unit in (tags.ENV_STEP, "timestep"):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if panel.second_axis in by_name:
        by_name[str(panel.second_axis)].update_datalim([(0, 0)], updatex=False)  # Or rounding noise fills the axis.
    if panel.key == "counts":
        axes.update_datalim([(0, 0)], updatex=False)
    if panel.is_share:
        axes.set_ylim(-0.04, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_line(axes: Any, line: Line, scale: int, style: dict[str, Any], smoothing: float, faint: float) -> None:
    """Each stretch between two breaks is drawn and smoothed by itself, over as many points as the whole would be."""
    for stretch in line.replaced:
        x, y = thinned(stretch.x / scale, _drawable(stretch.y))
        axes.plot(x, y, marker="." if len(x) == 1 else "", **(style | _REPLACED))
    for piece in line.pieces:
        along, values = line.series.x[piece] / scale, _drawable(line.series.y[piece])
        share = min(1.0, smoothing * len(line.series.x) / max(1, len(along)))
        smooth = _smoothed_as_drawn(axes, along, values, share)
        if line.band:
            low, high = (_drawable(edge[piece]) for edge in line.band)
            at, low = _smoothed_as_drawn(axes, along, low, share) or _every_nth(along, low)
            high = (_smoothed_as_drawn(axes, along, high, share) or _every_nth(along, high))[1]
            axes.fill_between(at, low, high, color=style["color"], alpha=0.2, linewidth=0)
        if not (smooth and line.band):
            x, y = thinned(along, values)
            raw = {"linewidth": 0.8, "alpha": faint, "linestyle": "-"} if smooth else {"linewidth": 1.4}
            absent = np.pad(np.isnan(y), 1, constant_values=True)
            alone = ~absent[1:-1] & absent[:-2] & absent[2:]  # A point between two gaps has no line to show it.
            axes.plot(x, y, **(style | raw))
            axes.plot(x[alone], y[alone], ".", color=style["color"], markersize=4, alpha=faint if smooth else 1)
        if smooth:
            axes.plot(*smooth, linewidth=1.6, zorder=3, **style)


def _smoothed_as_drawn(axes: Any, x: NDArray[Any], y: NDArray[np.float64], fraction: float) -> Points | None:
    """The average is of the heights on the axis, so that on a log scale one spike does not lift its neighbours."""
    if axes.get_yscale() == "linear":
        return smoothed(x, y, fraction)
    heights = axes.yaxis.get_transform()
    smooth = smoothed(x, heights.transform(y), fraction)
    return smooth and (smooth[0], heights.inverted().transform(smooth[1]))


def _not_finite(line: Line) -> NDArray[Any]:
    """Where a value loss or a std was infinite or NaN, which a line can only leave out. At most `BUCKETS` places."""
    places = line.series.x[~np.isfinite(line.series.y)] if line.name in (VALUE_LOSS, STD) else np.empty(0)
    return places[:: len(places) // BUCKETS + 1]


def _drawable(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values.clip(-_LARGEST, _LARGEST), np.nan)


def _every_nth(x: NDArray[Any], y: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.float64]]:
    stride = len(x) // (10 * BUCKETS) + 1
    return x[::stride], y[::stride]
