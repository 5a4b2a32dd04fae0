from pathlib import Path
from types import SimpleNamespace

import pytest

from stepgauge import load_result, read_scalars
from stepgauge.bench.success import SuccessTracker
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


def test_check_success_stops_once_the_window_is_full_and_saves_that_iteration(cli, inline):
    words = ("--check_success", "--success_window", 3, "--max_iterations", 9, "--json")
    answer = cli(*TRAIN, *words, "episode_length_s=0.1").json  # No pole falls so soon.
    assert (answer["success_rate"], answer["success_converged_at"], answer["iterations"]) == (1.0, [3], [3])
    assert max(path.name for path in Path(answer["run_dir"]).glob("*.pt")) == "model_2.pt"
    failing = cli(*TRAIN, *words, "--success_threshold", 0.9).json
    assert (failing["success_converged_at"], failing["iterations"]) == ([None], [9])


def test_check_success_on_a_task_without_success_says_so(cli, inline):
    words = ("--task", "Pendulum-v1", "--num_envs", 2, "--max_iterations", 1, "--check_success", "--json")
    answer = cli("bench", "train", *words).json
    assert answer["success_rate"] is None
    assert any("could not stop" in warning for warning in answer["warnings"])


def test_a_logged_success_rate_is_averaged_over_steps_and_a_dip_restarts_the_window():
    logs = iter([{}, {}, *({"Metrics/success_rate": rate} for rate in (0.4, 0.6, 0.5, 0.5, 0, 0.2, 1, 1, 1, 0.5))])
    env = SimpleNamespace(success_terms=(), training_log=lambda: next(logs))
    tracker, converged = SuccessTracker(env, threshold=0.5, window=2, reads_log=True), []
    for number in range(1, 7):
        tracker.add_step(None)
        tracker.add_step(None)
        tracker.end_iteration(number)
        converged.append(tracker.converged_at)
    assert (tracker.curve, tracker.rate) == ([0.5, 0.5, 0.1, 1, 0.75], 0.875)
    assert converged == [None, None, 3, None, None, 6]
