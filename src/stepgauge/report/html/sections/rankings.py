"""Each ranking: its candidates with their intervals, who is in the top group, and what was left out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepgauge.base import units
from stepgauge.report.estimates import NO_SCENARIO
from stepgauge.report.html.blocks import Block, Facts, Fold, Heading, Text
from stepgauge.report.html.charts import Chart, Charts, Trace
from stepgauge.report.html.data import ReportData
from stepgauge.report.html.formatting import (
    axis_over,
    contracts_text,
    count_cell,
    estimate_cell,
    moment,
    near_path,
    title_of,
    value_text,
    warning_blocks,
)
from stepgauge.report.html.sections.leaderboard import places
from stepgauge.report.html.tables import Axis, Cell, Table
from stepgauge.report.recommendation import (
    STANDINGS,
    answer,
    by_standing,
    evidence,
    headline,
    short_names,
    standing,
)
from stepgauge.results.ranking import Candidate, Ranking, Tiebreak, estimate_in
from stepgauge.stats.intervals import Estimate

MOST_RANKINGS = 12

_ROWS_IN_VIEW = 10
_MOST_ROWS = 300
_TONES = {"best": "good", "tied": "c0", "undertested": "warn", "behind": "muted", "ruled out": "bad"}


def leading_ranking(report_data: ReportData) -> Ranking | None:
    """The one that the report's answer rests on: the newest of those that cover most runs.

    None if that is one run of several that were scored, since its pick was never tested against theirs.
    """
    widest = max(report_data.rankings, key=lambda ranking: len(report_data.runs_in(ranking)), default=None)
    if widest and len(report_data.runs_in(widest)) == 1 and len(report_data.scored_runs) > 1:
        return None
    return widest


def with_warnings(ranking: Ranking) -> str:
    """To follow the naming of a pick, so that one with a warning never reads like one without."""
    count = len(set(ranking.warnings)) if ranking.pick else 0
    return f", with {units.count(count, 'warning')}" if count else ""


def rankings(report_data: ReportData) -> list[Block]:
    leading = leading_ranking(report_data)
    blocks = _ranking(report_data, leading) if leading else []
    others, place = [ranking for ranking in report_data.rankings if ranking is not leading], places(report_data)
    others.sort(key=lambda ranking: place[report_data.runs_in(ranking)[0]])
    for ranking in others[:MOST_RANKINGS]:
        facts = [*answer(ranking), *([("checkpoint", near_path(ranking.pick))] if ranking.pick else [])]
        refusal = [" ".join(ranking.refusal.values())] if ranking.refusal else []
        warnings = warning_blocks([*refusal, *ranking.warnings, *ranking.disagreements])
        pick = headline(ranking).rstrip(".") + with_warnings(ranking)
        summary = f"{title_of(report_data.runs_in(ranking), 'run')}, by {ranking.metric}. {pick}"
        blocks.append(Fold(summary, [*warnings, Facts(facts), *_ranking(report_data, ranking)]))
    if len(others) > MOST_RANKINGS:
        blocks.append(
            Text(f"Only the leaderboard has the results of {units.count(len(others) - MOST_RANKINGS, 'more ranking')}.")
        )
    return blocks


def _ranking(report_data: ReportData, ranking: Ranking) -> list[Block]:
    candidates = by_standing(ranking)
    title = f"{units.count(len(candidates), 'checkpoint')} by {'lowest' if ranking.minimize else 'highest'}"
    search = "" if ranking.method == "saved" else f"Search: {ranking.method}. {ranking.ending}"
    blocks: list[Block] = [
        Heading(f"{title} {ranking.metric}", f"{contracts_text(ranking.contracts)}; {moment(ranking.created_at)}"),
        _table(ranking, candidates),
    ]
    held_out = " Quote the held-out score at the top, since the best of many scores is optimistic." * bool(
        ranking.confirmation
    )
    group = "Those marked tied are shown to be within the margin of the search's leader."
    if any(one.undertested for one in candidates):
        group += " Those marked undertested played too few episodes to be called tied or behind."
    blocks.append(Text(f"{group}{held_out} {search}"))
    if statements := evidence(ranking):
        blocks += [Heading("The pick in detail"), Facts(statements)]
    if ranking.tiebreak and not ranking.tiebreak.default:
        blocks += _tiebreak(ranking.tiebreak, short_names(ranking))
    if len(report_data.runs_in(ranking)) == 1 and len(candidates) > 3:
        blocks += _by_iteration(ranking)
    if ranking.skipped:
        rows = [[near_path(one["checkpoint"]), one["reason"]] for one in ranking.skipped]
        blocks.append(Fold(f"{len(rows)} skipped", [Table("Skipped checkpoints", ["Checkpoint", "Reason"], rows)]))
    blocks += _settings("restored from the run's saved config", ranking.restored)
    return blocks + _settings("tested with a value that differs from the run's", ranking.differences)


def _table(ranking: Ranking, candidates: Sequence[Candidate]) -> Table:
    names, is_rate = short_names(ranking), ranking.is_rate
    axis = axis_over((one.estimate for one in candidates), is_rate)
    scenarios = list(ranking.contracts) if len(ranking.contracts) > 1 else []
    other = "success_rate" if ranking.metric == "mean_return" else "mean_return"  # One figure alone can be gamed.
    others = [other] if any(one.scores.get(other) for one in candidates) else []
    is_paired, has_gaps = any(one.behind_pick for one in candidates), any(one.missing for one in candidates)

    def row(one: Candidate) -> list[str | Cell]:
        tone = _TONES[standing(one)]
        return [
            names[one.checkpoint],
            estimate_cell(one.estimate, is_rate),
            Cell(whisker=axis.whisker(one.estimate, ranking.candidates[0].estimate), tone=tone),
            *(_bare(one.scenarios.get(name), is_rate) for name in scenarios),
            *[estimate_cell(one.behind_pick, is_rate, signed=True) if one.behind_pick else Cell()] * is_paired,
            *(_bare(estimate_in(one.scores, name), name == "success_rate") for name in others),
            count_cell(one.episodes),
            *[Cell(units.percent(one.missing), order=one.missing)] * has_gaps,
            Cell(standing(one), one.reason or one.detail or "", STANDINGS.index(standing(one)), tone, badge=True),
        ]

    columns: list[str | Axis] = ["Checkpoint", f">{ranking.metric}", axis]
    columns += [f">{name or NO_SCENARIO}" for name in scenarios]
    columns += [
        f">{name}" for name in (*["Against the best"] * is_paired, *others, "Episodes", *["With no value"] * has_gaps)
    ]
    return Table(
        "Ranked checkpoints", [*columns, "Standing"], [row(one) for one in candidates], _ROWS_IN_VIEW, _MOST_ROWS
    )


def _tiebreak(tiebreak: Tiebreak, names: Mapping[str, str]) -> list[Block]:
    finalists = tiebreak.scores
    axis, conditions = axis_over((one.estimate for one in finalists), tiebreak.is_rate), list(finalists[0].conditions)
    rows: list[list[str | Cell]] = [
        [
            names[one.checkpoint],
            estimate_cell(one.estimate, tiebreak.is_rate),
            Cell(whisker=axis.whisker(one.estimate, finalists[0].estimate)),
            *(_bare(one.conditions.get(name), True) for name in conditions),
        ]
        for one in finalists
    ]
    title = f"The tiebreak, by {'lowest' if tiebreak.minimize else 'highest'} {tiebreak.by}"
    note = "The success rate under the task's default perturbations, over all and under each." * bool(conditions)
    columns: list[str | Axis] = ["Checkpoint", f">{tiebreak.by}", axis, *(f">{name}" for name in conditions)]
    return [Heading(title, note), Table("Tiebreak", columns, rows)]


def _bare(estimate: Estimate | None, is_rate: bool) -> Cell:
    cell = estimate_cell(estimate, is_rate)
    return Cell(cell.text, order=cell.order)


def _by_iteration(ranking: Ranking) -> list[Block]:
    legend: list[tuple[str, str]] = []
    traces = []
    for label, tone in _TONES.items():
        own = [one for one in ranking.candidates if standing(one) == label]
        points = [(one.iteration, one.estimate) for one in own if one.iteration is not None and one.estimate]
        if points:
            traces.append(Trace.of_estimates(len(legend), label, points))
            legend.append((label, tone))
    chart = Chart(
        f"{ranking.metric} by checkpoint", "iteration", traces, y_kind="fraction" if ranking.is_rate else "linear"
    )
    return [Charts(legend, [chart])] if traces else []


def _settings(what: str, settings: Sequence[Mapping[str, Any]]) -> list[Block]:
    rows = [
        [one["key"], *(value_text(one[side]) if side in one else "(absent)" for side in ("run", "task"))]
        for one in settings
    ]
    summary = f"{units.count(len(rows), 'setting')} {what}"
    return [Fold(summary, [Table(summary, ["Setting", "The run's", "The task's"], rows)])] if rows else []
