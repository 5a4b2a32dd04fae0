"""Robustness sweeps: where each checkpoint breaks, and its success rate at every level."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from stepgauge.base import units
from stepgauge.report.estimates import breaking_text, contract_text, estimate_parts
from stepgauge.report.html.blocks import Block, Card, Command, Facts, Fold, Heading, Text, series_tone
from stepgauge.report.html.charts import Chart, Charts, Trace
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.formatting import count_cell, estimate_cell, near_path, title_of, warning_blocks
from stepgauge.report.html.tables import Cell, Table
from stepgauge.report.recommendation import distinct_names
from stepgauge.results.robustness import SCENARIO, Robustness, Sweep

_MOST_SWEEPS = 12
_TONES = {"holds": "good", "unclear": "warn", "fails": "bad"}


def robustness(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for found in report_data.sweeps[:_MOST_SWEEPS]:
        title, contract = f"{title_of(_names(found), 'checkpoint')} under perturbations", contract_text(found.contract)
        content = _sweep(found)
        blocks += [Fold(title, [Text(contract), *content])] if blocks else [Heading(title, contract), *content]
    if (older := len(report_data.sweeps) - _MOST_SWEEPS) > 0:
        blocks.append(Text(f"Not shown: {units.count(older, 'older sweep')}. Name a sweep's file to report on it."))
    return blocks


def robustness_card(report_data: ReportData, checkpoint: str | None) -> Card | None:
    """The breaking points of this checkpoint if it was swept, or else of the newest sweep's most robust one."""
    swept = [(found, one) for found in report_data.sweeps for one in found.checkpoints if one.overall]
    if not swept:
        return None
    newest = [pair for pair in swept if pair[0] is swept[0][0]]
    named = [pair for pair in swept if pair[1].subject.checkpoint == checkpoint]
    found, one = named[0] if named else max(newest, key=lambda pair: pair[1].overall.value if pair[1].overall else 0)
    sweeps = [sweep for sweep in found.sweeps if sweep.checkpoint == one.subject.checkpoint]
    broken = [f"{sweep.perturbation} {breaking_text(sweep)}" for sweep in sweeps if sweep.breaking_level]
    name, threshold = _names(found)[found.checkpoints.index(one)], units.percent(found.threshold)
    if one.control.verdict == "fails":
        note = f"{name} is under {threshold} success even with no perturbation."
    elif broken:
        note = f"{name} falls under {threshold} success at {', '.join(broken)}."
    else:
        note = f"{name} is not clearly under {threshold} success at any level."
    rate = estimate_parts(one.overall, is_rate=True)[0]
    note += f" Measured with {units.count(len(found.warnings), 'warning')}." * bool(found.warnings)
    whose = "" if named else f", for {name}"
    return Card("Robustness", rate, "robustness", figure=f"success over all levels{whose}", note=note)


def _names(found: Robustness) -> list[str]:
    return list(distinct_names([one.subject.checkpoint for one in found.checkpoints]).values())


def _sweep(found: Robustness) -> list[Block]:
    names, by_perturbation = _names(found), found.by_perturbation
    rows: list[list[str | Cell]] = [[name, *map(breaking_text, sweeps)] for name, sweeps in by_perturbation.items()]
    rows.append(["success over all levels", *(estimate_cell(one.overall, True) for one in found.checkpoints)])
    charts = [_chart(sweeps, names, found.threshold) for name, sweeps in by_perturbation.items() if name != SCENARIO]
    blocks: list[Block] = [
        *warning_blocks(found.warnings),
        Text(
            f"A breaking point is the mildest level at which the success rate is clearly under "
            f"{units.percent(found.threshold)}. What counts as success: {found.success_source}."
        ),
        Table("Breaking points", ["Breaking point", *(f">{name}" for name in names)], rows, sortable=False),
        *([Charts([(name, series_tone(at)) for at, name in enumerate(names)], charts)] if charts else []),
        Fold("The score at every level", [_levels(found, names)]),
    ]
    if found.skipped:
        skipped = Facts(list(found.skipped.items()))
        blocks.append(Fold(f"{units.count(len(found.skipped), 'perturbation')} skipped", [skipped]))
    if found.replay:
        blocks.append(Command("watch a failure", shlex.join(map(near_path, found.replay))))
    return blocks


def _chart(sweeps: Sequence[Sweep], names: Sequence[str], threshold: float) -> Chart:
    traces = []
    for key, (name, sweep) in enumerate(zip(names, sweeps, strict=True)):
        rated = [(one, one.success_rate) for one in sweep.levels if one.success_rate]
        marks = Trace.of_estimates(key, name, [(one.place, rate) for one, rate in rated])
        marks = replace(marks, labels=[one.label for one, _ in rated])
        traces += [replace(marks, style="line", low=None, high=None), marks]
    control = next(one for one in sweeps[0].levels if one.control)
    rules = [(control.place, control.label)]
    return Chart(
        sweeps[0].perturbation,
        sweeps[0].axis_unit,
        traces,
        y_kind="fraction",
        rules=rules,
        levels=[(threshold, "threshold")],
    )


def _levels(found: Robustness, names: Sequence[str]) -> Table:
    rows: list[list[str | Cell]] = []
    for name, one in zip(names, found.checkpoints, strict=True):
        own = [sweep for sweep in found.sweeps if sweep.checkpoint == one.subject.checkpoint]
        tested = [(sweep.perturbation, level) for sweep in own for level in sweep.levels if not level.control]
        rows += [
            [
                name,
                f"{perturbation} {level.label}".strip(),
                count_cell(level.episodes),
                estimate_cell(level.success_rate, is_rate=True),
                estimate_cell(level.mean_return),
                Cell(level.verdict, tone=_TONES[level.verdict], badge=True),
            ]
            for perturbation, level in [("", one.control), *tested]
        ]
    columns = ["Checkpoint", "Level", ">Episodes", ">success_rate", ">mean_return"]
    return Table("Scores at every level", [*columns, f"{units.percent(found.threshold)} success"], rows)
