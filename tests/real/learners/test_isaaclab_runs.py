"""Runs that Isaac Lab's own script trained with each of the four libraries, with their normalisers on."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import stepgauge
from stepgauge import load_policy, read_scalars
from stepgauge.agents.loading import open_policy
from stepgauge.runs.folder import find_runs, open_run
from support import learners
from support.bundles import read_bundle
from support.cli import run_stepgauge
from support.policies import batch

TASK = ("--task", "Isaac-Cartpole", "--device", "cpu")
OBSERVATIONS = spaces.Box(-np.inf, np.inf, (4,))
RL_GAMES = ("device=cpu", "device_name=cpu", "minibatch_size=256", "normalize_input=True")
SETTINGS = {
    "skrl": ["agent.agent.state_preprocessor=RunningStandardScaler"],
    "rl_games": [*(f"agent.params.config.{word}" for word in RL_GAMES), "+agent.params.config.torch_compile=False"],
    "sb3": ["agent.device=cpu", "+agent.normalize_input=True"],
    "rsl_rl": [
        "--agent",
        "rsl_rl_with_symmetry_cfg_entry_point",
        "agent.device=cpu",
        "agent.actor.obs_normalization=True",
    ],
}
OTHERS = ["skrl", "rl_games", "sb3"]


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
    config, checkpoint = yaml.full_load((run.path / "params/agent.yaml").read_text()), run.checkpoints[-1]
    if run.library == "rsl_rl":
        from rsl_rl.models import MLPModel

        settings = {
            key: config["actor"][key] for key in ("hidden_dims", "activation", "obs_normalization", "distribution_cfg")
        }
        actor = MLPModel(batch({"policy": torch.zeros(1, 4)}), {"actor": ["policy"]}, "actor", 1, **settings).eval()
        actor.load_state_dict(torch.load(checkpoint)["actor_state_dict"])
        return lambda observations, *state: actor(batch({"policy": torch.as_tensor(observations)})).detach()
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


@pytest.mark.full
def test_the_four_runs_are_ranked_together(runs):
    ranking = run_stepgauge(
        "rank", *(run.path for run in runs.values()), "--num_envs", 16, "--json", "episode_length_s=1"
    ).json
    ranked = {Path(one["checkpoint"]) for one in ranking["candidates"] if one["scores"]["mean_return"]}
    assert all(ranked & set(run.checkpoints) for run in runs.values())
    assert all("weights" in one["reason"] for one in ranking["skipped"])  # A best checkpoint is a copy of another.


def files_of(run):
    """Without what evaluations add, the diffs of checkouts, and the time and host in the name of an event file."""
    names = (str(path.relative_to(run.path)) for path in run.path.rglob("*") if path.is_file())
    return {name.partition(".tfevents.")[0] for name in names if not name.startswith(("play_", "git/"))}


@pytest.mark.parametrize("library", ["rsl_rl", *(pytest.param(name, marks=pytest.mark.full) for name in OTHERS)])
def test_bench_train_leaves_the_same_files_and_the_very_same_weights(runs, library, cli, inline_benchmarks):
    theirs, words = runs[library], SETTINGS[library]
    flags = ("--num_envs", 32, "--max_iterations", 10, "--benchmark_backend", "schema", "physics=newton_mjwarp")
    answer = cli("bench", "train", "--rl_library", theirs.library, *TASK, *flags, *words, "--json").json
    ours = open_run(answer["run_dir"])
    assert files_of(ours) == files_of(theirs)
    assert (ours.path.parts[-3:-1], ours.path.name[19:]) == (theirs.path.parts[-3:-1], theirs.path.name[19:])
    assert load_policy(ours.checkpoints[-1]).weights_hash == load_policy(theirs.checkpoints[-1]).weights_hash
    manifests = [json.loads((run.path / "run.json").read_text()) for run in (ours, theirs)]
    assert manifests[0]["metadata"].items() >= manifests[1]["metadata"].items()
    bundle = read_bundle(answer["files"][0], "TrainingBundle")
    assert (bundle.run.framework, bundle.run.config.physics_backend) == (theirs.library, "newton_mjwarp")
    assert (bundle.runtime.iterations_completed, bundle.checkpoint_path) == (9, str(ours.checkpoints[-1]))
    if library == "rsl_rl":
        logged = read_scalars(theirs.path)["Metrics/success_rate"].value
        assert bundle.learning.success_rate.series_per_iter == pytest.approx(logged.tolist(), abs=1e-5)


@pytest.mark.full
def test_robustness_takes_each_library_s_run(runs):
    checkpoints = [word for run in runs.values() for word in ("--checkpoint", run.checkpoints[-1])]
    flags = ("--num_envs", 16, "--json", "episode_length_s=1")
    sweeps = run_stepgauge("robustness", *checkpoints, "--perturb", "action_scale=0,1", *flags).json["sweeps"]
    assert [sweep["checkpoint"] for sweep in sweeps] == list(map(str, checkpoints[1::2]))
    for sweep in sweeps:
        assert len({level["mean_return"]["value"] for level in sweep["levels"]}) == 2


@pytest.mark.full
@pytest.mark.parametrize("library", OTHERS)
def test_a_profile_s_iterations_are_the_library_s_own(library, tmp_path):
    command = ("isaaclab", "train", "--rl_library", library, *TASK, "--num_envs", 32, "--max_iterations", 5)
    words = ("-o", "profile", "--skip", 1, "--iterations", 3, "--json", "--", *command, *SETTINGS[library])
    document = run_stepgauge(
        "profile", "run", *words, "physics=newton_mjwarp", "env.episode_length_s=0.3", cwd=tmp_path
    ).json
    called, split = {row["name"]: row["calls"] for row in document["ranges"]}, document["iteration"]
    steps = called["isaaclab.envs.manager_based_rl_env.ManagerBasedRLEnv.step"]
    assert (split["count"], steps, called["action.joint_effort.process"]) == (3, 3 * 16, 3 * 16)
    assert called["event.reset_cart_position"] > 0
    assert split["unattributed_ns"] < 0.1 * split["mean_ns"]
    assert split["domains"]["Learner"] > 0
    assert document["warnings"] == []


@pytest.mark.full
@pytest.mark.parametrize("library", OTHERS)
def test_a_leapp_export_acts_and_scores_as_its_checkpoint_does(runs, library, tmp_path):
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
    with pytest.raises(stepgauge.InputError, match="LEAPP export, and only the checkpoint"):
        open_policy(shutil.copytree(export.parent, tmp_path / export.parent.name) / export.name)


@pytest.mark.full
@pytest.mark.parametrize("library", SETTINGS)
def test_the_bundle_acts_as_the_library_s_player_does(runs, library, tmp_path, inline_jobs):
    done = stepgauge.export(runs[library].checkpoints[-1], tmp_path / "bundle", device="cpu", steps=30)
    assert (done.max_action_error < 1e-5, done.manifest.undescribed) == (True, [])
    learners.assert_plays_like(load_policy(done.bundle), own_player(runs[library]), OBSERVATIONS)
