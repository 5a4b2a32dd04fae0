import numpy as np
import pytest

from support.real_runs import evaluate, idle_run, open_evaluator
from support.robot_suite import RobotSuite, host


class Quadruped(RobotSuite):
    @pytest.fixture(scope="class")
    def live(self, tmp_path_factory):
        folder = tmp_path_factory.mktemp("robot") / "run"
        run = idle_run(folder, self.task, 48, 12, imports=["support.isaac_tasks"], gain=self.gain)
        with open_evaluator(run, benchmark_steps=25, fixed_horizon=True) as opened:
            yield opened

    def state(self, raw):
        robot, sensor = raw.scene["robot"], raw.scene.sensors[self.sensor]
        data, (watched, names) = robot.data, sensor.find_sensors(".*(foot|FOOT)")
        limits = [next(v for part, v in self.torque_limit.items() if part in name) for name in robot.joint_names]
        return {
            "torque": host(robot.actuators.applied_effort),
            "speed": host(data.joint_vel),
            "position": host(data.joint_pos),
            "limits": host(data.soft_joint_pos_limits),
            "torque_limit": np.tile(limits, (raw.num_envs, 1)),
            "ground_velocity": host(data.root_lin_vel_w)[:, :2],
            "foot_velocity": host(data.body_lin_vel_w)[:, [robot.body_names.index(name) for name in names], :2],
            "touching": np.linalg.norm(host(sensor.data.net_normal_forces_w)[:, watched], axis=2) > 1,
            "command": host(self.command(raw)),
            "base_velocity": np.hstack([host(data.root_lin_vel_b)[:, :2], host(data.root_ang_vel_b)[:, 2:]]),
        }

    def engine(self, raw):
        model = raw.sim.physics_manager._solver.mjw_model
        return {
            "payload": model.body_mass.numpy().sum(axis=1),
            "friction": model.geom_friction.numpy()[..., 0].copy(),
            "gains": self.gains(raw, model),
            "push": host(raw.scene["robot"].data.root_com_vel_w)[:, :2],
        }


class TestManagerBased(Quadruped):
    """Its PD law runs in one of Newton's actuators, outside the solver."""

    task, sensor, torque_limit, gain = "Lab-Go2-Flat", "contact_forces", {"calf": 45.43, "": 23.7}, 1.0

    def command(self, raw):
        return raw.command_manager.get_command("base_velocity")

    def gains(self, raw, model):
        (legs,) = raw.scene["robot"].actuators.values()
        return np.hstack([host(gain).reshape(raw.num_envs, -1) for gain in (legs.controller.kp, legs.controller.kd)])


class TestDirect(Quadruped):
    """Its PD law runs in the physics engine."""

    task, sensor, torque_limit, gain = "Lab-Anymal-Direct", "contact_sensor", {"": 30}, 0.3

    def command(self, raw):
        return raw._commands

    def gains(self, raw, model):
        return model.actuator_biasprm.numpy()[..., 1:3].copy()


def test_rough_ground_is_broken_down_by_level_and_type(new_run, inline_jobs):
    groups = evaluate(new_run("Lab-Go2-Rough"), "episode_length_s=0.1", num_envs=16).scores.breakdown
    assert [(one.label, one.episodes) for one in groups["terrain_level"]] == [(str(level), 4) for level in range(4)]
    assert sum(one.episodes for one in groups["terrain_type"]) == 16
    assert {"commanded_speed", "mass"} <= set(groups)
