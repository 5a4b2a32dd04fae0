"""mjlab's own robots, trained by its own script."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from support import curriculum_terms
from support.cli import run_stepgauge
from support.event_files import write_events
from support.playback import read_mp4
from support.real_runs import evaluate, idle_run, open_evaluator

GO1, LIFT = "Mjlab-Velocity-Flat-Unitree-Go1", "Mjlab-Lift-Cube-Yam"
SHORT = {"num_envs": 4, "benchmark_steps": 10, "fixed_horizon": True}


def train(task, folder):
    flags = "--gpu-ids None --env.scene.num-envs 4 --agent.logger tensorboard --agent.num-steps-per-env 4"
    subprocess.run(["train", task, *flags.split(), "--agent.max-iterations", "2"], cwd=folder, check=True)
    return next(folder.rglob("model_1.pt")).parent


@pytest.fixture(scope="module")
def trained_go1(tmp_path_factory):
    return train(GO1, tmp_path_factory.mktemp("go1"))


@pytest.fixture
def go1(trained_go1, tmp_path):
    return shutil.copytree(trained_go1, tmp_path / "go1")


def test_commands_are_drawn_from_the_stage_in_the_checkpoint(go1):
    content = torch.load(go1 / "model_1.pt")
    assert content["infos"]["env_state"]["common_step_counter"] == 8
    content["infos"]["env_state"]["common_step_counter"] = 357_648
    torch.save(content, go1 / "model_1.pt")
    next(go1.glob("events.out.*")).unlink()  # Its curves are of the first stage.
    for flags, fastest in (({}, 3.0), ({"curriculum": "start"}, 1.0)):
        with open_evaluator(go1, task=GO1, **SHORT, **flags) as (evaluator, _), torch.inference_mode():
            speeds = [
                evaluator.env.reset(seed) and evaluator.env.raw.command_manager.get_command("twist")[:, 0].max()
                for seed in range(20)
            ]
            assert 0.8 * fastest < max(speeds) <= fastest
            assert evaluator.setup.curriculum["command_vel"]["value"]["lin_vel_x_max"] == fastest


def test_a_labs_commands_are_as_wide_as_training_logged_but_for_an_overridden_range(go1, monkeypatch):
    from mjlab.managers.curriculum_manager import CurriculumTermCfg
    from mjlab.tasks import registry

    config = registry.load_env_cfg(GO1)
    config.commands["twist"].ranges.lin_vel_x = config.commands["twist"].ranges.lin_vel_y = (-0.1, 0.1)
    names = {"command": "twist", "reward": "track_linear_velocity"}
    config.curriculum = {"speed": CurriculumTermCfg(func=curriculum_terms.widen, params=names)}
    monkeypatch.setattr(registry._REGISTRY[GO1], "env_cfg", config)
    next(go1.glob("events.out.*")).unlink()
    write_events(go1, {"Curriculum/speed": {0: 0.5, 1: 0.5}})
    with open_evaluator(go1, "commands.twist.ranges.lin_vel_x=[0,0.3]", task=GO1, **SHORT) as (evaluator, _):
        ranges = evaluator.env.raw.command_manager.get_term("twist").cfg.ranges
    assert [*ranges.lin_vel_x, *ranges.lin_vel_y] == pytest.approx([0, 0.3, -0.5, 0.5])


def test_a_range_that_the_curriculum_sets_is_not_listed_with_its_value_from_before(go1, inline_jobs, monkeypatch):
    from mjlab.tasks import registry

    changed = registry.load_env_cfg(GO1)
    changed.commands["twist"].ranges.lin_vel_x = (-9.0, 9.0)
    monkeypatch.setattr(registry._REGISTRY[GO1], "env_cfg", changed)
    setup = evaluate(go1, task=GO1, **SHORT).setup
    assert (setup.differences, "command_vel" in setup.curriculum) == ([], True)


def test_a_pose_and_gains_that_changed_since_training_do_not_change_the_score(go1, inline_jobs, monkeypatch):
    from mjlab.tasks import registry

    before = evaluate(go1, task=GO1, **SHORT)
    assert (before.setup.restored, before.setup.differences, before.warnings) == ([], [], [])
    changed = registry.load_env_cfg(GO1)
    changed.scene.entities["robot"].init_state.joint_pos = {".*thigh_joint": 0.5, ".*calf_joint": -1.2}
    changed.scene.entities["robot"].articulation.actuators[0].stiffness = 60.0
    monkeypatch.setattr(registry._REGISTRY[GO1], "env_cfg", changed)
    restored, unrestored = (evaluate(go1, task=GO1, **SHORT, restore=restore) for restore in (True, False))
    assert [one["key"].rpartition(".")[2] for one in restored.setup.restored] == ["joint_pos", "stiffness"]
    np.testing.assert_array_equal(restored.episodes["return"], before.episodes["return"])
    assert not np.allclose(unrestored.episodes["return"], before.episodes["return"], rtol=0.01)


@pytest.mark.full
def test_the_lift_commands_success_is_the_figure_that_mjlab_logs(tmp_path):
    with open_evaluator(
        train(LIFT, tmp_path), "commands.lift_height.success_threshold=0.3", task=LIFT, **{**SHORT, "num_envs": 16}
    ) as (evaluator, one):
        evaluation = evaluator.evaluation(one, evaluator.play([one.policy], 0), 0)
        logged = evaluator.env.raw.extras["log"]["Metrics/lift_height/episode_success"]
    assert 0 < evaluation.episodes.fired("success").mean() == logged < 1
    assert evaluation.success_source == "the command term lift_height"


@pytest.mark.full
def test_a_motion_is_started_uniformly_whatever_failed_before(tmp_path):
    task, frames, bodies = "Mjlab-Tracking-Flat-Unitree-G1", 200, 30
    still = {name: np.zeros((frames, bodies, 3)) for name in ("body_lin_vel_w", "body_ang_vel_w")}
    still |= {name: np.zeros((frames, 29)) for name in ("joint_pos", "joint_vel")}
    poses = {
        "body_pos_w": np.tile([0, 0, 0.8], (frames, bodies, 1)),
        "body_quat_w": np.tile([1, 0, 0, 0], (frames, bodies, 1)),
    }
    np.savez(tmp_path / "motion.npz", fps=[50], **still, **poses)
    motion = f"commands.motion.motion_file={tmp_path / 'motion.npz'}"
    run = idle_run(tmp_path / "run", task, 160, 29, motion, group="actor")
    with open_evaluator(run, motion, **SHORT) as (evaluator, one):
        first, other, again = (evaluator.play([one.policy], seed) for seed in (0, 1, 0))
        assert evaluator.env.raw.command_manager.get_term("motion").cfg.sampling_mode == "uniform"
    assert other.any_fired(other.terms.failures).any()
    np.testing.assert_array_equal(first["return"], again["return"])
    assert evaluator.setup.curriculum["command motion"]["kind"] == "starts"


@pytest.mark.parametrize(
    "task", [GO1, *(pytest.param(name, marks=pytest.mark.full) for name in ("Mjlab-Velocity-Rough-Unitree-Go1", LIFT))]
)
@pytest.mark.full
def test_a_run_of_mjlabs_own_is_scored_ranked_played_and_reported(task, tmp_path, request):
    run = request.getfixturevalue("go1") if task == GO1 else train(task, tmp_path)
    words = ("--task", task, "--num_envs", 4, "--benchmark_steps", 10, "--fixed_horizon", "--json")
    scores = run_stepgauge("eval", "--checkpoint", run, *words).json
    assert (scores["unfinished"], scores["restored"], scores["differences"]) == (0, [], [])
    assert (scores["curriculum"]["stage"], scores["curriculum"]["steps"]) == ("trained", 8)
    ranking = run_stepgauge("rank", run, "--allow_smoke", "--metric", "mean_return", *words).json
    assert scores["mean_return"]["value"] in [one["value"] for one in ranking["candidates"]]
    shown = run_stepgauge("play", "--replay", scores["result"], "--steps", 2, "--size", "160x120", "--json").json
    assert shown["reproduced"]
    assert read_mp4(shown["video"])[0].std() > 10
    run_stepgauge("report", run, "-o", tmp_path / "report.html")
    assert Path(ranking["pick"]).name in (tmp_path / "report.html").read_text()


@pytest.mark.full
def test_the_sample_humanoid_is_scored_at_its_trained_speeds_in_its_trained_pose(samples, tmp_path):
    run = shutil.copytree(samples / "runs/mjlab-g1/checkpoints", tmp_path / "g1")
    words = ("--task", "Lab-G1-Lower", "--import", samples.parent / "cases/g1_lower.py", "--num_envs", 8, "--json")
    words = ("eval", "--checkpoint", run, *words, "--benchmark_steps", 125, "--fixed_horizon")
    scores, moved = (run_stepgauge(*words, env={**os.environ, "NEW_POSE": flag}).json for flag in ("", "1"))
    assert scores["curriculum"]["steps"] == 357_648
    assert scores["episode_metrics"]["vel_err"]["value"] == pytest.approx(0.51, abs=0.05)
    assert scores["episode_metrics"]["lin_vel_error"] == pytest.approx(scores["episode_metrics"]["vel_err"], rel=1e-5)
    assert moved["mean_return"] == scores["mean_return"]
    assert [one["key"] for one in moved["restored"]] == ["env.scene.entities.robot.init_state.joint_pos"]
