from pathlib import Path

import pytest

from stepgauge import load_result, read_scalars
from support.benchmarks import values

TRAIN = ("bench", "train", "--task", "Gauge-Cartpole", "--num_envs", 16)


def test_it_reports_the_times_and_curves_that_rsl_rl_logged_into_a_normal_run(cli, inline):
    words = ("--max_iterations", 6, "--benchmark_backend", "summary", "--json")
    answer = cli(*TRAIN, *words).json
    result, run = load_result(answer["result"]), Path(answer["run_dir"])
    assert {"run.json", "params", "model_5.pt"} <= {path.name for path in run.iterdir()}

    logged = {tag.rpartition("/")[2]: curve.value for tag, curve in read_scalars(run).items()}
    collection, learning = logged["collection_time"][1:], logged["learning_time"][1:]
    runtime = values(result, "runtime")
    assert runtime["Mean Learning Time"] == pytest.approx(1000 * learning.mean(), rel=1e-4)
    assert runtime["Mean Collection FPS"] == pytest.approx(16 * 16 / collection.mean(), rel=1e-4)
    assert answer["env_steps_per_s"]["value"] == pytest.approx(16 * 16 / (collection + learning).mean(), rel=1e-4)
    assert values(result, "train")["Rewards"] == pytest.approx(logged["mean_reward"].tolist(), rel=1e-4)
    assert values(result, "train")["Last Episode Length"] == answer["mean_length"]
    assert values(result, "startup")["Simulation Start Time"] > 0
    assert answer["frametime_s"]["physics"] > 0


def test_one_iteration_gives_a_rate_without_an_interval(cli, inline):
    line = next(line for line in cli(*TRAIN, "--max_iterations", 1).out.splitlines() if "Total rate" in line)
    assert line.endswith("env-steps/s")
