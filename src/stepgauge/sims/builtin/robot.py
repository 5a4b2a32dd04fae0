"""A built-in task's robot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgauge.protocols import Env
from stepgauge.sims.builtin.env import BuiltinEnv
from stepgauge.sims.mujoco_joints import ActuatedJoints, can_touch, servo_actuators
from stepgauge.sims.robot import FIXED_BASE, NO_CONTACT, PhysicalParameter, PhysicsStepLog, Robot, Unavailable


def open_robot(env: Env) -> Robot:
    return BuiltinRobot(env.raw)


class BuiltinRobot(Robot):
    """The base is the task's `base_body`, which is free or, like the cart, slides along x."""

    def __init__(self, env: BuiltinEnv[Any]) -> None:
        super().__init__()
        self._env, self._model, self._batch = env, env.model, env.batch
        self._joints = ActuatedJoints(env.model, range(env.model.nu))
        self._torques = env.batch.bind("qfrc_actuator")
        self._log = PhysicsStepLog(self, env.config.decimation)
        self._sums = dict(zip(env.reward_names, torch.from_numpy(env.reward_sums), strict=True))
        self._feet = [env.model.body(name).geomadr[0] for name in env.foot_bodies]
        if self._feet:
            self._poses = [env.batch.bind(name) for name in ("geom_xpos", "geom_xmat", "cvel", "subtree_com")]

    def reward_sums(self) -> Mapping[str, Tensor]:
        return self._sums

    def joint_torque(self) -> Tensor:
        return torch.from_numpy(self._torques[:, self._joints.dofs])

    def joint_velocity(self) -> Tensor:
        return torch.from_numpy(self._env.qvel[:, self._joints.dofs])

    def joint_position(self) -> Tensor:
        return torch.from_numpy(self._env.qpos[:, self._joints.positions])

    def ground_velocity(self) -> Tensor:
        if self._base.dofnum[0] != 6:
            raise Unavailable("the robot does not travel")
        return torch.from_numpy(self._env.qvel[:, :2])

    def feet(self) -> tuple[Tensor, Tensor]:
        """A foot is the lower end of its body's capsule, and the floor is the plane z = 0."""
        if not self._feet:
            raise Unavailable("the robot has no feet")
        positions, frames, motions, centres = self._poses
        radius, half_length = self._model.geom_size[self._feet, :2].T
        along = frames[:, self._feet, 2::3] * half_length[:, None]
        tips = positions[:, self._feet] - along * np.sign(along[..., 2:])
        spin, speed = np.split(motions[:, self._model.geom_bodyid[self._feet]], 2, axis=2)
        velocity = speed + np.cross(spin, tips - centres[:, self._base.id, None])
        return torch.from_numpy(velocity[..., :2]), torch.from_numpy(tips[..., 2] <= radius)

    def physics_steps(self) -> tuple[Tensor, Tensor]:
        return self._log.stacked()

    def keep_physics_steps(self, keep: bool) -> None:
        self._env.after_physics_step = self._log.add if keep else None

    def joint_names(self) -> Sequence[str]:
        return self._joints.names

    def foot_names(self) -> Sequence[str]:
        return self._env.foot_bodies

    def torque_unit(self) -> str:
        return self._joints.unit

    def torque_limits(self) -> Tensor:
        return torch.from_numpy(self._joints.torque_limits[None])

    def joint_limits(self) -> Tensor:
        return torch.from_numpy(self._joints.ranges[None])

    def mass(self) -> Tensor:
        return torch.tensor(self._values("body_mass")[:, self._model.body_rootid == self._base.id].sum(axis=1))

    def friction(self) -> Tensor:
        self._require_contacts()
        return torch.tensor(self._values("geom_friction")[:, -1, 0])

    def pusher(self) -> Callable[[Tensor], object]:
        is_free = self._base.dofnum[0] == 6

        def push(velocity: Tensor) -> None:
            change = velocity.numpy()
            if is_free:
                self._env.qvel[:, :2] += change
            else:  # On a rail, all of it goes along the rail.
                self._env.qvel[:, 0] += np.copysign(np.hypot(*change.T), change[:, 0])

        return push

    def contact_friction(self) -> Sequence[PhysicalParameter]:
        self._require_contacts()
        return [self._parameter("geom_friction", slice(None), 0)]

    def base_mass(self) -> PhysicalParameter:
        mass = self._parameter("body_mass", self._base.id)

        def write(values: Tensor, envs: Tensor | None = None) -> None:
            mass.write(values)
            self._batch.set_const(None if envs is None else np.flatnonzero(envs.numpy()))

        return PhysicalParameter(mass.read, write, write)

    def gains(self) -> Sequence[PhysicalParameter]:
        if servos := servo_actuators(self._model, range(self._model.nu)):
            return [self._parameter("actuator_gainprm", servos, 0), self._parameter("actuator_biasprm", servos)]
        # Torque motors have no gains, so it is the springs and dampers of the joints that they drive.
        return [self._parameter("jnt_stiffness", self._joints.ids), self._parameter("dof_damping", self._joints.dofs)]

    @property
    def _base(self) -> Any:
        if self._env.base_body is None:
            raise Unavailable(FIXED_BASE)
        return self._model.body(self._env.base_body)

    def _require_contacts(self) -> None:
        if not can_touch(self._model):
            raise Unavailable(NO_CONTACT)

    def _values(self, name: str) -> Any:
        """A field of the model as (N, ...), whether or not each env has a copy of its own."""
        own, shared = self._batch.expanded(name), getattr(self._model, name)
        return np.broadcast_to(shared, (self._env.num_envs, *shared.shape)) if own is None else own

    def _parameter(self, name: str, *index: Any) -> PhysicalParameter:
        return PhysicalParameter.within(partial(torch.from_numpy, self._batch.expand(name)), *index)
