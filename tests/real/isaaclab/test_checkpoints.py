"""Training, scoring and ranking on real Isaac Lab.

The fixture run was trained by Isaac Lab itself. Its `scores.json` has each checkpoint's first episodes in 1,024
envs, measured without stepgauge.
"""

import json
import math
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support.cli import run_stepgauge
from support.manual import block_for

NUM_ENVS = 256
FLAGS = ("--num_envs", NUM_ENVS, "--success", "time_out", "--json")


@pytest.fixture(scope="module")
def run(fixtures, tmp_path_factory):
    return shutil.copytree(fixtures / "isaaclab-cartpole", tmp_path_factory.mktemp("runs") / "cartpole")


@pytest.fixture(scope="module")
def ranking(run):
    shutil.copy(run / "model_2.pt", run / "model_99.pt")  # The first of the sweep again, as its last.
    return run_stepgauge("rank", run, "--method", "full", "--gate", "mean_return>=0", "--fresh", *FLAGS).json


def scores(ranking):
    return {Path(one["checkpoint"]).name: one["scores"] for one in ranking["candidates"]}


def test_the_scores_agree_with_an_independent_measurement(run, ranking):
    for name, expected in json.loads((run / "scores.json").read_text()).items():
        error = expected["return_std"] * math.sqrt(1 / NUM_ENVS + 1 / 1024)
        assert scores(ranking)[name]["mean_return"]["value"] == pytest.approx(expected["mean_return"], abs=4 * error)


def test_the_one_that_survives_by_doing_badly_is_ruled_out(ranking):
    assert Path(ranking["pick"]).name == "model_66.pt"
    assert scores(ranking)["model_2.pt"]["success_rate"]["low"] > 0.75
    reasons = {Path(one["checkpoint"]).name: one["reason"] for one in ranking["ruled_out"]}
    assert reasons["model_2.pt"].startswith("fails mean_return>=0")


def test_a_checkpoint_scores_the_same_first_last_and_alone(run, ranking):
    alone = run_stepgauge("eval", "--checkpoint", run / "model_2.pt", *FLAGS).json
    assert scores(ranking)["model_2.pt"] == scores(ranking)["model_99.pt"]
    assert alone["mean_return"] == scores(ranking)["model_2.pt"]["mean_return"]
    assert (alone["warnings"], alone["restored"]) == ([], [])


@pytest.mark.full
def test_training_learns_and_its_action_scale_is_restored_for_the_race(tmp_path):
    words = ("--task", "Isaac-Cartpole", "--num_envs", 256, "--max_iterations", 70, "--seed", 1, "--json")
    trained = run_stepgauge(
        "train", *words, "agent.save_interval=10", "env.actions.joint_effort.scale=90", cwd=tmp_path
    )
    flags = ("--num_envs", 256, "--method", "race", "--metric", "mean_return", "--json")
    ranking = run_stepgauge("rank", trained.json["run_dir"], *flags).json
    assert ranking["restored"] == [{"key": "env.actions.joint_effort.scale", "task": 100.0, "run": 90.0}]
    assert scores(ranking)["model_0.pt"]["mean_return"]["high"] < 0
    assert ranking["confirmation"]["low"] > 3


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_watching_isaac_labs_own_training_ends_with_a_pick_near_the_best_return(tmp_path):
    train = "isaaclab train --rl_library rsl_rl --task Isaac-Cartpole --num_envs 256 --max_iterations 79 --device cpu"
    with subprocess.Popen([*train.split(), "agent.device=cpu", "agent.save_interval=2"], cwd=tmp_path) as training:
        while not (configs := list(tmp_path.rglob("agent.yaml"))):
            assert training.poll() is None
            time.sleep(0.5)
        run, (_, verb, _, flag) = configs[0].parents[1], shlex.split(block_for(__file__, "docs/checkpoints.md"))
        watched = run_stepgauge(verb, run, flag, "--task", "Isaac-Cartpole", "--num_envs", 256, "--json").json
    assert (training.returncode, len(watched["candidates"])) == (0, 40)
    assert (run / "ranking/best.pt").resolve() == Path(watched["pick"])
    assert json.loads((run / "ranking/best.json").read_text())["held_out"]

    leaders = sorted(watched["candidates"], key=lambda one: -one["scores"]["mean_return"]["value"])[:8]
    files = {watched["pick"], *(one["checkpoint"] for one in leaders)}
    words = ("--task", "Isaac-Cartpole", "--metric", "mean_return", "--method", "full", "--seed", 7, "--json")
    returns = {one["checkpoint"]: one["value"] for one in run_stepgauge("rank", *files, *words).json["candidates"]}
    print(f"The pick returns {returns[watched['pick']]:.4f}, and the best {max(returns.values()):.4f}.")
    assert returns[watched["pick"]] >= max(returns.values()) - 0.03
