"""Whether a log's state is plausible under its names. The other checks take it to be true.

Only gross mistakes show here. A joint follows its target whichever motor it is wired to, so a controller that reads,
drives and logs its joints in one wrong order can look just like a right one.
"""

from __future__ import annotations

import numpy as np

from stepgauge.deploy.findings import Mistake, Verification, listed
from stepgauge.deploy.fitting import sign_mistake
from stepgauge.deploy.manifest import limits
from stepgauge.deploy.pipeline import Floats, rotate
from stepgauge.deploy.recording import Recording

_BEYOND_LIMIT = 0.2
"""In radians. Limits are soft in simulation, and correct runs pass them by 0.06."""
_FAR, _NEAR = 0.4, 0.2
"""How far, in radians, a joint's usual position must be from where it is expected, and how near to count as there."""
_WIRING = (
    "The wiring: a controller that reads, drives and logs its joints in one wrong order or with one wrong sign agrees "
    "with itself. {} Move each joint by hand, and see which column changes and which way."
)


def check_state(recording: Recording, found: Verification) -> None:
    """Compare the logged state with the default pose, the joints' limits and the reference trace."""
    if recording.on_reference:
        return
    earlier = found.findings
    if "base_quat" in recording.signals and all(finding.kind != "quaternion_order" for finding in earlier):
        _check_orientation(recording, found)
    if not recording.manifest.robot.joint_names:
        return
    if "joint_pos" not in recording.signals:
        found.unchecked.append(_WIRING.format("The log has no joint_pos in which that could show."))
        return
    if "joint_pos" in recording.in_degrees and "joint_targets" in recording.signals:
        has_positions = "position" in recording.manifest.controls
        if has_positions and "joint_targets" not in recording.in_degrees and "joint_pos" not in recording.log.units:
            found.add("target", "the log", Mistake("units", "joint_pos is in degrees, and joint_targets in radians"))
    if any(finding.stage != "config" for finding in earlier):  # Any mistake explains a strange pose.
        found.unchecked.append(_WIRING.format("Its pose cannot be judged until the findings are mended."))
        return
    _check_joints(recording, found)


def _check_joints(recording: Recording, found: Verification) -> None:
    manifest, robot = recording.manifest, recording.manifest.robot
    positions = recording.read_steps("joint_pos", recording.sample(5000)).values
    positions = positions[np.isfinite(positions).any(axis=1)]
    joints = np.flatnonzero(np.isfinite(positions).all(axis=0))
    if not len(positions) or not len(joints):
        return
    names, positions = [robot.joint_names[at] for at in joints], positions[:, joints]
    reference, default = recording.bundle.reference["joint_pos"][:, joints], np.array(robot.default_joint_pos)[joints]
    lower, upper = (ends[joints] for ends in limits(robot.joint_limits or [[None, None]] * len(robot.joint_names)))
    # A wheel, a cart or a pole has no usual position.
    placed = [
        name for name, control in zip(manifest.joint_names, manifest.controls, strict=True) if control == "position"
    ]
    is_placed = np.isin(names, placed)
    usual = np.sort([default, np.median(reference, axis=0)], axis=0)
    seen = np.minimum(default, reference.min(axis=0)), np.maximum(default, reference.max(axis=0))
    lower, upper = np.minimum(lower, seen[0]), np.maximum(upper, seen[1])

    def distance(spread: Floats) -> Floats:
        """How far positions with these (3, ...) low, middle and high values are from fitting each joint."""
        beyond = np.maximum(_outside(spread[0], lower, upper), _outside(spread[2], lower, upper))
        return np.maximum(is_placed * _outside(spread[1], *usual), beyond * _FAR / _BEYOND_LIMIT)

    spread = np.quantile(positions, [0.05, 0.5, 0.95], axis=0)
    is_beyond = (spread[0] < lower - _BEYOND_LIMIT) | (spread[2] > upper + _BEYOND_LIMIT)
    is_apart = ((spread[0] > usual[1]) | (spread[2] < usual[0])) & (_outside(spread[1], *seen) > 0)
    off, flipped = distance(spread), distance(-spread[::-1])
    is_odd = is_beyond | (is_placed & is_apart & (off > _FAR))
    against = ["the default pose", *(["the limits"] if robot.joint_limits else []), "the reference trace"]
    if is_placed.any() or robot.joint_limits:
        found.checked.append(f"That the joints' positions are plausible, against {listed(against)}.")
    found.unchecked.append(
        _WIRING.format("Its positions show that only for joints whose default poses or limits are far apart.")
    )
    if not is_odd.any():
        return
    odd = np.flatnonzero(is_odd).tolist()
    sources, remaining = _best_order(distance(spread[:, :, None]))
    if (flipped[odd] < _NEAR).all() and (is_beyond | (off > 2 * _FAR))[odd].all():
        found.add("observation", "the logged joint_pos", sign_mistake(names, odd))
    elif len(odd) > 1 and remaining.max() < _NEAR and np.linalg.norm(remaining) < np.linalg.norm(off) / 3:
        alike = listed([f"{names[at]} stays where {names[sources[at]]} should" for at in odd])
        cause = f"the pose is up to {off[odd].max():.2g} rad off, and fits the joints in another order: {alike}"
        found.add("observation", "the logged joint_pos", Mistake("joint_order", cause))
    elif is_beyond.any():
        beyond = listed([names[at] for at in np.flatnonzero(is_beyond)])
        found.not_understood.append(f"joint_pos: it is over {_BEYOND_LIMIT} beyond the limits of {beyond}.")
    elif strange := [names[at] for at in odd if _outside(positions[:, at], seen[0][at], seen[1][at]).min() > _FAR]:
        found.not_understood.append(
            f"joint_pos: it is never within {_FAR} rad of the default pose or the reference for {listed(strange)}."
        )
    else:
        found.warnings.append(
            f"The logged {listed([names[at] for at in odd])} stay over {_FAR} rad from the default pose and from their "
            "usual positions in the reference trace. Check their wiring, unless the robot did crouch, reach or fall."
        )


def _outside(values: Floats, lower: Floats, upper: Floats) -> Floats:
    return np.maximum(0, np.maximum(lower - values, values - upper))


def _best_order(distances: Floats) -> tuple[list[int], Floats]:
    """The joint that each logged column fits best, given (columns, joints) distances, and the distances that remain."""
    from scipy.optimize import linear_sum_assignment

    columns, joints = linear_sum_assignment(distances**2 - 1e-3 * np.eye(len(distances)))
    return joints.tolist(), distances[columns, joints]


def _check_orientation(recording: Recording, found: Verification) -> None:
    """A base that keeps one side up in the reference trace must have that side up at some time in the log."""
    logged = recording.read_steps("base_quat", recording.sample(5000)).values
    logged = logged[np.isfinite(logged).all(axis=1)]
    if not len(logged):
        return
    if abs((length := np.median(np.linalg.norm(logged, axis=1))) - 1) > 0.05:
        found.not_understood.append(f"base_quat: its length is {length:.2g}, so it is not a unit quaternion.")
        return
    down, usual = (
        rotate(quaternions, np.array([0.0, 0, -1]), inverse=True)
        for quaternions in (logged, recording.bundle.reference["base_quat"])
    )
    tilt = np.degrees(np.arccos(np.clip((down @ usual[:: len(usual) // 200 + 1].T).max(), -1, 1)))
    if tilt > 135:
        cause = "the base is upside down throughout, so the IMU's own frame is taken for the base's"
        found.add("observation", "the logged base_quat", Mistake("imu_mounting", cause))
    elif tilt > 45:
        found.not_understood.append(
            f"base_quat: the base is always {tilt:.0f}° or more from how it lies in the reference trace. "
            "Check the IMU's mounting, and that the order is w, x, y, z."
        )
