"""A task whose action sets the controls of an `MjModel`, described to a controller."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from stepgauge.deploy.manifest import ActionTerm, Bounds, RobotJoints
from stepgauge.deploy.pipeline import Floats, rotate
from stepgauge.protocols import Array, Env
from stepgauge.sims.handover import Drive, DrivenJoint, Handover, finite
from stepgauge.sims.mujoco_joints import ONE_DOF, torque_limit


class MujocoHandover(Handover, ABC):
    """Targets are in the joint's own units, so a motor's gear is part of the action's scale."""

    def __init__(self, env: Env, model: Any) -> None:
        super().__init__(env)
        self.model, self.physics_dt = model, float(model.opt.timestep)
        self._ids = [joint for joint in range(model.njnt) if model.jnt_type[joint] in ONE_DOF]
        self.joint_names = [model.joint(joint).name or f"joint_{joint}" for joint in self._ids]
        self._kinds = [_control(model, actuator) for actuator in range(model.nu)]
        gears = model.actuator_gear[:, 0]
        is_motor = np.array(self._kinds) == "effort"
        self._to_target = np.where(is_motor, gears * model.actuator_gainprm[:, 0], 1 / np.where(gears, gears, 1))

    @abstractmethod
    def _field(self, name: str) -> Floats:
        """(N, ...) of `qpos`, `qvel` or `ctrl`."""

    def _action_to_control(self) -> tuple[Floats, Sequence[Sequence[float]], float]:
        """Each action's factor and bounds, and the fraction of the last control that stays."""
        return np.ones(self.model.nu), [(-np.inf, np.inf)] * self.model.nu, 0.0

    def robot(self) -> RobotJoints:
        stiffness, damping, limit = map(finite, joint_servos(self.model, self._ids))
        pose = self.model.qpos0[self.model.jnt_qposadr[self._ids]].tolist()
        ranges = joint_ranges(self.model, self._ids)
        return RobotJoints(self.joint_names, pose, stiffness, damping, limit, [None] * len(pose), joint_limits=ranges)

    def actions(self) -> list[Drive]:
        model = self.model
        if len(set(self._kinds)) != 1 or not self._kinds[0] or model.nu != self.env.action_space.size:
            return super().actions()
        factors, bounds, smoothing = self._action_to_control()
        ranges = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf])
        joints = [
            DrivenJoint(
                self.joint_names[self._ids.index(model.actuator_trnid[at, 0])],
                float(factors[at] * self._to_target[at]),
                action_clip=finite(bounds[at]),
                target_clip=finite(np.sort(ranges[at] * self._to_target[at])),
                smoothing=smoothing,
            )
            for at in range(model.nu)
        ]
        return [(ActionTerm("actions", model.nu, self._kinds[0]), joints)]

    def state(self) -> Mapping[str, Array]:
        model, qpos, qvel = self.model, self._field("qpos"), self._field("qvel")
        state = {"joint_pos": qpos[:, model.jnt_qposadr[self._ids]], "joint_vel": qvel[:, model.jnt_dofadr[self._ids]]}
        if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE.value:
            return state
        turn = qpos[:, 3:7]
        own_velocity = rotate(turn / np.linalg.norm(turn, axis=1, keepdims=True), qvel[:, :3], inverse=True)
        base = {"base_pos": qpos[:, :3], "base_quat": turn, "base_lin_vel": own_velocity, "base_ang_vel": qvel[:, 3:6]}
        return state | base

    def targets(self, term: ActionTerm) -> Array:
        controls, model = self._field("ctrl"), self.model
        return (
            np.where(model.actuator_ctrllimited, controls.clip(*model.actuator_ctrlrange.T), controls) * self._to_target
        )


def joint_ranges(model: Any, joints: Sequence[int]) -> list[Bounds]:
    """Each joint's lower and upper limit."""
    return [model.jnt_range[joint].tolist() if model.jnt_limited[joint] else [None, None] for joint in joints]


def joint_servos(model: Any, joints: Sequence[int]) -> Floats:
    """The (3, joints) stiffness, damping and effort limit that actuators give joints. NaN gains are of no PD law."""
    found, driven = np.zeros((3, model.njnt)), np.zeros(model.njnt, dtype=bool)
    for actuator in np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value).tolist():
        joint, gear = model.actuator_trnid[actuator, 0], model.actuator_gear[actuator, 0]
        control = _control(model, actuator)
        gains = 0.0 if control == "effort" else -model.actuator_biasprm[actuator, 1:3] * gear**2
        found[:2, joint] += gains if control else np.nan
        found[2, joint] += torque_limit(model, actuator)
        driven[joint] = True
    of_joint = np.where(model.jnt_actfrclimited, np.abs(model.jnt_actfrcrange).max(axis=1), np.inf)
    found[2] = np.where(driven, np.minimum(found[2], of_joint), np.inf)
    return found[:, joints]


def _control(model: Any, actuator: int) -> str:
    """What an actuator's control is a target for. Empty unless it is a plain motor or servo on a hinge or a slider."""
    is_plain = (
        model.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_JOINT.value
        and model.jnt_type[model.actuator_trnid[actuator, 0]] in ONE_DOF
        and model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED.value
        and model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_NONE.value
    )
    if not is_plain:
        return ""
    if model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE.value:
        return "effort"
    gain, (constant, position, velocity) = model.actuator_gainprm[actuator, 0], model.actuator_biasprm[actuator, :3]
    return (
        ""
        if constant
        else "position"
        if gain == -position
        else "velocity"
        if (position, gain) == (0, -velocity)
        else ""
    )
