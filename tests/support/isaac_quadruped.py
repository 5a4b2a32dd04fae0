"""`RobotSuite` for a quadruped in Isaac Lab. A subclass names the task, and reads its physics engine."""

import numpy as np
import pytest
import torch

from stepgauge.sims.isaaclab.robot import open_robot
from support.command_suite import COMMANDS, CommandSuite
from support.real_runs import idle_run, open_evaluator
from support.robot_suite import RobotSuite, host


class Quadruped(RobotSuite):
    imports, overrides = ("support.isaac_tasks",), ()

    @pytest.fixture(scope="class")
    def live(self, tmp_path_factory):
        folder = tmp_path_factory.mktemp("robot") / "run"
        run = idle_run(folder, self.task, 48, 12, *self.overrides, imports=self.imports, gain=self.gain)
        with open_evaluator(run, *self.overrides, benchmark_steps=25, fixed_horizon=True) as opened:
            yield opened

    def torque(self, robot):
        return robot.actuators.applied_effort

    def command(self, raw):
        return raw.command_manager.get_command("base_velocity")

    def contact_forces(self, sensor):
        watched, names = sensor.find_sensors(".*(foot|FOOT)")
        return host(sensor.data.net_normal_forces_w)[:, watched], names

    def names(self, raw):
        return raw.scene["robot"].joint_names, self.contact_forces(raw.scene.sensors[self.sensor])[1]

    def effort(self, raw):
        return host(self.torque(raw.scene["robot"])), host(raw.scene["robot"].data.joint_vel)

    def state(self, raw):
        robot = raw.scene["robot"]
        data, (forces, feet) = robot.data, self.contact_forces(raw.scene.sensors[self.sensor])
        limits = [next(v for part, v in self.torque_limit.items() if part in name) for name in robot.joint_names]
        return {
            "position": host(data.joint_pos),
            "limits": host(data.soft_joint_pos_limits),
            "torque_limit": np.tile(limits, (raw.num_envs, 1)),
            "ground_velocity": host(data.root_lin_vel_w)[:, :2],
            "foot_velocity": host(data.body_lin_vel_w)[:, [robot.body_names.index(name) for name in feet], :2],
            "touching": np.linalg.norm(forces, axis=2) > 1,
            "command": host(self.command(raw)),
            "base_velocity": np.hstack([host(data.root_lin_vel_b)[:, :2], host(data.root_ang_vel_b)[:, 2:]]),
        }


class HeldQuadruped(CommandSuite):
    """`CommandSuite` for the same robots."""

    imports = ("support.isaac_tasks",)
    overrides = (
        "commands.base_velocity.rel_standing_envs=0.5",
        "commands.base_velocity.resampling_time_range=[0.04,0.04]",
    )

    @pytest.fixture(scope="class")
    def held(self, tmp_path_factory):
        run = idle_run(tmp_path_factory.mktemp("robot") / "run", self.task, 48, 12, imports=self.imports, gain=0.3)
        overrides = (*self.overrides, "episode_length_s=0.12")
        with open_evaluator(run, *overrides, commands=COMMANDS, episodes_per_env=2) as opened:
            yield opened

    def base_velocity(self, raw):
        data = raw.scene["robot"].data
        return np.hstack([host(data.root_lin_vel_b)[:, :2], host(data.root_ang_vel_b)[:, 2:]])

    @pytest.mark.full
    def test_the_ranges_are_the_tasks_own(self, held):
        with torch.inference_mode():
            assert open_robot(held[0].env).command_ranges() == [(-1, 1)] * 3
