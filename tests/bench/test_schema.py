"""The `schema` back end. The Isaac Lab stack checks it with Isaac Lab's own classes."""

import json
from pathlib import Path

import pytest

from stepgauge.analyze.benchmarks.formats import from_document
from stepgauge.analyze.benchmarks.launches import build_launch

TASK = ("--task", "Gauge-Cartpole", "--num_envs", 8, "--benchmark_backend", "schema", "--json")


def bundle_of(answer):
    (path,) = answer["files"]
    return json.loads(Path(path).read_text())


def test_a_training_bundle_holds_the_command_s_own_figures_and_settings(cli, inline):
    answer = cli("bench", "train", *TASK, "--max_iterations", 4, "--ema_alpha", 1, "episode_length_s=0.1").json
    bundle = bundle_of(answer)
    runtime, reward = bundle["runtime"], bundle["learning"]["reward"]
    assert runtime["total_fps"]["mean"] == answer["env_steps_per_s"]["value"]
    assert runtime["iteration_time_s"]["mean"] == pytest.approx(answer["collection_s"] + answer["learning_s"])
    assert runtime["environment_step_timing"]["environment_step_calls"] == 4 * 16 - 1
    assert reward["final_raw"] == reward["series_per_iter"][3] == answer["mean_reward"]
    assert reward["final_ema"] == pytest.approx(reward["final_raw"])
    assert (Path(bundle["checkpoint_path"]).name, bundle["success_rate"]) == ("model_3.pt", 1.0)
    settings = build_launch([("file", from_document(bundle))]).settings
    assert {**answer["settings"], "workflow": "benchmark_training"}.items() <= settings.items()


def test_what_was_not_measured_is_named(cli, inline):
    words = ("--task", "Pendulum-v1", *TASK[2:], "--max_iterations", 1, "--no_series")
    bundle = bundle_of(cli("bench", "train", *words).json)
    assert bundle["learning"]["reward"] == {"final_raw": 0.0, "final_ema": 0.0, "series_per_iter": None}
    assert {"Reward", "Episode Length"} <= set(bundle["extra"]["not_measured"].split(", "))


@pytest.mark.parametrize("words", [("micro", *TASK), ("command", *TASK[4:], "--", "true")])
def test_a_benchmark_without_a_bundle_is_refused_before_it_runs(cli, tmp_path, words):
    assert "bundles only for" in cli("bench", *words, expect=2).err
    assert list(tmp_path.iterdir()) == []
