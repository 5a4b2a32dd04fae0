import pytest

import stepgauge
from stepgauge.base.errors import WorkloadError
from stepgauge.workflows import bench
from support.launches import write_launch

CARTPOLE = "--task", "Gauge-Cartpole"


@pytest.fixture
def simulator(monkeypatch):
    """Stands in for the worker, with a rate or an error for each env count. Start-up is 2 s and 1 ms an env."""
    outcomes, started = {}, []

    def run_job(job, listener):
        size = job.arguments["request"]["num_envs"]
        started.append(size)
        if isinstance(outcomes[size], str):
            raise WorkloadError(outcomes[size])
        compiling = 60 * (len(started) == 1)
        extra = [("runtime", "Total Wall Time", 2 + size / 1000 + compiling, "s")]
        path = write_launch(
            job.arguments["output_path"], outcomes[size], extra=extra, num_envs=size, simulator="made", device="cpu"
        )
        return {"result": path, "files": []}

    monkeypatch.setattr(bench, "run_job", run_job)
    return outcomes, started


def test_a_real_sweep_gives_the_rates_that_compare_reads(cli, inline):
    found = cli("bench", "step", *CARTPOLE, "--num_envs", "64,2", "--num_frames", 10, "--launches", 2, "--json").json
    rates = {point["num_envs"]: point["env_steps_per_s"]["value"] for point in found["sweep"]}
    assert list(rates) == [2, 64]
    assert found["recommended_num_envs"] == min(size for size in rates if rates[size] >= 0.9 * max(rates.values()))
    rows = [row for row in stepgauge.compare(".", ".").metrics if row.headline]
    assert {row.num_envs: (row.baseline[0] * row.baseline[1]) ** 0.5 for row in rows} == pytest.approx(rates)


def test_a_count_that_runs_out_of_memory_is_reported_and_the_rest_go_on(cli, simulator):
    outcomes, started = simulator
    outcomes |= {16: 100, 64: 950, 128: "RuntimeError: CUDA out of memory.", 256: 1000}
    words = "bench", "step", *CARTPOLE, "--num_envs", "16,64,128,256", "--launches", 2
    found = cli(*words, "--json").json
    assert started == [16, 64, 128, 256, 16, 64, 256]
    assert [point["status"] for point in found["sweep"]] == ["done", "done", "out_of_memory", "done"]
    assert (found["recommended_num_envs"], found["sweep"][2]["env_steps_per_s"]) == (64, None)
    outcomes[256] = "The solver diverged."
    assert "Use --num_envs 64. It is the fastest of the counts that ran." in cli(*words, expect=3).out
    outcomes |= {16: "No room.", 64: "No room."}
    assert "No room." in cli(*words, expect=3).err


def test_a_start_up_sweep_splits_the_cost_and_leaves_out_compiling(cli, simulator):
    simulator[0].update({100: 1, 1000: 1, 4000: 1})
    found = cli("bench", "startup", *CARTPOLE, "--num_envs", "100,1000,4000", "--json").json
    assert (found["fixed_s"]["value"], found["per_env_s"]["value"]) == pytest.approx((2, 0.001))
    assert "a fixed 2.00 s, plus" in cli("bench", "startup", *CARTPOLE, "--num_envs", "100,1000").out


@pytest.mark.parametrize("counts", ["4,0", "4,x", ",", "4,99999999"])
def test_a_bad_count_is_refused_before_anything_runs(cli, simulator, counts):
    assert "num_envs" in cli("bench", "train", *CARTPOLE, "--num_envs", counts, expect=2).err
    assert simulator[1] == []
