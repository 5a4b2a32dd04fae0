"""The answer of `sim2sim`."""

from __future__ import annotations

from stepgauge.report.sim2sim import parts_of, trial_facts, verdict_text
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.sim2sim import Sim2Sim


def show_sim2sim(screen: Screen, diagnosis: Sim2Sim) -> None:
    screen.line(verdict_text(diagnosis), "bold green" if diagnosis.works else "bold red")
    screen.fields(trial_facts(diagnosis))
    for part in parts_of(diagnosis):
        screen.heading(part.heading)
        if part.table:
            screen.table(*part.table)
        for sentence in part.sentences:
            screen.line(f"  {sentence}")
        if part.command:
            screen.fields([("to score it so", part.command)])
    screen.line()
    screen.fields((label, path) for label, path in (("video", diagnosis.video), ("result", diagnosis.result)) if path)
