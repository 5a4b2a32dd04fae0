"""What an `MjModel` says about a robot's actuated joints. mjlab and the built-in tasks both read it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np

from stepgauge.sims.robot import Unavailable, torque_unit

ONE_DOF = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


class ActuatedJoints:
    """The hinges and sliders that some actuators drive directly.

    Attributes:
        names: Without any prefix such as "robot/". A joint that has none goes by its index, as "joint_3".
        ids, positions, dofs: Each one's index among the joints, in `qpos` and in `qvel`.
        of_actuator: For each actuator that drives one of them, that joint's index among the joints.
        ranges: (J, 2), infinite where a joint has no limits.
        torque_limits: (J,), infinite where nothing bounds the torque.
    """

    def __init__(self, model: Any, actuators: Iterable[int]) -> None:
        limits: dict[int, float] = {}
        self.of_actuator: dict[int, int] = {}
        for actuator in actuators:
            joint = int(model.actuator_trnid[actuator, 0])
            if model.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_JOINT and model.jnt_type[joint] in ONE_DOF:
                limits[joint] = limits.get(joint, 0.0) + torque_limit(model, actuator)
                self.of_actuator[actuator] = joint
        if not limits:
            raise Unavailable("no actuator of the robot drives a joint directly")
        self.ids = ids = sorted(limits)
        self.names = [model.joint(joint).name.rpartition("/")[2] or f"joint_{joint}" for joint in ids]
        self.positions, self.dofs = model.jnt_qposadr[ids].astype(np.int64), model.jnt_dofadr[ids].astype(np.int64)
        self.ranges = np.where(model.jnt_limited[ids, None], model.jnt_range[ids], [-np.inf, np.inf])
        of_joint = np.where(model.jnt_actfrclimited[ids], np.abs(model.jnt_actfrcrange[ids]).max(axis=1), np.inf)
        self.torque_limits = np.minimum([limits[joint] for joint in ids], of_joint)
        self.unit = torque_unit(model.jnt_type[ids] == mujoco.mjtJoint.mjJNT_SLIDE)


def servo_actuators(model: Any, actuators: Iterable[int]) -> list[int]:
    """Those whose force is a gain times the target, less a stiffness and a damping: position and velocity servos."""
    return [
        one
        for one in actuators
        if model.actuator_gaintype[one] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[one] == mujoco.mjtBias.mjBIAS_AFFINE
    ]


def can_touch(model: Any) -> bool:
    """Whether friction can matter: contacts are on, and some body is free to rest on another."""
    off = mujoco.mjtDisableBit.mjDSBL_CONTACT.value | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
    return not model.opt.disableflags & off and mujoco.mjtJoint.mjJNT_FREE.value in model.jnt_type


def torque_limit(model: Any, actuator: int) -> float:
    force = np.abs(model.actuator_forcerange[actuator]).max() if model.actuator_forcelimited[actuator] else np.inf
    return float(min(force, force_at_full_control(model, actuator)) * abs(model.actuator_gear[actuator, 0]))


def force_at_full_control(model: Any, actuator: int) -> float:
    """The most force that the range of a motor's control allows. Infinite for a servo, or without such a range."""
    is_motor = model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
    if is_motor and model.actuator_ctrllimited[actuator]:
        return float(np.abs(model.actuator_ctrlrange[actuator] * model.actuator_gainprm[actuator, 0]).max())
    return np.inf
