"""Training, scoring and ranking on real mjlab."""

import subprocess
from pathlib import Path

import pytest

from support.cli import run_stepgauge

TASK = "Mjlab-Cartpole-Balance"
FLAGS = ("--num_envs", 64, "--json", "episode_length_s=3")


@pytest.mark.full
def test_a_run_is_trained_ranked_and_its_confirmation_reproduced(tmp_path):
    trained = run_stepgauge(
        "train", "--task", TASK, "--max_iterations", 12, *FLAGS, "agent.save_interval=6", cwd=tmp_path
    )
    ranking = run_stepgauge("rank", trained.json["run_dir"], *FLAGS).json
    assert (ranking["metric"], len(ranking["candidates"]), ranking["warnings"]) == ("mean_return", 3, [])
    assert Path(ranking["candidates"][-1]["checkpoint"]).name == "model_0.pt"
    again = run_stepgauge(*ranking["reproduce"][1:], "--json").json
    assert again["mean_return"]["value"] == pytest.approx(ranking["confirmation"]["value"], rel=1e-9)
    assert again["outcomes"] == {"time_out": 64}


def test_a_run_of_mjlabs_own_is_scored_with_its_settings(tmp_path):
    flags = "--gpu-ids None --env.scene.num-envs 64 --agent.max-iterations 1 --agent.logger tensorboard"
    subprocess.run(["train", TASK, *flags.split(), "--env.decimation", "4"], cwd=tmp_path, check=True)
    scores = run_stepgauge("eval", "--checkpoint", next(tmp_path.rglob("model_0.pt")), "--task", TASK, *FLAGS).json
    assert scores["restored"] == [{"key": "env.decimation", "task": 5, "run": 4}]
    assert [one["key"] for one in scores["differences"]] == ["env.episode_length_s"]
