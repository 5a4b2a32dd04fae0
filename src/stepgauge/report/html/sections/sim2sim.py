"""Whether each policy works in plain MuJoCo, and what restores one that does not."""

from __future__ import annotations

from stepgauge.base import units
from stepgauge.report.html.blocks import Block, Card, Command, Facts, Fold, Heading, Text
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.formatting import warning_blocks
from stepgauge.report.html.tables import Table
from stepgauge.report.sim2sim import parts_of, trial_facts, verdict_text


def sim2sim(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for diagnosis in sorted(report_data.diagnoses, key=lambda diagnosis: diagnosis.works):
        files = {"robot": diagnosis.spec.robot, "controller": diagnosis.spec.controller}
        facts = [*trial_facts(diagnosis), *((name, path) for name, path in files.items() if path)]
        content: list[Block] = [*warning_blocks(diagnosis.warnings), Facts(facts)]
        for part in parts_of(diagnosis):
            content.append(Text(f"{part.heading}."))
            if part.table:
                content.append(Table("Repairs", *part.table, sortable=False))
            content += map(Text, part.sentences)
            if part.command:
                content.append(Command("to score it so", part.command))
        title = verdict_text(diagnosis)
        blocks += [Fold(title, content)] if blocks else [Heading(title), *content]
    return blocks


def sim2sim_card(report_data: ReportData) -> Card | None:
    """A test that failed is never hidden behind one that passed."""
    if not (diagnoses := report_data.diagnoses):
        return None
    failed = [diagnosis for diagnosis in diagnoses if not diagnosis.works]
    note = f"{verdict_text((failed or diagnoses)[0])}."
    if len(diagnoses) > 1:
        note += f" {len(failed)} of {units.count(len(diagnoses), 'test')} failed."
    return Card("Plain MuJoCo", "Fails" if failed else "Works", "sim2sim", "bad" if failed else "good", note=note)
