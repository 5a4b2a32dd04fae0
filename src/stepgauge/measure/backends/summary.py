"""The `summary` back end: the `json` file, and a report for people."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stepgauge.base import units
from stepgauge.measure.backends.files import write_json
from stepgauge.results.measurements import Measurement, SingleMeasurement, StatisticalMeasurement, TestPhase
from stepgauge.results.result import Result

Rows = list[tuple[str, str]]

_FIRST = ("runtime", "startup", "train", "frametime")
_STATISTIC = re.compile(r"(?P<before>Mean|Std|Min|Max|P\d+) (?P<of>.+)|(?P<name>.+) (?P<after>std|peak|n)")
_NOT_UNITS = ("float", "int", "count")


def write_summary(result: Result, stem: Path) -> list[Path]:
    """Write the `json` back end's file, then print the report."""
    paths = write_json(result, stem)
    print(summary_text(result), flush=True)
    return paths


def summary_text(result: Result) -> str:
    """Every single and statistical value, under the benchmark's settings and above the system's description."""
    phases = {phase.phase_name: phase for phase in result.phases}
    sections = [(f"Summary Report: {result.name}", _facts(phases.get("benchmark_info")))]
    for name in dict.fromkeys([*_FIRST, *phases]):
        items = phases[name].measurements if name in phases else []
        sections.append((f"Phase: {name}", _grouped(items) if name in ("runtime", "frametime") else _listed(items)))
    sections.append(("System", _system(result, phases.get("hardware_info"))))
    lines = []
    for title, rows in sections:
        if rows:
            width = max(len(label) for label, _ in rows) + 1
            lines += ["", title, "-" * min(len(title), 80)]
            lines += [f"  {label + ':':<{min(width, 60)}} {text}" for label, text in rows]
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


def _listed(items: Iterable[Measurement]) -> Rows:
    return [(item.name, text) for item in items if (text := _reading(item)) is not None]


def _grouped(items: list[Measurement]) -> Rows:
    """One row a quantity: "Mean X" and "Max X" join "X", and so do the recorders' "X std" and "X peak"."""
    names = {item.name for item in items}
    rows: Rows = []
    row_of: dict[str, int] = {}
    for item in items:
        if (text := _reading(item)) is None:
            continue
        match = _STATISTIC.fullmatch(item.name)
        quantity = match and (match["of"] or match["name"])
        owner = next((name for name in (f"Mean {quantity}", quantity) if name in names and name != item.name), None)
        if match and owner is not None and owner in row_of:
            label, so_far = rows[row_of[owner]]
            rows[row_of[owner]] = label, f"{so_far}, {(match['before'] or match['after']).lower()} {text}"
        else:
            row_of[item.name] = len(rows)
            rows.append((item.name, text))
    return rows


def _reading(item: Measurement) -> str | None:
    if isinstance(item, SingleMeasurement):
        figure = _figure(item.value)
    elif isinstance(item, StatisticalMeasurement):
        figure = f"{_figure(item.mean)} +/- {_figure(item.std)}"
    else:
        return None
    unit = f" {item.unit}" if item.unit and item.unit not in _NOT_UNITS else ""
    return figure + unit + (f" (n={item.n})" if isinstance(item, StatisticalMeasurement) else "")


def _figure(value: Any) -> str:
    """Two decimals as in Isaac Lab's report, but never so few that a small value reads as zero."""
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.3g}"
    return units.MISSING if value is None else str(value)


def _facts(phase: TestPhase | None) -> Rows:
    items = phase.metadata if phase else []
    return [(item.name, _figure(item.data)) for item in items if item.name != "phase" and type(item.data) is not dict]


def _system(result: Result, hardware: TestPhase | None) -> Rows:
    if hardware is None:
        return []
    rows = [row for row in _facts(hardware) if row[0] != "workflow_name"]
    rows += [(f"cuda:{n}", gpu.get("name", "")) for n, gpu in hardware.get_metadata_field("gpu_devices", {}).items()]
    if git := result.provenance.get("git"):
        state = f"{git['commit'][:8]} on {git['branch'] or 'no branch'}"
        rows.append(("commit", state + (", with uncommitted changes" if git["dirty"] else "")))
    return rows + [(name, f"not measured ({why})") for name, why in result.data.get("unavailable", {}).items()]
