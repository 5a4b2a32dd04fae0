import numpy as np
import pytest

from support.real_runs import idle_run, open_evaluator
from support.robot_suite import RobotSuite, host

GO1 = "Mjlab-Velocity-Flat-Unitree-Go1"


class TestGo1(RobotSuite):
    @pytest.fixture(scope="class")
    def live(self, tmp_path_factory):
        run = idle_run(tmp_path_factory.mktemp("go1") / "run", GO1, 48, 12, group="actor", gain=0.2)
        with open_evaluator(run, benchmark_steps=12, fixed_horizon=True) as opened:
            yield opened

    def state(self, raw):
        robot, model = raw.scene["robot"], raw.sim.mj_model
        data, joints = robot.data, model.actuator_trnid[:, 0] - 1
        feet = [robot.site_names.index(name[:2]) for name in raw.scene["feet_ground_contact"].primary_names]
        return {
            "torque": host(data.actuator_force),
            "speed": host(data.joint_vel)[:, joints],
            "position": host(data.joint_pos)[:, joints],
            "limits": host(data.soft_joint_pos_limits)[:, joints],
            "torque_limit": np.tile(model.actuator_forcerange[:, 1], (raw.num_envs, 1)),
            "ground_velocity": host(raw.sim.data.qvel)[:, :2],
            "foot_velocity": host(data.site_lin_vel_w)[:, feet, :2],
            "touching": host(raw.scene["feet_ground_contact"].data.found),
            "command": host(raw.command_manager.get_command("twist")),
            "base_velocity": np.hstack([host(data.root_link_lin_vel_b)[:, :2], host(data.root_link_ang_vel_b)[:, 2:]]),
        }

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
