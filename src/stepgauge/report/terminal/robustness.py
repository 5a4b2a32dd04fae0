"""A robustness sweep: the breaking points first, and then the score at every level."""

from __future__ import annotations

import shlex

from stepgauge.base import units
from stepgauge.report.estimates import breaking_text, contract_text, estimate_parts, estimate_text
from stepgauge.report.recommendation import distinct_names
from stepgauge.report.terminal.evaluation import show_disagreement
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.robustness import UNPERTURBED, LevelScore, Robustness

_STYLES = {"holds": "", "unclear": "yellow", "fails": "red"}
_MOST_WITH_INTERVALS = 3
"""With more checkpoints than this, a table of intervals is wider than a terminal."""


def show_robustness(screen: Screen, found: Robustness) -> None:
    names = list(distinct_names([one.subject.checkpoint for one in found.checkpoints]).values())
    headers, by_perturbation = [f">{name}" for name in names], found.by_perturbation
    threshold = f"{100 * found.threshold:g}%"
    show_disagreement(screen, found.training_check, "A checkpoint" if len(names) > 1 else "It")
    screen.line(f"Breaking points: the mildest level at which the success rate is clearly under {threshold}", "bold")
    screen.line(f"What counts as success: {found.success_source}.", "dim")
    screen.line()
    rows = [[name, *map(breaking_text, sweeps)] for name, sweeps in by_perturbation.items()]
    overall = ["success over all levels", *(estimate_parts(one.overall, True)[0] for one in found.checkpoints)]
    screen.table(["Perturbation", *headers], [*rows, overall], [*[""] * len(rows), "bold"])
    if found.skipped:
        screen.heading("Skipped")
        screen.fields(found.skipped.items())

    levels = [(UNPERTURBED, "", [one.control for one in found.checkpoints])]
    for name, sweeps in by_perturbation.items():
        tested = [list(one) for one in zip(*(sweep.levels for sweep in sweeps), strict=True) if not one[0].control]
        levels += [("" if at else name, one[0].label, one) for at, one in enumerate(tested)]
    fewest = min(level.episodes for _, _, scores in levels for level in scores)
    screen.heading(f"Success at each level, over at least {units.count(fewest, 'episode')}, with 95% intervals")
    if len(names) == 1:
        screen.table(
            ["Perturbation", "Level", ">Success", "Interval", ">Mean return", f"{threshold} success"],
            [[name, label, *_cells(scores[0])] for name, label, scores in levels],
            [_STYLES[scores[0].verdict] for _, _, scores in levels],
        )
    else:
        in_full = len(names) <= _MOST_WITH_INTERVALS
        spell = estimate_text if in_full else lambda rate, is_rate: estimate_parts(rate, is_rate)[0]
        body = [[name, label, *(spell(one.success_rate, True) for one in scores)] for name, label, scores in levels]
        screen.table(["Perturbation", "Level", *headers], body)
    screen.line()
    last = {
        "tested on": contract_text(found.contract),
        "watch a failure": shlex.join(found.replay),
        "plot": found.plot,
        "result": found.result,
    }
    screen.fields(pair for pair in last.items() if pair[1])


def _cells(level: LevelScore) -> list[str]:
    return [*estimate_parts(level.success_rate, True), estimate_parts(level.mean_return)[0], level.verdict]
