import math
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from stepgauge import InputError, load_result
from stepgauge.protocols import TaskRequest
from stepgauge.results.store import save_result
from stepgauge.workflows.bench import benchmark_job
from support.benchmarks import strict, values, wait_for
from support.timed_tasks import TASK

CARTPOLE = ("bench", "step", "--task", "Gauge-Cartpole", "--num_envs", 8)


def test_each_launch_is_a_process_and_a_result_and_the_interval_is_across_them(cli):
    answer = cli(*CARTPOLE, "--num-steps", 20, "--launches", 2, "--json", "env.decimation=4").json
    results = [load_result(path) for path in answer["results"]]
    rates = [values(result, "runtime")["Mean Total FPS"] for result in results]
    rate = answer["env_steps_per_s"]
    assert (answer["interval_over"], answer["result"]) == ("launches", answer["results"][-1])
    assert rate["value"] == pytest.approx(statistics.geometric_mean(rates))
    assert math.log(rate["high"] / rate["value"]) == pytest.approx(6.353 * abs(math.log(rates[0] / rates[1])), rel=1e-3)
    assert answer["step_time_s"]["mean"] == pytest.approx(8 / rate["value"])
    assert cli("history", ".", "--json").json["series"][0]["level"] == pytest.approx(rate["value"])
    for result in results:
        assert (result.kind, result.complete, len(result.samples["step_s"])) == ("benchmark", True, 20)
        assert 8 * 20 / sum(result.samples["window_s"]) == pytest.approx(values(result, "runtime")["Mean Total FPS"])
        assert values(result, "startup")["Python Imports Time"] > 10  # Nothing was already imported.
        assert result.provenance["command"][:3] == ["stepgauge", "bench", "step"]
        assert result.settings == {
            "workflow": "step",
            "task": "Gauge-Cartpole",
            "simulator": "builtin",
            "num_envs": 8,
            "device": "cpu",
            "overrides": ["env.decimation=4"],
            "enable_cameras": False,
            "num_frames": 20,
            "warmup_frames": 20,
            "timing": "window_synchronized",
        }


def test_a_slow_first_step_is_apart_from_the_rate(cli, inline):
    words = ("--num_envs", 1, "--num_frames", 10, "--warmup_frames", 0, "first_step_s=0.3", "step_s=0.01")
    answer = cli("bench", "step", "--task", TASK, *words, "--json").json
    result, rate = load_result(answer["result"]), answer["env_steps_per_s"]
    assert answer["first_step_s"] >= 0.3
    assert answer["first_step_s"] not in result.samples["window_s"]
    assert len(result.samples["step_s"]) == 10
    assert rate["low"] <= rate["value"] <= min(100, rate["high"])


def test_the_files_have_the_keys_of_isaac_labs_runtime_benchmark(cli, inline, samples):
    theirs = strict(next((samples / "isaaclab-output/runtime").glob("*_omniperf.json")))
    ours = strict(cli(*CARTPOLE, "--benchmark_backend", "omniperf", "--json").json["files"][0])
    for phase in ("benchmark_info", "startup", "runtime", "hardware_info"):
        assert {key: type(ours[phase].get(key)) for key in theirs[phase]} == {
            key: type(value) for key, value in theirs[phase].items()
        }


def test_the_summary_back_end_splits_the_step_and_leaves_standard_output_to_json(cli, inline):
    plain = cli(*CARTPOLE, "--json").json
    outcome = cli(*CARTPOLE, "--benchmark_backend", "summary,osmo", "--json")
    parts = outcome.json["frametime_s"]
    assert plain["frametime_s"] is None
    assert parts["physics"] > parts["render"] == 0 < parts["other"]
    assert outcome.json["settings"] == plain["settings"]
    assert "Mean Physics Time" in outcome.err
    assert "env-steps/s (95%" in cli(*CARTPOLE).out


def test_a_failure_to_split_a_step_costs_nothing_else(cli, inline, monkeypatch):
    monkeypatch.setattr("stepgauge.sims.builtin.frametime.open_frametime", lambda env: {"physics": [(env, "gone")]})
    answer = cli(*CARTPOLE, "--benchmark_backend", "summary", "--json").json
    assert "gone" in answer["unavailable"]["frametime"]
    assert load_result(answer["result"]).complete


def test_a_crash_midway_keeps_the_steps_so_far(cli):
    words = ("--num_envs", 1, "--warmup_frames", 0, "fail_at=45", "--benchmark_backend", "omniperf")
    assert "the solver diverged" in cli("bench", "step", "--task", TASK, *words, expect=3).err
    [document] = map(strict, Path().glob("*.json"))
    assert (document["runtime"]["Iterations Completed"], document["runtime"]["benchmark_status"]) == (40, "incomplete")


def test_sigterm_leaves_the_files_marked_incomplete(tmp_path):
    words = ["bench", "step", "--task", "Gauge-Cartpole", "--num_envs", "1", "--num_frames", "9000000"]
    with subprocess.Popen([sys.executable, "-m", "stepgauge", *words], cwd=tmp_path) as process:
        try:
            wait_for(lambda: any("window_s" in load_result(path).samples for path in tmp_path.glob("*.result")))
        finally:
            process.send_signal(signal.SIGTERM)
    [result] = map(load_result, tmp_path.glob("*.result"))
    assert (process.returncode, result.complete) == (143, False)
    assert "stopped by SIGTERM" in result.warnings[0]
    assert values(result, "runtime")["Mean Total FPS"] > 0
    assert len(list(tmp_path.glob("*.json"))) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--num_frames", 0), "1 or more"),
        (("--num_frames", 10**8), "10,000,000"),
        (("--launches", 0), "1 or more"),
        (("--benchmark_backend", "JSON"), "json, osmo, omniperf, schema, summary"),
        (("--output_path", "/dev/null/x"), "Cannot write"),
        (("--task", "Gauge-Cartpol"), "Did you mean Gauge-Cartpole"),
        (("decimaton=2",), "Did you mean decimation"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_result(cli, words, message):
    assert message in cli(*CARTPOLE, *words, expect=2).err
    assert not list(Path().glob("*.result"))


def test_a_job_is_built_alike_each_time_and_its_options_are_checked():
    request = TaskRequest("Gauge-Cartpole")
    assert benchmark_job("train", request).arguments == benchmark_job("train", request).arguments
    for benchmark, options, message in [
        ("stp", {}, "Did you mean step"),
        ("step", {"num_frame": 5}, "Did you mean num_frames"),
        ("step", {"num_frames": True}, "whole number"),
        ("micro", {"components": "rigid"}, "rigid_object"),
    ]:
        with pytest.raises(InputError, match=message):
            benchmark_job(benchmark, request, options)


def test_gymnasium_s_vector_version_and_the_loop_are_never_compared_in_silence(cli, inline):
    words = ("bench", "step", "--task", "CartPole-v1", "--num_envs", 4, "--num_frames", 10, "--json", "--output_path")
    assert cli(*words, "own").json["settings"]["vectorization_mode"] == "vector_entry_point"
    loop = Path(cli(*words, "loop", "--vectorization_mode", "sync").json["result"])
    assert "vectorization_mode" in cli("compare", "loop", "own", expect=2).err
    first_release = load_result(loop)
    del first_release.settings["vectorization_mode"]
    save_result(first_release, Path("old", loop.name))
    assert "vectorization_mode" in cli("compare", "old", "own", expect=2).err
    assert cli("compare", "old", loop, "--json", expect=None).json["verdict"] == "inconclusive"  # One launch a side.


def test_measure_sync_step_splits_the_timed_steps_themselves(cli, inline):
    words = ("bench", "step", "--num_envs", 16, "--num_frames", 10, "--measure_sync_step", "--json", "--task")
    answer = cli(*words, "Gauge-Cartpole").json
    assert 0 < sum(answer["synchronized_s"].values()) <= answer["step_time_s"]["mean"]
    assert load_result(answer["result"]).data["synchronized_calls"]["step"] == 10
    assert "cannot split" in cli(*words, "CartPole-v1").json["unavailable"]["Synchronized simulation time"]


def test_kit_args_may_begin_with_dashes_and_are_recorded(cli, inline):
    done = cli("bench", "step", "--task", "CartPole-v1", "--num_envs", 2, "--kit-args", "--no-window", "--json")
    assert done.json["settings"]["kit_args"] == ["--no-window"]
    assert "does not start Kit" in done.err
