"""The answer of `sim2sim`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stepgauge.base import units
from stepgauge.report.estimates import contract_text, estimate_parts, estimate_text
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.sim2sim import STABLE_BELOW, ExplicitPd, Repair, Sim2Sim

_LONGEST_COMMAND = 600


def show_sim2sim(screen: Screen, diagnosis: Sim2Sim) -> None:
    screen.line(
        f"{Path(diagnosis.checkpoint).name} {_verdict(diagnosis)}", "bold green" if diagnosis.works else "bold red"
    )
    fields = [("success_rate", f"{estimate_text(diagnosis.success_rate, True)}, of {diagnosis.episodes:,} episodes")]
    if diagnosis.lin_vel_error:
        still = f"standing still would give {diagnosis.commanded_speed:.2f}"
        fields.append(("lin_vel_error", f"{estimate_text(diagnosis.lin_vel_error)} m/s, where {still}"))
        fields.append(("ang_vel_error", f"{estimate_text(diagnosis.ang_vel_error)} rad/s"))
    if diagnosis.one_step_error is not None:
        fields.append(("one-step error", f"{diagnosis.one_step_error:.2g} rad/s in the joints, on the bundle's trace"))
    screen.fields([*fields, ("test", contract_text(diagnosis.contract))])
    if not diagnosis.explicit_pd.stable:
        screen.heading(
            f"A PD loop of your own would be unstable at a timestep of {units.duration(diagnosis.explicit_pd.timestep)}"
        )
        screen.line(_explicit_pd(diagnosis.explicit_pd))
    if not diagnosis.works:
        _show_repairs(screen, diagnosis)
    if diagnosis.differences:
        screen.heading("Differences from the bundle" + (", with which it works" if diagnosis.works else ""))
        for difference in diagnosis.differences:
            error = (
                ""
                if difference.one_step_error is None
                else f" (one-step error without: {difference.one_step_error:.2g})"
            )
            screen.line(f"  {difference.kind}: {difference.message}{error}")
    screen.line()
    screen.fields((label, path) for label, path in (("Video", diagnosis.video), ("Result", diagnosis.result)) if path)


def _verdict(diagnosis: Sim2Sim) -> str:
    if diagnosis.works:
        return "works in plain MuJoCo"
    if diagnosis.stays_up:
        return "fails in plain MuJoCo: the robot stays up, but does not follow its commands"
    return f"fails in plain MuJoCo: an episode lasts {diagnosis.seconds:.1f} s on average"


def _explicit_pd(loop: ExplicitPd) -> str:
    text = f"  Timestep x damping / inertia reaches {loop.factor:.3g}, and must stay under {STABLE_BELOW:g}."
    if loop.trial:
        text += f" With physics.pd=explicit, {units.percent(loop.trial.success_rate.value)} of the episodes succeed."
    armature = f"Give the joints an armature of {loop.armature:g}, or use" if loop.armature else "Use"
    return f"{text}\n  {armature} position actuators with the integrator implicitfast."


def _show_repairs(screen: Screen, diagnosis: Sim2Sim) -> None:
    tried = units.count(diagnosis.tried, "repair")
    if not diagnosis.repairs:
        screen.heading(f"Nothing restores it, of {tried} tried")
        if diagnosis.reference is None:
            screen.line(
                "  With the policy's bundle as --checkpoint, it would compare your files with those of training."
            )
        if diagnosis.partial_repairs:
            screen.line(
                "  With these the robot stays up but follows its commands badly, so they only hide the mistake:"
            )
            _table(screen, diagnosis.partial_repairs)
        return
    best = diagnosis.repairs[0]
    screen.heading(f"This restores it: {best.change}")
    _table(screen, diagnosis.repairs)
    screen.line(
        f"  Each was scored on {best.episodes:,} new episodes, of {tried} tried. A repair may only offset the mistake."
    )
    repaired = replace(diagnosis.spec, overrides=[*diagnosis.spec.overrides, *best.overrides])
    command = shlex.join(["stepgauge", "eval", "--checkpoint", diagnosis.checkpoint, *repaired.to_argv()])
    if len(command) <= _LONGEST_COMMAND:
        screen.line(f"  To score it so: {command}")
    else:
        screen.line("  --json gives each repair's `overrides`, with which `eval` scores it.")


def _table(screen: Screen, repairs: Sequence[Repair]) -> None:
    screen.table(
        ["Kind", "Change", ">success_rate", ">lin_vel_error", "Interval"],
        (
            (
                repair.kind,
                repair.change,
                estimate_parts(repair.success_rate, True)[0],
                *estimate_parts(repair.lin_vel_error),
            )
            for repair in repairs
        ),
    )
