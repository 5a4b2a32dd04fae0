"""An evaluation's tables by command, by joint and by foot."""

from __future__ import annotations

from stepgauge.report.robot_tables import command_table, foot_table, joint_table, side_table, worst_joint_text
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.tracking import SETTLING_S


def worst_joint_field(evaluation: Evaluation) -> list[tuple[str, str]]:
    """The line that names the worst joint. Empty if no joint was measured."""
    text = worst_joint_text(evaluation.joints, evaluation.setup.metric_units)
    return [("worst joint", text)] if text else []


def show_commands(screen: Screen, evaluation: Evaluation) -> None:
    """Commanded against achieved velocity. Nothing unless commands were held."""
    if not evaluation.commands:
        return
    scenario = f" in {evaluation.spec.scenario}" if evaluation.spec.scenario else ""
    screen.heading(f"Achieved velocity{scenario}, after the first {SETTLING_S:g} s or half of a shorter episode")
    screen.table(*command_table(evaluation.commands))
    if evaluation.command_plot:
        screen.fields([("plot", evaluation.command_plot)])


def show_joints_and_feet(screen: Screen, evaluation: Evaluation, in_full: bool) -> None:
    """The table by foot and, `in_full`, those by joint and by pair of left and right."""
    if not evaluation.scores.mean_return:
        return
    tables = [foot_table(evaluation.feet)]
    if in_full:
        tables += [joint_table(evaluation.joints, evaluation.setup.metric_units), side_table(evaluation.asymmetry)]
    for table in tables:
        if table.rows:
            screen.line()
            screen.table(*table)
    if evaluation.joints and not in_full:
        screen.line("  The table by joint is in the text file beside the result and in --json", "dim")
