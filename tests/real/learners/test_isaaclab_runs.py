"""Runs that Isaac Lab's own script trained with skrl, rl_games and Stable-Baselines3, each with its normaliser on."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import stepgauge
from stepgauge import load_policy
from stepgauge.agents.loading import open_policy
from stepgauge.runs.folder import find_runs
from support import learners
from support.cli import run_stepgauge

TASK = ("--task", "Isaac-Cartpole", "--device", "cpu")
OBSERVATIONS = spaces.Box(-np.inf, np.inf, (4,))
RL_GAMES = ("device=cpu", "device_name=cpu", "minibatch_size=256", "normalize_input=True")
SETTINGS = {
    "skrl": ["agent.agent.state_preprocessor=RunningStandardScaler"],
    "rl_games": [*(f"agent.params.config.{word}" for word in RL_GAMES), "+agent.params.config.torch_compile=False"],
    "sb3": ["agent.device=cpu", "+agent.normalize_input=True"],
}


def isaaclab(*words, cwd):
    command = [sys.executable, "-m", "isaaclab", *map(str, words), "physics=newton_mjwarp"]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for library, words in SETTINGS.items():
        isaaclab("train", "--rl_library", library, *TASK, "--num_envs", 32, "--max_iterations", 10, *words, cwd=folder)
    return {run.library: run for run in find_runs(folder / "logs")}


def own_player(run):
    config, checkpoint = yaml.safe_load((run.path / "params/agent.yaml").read_text()), run.checkpoints[-1]
    if run.library == "skrl":
        agent = learners.skrl_agent(config, OBSERVATIONS, spaces.Box(-np.inf, np.inf, (1,)))
        agent.load(str(checkpoint))
        return learners.skrl_player(agent)
    if run.library == "rl_games":
        return learners.rl_games_player(config, OBSERVATIONS, 1, checkpoint)[0]
    from stable_baselines3 import PPO
    from stable_baselines3.common.save_util import load_from_pkl

    return learners.sb3_player(PPO.load(checkpoint), load_from_pkl(run.path / "model_vecnormalize.pkl"))


@pytest.mark.parametrize("library", SETTINGS)
def test_the_last_checkpoint_acts_as_the_library_s_player_does(runs, library):
    policy = load_policy(runs[library].checkpoints[-1])
    assert ("normaliser" in policy.description, runs[library].iterations) == (True, 10)
    learners.assert_plays_like(policy, own_player(runs[library]), OBSERVATIONS)


def test_the_three_runs_are_ranked_together(runs):
    ranking = run_stepgauge(
        "rank", *(run.path for run in runs.values()), "--num_envs", 16, "--json", "episode_length_s=1"
    ).json
    ranked = {Path(one["checkpoint"]) for one in ranking["candidates"] if one["scores"]["mean_return"]}
    assert all(ranked & set(run.checkpoints) for run in runs.values())
    assert all("weights" in one["reason"] for one in ranking["skipped"])  # A best checkpoint is a copy of another.


@pytest.mark.full
@pytest.mark.parametrize("library", SETTINGS)
def test_a_leapp_export_acts_and_scores_as_its_checkpoint_does(runs, library):
    run, checkpoint = runs[library], runs[library].checkpoints[-1]
    flags = ("--rl_library", library, *TASK, "--checkpoint", checkpoint, "--disable_graph_visualization")
    isaaclab("leapp", "export", *flags, *SETTINGS[library], cwd=run.path.parents[3])
    (export,) = run.exports
    policy, x = open_policy(export), 4 * torch.randn(64, 4)
    assert len(policy.notes) == 1
    torch.testing.assert_close(policy(x), load_policy(checkpoint)(x), atol=1e-5, rtol=0)
    flags = ("--num_envs", 16, "--json", "episode_length_s=1")
    scores = [run_stepgauge("eval", "--checkpoint", file, *flags).json["mean_return"] for file in (export, checkpoint)]
    assert scores[0]["value"] == pytest.approx(scores[1]["value"], abs=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("library", SETTINGS)
def test_the_bundle_acts_as_the_library_s_player_does(runs, library, tmp_path, inline_jobs):
    done = stepgauge.export(runs[library].checkpoints[-1], tmp_path / "bundle", device="cpu", steps=30)
    assert (done.max_action_error < 1e-5, done.manifest.undescribed) == (True, [])
    learners.assert_plays_like(load_policy(done.bundle), own_player(runs[library]), OBSERVATIONS)
