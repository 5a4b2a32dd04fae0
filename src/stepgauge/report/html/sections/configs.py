"""How the runs' settings differ."""

from __future__ import annotations

from collections.abc import Sequence

from stepgauge.analyze.configs.diff import BEHAVIOUR
from stepgauge.analyze.configs.matrix import Varied
from stepgauge.base import units
from stepgauge.report.html.blocks import Block, Cell, Filter, Fold, Heading, Table, Text
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.formatting import listing, value_text, warning_blocks

_RUNS_AS_COLUMNS = 4
_IN_VIEW = 15
_VALUES_SHOWN = 12


def configs(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for task, varied in report_data.varied.items():
        behaviour = [one for one in varied if one.kind == BEHAVIOUR]
        blocks += [Heading(task)] * (len(report_data.varied) > 1)
        blocks.append(_table(behaviour[:_IN_VIEW]) if behaviour else Text("No setting that alters behaviour differs."))
        if rest := behaviour[_IN_VIEW:]:
            blocks.append(Fold(f"{len(rest):,} more that alter behaviour", [Filter("Find a setting"), _table(rest)]))
        if others := [one for one in varied if one.kind != BEHAVIOUR]:
            kinds = ", ".join(dict.fromkeys(one.kind for one in others))
            blocks.append(Fold(f"{units.count(len(others), 'other setting')} ({kinds})", [_table(others)]))
    return blocks + warning_blocks(report_data.config_warnings)


def _table(varied: Sequence[Varied]) -> Table:
    runs = list(varied[0].values)
    if len(runs) <= _RUNS_AS_COLUMNS:
        rows = [[one.key, *(value_text(one.values[run]) for run in runs)] for one in varied]
        return Table("Settings that differ", ["Setting", *(f" {run}" for run in runs)], rows)
    body: list[list[str | Cell]] = []
    for one in varied:
        holders: dict[str, list[str]] = {}
        for run, value in one.values.items():
            holders.setdefault(value_text(value), []).append(run)
        common = sorted(holders.items(), key=lambda item: -len(item[1]))
        if len(common) > _VALUES_SHOWN:
            body.append([one.key, f"{len(common)} values", Cell(note=listing(list(holders), 3))])
        else:
            body += [[one.key, text, Cell(note=listing(names, 3))] for text, names in common]
    return Table("Settings that differ", ["Setting", "Value", "Runs"], body)
