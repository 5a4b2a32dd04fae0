"""The answer of `sim2sim` in words and a table, for every view to share."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stepgauge.base import units
from stepgauge.report.estimates import contract_text, estimate_parts, estimate_text
from stepgauge.report.robot_tables import TextTable
from stepgauge.results.sim2sim import STABLE_BELOW, ExplicitPd, Repair, Sim2Sim

_LONGEST_COMMAND = 600


class Part(NamedTuple):
    """A heading, and what stands under it in this order."""

    heading: str
    table: TextTable | None
    sentences: list[str]
    command: str = ""


def verdict_text(diagnosis: Sim2Sim) -> str:
    name = Path(diagnosis.checkpoint).name
    if diagnosis.works:
        return f"{name} works in plain MuJoCo"
    if not diagnosis.stays_up:
        return f"{name} fails in plain MuJoCo: an episode lasts {diagnosis.seconds:.1f} s on average"
    fault = "does not follow its commands" if diagnosis.turns else "does not turn as it is told"
    return f"{name} fails in plain MuJoCo: the robot stays up, but {fault}"


def trial_facts(diagnosis: Sim2Sim) -> list[tuple[str, str]]:
    facts = [("success_rate", f"{estimate_text(diagnosis.success_rate, True)}, of {diagnosis.episodes:,} episodes")]
    if diagnosis.lin_vel_error:
        still = f"standing still would give {diagnosis.commanded_speed:.2f}"
        facts.append(("lin_vel_error", f"{estimate_text(diagnosis.lin_vel_error)} m/s, where {still}"))
        gain = "" if diagnosis.yaw_gain is None else f", turning at {diagnosis.yaw_gain:.2f} of the commanded rate"
        facts.append(("ang_vel_error", f"{estimate_text(diagnosis.ang_vel_error)} rad/s{gain}"))
    if diagnosis.one_step_error is not None:
        facts.append(("one-step error", f"{diagnosis.one_step_error:.2g} rad/s in the joints, on the bundle's trace"))
    return [*facts, ("test", contract_text(diagnosis.contract))]


def parts_of(diagnosis: Sim2Sim) -> list[Part]:
    """What follows the verdict and its figures."""
    parts = [] if diagnosis.explicit_pd.stable else [_explicit_pd(diagnosis.explicit_pd)]
    if (flat := diagnosis.on_flat_ground) and flat.works:
        error = f", with a lin_vel_error of {estimate_text(flat.lin_vel_error)} m/s" if flat.lin_vel_error else ""
        outcome = (
            f"With model.flat_ground=true, {units.percent(flat.success_rate.value)} of the episodes succeed{error}."
        )
        parts.append(Part("It works without the scene's terrain", None, [outcome, "So no repair was tried."]))
    elif not diagnosis.works:
        parts.append(_repairs(diagnosis))
    if diagnosis.differences:
        lines = []
        for difference in diagnosis.differences:
            lines.append(f"{difference.kind}: {difference.message}")
            if difference.one_step_error is not None:
                lines[-1] += f" (one-step error without: {difference.one_step_error:.2g})"
        parts.append(
            Part(f"Differences from the bundle{', with which it works' if diagnosis.works else ''}", None, lines)
        )
    return parts


def _explicit_pd(loop: ExplicitPd) -> Part:
    figures = f"Timestep x damping / inertia reaches {loop.factor:.3g}, and must stay under {STABLE_BELOW:g}."
    if loop.trial:
        figures += f" With physics.pd=explicit, {units.percent(loop.trial.success_rate.value)} of the episodes succeed."
    start = f"Give the joints an armature of {loop.armature:g}, or use" if loop.armature else "Use"
    heading = f"A PD loop of your own would be unstable at a timestep of {1000 * loop.timestep:g} ms"
    return Part(heading, None, [figures, f"{start} position actuators with the integrator implicitfast."])


def _repairs(diagnosis: Sim2Sim) -> Part:
    tried = f"of {units.count(diagnosis.tried, 'repair')} tried" + (
        " on flat ground" if diagnosis.on_flat_ground else ""
    )
    if not diagnosis.repairs:
        sentences = []
        if diagnosis.partial_repairs:
            sentences.append(
                "With these the robot stays up but follows its commands badly, so they only hide the mistake."
            )
        if diagnosis.reference is None:
            sentences.append(
                "With the policy's bundle as --checkpoint, it would compare your files with those of training."
            )
        table = _table(diagnosis.partial_repairs) if diagnosis.partial_repairs else None
        return Part(f"Nothing restores it, {tried}", table, sentences)
    best = diagnosis.repairs[0]
    sentences = [f"Each was scored on {best.episodes:,} new episodes, {tried}. A repair may only offset the mistake."]
    repaired = replace(diagnosis.spec, overrides=[*diagnosis.spec.overrides, *best.overrides])
    command = shlex.join(["stepgauge", "eval", "--checkpoint", diagnosis.checkpoint, *repaired.to_argv()])
    if len(command) > _LONGEST_COMMAND:
        command = ""
        sentences.append("--json gives each repair's `overrides`, with which `eval` scores it.")
    return Part(f"This restores it: {best.change}", _table(diagnosis.repairs), sentences, command)


def _table(repairs: list[Repair]) -> TextTable:
    rows = [
        [repair.kind, repair.change, estimate_parts(repair.success_rate, True)[0], estimate_text(repair.lin_vel_error)]
        for repair in repairs
    ]
    return TextTable(["Kind", "Change", ">success_rate", ">lin_vel_error (m/s)"], rows)
