"""The account of each kind of failure, with both groups over time and a clip of the leading one."""

from __future__ import annotations

import base64
import shlex
from pathlib import Path

from stepgauge.report.estimates import contract_text
from stepgauge.report.failures import (
    CAVEAT,
    SignalCurves,
    clip_path,
    failure_facts,
    failure_title,
    replay_words,
    signal_curves,
)
from stepgauge.report.html.blocks import Block, Command, Facts, Fold, Heading, Text, Video
from stepgauge.report.html.charts import Chart, Charts, Trace
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.formatting import near_path
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.failures import FailureAccount

_HOW_TO_READ = "Each curve is a median, in a band from 10% to 90%. A level line is an end of the usual range."
_LEGEND = (("failures", "c1"), ("successes", "c0"))


def failures(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for evaluation in report_data.failing:
        leading, *others = evaluation.failures
        scenario = f", scenario {evaluation.spec.scenario}" if evaluation.spec.scenario else ""
        title, contract = f"{evaluation.subject.name}{scenario}", contract_text(evaluation.contract)
        content = [Text(failure_title(leading)), *_account(evaluation, leading), _clip(evaluation, report_data)]
        content += [Fold(failure_title(account), _account(evaluation, account)) for account in others]
        blocks += [Fold(title, [Text(contract), *content])] if blocks else [Heading(title, contract), *content]
    return blocks


def _account(evaluation: Evaluation, account: FailureAccount) -> list[Block]:
    blocks: list[Block] = [Facts(failure_facts(account))]
    if charts := list(map(_chart, signal_curves(evaluation, account))):
        blocks.append(Text(f"{_HOW_TO_READ} {CAVEAT}"))
        blocks += [Charts(_LEGEND, charts), Fold("Every finding", [Facts(failure_facts(account, in_full=True))])]
    return blocks


def _chart(curves: SignalCurves) -> Chart:
    traces = [
        Trace(key, group, curves.time, median, low, high)
        for key, (group, (low, median, high)) in enumerate(curves.groups.items())
    ]
    rules, levels = [(curves.onset, "half had left")], [(end, "") for end in curves.precursor.ends]
    return Chart(curves.title, curves.time_label, traces, rules=rules, levels=levels)


def _clip(evaluation: Evaluation, report_data: ReportData) -> Block:
    """The film of the leading failure, or else the command that makes it."""
    result, outcome = Path(evaluation.path or ""), evaluation.failures[0].outcome
    if content := report_data.clips.get(path := clip_path(result, outcome)):
        return Video(f"An episode that ended as {outcome}", "video/mp4", base64.b64encode(content).decode())
    words = [*replay_words(evaluation), "--video", str(path)]
    return Command("film it for this report", shlex.join(map(near_path, words)))
