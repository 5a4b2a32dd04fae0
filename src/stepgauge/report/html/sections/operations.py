"""The counts of `bench ops`: a step's work by term, and each line that would make a GPU wait."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepgauge.report.html.blocks import Block, Card, Fold, Heading, Text
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.formatting import bar_cell, warning_blocks
from stepgauge.report.html.sections.benchmarks import launch_warnings
from stepgauge.report.html.tables import Cell, Row, Table
from stepgauge.results.counts import CountSite, by_term, count_text, stalls, totals, totals_text

_TERMS_IN_VIEW = 10


def operations(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for label, sites, warnings in _counted(report_data):
        note = f"{totals_text(totals(sites))} a step"
        content = [*warning_blocks(warnings), *([_terms(sites), _stalls(sites)] if sites else [])]
        blocks += [Fold(f"{label}: {note}", content)] if blocks else [Heading(label, note), *content]
    return blocks


def syncs_card(report_data: ReportData) -> Card | None:
    """How often a step would make a GPU wait, and the line that does so most."""
    for label, sites, _ in _counted(report_data):
        if sites:
            worst = max((site for site in sites if site.kind == "sync"), key=lambda site: site.per_step, default=None)
            where = f" The line with the most is {worst.place} ({worst.owner})." if worst and worst.per_step else ""
            note = f"{label.removesuffix(', ops')}.{where}"
            return Card("GPU syncs", f"{count_text(totals(sites)['syncs'])} a step", "operations", note=note)
    return None


def _counted(report_data: ReportData) -> Iterator[tuple[str, list[CountSite], list[str]]]:
    for latest in report_data.benchmarks:
        if (sites := latest.cell.launches[-1].sites) is not None:
            yield latest.label, sites, launch_warnings(report_data, latest)


def _terms(sites: Sequence[CountSite]) -> Table:
    def work(some: Sequence[CountSite]) -> float:
        return sum(site.per_step for site in some if site.kind in ("op", "launch"))

    whole = work(sites) or 1
    rows: list[Row] = [
        [group[0].owner, *map(_count, totals(group).values()), bar_cell(work(group) / whole, "c0", "of a step's work")]
        for group in by_term(sites)
    ]
    columns = ["Term", ">Operations", ">Launches", ">Syncs", "~Fraction of the work"]
    return Table("A step's counts, by term", columns, rows, _TERMS_IN_VIEW)


def _stalls(sites: Sequence[CountSite]) -> Block:
    rows: list[Row] = [
        [Cell(site.place, site.owner), site.call, _count(site.per_step), _count(site.per_reset), Cell(note=site.code)]
        for site in stalls(sites)
    ]
    if not rows:
        return Text("No line would make a GPU wait, and none loops over the envs.")
    return Table("Syncs and loops", ["Line", "Sync or loop", ">A step", ">Reset step", "Code"], rows)


def _count(count: float) -> Cell:
    return Cell(count_text(count), order=count)
