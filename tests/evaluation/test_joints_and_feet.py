"""The figures of each joint and foot. `RobotSuite` checks them by hand on the other simulators."""

import mujoco
import numpy as np
import pytest

import stepgauge
from stepgauge.base.errors import InputError
from support.real_runs import evaluate, idle_run, open_evaluator
from support.robot_suite import Spy, parts_by_hand
from support.trotter import JOINTS, write_trotter

pytestmark = pytest.mark.usefixtures("inline_jobs")


def assert_equal_to_a_replay(policy, **flags):
    """Step a bare `MjData` from each state of an episode, and take the figures from MuJoCo's forces and contacts."""
    with open_evaluator(policy, "episode_length_s=3", num_envs=1, commands="0.5,0,0", **flags) as (evaluator, loaded):
        raw, targets = evaluator.env.raw, []
        starts = Spy(lambda: (raw.qpos[0].copy(), raw.qvel[0].copy()))
        evaluator.env.before_reset(lambda: targets.append(raw.physics.ctrl[0].copy()))
        episodes = evaluator.play([loaded.policy], 0, hooks=[starts])
    model, data, steps = raw.world.model, mujoco.MjData(raw.world.model), []
    joints, feet = model.actuator_trnid[:, 0], [model.body(name).id for name in raw.world.feet]
    dofs, jacobian = model.jnt_dofadr[joints], np.zeros((3, model.nv))
    for (data.qpos[:], data.qvel[:]), data.ctrl[:] in zip(starts.seen, targets, strict=True):
        step = {"torque": [], "speed": [], "limits": model.jnt_range[joints]}
        for _ in range(round(raw.step_dt / model.opt.timestep)):
            before = data.qvel.copy()
            mujoco.mj_step(model, data)
            step["torque"].append(data.qfrc_actuator[dofs])
            step["speed"].append(data.qvel[dofs])
        step["torque_limit"], step["position"] = model.jnt_actfrcrange[joints, 1], data.qpos[model.jnt_qposadr[joints]]
        step["touching"], step["foot_velocity"] = np.isin(feet, model.geom_bodyid[data.contact.geom]), []
        for foot in feet:
            mujoco.mj_jacSite(model, data, jacobian, None, np.flatnonzero(model.site_bodyid == foot)[-1])
            step["foot_velocity"].append((jacobian @ before)[:2])
        steps.append({name: np.array(values) for name, values in step.items()})
    expected = parts_by_hand(steps, [model.joint(joint).name for joint in joints], raw.world.feet, raw.step_dt)
    expected["power"] = np.mean([np.abs(step["torque"] * step["speed"]).sum(axis=1) for step in steps])
    assert len(steps) == 150
    assert {name: episodes.metrics[name][0] for name in expected} == pytest.approx(expected, rel=2e-3, abs=1e-6)
    return expected


def test_they_equal_a_replay_of_a_quadruped(tmp_path):
    trotter = write_trotter(tmp_path)
    assert_equal_to_a_replay(trotter.policy, **trotter.flags)


@pytest.mark.parametrize(
    ("folder", "policy", "robot", "controller", "joints"),
    [
        ("gym-g1", "motion.pt", "g1_12dof.xml", "g1.yaml", 12),
        ("lab-g1", "policy.onnx", "g1_29dof.xml", "deploy.yaml", 29),
    ],
)
def test_they_equal_a_replay_of_the_sample_humanoids(samples, folder, policy, robot, controller, joints):
    folder = samples / "sim2sim" / folder
    figures = assert_equal_to_a_replay(folder / policy, robot=str(folder / robot), controller=str(folder / controller))
    assert sum(name.endswith("/torque_rms") for name in figures) == joints
    assert 0.4 < figures["foot/left_ankle_roll_link/duty_factor"] < 0.8
    assert figures["foot/left_ankle_roll_link/step_frequency"] == pytest.approx(1.3, abs=0.4)


def test_a_weak_joint_is_named_and_shows_as_an_asymmetry(tmp_path, cli):
    trotter = write_trotter(tmp_path / "trotter")
    words = ("eval", *trotter.words, "--num_envs", 4, "--command", "0.3,0,0", "episode_length_s=2")
    sound, weak = (cli(*words, *more, "--json").json for more in ([], ["model.torque_limit={RL_knee: 3}"]))
    assert list(weak["joints"]) == JOINTS
    assert set(weak["joints"]["RL_knee"]) == {"torque_rms", "torque_saturation", "limit_violation", "peak_speed"}
    assert set(weak["feet"]["FL_knee_link"]) == {"duty_factor", "step_frequency", "slip"}
    assert weak["joints"]["RL_knee"]["torque_rms"]["high"] < 3
    assert weak["episode_metrics"]["torque_asymmetry"]["low"] > sound["episode_metrics"]["torque_asymmetry"]["high"]
    (knees,) = (pair for pair in weak["asymmetry"] if pair["left"] == "RL_knee")
    assert (knees["right"], knees["difference"]["high"] < 0) == ("RR_knee", True)
    assert "worst joint      RL_knee, at its torque limit" in cli("eval", "--rescore", weak["result"]).out
    assert "worst joint      none reaches a limit" in cli("eval", "--rescore", sound["result"]).out
    assert all("FR_thigh" in report.read_text() for report in tmp_path.rglob("benchmark_report*.txt"))


def test_what_a_robot_lacks_is_absent_with_its_reason(tmp_path):
    evaluation = evaluate(idle_run(tmp_path / "run", "Gauge-Cartpole", 4, 1, gain=0.3))
    assert (list(evaluation.joints), evaluation.feet, evaluation.asymmetry) == (["slider"], {}, [])
    assert evaluation.absent_metrics["feet"] == "the robot has no feet"
    assert evaluation.absent_metrics["torque_asymmetry"] == "the names of the joints do not pair into left and right"


@pytest.mark.parametrize("method", ["full", "race"])
def test_they_rank_gate_and_break_ties(tmp_path, method):
    ant = idle_run(tmp_path / "ant", "Gauge-Ant", 27, 8, gain=0.3)
    (idle_run(tmp_path / "calm", "Gauge-Ant", 27, 8, gain=0.01) / "model_99.pt").rename(ant / "model_50.pt")

    def pick(**flags):
        return stepgauge.rank(ant, num_envs=16, benchmark_steps=20, fixed_horizon=True, method=method, **flags).pick

    wild, calm = str(ant / "model_99.pt"), str(ant / "model_50.pt")
    assert pick(metric="joint/front_left_knee/torque_rms") == wild
    assert pick(metric="power", gates=["joint/rear_right_hip/torque_saturation<=5%"]) == calm
    assert pick(metric="mean_length", margin=50, tiebreak="min:foot/front_left_shin/slip") == calm
    assert pick(metric="mean_length", margin=50, tiebreak="joint/front_left_hip/peak_speed") == wild
    with pytest.raises(InputError, match="joint/front_left_knee/torque_rms"):
        pick(metric="front_left_knee/torque_rms")
