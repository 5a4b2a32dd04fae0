"""Each library on a task that brings no config or wrapper for it, and the releases that Isaac Lab 2.2 ships."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from stepgauge import read_scalars
from stepgauge.agents.training import train
from stepgauge.analyze.health.verdict import read_health
from stepgauge.protocols import TaskRequest
from stepgauge.runs.folder import find_runs, open_run
from stepgauge.runs.libraries import units_per_iteration
from stepgauge.sims.registry import open_task
from stepgauge.trace.check import check_trace
from support import vector_envs
from support.bundles import read_bundle
from support.cli import run_stepgauge

OTHERS = ["skrl", "rl_games", "sb3"]
ISAAC = ("--task", "Isaac-Cartpole", "--device", "cpu", "--num_envs", 8, "physics=newton_mjwarp")


@pytest.mark.parametrize("library", OTHERS)
def test_check_success_stops_every_library_with_a_last_checkpoint_and_its_own_reward(cli, inline_benchmarks, library):
    words = ("--rl_library", library, "--num_envs", 4, "--check_success", "--success_window", 2, "--json")
    schedule = ["agent.learning_rate=null", "agent.learning_rate=lin_1e-3"] if library == "sb3" else []
    answer = cli("bench", "train", "--task", vector_envs.NAMES[3], "--run_name", "short", *words, *schedule).json
    run = open_run(answer["run_dir"])
    assert (answer["iterations"], run.iterations, run.library) == ([2], 2, library)
    assert run.path.name.endswith("_short")
    # In 32 steps the envs end 16, 10 or 11, 8 and 6 episodes, and the first and third succeed.
    assert answer["success_rate"] == pytest.approx((24 / 40 + 24 / 41) / 2)
    tag = {"skrl": "Reward / Total reward (mean)", "rl_games": "rewards/iter", "sb3": "rollout/ep_rew_mean"}[library]
    assert answer["mean_reward"] == pytest.approx(read_scalars(run.path)[tag].value[-1], rel=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("library", OTHERS)
def test_inspect_finds_the_end_and_a_divergence_in_each_librarys_own_log(monkeypatch, tmp_path, library):
    from gymnasium.envs.classic_control import PendulumEnv

    monkeypatch.chdir(tmp_path)
    request = TaskRequest("Pendulum-v1", 2, training=True, rl_library=library)
    task, step, done = open_task(request)[1], PendulumEnv.step, []

    def trained():
        done.clear()
        with suppress(ValueError, RuntimeError):  # What a library makes of NaN.
            train(task, task.make_env(), request, max_iterations=20, on_iteration=done.append)
        return read_health(find_runs(tmp_path)[-1], is_running=False)

    def planted(reward_after_12):
        def faulty(env, action):
            observation, reward, *rest = step(env, action)
            return observation, reward_after_12() if len(done) >= 12 else reward, *rest

        shutil.rmtree(tmp_path / "logs")
        monkeypatch.setattr(PendulumEnv, "step", faulty)
        return trained()

    def crash():
        raise RuntimeError("planted")

    whole = trained()
    assert not whole.has_failed
    assert not any("value loss" in gap or "its end" in gap for gap in whole.unchecked)
    run = find_runs(tmp_path)[-1]
    per_iteration = units_per_iteration(library, run.agent_config(), 2)
    stopped, diverged = planted(crash), planted(lambda: -1e30)
    assert (stopped.verdict, stopped.onset / per_iteration) == ("stopped early", pytest.approx(12, abs=1))
    assert (diverged.verdict, diverged.onset / per_iteration) == ("diverged", pytest.approx(13, abs=1))


@pytest.mark.full
@pytest.mark.parametrize("library", OTHERS)
def test_it_learns_and_its_run_is_scored_and_filmed(cli, inline_jobs, tmp_path, monkeypatch, library):
    def trained(name, num_envs, iterations):
        request = TaskRequest(name, num_envs, training=True, rl_library=library)
        task = open_task(request)[1]
        return train(task, task.make_env(), request, max_iterations=iterations)

    scores = cli("eval", "--checkpoint", trained("CartPole-v1", 64, 40), "--num_envs", 32, "--json").json
    assert scores["mean_length"]["low"] > 100  # Random actions last 22 steps.
    counting = trained(vector_envs.NAMES[0], 4, 1)
    monkeypatch.setenv("PYTHONPATH", str(Path(vector_envs.__file__).parents[1]), prepend=os.pathsep)
    cli("play", "--checkpoint", counting, "--video", "film.gif")
    assert (tmp_path / "film.gif").read_bytes().startswith(b"GIF8")


@pytest.mark.full
@pytest.mark.parametrize("library", ["rsl_rl", "skrl"])
def test_rsl_rl_2_3_and_skrl_1_4_train(tmp_path, monkeypatch, library):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["OLDER_LEARNERS"], os.environ["PYTHONPATH"]]))
    words = ("--rl_library", library, "--max_iterations", 3, "--benchmark_backend", "schema", "--json")
    answer = run_stepgauge("bench", "train", "--task", "Pendulum-v1", "--num_envs", 8, *words, cwd=tmp_path).json
    assert {"rsl_rl": '"2.3.3"', "skrl": '"1.4.3"'}[library] in Path(answer["files"][0]).read_text()
    assert (answer["iterations"], open_run(answer["run_dir"]).iterations) == ([3], 3)
    assert run_stepgauge("inspect", answer["run_dir"], "--json").json["problems"] == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("words", "kind", "report"),
    [
        (("step", "--num_steps", 5), "RuntimeBundle", "runtime"),
        (("step", "--num_steps", 5, "--measure_sync_step"), "RuntimeBundle", "runtime"),
        (("train", "--max_iterations", 2, "--measure_sync_step"), "TrainingBundle", "training"),
        (("startup",), "StartupBundle", "startup"),
    ],
)
def test_isaac_lab_reads_and_prints_each_bundle(tmp_path, capsys, words, kind, report):
    from isaaclab.benchmark import console

    answer = run_stepgauge("bench", *words, *ISAAC, "--benchmark_formatter", "schema", "--json", cwd=tmp_path).json
    bundle = read_bundle(answer["files"][0], kind)
    getattr(console, f"print_{report}_report")(bundle, (), *[{}] * (report == "startup"))
    assert "Isaac-Cartpole" in capsys.readouterr().out
    if "--measure_sync_step" in words:
        timing = bundle.runtime.environment_step_timing
        assert timing.simulation_step_calls % timing.environment_step_calls == 0 < timing.simulation_step_time_s.mean


@pytest.mark.full
@pytest.mark.parametrize("preset", OTHERS)
def test_the_preset_matches_what_is_installed(preset):
    assert [
        entry.name for entry in check_trace(preset).entries if entry.status != "ok" and "._update" not in entry.name
    ] == []


def test_a_misspelt_agent_and_a_batch_that_rl_games_cannot_split_get_their_fixes(cli, inline_benchmarks):
    assert (
        "Did you mean skrl_cfg_entry_point"
        in cli("bench", "train", *ISAAC, "--agent", "skrl_cfg_entrypoint", expect=2).err
    )
    assert "--rl_library skrl" in cli("bench", "train", *ISAAC, "--agent", "skrl_cfg_entry_point", expect=2).err
    words = (
        "--task",
        "Pendulum-v1",
        "--num_envs",
        3,
        "--rl_library",
        "rl_games",
        "+agent.params.config.minibatch_size=64",
    )
    assert "minibatch_size=32" in cli("bench", "train", *words, expect=2).err
    assert not list(Path("logs").rglob("run.json"))
