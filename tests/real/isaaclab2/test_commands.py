"""Every command that starts a simulator, on Isaac Lab 2.x and the rsl_rl that came with it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.bench_suite import BenchSuite
from support.cli import TESTS_ON_PATH, run_stepgauge

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]
LAB = ("--import", "support.isaac2_tasks")


def ask(folder, *words):
    return run_stepgauge(*words, "--json", cwd=folder, env=TESTS_ON_PATH).json


class TestBench(BenchSuite):
    task, simulator = "Isaac-Cartpole-v0", "isaaclab"


def test_micro_is_refused_with_what_to_use_instead(tmp_path):
    words = ("bench", "micro", "--task", "Isaac-Cartpole-v0")
    assert "MethodBenchmarkRunner" in run_stepgauge(*words, cwd=tmp_path, expect=2).err


def test_a_labs_task_is_trained_ranked_perturbed_replayed_and_exported(tmp_path):
    task = ("--task", "Lab-Cartpole-v0", *LAB)
    run = ask(tmp_path, "train", *task, "--num_envs", 256, "--max_iterations", 40, "agent.save_interval=20")["run_dir"]
    ranking = ask(tmp_path, "rank", run, *LAB, "--num_envs", 64)
    pick, returns = ranking["pick"], {Path(one["checkpoint"]).name: one["value"] for one in ranking["candidates"]}
    assert returns[Path(pick).name] > returns["model_0.pt"] + 0.5
    sweeps = ask(tmp_path, "robustness", "--checkpoint", pick, *LAB, "--num_envs", 128, "--success", "time_out")
    assert set(sweeps["skipped"]) == {"push", "friction", "payload"}
    scores = ask(tmp_path, "eval", "--checkpoint", pick, *LAB, "--num_envs", 8)
    assert (scores["contract"]["physics"], scores["warnings"], scores["restored"]) == ("physx", [], [])
    assert ask(tmp_path, "play", "--replay", scores["result"], *LAB, "--video", "a.gif")["reproduced"]
    assert ask(tmp_path, "export", "--checkpoint", pick, *LAB, "-o", "bundle")["max_action_error"] < 1e-4


def test_a_profile_splits_an_iteration(tmp_path):
    train = ("-m", "stepgauge", "train", "--task", "Isaac-Cartpole-v0", "--num_envs", 8, "--max_iterations", 4)
    words = ("profile", "run", "-o", "p", "--skip", 1, "--iterations", 2, "--json", "--", sys.executable, *train)
    found = run_stepgauge(*words, cwd=tmp_path).json
    calls = {
        row["name"].rpartition(".")[0].rpartition(".")[2] + "." + row["name"].rpartition(".")[2]: row["calls"]
        for row in found["ranges"]
    }
    assert (calls["ManagerBasedRLEnv.step"], calls["SimulationContext.step"], calls["PPO.update"]) == (32, 64, 2)


def test_a_suite_runs(tmp_path):
    flags = ("--task", "Isaac-Cartpole-Direct", "--num_envs", 4, "--launches", 1)
    assert [cell["status"] for cell in ask(tmp_path, "suite", "non_rl", "out", *flags)["cells"]] == ["done"]


def test_a_labs_tasks_are_listed_and_the_self_test_passes_on_one(tmp_path):
    assert ask(tmp_path, "tasks", "Lab-Cartpole", *LAB)["tasks"] == [
        {"name": "Lab-Cartpole-v0", "simulator": "isaaclab"}
    ]
    checks = ask(tmp_path, "doctor", "--self_test", "--task", "Lab-Cartpole-v0", *LAB, "--timeout", 600)["checks"]
    assert [check["status"] for check in checks[-2:]] == ["passed"] * 2


@pytest.mark.skipif("ISAACLAB_VERSION" in os.environ, reason="this is that run")
def test_all_of_this_folder_passes_on_2_2():
    folder = Path(__file__).parent
    command = ["bash", folder.parent / "stacks/isaaclab2.sh", "-m", "pytest", "-q", folder]
    subprocess.run(command, check=True, env=os.environ | {"ISAACLAB_VERSION": "2.2.0"})
