"""`play` through mjlab's own renderer."""

from support.cli import run_stepgauge
from support.playback import motion, read_mp4


def test_an_episode_of_an_evaluation_is_filmed_and_ends_as_it_did(tmp_path):
    words = ("--task", "Mjlab-Cartpole-Balance", "--num_envs", 4, "--json")
    run = run_stepgauge("train", *words, "--max_iterations", 1, cwd=tmp_path).json["run_dir"]
    saved = run_stepgauge("eval", "--checkpoint", run, *words, "episode_length_s=1.5").json["result"]
    shown = run_stepgauge("play", "--replay", saved, "--episode", 2, "--size", "160x120", "--json").json
    frames, _ = read_mp4(shown["video"])
    assert shown["reproduced"]
    assert frames.shape == (shown["recorded"]["length"], 120, 160, 3)
    assert motion(frames) > 0.002
