"""`play` through mjlab's own renderer."""

import pytest

from support.cli import run_stepgauge
from support.playback import check_kept_replay, motion, read_mp4
from support.real_runs import idle_run


@pytest.mark.full
def test_an_episode_of_an_evaluation_is_filmed_and_ends_as_it_did(tmp_path):
    words = ("--task", "Mjlab-Cartpole-Balance", "--num_envs", 4, "--json")
    run = run_stepgauge("train", *words, "--max_iterations", 1, cwd=tmp_path).json["run_dir"]
    saved = run_stepgauge("eval", "--checkpoint", run, *words, "episode_length_s=1.5").json["result"]
    shown = run_stepgauge("play", "--replay", saved, "--episode", 2, "--simulate", "--size", "160x120", "--json").json
    frames, _ = read_mp4(shown["video"])
    assert shown["reproduced"]
    assert frames.shape == (shown["recorded"]["length"], 120, 160, 3)
    assert motion(frames) > 0.002


@pytest.mark.full
def test_a_kept_failure_is_drawn_as_it_would_be_simulated(tmp_path):
    run = idle_run(tmp_path / "run", "Mjlab-Velocity-Flat-Unitree-Go1", 48, 12, group="actor", gain=0.2)
    flags = ("--num_envs", 2, "--perturb", "push=8", "--benchmark_steps", 40, "--json")
    check_kept_replay(run_stepgauge("eval", "--checkpoint", run, *flags).json["result"], tmp_path)
