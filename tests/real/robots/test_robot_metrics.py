import numpy as np

from support.isaac_quadruped import HeldQuadruped, Quadruped
from support.real_runs import evaluate
from support.robot_suite import host


class OnNewton(Quadruped):
    def engine(self, raw):
        model = raw.sim.physics_manager._solver.mjw_model
        return {
            "payload": model.body_mass.numpy().sum(axis=1),
            "friction": model.geom_friction.numpy()[..., 0].copy(),
            "gains": self.gains(raw, model),
            "push": host(raw.scene["robot"].data.root_com_vel_w)[:, :2],
        }


class TestManagerBased(OnNewton):
    """Its PD law runs in one of Newton's actuators, outside the solver."""

    task, sensor, torque_limit, gain = "Lab-Go2-Flat", "contact_forces", {"calf": 45.43, "": 23.7}, 1.0

    def gains(self, raw, model):
        (legs,) = raw.scene["robot"].actuators.values()
        return np.hstack([host(gain).reshape(raw.num_envs, -1) for gain in (legs.controller.kp, legs.controller.kd)])


class TestDirect(OnNewton):
    """Its PD law runs in the physics engine."""

    task, sensor, torque_limit, gain = "Lab-Anymal-Direct", "contact_sensor", {"": 30}, 0.3

    def command(self, raw):
        return raw._commands

    def gains(self, raw, model):
        return model.actuator_biasprm.numpy()[..., 1:3].copy()


class TestHeldInACommandTerm(HeldQuadruped):
    task = "Lab-Go2-Flat"


class TestHeldInADirectTask(HeldQuadruped):
    task, overrides = "Lab-Anymal-Direct", ()


def test_rough_ground_is_broken_down_by_level_and_type(new_run, inline_jobs):
    groups = evaluate(new_run("Lab-Go2-Rough"), "episode_length_s=0.1", num_envs=16).scores.breakdown
    assert [(one.label, one.episodes) for one in groups["terrain_level"]] == [(str(level), 4) for level in range(4)]
    assert sum(one.episodes for one in groups["terrain_type"]) == 16
    assert {"commanded_speed", "mass"} <= set(groups)
