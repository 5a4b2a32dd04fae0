"""The tables by command, by joint and by foot, and the line on the worst joint, for every view to share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepgauge.base import units
from stepgauge.report.estimates import estimate_parts, estimate_text
from stepgauge.results.commands import AXES, AXIS_UNITS
from stepgauge.results.joints_and_feet import FootScore, JointScore, SideDifference, worst_joint
from stepgauge.results.tracking import CommandScore
from stepgauge.stats.intervals import Estimate

_SMALLEST_SHARE = 0.001
_SPEED_UNITS = {"N m": "rad/s", "N": "m/s", "N m or N": "rad/s or m/s"}


class TextTable(NamedTuple):
    """Cells that are ready to be shown. A column whose title starts with ">" is aligned right."""

    columns: list[str]
    rows: list[list[str]]


def command_table(scores: Sequence[CommandScore]) -> TextTable:
    """A row for each command, with the velocity that was achieved along each axis."""
    rate = "Success" if any(score.success_rate for score in scores) else "Survival"
    columns = ["Command", ">Episodes", f">{rate}", *(f">{axis} ({AXIS_UNITS[axis]})" for axis in AXES)]
    rows = [
        [
            str(score.command),
            f"{score.episodes:,}",
            estimate_parts(score.success_rate or score.survival_rate, is_rate=True)[0],
            *(_velocity_text(score.achieved[axis]) for axis in AXES),
        ]
        for score in scores
    ]
    return TextTable(columns, rows)


def joint_table(joints: Mapping[str, JointScore], metric_units: Mapping[str, str]) -> TextTable:
    """A row for each joint. `metric_units` is as in `Setup`."""
    unit = _torque_unit(metric_units)
    peak_speed = f">peak_speed ({_SPEED_UNITS.get(unit, _SPEED_UNITS['N m or N'])})"
    columns = ["Joint", f">torque_rms ({unit})", ">torque_saturation", ">limit_violation", peak_speed]
    rows = [
        [
            name,
            estimate_text(joint.torque_rms),
            _share_text(joint.torque_saturation),
            _share_text(joint.limit_violation),
            estimate_text(joint.peak_speed),
        ]
        for name, joint in joints.items()
    ]
    return TextTable(columns, rows)


def foot_table(feet: Mapping[str, FootScore]) -> TextTable:
    """A row for each foot."""
    rows = [
        [name, *map(estimate_text, (foot.duty_factor, foot.step_frequency, foot.slip))] for name, foot in feet.items()
    ]
    return TextTable(["Foot", ">duty_factor", ">step_frequency (Hz)", ">slip (m/s)"], rows)


def side_table(differences: Sequence[SideDifference]) -> TextTable:
    """A row for each pair of joints or feet."""
    rows = [[pair.left, pair.right, pair.figure, estimate_text(pair.difference, signed=True)] for pair in differences]
    return TextTable(["Left", "Right", "In", ">(left - right) / (left + right)"], rows)


def worst_joint_text(joints: Mapping[str, JointScore], metric_units: Mapping[str, str]) -> str | None:
    """The worst joint and what makes it so. None if no joint was measured."""
    if (name := worst_joint(joints)) is None:
        return None
    joint = joints[name]
    shares = {"at its torque limit": joint.torque_saturation, "outside its soft limits": joint.limit_violation}
    faults = [
        f"{where} {_percent(share.value)} of the time" for where, share in shares.items() if share and share.value
    ]
    if faults:
        return f"{name}, {' and '.join(faults)}"
    is_limited = any(other.torque_saturation or other.limit_violation for other in joints.values())
    torque = f"{estimate_parts(joint.torque_rms)[0]} {_torque_unit(metric_units)} RMS"
    return f"{'none reaches' if is_limited else 'none has'} a limit, and {name} works hardest, at {torque}"


def _torque_unit(metric_units: Mapping[str, str]) -> str:
    return metric_units.get("torque_rms", "N m or N")


def _percent(share: float) -> str:
    return units.percent(share) if share >= _SMALLEST_SHARE else "under 0.1%"


def _share_text(share: Estimate | None) -> str:
    """The interval of a mean can reach past the ends of a fraction."""
    if share is None or share.value == 0:
        return "never" if share else units.MISSING
    if share.value < _SMALLEST_SHARE:
        return _percent(share.value)
    return estimate_text(Estimate(share.value, max(share.low, 0.0), min(share.high, 1.0)), is_rate=True)


def _velocity_text(velocity: Estimate | None) -> str:
    """To two decimals, so that a column of them can be compared at a glance, with the wider half of the interval."""
    if velocity is None:
        return units.MISSING
    text, error = (
        f"{round(velocity.value, 2) + 0.0:+.2f}",
        max(velocity.high - velocity.value, velocity.value - velocity.low),
    )
    return f"{text} +/- {error:.2f}" if error < float("inf") else text
