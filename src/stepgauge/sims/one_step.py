"""How well a MuJoCo model predicts a trace, one control step at a time.

Balancing or walking in a model proves little, since a policy survives many wrong models. This shows them.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

import mujoco
import numpy as np

from stepgauge.deploy.manifest import Manifest
from stepgauge.deploy.pipeline import Columns, Floats, rotate, steps_since_reset
from stepgauge.sims.robot import Unavailable

_BASE = ("base_pos", "base_quat", "base_lin_vel", "base_ang_vel")
_BLOWN_UP, _DIVERGED_SPEED = mujoco.mjtWarning.mjWARN_BADQACC.value, 1e4


def one_step_errors(
    model: mujoco.MjModel, manifest: Manifest, trace: Columns, prefix: str | None = None, implicit: bool = True
) -> Floats:
    """For each step of a trace, the RMS error of the joint velocities that a model predicts for the next, in rad/s.

    The model is put in the step's state, and its joints follow the step's `joint_targets` for `control_dt` under the
    manifest's PD law and effort limits. The model's own actuators are switched off, and its own timestep is used. Take
    the median, since a trace holds pushes. A step in which the model diverges has an infinite error.

    Args:
        model: It is left as it is.
        prefix: What stands before the manifest's joint names in the model. By default that of the bundle's own model.
        implicit: Whether the law's damping is integrated implicitly, as that of a position actuator is whose
            effort is limited at the joint. An explicit law sets its torque once in each `physics_dt`.

    Raises:
        Unavailable: The manifest does not say what drives the joints, or the model lacks one of them.
    """
    if prefix is None:
        prefix = manifest.model["prefix"] if manifest.model else ""
    if not manifest.control_dt or len(manifest.joint_names) != manifest.num_actions:
        raise Unavailable("the actions are not described")
    plant = _Plant(model, manifest, prefix, implicit)
    rows = np.flatnonzero(steps_since_reset(trace)[1:])
    predicted = [plant.next_velocities({name: column[row] for name, column in trace.items()}) for row in rows]
    gaps = np.reshape(predicted, (len(rows), len(manifest.robot.joint_names))) - trace["joint_vel"][rows + 1]
    errors: Floats = np.sqrt(np.square(gaps).mean(axis=1))
    return errors


def velocity_changes(trace: Columns) -> Floats:
    """What `one_step_errors` would be for a model in which no joint's velocity ever changed."""
    changes = np.diff(trace["joint_vel"], axis=0)[steps_since_reset(trace)[1:] > 0]
    sizes: Floats = np.sqrt(np.square(changes).mean(axis=1))
    return sizes


class _Plant:
    """A copy of a model whose joints are driven as a manifest says."""

    def __init__(self, model: mujoco.MjModel, manifest: Manifest, prefix: str, implicit: bool) -> None:
        robot = manifest.robot
        self._model = model = copy.copy(model)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION.value
        self._data = mujoco.MjData(model)
        self._substeps = max(1, round((manifest.control_dt or 0) / model.opt.timestep))
        self._steps_per_torque = 1 if implicit else max(1, round((manifest.physics_dt or 0) / model.opt.timestep))
        joints = _joint_ids(model, [prefix + name for name in robot.joint_names])
        self._positions, self._dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self._driven = np.array([robot.joint_names.index(name) for name in manifest.joint_names])
        self._controls = np.array(manifest.controls)

        gains = np.array([robot.stiffness, robot.damping], dtype=float)
        gains[:, self._driven] = np.array([manifest.stiffness, manifest.damping], dtype=float)
        if np.isnan(gains).any():
            raise Unavailable("some of the robot's actuators follow no PD law")
        self._stiffness, self._damping = gains
        self._limits = np.array([np.inf if limit is None else limit for limit in robot.effort_limit])
        self._held = np.array(robot.held_joint_pos, dtype=float)
        self._held = np.where(np.isnan(self._held), robot.default_joint_pos, self._held)
        self._implicit = self._damping * implicit
        model.dof_damping[self._dofs] += self._implicit

        base = model.body_rootid[model.jnt_bodyid[joints[0]]]
        first = model.body_jntadr[base]
        is_floating = first >= 0 and model.jnt_type[first] == mujoco.mjtJoint.mjJNT_FREE.value
        self._base = (model.jnt_qposadr[first], model.jnt_dofadr[first]) if is_floating else None
        self._lever = model.body_ipos[base] * (robot.velocity_at == "center_of_mass")

    def next_velocities(self, row: Columns) -> Floats:
        """The joints' velocities one control step after a row of a trace."""
        model, data, dofs = self._model, self._data, self._dofs
        self._set_state(row)
        wanted = {"position": self._held.copy()}
        wanted |= {control: np.zeros(len(dofs)) for control in ("velocity", "effort", "relative_position")}
        for control, targets in wanted.items():
            targets[self._driven[self._controls == control]] = row["joint_targets"][self._controls == control]
        is_relative = np.isin(np.arange(len(dofs)), self._driven[self._controls == "relative_position"])
        for substep in range(self._substeps):
            if substep % self._steps_per_torque == 0:
                position, speed = data.qpos[self._positions], data.qvel[dofs]
                lag = np.where(is_relative, wanted["relative_position"], wanted["position"] - position)
                torque = wanted["effort"] + self._stiffness * lag + self._damping * (wanted["velocity"] - speed)
                # The joint's damping takes away what is added here, and the integrator knows how that depends on speed.
                data.qfrc_applied[dofs] = torque.clip(-self._limits, self._limits) + self._implicit * speed
            mujoco.mj_step(model, data)
            # MuJoCo restarts a model that has blown up, and writes a log file. Most are seen here before that.
            if data.warning[_BLOWN_UP].number or np.abs(data.qvel).max() > _DIVERGED_SPEED:
                return np.full(len(dofs), np.inf)
        velocities: Floats = data.qvel[dofs]
        return velocities

    def _set_state(self, row: Columns) -> None:
        data = self._data
        mujoco.mj_resetData(self._model, data)
        data.qpos[self._positions], data.qvel[self._dofs] = row["joint_pos"], row["joint_vel"]
        if self._base is None:
            return
        if any(name not in row for name in _BASE):
            raise Unavailable("the trace does not hold the state of the base")
        (position, dof), (place, turn, velocity, spin) = self._base, (row[name] for name in _BASE)
        data.qpos[position : position + 7] = [*place, *turn]
        data.qvel[dof : dof + 6] = [*rotate(turn, velocity - np.cross(spin, self._lever)), *spin]


def _joint_ids(model: mujoco.MjModel, names: Sequence[str]) -> list[int]:
    ids = [mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name) for name in names]
    if -1 in ids:
        raise Unavailable(f"the model has no joint {names[ids.index(-1)]}")
    return ids
