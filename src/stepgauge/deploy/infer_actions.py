"""Working out undescribed action terms from a trace that holds the targets of all the robot's joints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.copies import Copy, fit_copy, in_line_with, roundest, telling_rows, varies
from stepgauge.deploy.manifest import UNDESCRIBED, ActionTerm, Bounds, Drive, DrivenJoint, RobotJoints
from stepgauge.deploy.pipeline import ALL_TARGETS, Columns, Floats
from stepgauge.deploy.reproduction import TOLERANCE

_Driven = tuple[str, DrivenJoint]
"""A kind of control, and the joint that is under it."""


def infer_actions(drives: Sequence[Drive], robot: RobotJoints, trace: Columns) -> list[Drive]:
    """The action terms, with the undescribed ones worked out as far as a trace shows them.

    A column of the action is described if exactly one target follows it, and that joint is asked for nothing else. A
    term is split where its kind of control changes. The result fits this trace: keep only what reproduces another.
    """
    if any(column not in trace for column in ALL_TARGETS.values()):
        return list(drives)
    followers: dict[int, list[_Driven]] = {}
    for control, column in ALL_TARGETS.items():
        for at in range(len(robot.joint_names)):
            explanations = list(_explanations(control, at, robot, trace)) if varies(trace[column][:, at]) else []
            for action, joint in explanations:
                is_clear = len(explanations) == 1 and _has_no_other_target(control, at, robot, trace)
                followers.setdefault(action, []).append((control if is_clear else UNDESCRIBED, joint))
    inferred, first = list[Drive](), 0
    for term, joints in drives:
        columns = [followers.get(action, []) for action in range(first, first + term.size)]
        inferred += _split(term, columns) if term.control == UNDESCRIBED else [(term, joints)]
        first += term.size
    return inferred


def _split(term: ActionTerm, followers: Sequence[Sequence[_Driven]]) -> list[Drive]:
    runs = [
        (control, list(run))
        for control, run in groupby(followers, key=lambda driven: driven[0][0] if len(driven) == 1 else UNDESCRIBED)
    ]
    return [
        (
            replace(term, name=f"{term.name}_{number}" if len(runs) > 1 else term.name, size=len(run), control=control),
            [] if control == UNDESCRIBED else [driven[0][1] for driven in run],
        )
        for number, (control, run) in enumerate(runs, start=1)
    ]


def _explanations(control: str, at: int, robot: RobotJoints, trace: Columns) -> Iterator[tuple[int, DrivenJoint]]:
    """Each column of the action from which one joint's target can be made, and how."""
    targets, actions = trace[ALL_TARGETS[control]][:, at], trace["actions"]
    at_rest = trace["joint_pos"][:, at, None] if control == "position" else 0.0
    last = pipeline.previous(targets[:, None], trace, at_rest)[:, 0]
    for action, signal in enumerate(actions.T):
        for smoothing in dict.fromkeys((0.0, _smoothing(targets, last, signal))):
            sharp = (targets - smoothing * last) / (1 - smoothing)
            rows = telling_rows(sharp)
            if not len(rows) or not len(in_line_with(sharp[rows], signal[rows, None])):
                continue
            if copy := fit_copy(sharp, signal):
                yield action, _driven_joint(robot.joint_names[at], copy, smoothing, robot.default_joint_pos[at])
                break


def _smoothing(targets: Floats, last: Floats, signal: Floats) -> float:
    """The fraction of the last target that stays, judged by the smallest actions, which no bound has clipped."""
    rows = np.argsort(np.abs(signal))[: max(8, len(signal) // 10)]
    basis = np.column_stack([last[rows], signal[rows], np.ones(len(rows))])
    fraction = float(np.linalg.lstsq(basis, targets[rows], rcond=None)[0][0])
    return (
        roundest(fraction, lambda number: abs(number - fraction) < TOLERANCE / 10) if 1e-3 < fraction < 0.999 else 0.0
    )


def _driven_joint(name: str, copy: Copy, smoothing: float, default_position: float) -> DrivenJoint:
    """A bound is given to the action if it is a round number there, and otherwise to the target."""
    exact = -copy.offset * copy.scale + 0.0

    def is_near(number: float) -> bool:
        return abs(number - exact) <= TOLERANCE / 20 * max(1.0, abs(exact))

    offset = default_position if exact and is_near(default_position) else roundest(exact, is_near)
    on_action: Bounds = [None, None]
    on_target = list(copy.bounds)
    for end, bound in enumerate(copy.bounds):
        action = None if bound is None else (bound - offset) / copy.scale
        if action is not None and abs(action - round(action)) <= TOLERANCE / 4:
            on_action[end if copy.scale > 0 else 1 - end], on_target[end] = float(round(action)), None
    return DrivenJoint(name, copy.scale, offset, on_action, on_target, smoothing)


def _has_no_other_target(control: str, at: int, robot: RobotJoints, trace: Columns) -> bool:
    """A manifest gives a joint one kind of target, and takes the others to be zero or to have no gain."""
    gains = {"position": robot.stiffness[at], "velocity": robot.damping[at], "effort": 1.0}
    return not any(
        trace[column][:, at].any() for kind, column in ALL_TARGETS.items() if kind != control and gains[kind] != 0
    )
