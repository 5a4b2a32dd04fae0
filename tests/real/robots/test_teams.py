"""Training on a multi-agent task."""

import pytest

from stepgauge import load_policy
from stepgauge.runs.folder import open_run


@pytest.mark.full
@pytest.mark.parametrize(("algorithm", "sees_steps"), [("PPO", True), ("IPPO", False)])
def test_skrl_trains_the_agents_as_one_or_apart(cli, inline_benchmarks, algorithm, sees_steps):
    task = ("--task", "Lab-Pendulum-MARL", "--import", "support.isaac_tasks", "--num_envs", 4, "--device", "cpu")
    words = ("--rl_library", "skrl", "--algorithm", algorithm, "--max_iterations", 2, "--json")
    answer = cli("bench", "train", *task, *words).json
    run = open_run(answer["run_dir"])
    assert run.path.name.endswith(f"_{algorithm.lower()}_torch")
    assert (answer["iterations"], load_policy(run.checkpoints[-1]).num_actions) == ([2], 2)
    assert (answer["startup_s"]["first_step"] is not None) == sees_steps
