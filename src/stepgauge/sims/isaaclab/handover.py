"""An Isaac Lab task, described to a controller."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from stepgauge.deploy.manifest import RobotJoints
from stepgauge.protocols import Array, Env
from stepgauge.sims.handover import finite, nominal, on_host
from stepgauge.sims.isaaclab.robot import IsaacLabRobot
from stepgauge.sims.managed.handover import ManagedHandover, ManagedJoints

_TARGETS_2X = {"position": "joint_pos_target", "velocity": "joint_vel_target", "effort": "joint_effort_target"}


def open_joints(env: Env) -> ManagedJoints:
    return ManagedJoints(env, IsaacLabRobot(env.raw, env.raw.scene.articulations))


class IsaacLabHandover(ManagedHandover):
    """Its robots are USD, so there is no MuJoCo model to hand over."""

    def __init__(self, env: Env) -> None:
        self._robot = IsaacLabRobot(env.raw, env.raw.scene.articulations)
        super().__init__(env, self._robot)
        self._is_3x = hasattr(self.asset, "set_masses_index")
        self.quaternion_order = "xyzw" if self._is_3x else "wxyz"

    def robot(self) -> RobotJoints:
        if self.asset is None:
            return RobotJoints()
        names = list(self.asset.joint_names)
        settings = self._robot.servo_settings()
        return RobotJoints(
            names,
            nominal("default pose", self.asset.data.default_joint_pos, [len(names)]),
            finite(nominal("stiffness", settings[0], [len(names)])),
            finite(nominal("damping", settings[1], [len(names)])),
            finite(nominal("effort limits", settings[2], [len(names)])),
            self._held(),
            velocity_at="center_of_mass",
        )

    def _base_state(self) -> Mapping[str, Array]:
        data = self.asset.data
        return {
            "base_pos": on_host(data.root_pos_w) - on_host(self.raw.scene.env_origins),
            "base_quat": np.roll(on_host(data.root_quat_w), int(self._is_3x), axis=1),
            "base_lin_vel": data.root_lin_vel_b,
            "base_ang_vel": data.root_ang_vel_b,
        }

    def _joint_targets(self, control: str) -> Array:
        if self._is_3x:
            return getattr(self.asset.actuators.target_command, control)
        return getattr(self.asset.data, _TARGETS_2X[control])
