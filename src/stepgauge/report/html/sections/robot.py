"""How held commands were followed, and the figures of each joint and foot."""

from __future__ import annotations

from stepgauge.report.estimates import contract_text
from stepgauge.report.html.blocks import Block, Facts, Fold, Heading, Text
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.tables import Table
from stepgauge.report.robot_tables import command_table, foot_table, joint_table, side_table, worst_joint_text


def robot(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for evaluation in report_data.detailed:
        joints, units, content = evaluation.joints, evaluation.setup.metric_units, list[Block]()
        if evaluation.commands:
            content.append(Table("Achieved velocity", *command_table(evaluation.commands), sortable=False))
        if worst := worst_joint_text(joints, units):
            content.append(Facts([("worst joint", worst)]))
            content.append(Fold("Every joint", [Table("Joints", *joint_table(joints, units), sortable=False)]))
        if evaluation.feet:
            content.append(Table("Feet", *foot_table(evaluation.feet), sortable=False))
        if evaluation.asymmetry:
            content.append(
                Fold("Left against right", [Table("Sides", *side_table(evaluation.asymmetry), sortable=False)])
            )
        if content:
            scenario = f", scenario {evaluation.spec.scenario}" if evaluation.spec.scenario else ""
            title, contract = f"{evaluation.subject.name}{scenario}", contract_text(evaluation.contract)
            blocks += [Fold(title, [Text(contract), *content])] if blocks else [Heading(title, contract), *content]
    return blocks
