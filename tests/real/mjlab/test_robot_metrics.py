import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from stepgauge.sims.mjlab.robot import open_robot
from support.command_suite import COMMANDS, CommandSuite
from support.real_runs import idle_run, open_evaluator
from support.robot_suite import RobotSuite, host

GO1 = "Mjlab-Velocity-Flat-Unitree-Go1"


class TestGo1(RobotSuite):
    @pytest.fixture(scope="class")
    def live(self, tmp_path_factory):
        run = idle_run(tmp_path_factory.mktemp("go1") / "run", GO1, 48, 12, group="actor", gain=0.2)
        with open_evaluator(run, benchmark_steps=12, fixed_horizon=True) as opened:
            yield opened

    def names(self, raw):
        joints = [raw.scene["robot"].joint_names[joint - 1] for joint in raw.sim.mj_model.actuator_trnid[:, 0]]
        return joints, raw.scene["feet_ground_contact"].primary_names

    def effort(self, raw):
        data = raw.scene["robot"].data
        return host(data.actuator_force), host(data.joint_vel)[:, raw.sim.mj_model.actuator_trnid[:, 0] - 1]

    def state(self, raw):
        robot, model = raw.scene["robot"], raw.sim.mj_model
        data, joints = robot.data, model.actuator_trnid[:, 0] - 1
        feet = [robot.site_names.index(name[:2]) for name in raw.scene["feet_ground_contact"].primary_names]
        return {
            "position": host(data.joint_pos)[:, joints],
            "limits": host(data.soft_joint_pos_limits)[:, joints],
            "torque_limit": np.tile(model.actuator_forcerange[:, 1], (raw.num_envs, 1)),
            "ground_velocity": host(raw.sim.data.qvel)[:, :2],
            "foot_velocity": host(data.site_lin_vel_w)[:, feet, :2],
            "touching": host(raw.scene["feet_ground_contact"].data.found),
            "command": host(raw.command_manager.get_command("twist")),
            "base_velocity": np.hstack([host(data.root_link_lin_vel_b)[:, :2], host(data.root_link_ang_vel_b)[:, 2:]]),
        }

    def gravity(self, raw):
        """mjlab's own lags the state by a physics step, which shows on a robot that flails."""
        return Rotation.from_quat(raw.sim.wp_data.qpos.numpy()[:, [4, 5, 6, 3]]).inv().apply([0, 0, -1])

    def engine(self, raw):
        def field(name):
            values = getattr(raw.sim.wp_model, name).numpy()
            return np.broadcast_to(values, (raw.num_envs, *values.shape[1:])).copy()

        return {
            "payload": field("body_mass").sum(axis=1),
            "friction": field("geom_friction")[..., 0],
            "gains": np.hstack([field("actuator_gainprm")[..., 0], field("actuator_biasprm")[..., 2]]),
            "push": raw.sim.wp_data.qvel.numpy()[:, :2].copy(),
        }


class TestHeldCommands(CommandSuite):
    group, columns = "actor", slice(45, 48)

    @pytest.fixture(scope="class")
    def held(self, tmp_path_factory):
        modes = [f"commands.twist.rel_{mode}_envs=0.5" for mode in ("standing", "heading", "forward", "world")]
        overrides = (*modes, "commands.twist.resampling_time_range=[0.04,0.04]", "episode_length_s=0.1")
        run = idle_run(tmp_path_factory.mktemp("go1") / "run", GO1, 48, 12, group="actor", gain=0.2)
        with open_evaluator(run, *overrides, commands=COMMANDS, episodes_per_env=2) as opened:
            yield opened

    def base_velocity(self, raw):
        data = raw.scene["robot"].data
        return np.hstack([host(data.root_link_lin_vel_b)[:, :2], host(data.root_link_ang_vel_b)[:, 2:]])

    def test_the_ranges_are_those_of_the_commands_config(self, held):
        assert open_robot(held[0].env).command_ranges() == [(-1, 1), (-1, 1), (-0.5, 0.5)]

    def test_a_torque_limit_that_the_task_draws_is_each_envs_own(self, held):
        from mjlab.envs.mdp import dr
        from mjlab.managers.scene_entity_config import SceneEntityCfg

        raw, robot = held[0].env.raw, open_robot(held[0].env)
        with torch.inference_mode():
            nominal = robot.torque_limits()
            raw.sim.expand_model_fields(dr.effort_limits.model_fields)
            dr.effort_limits(raw, torch.tensor([1]), (0.5, 0.5), asset_cfg=SceneEntityCfg("robot"))
            factors = host(robot.torque_limits() / nominal)
        assert nominal.unique().tolist() == pytest.approx([23.7, 35.55])
        np.testing.assert_allclose(factors.T, np.tile([1, 0.5, 1, 1, 1, 1, 1, 1], (12, 1)))
