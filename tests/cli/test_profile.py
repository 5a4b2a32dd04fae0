"""The `profile` commands, as a user types them."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.tracing import chrome_trace, nsys_export, write

ROBOT = """
import sys, time

class Robot:
    @property
    def pose(self):
        time.sleep(float(sys.argv[1]))

    def step(self):
        self.pose
"""
UPDATE = "rsl_rl.algorithms.ppo.PPO.update"


def record(cli, name, delay, *flags):
    write(".", robot=ROBOT, main="import robot\nfor _ in range(4): robot.Robot().step()\nprint('chatter')")
    traces = ["--trace", "robot:Robot.step", "--trace", "robot:Robot.pose", "--iteration-end", "step"]
    return cli("profile", "run", "-o", name, *traces, *flags, "--", sys.executable, "main.py", delay)


def test_run_show_and_diff_find_a_slow_property_and_a_new_version(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "Robot_Lib-1.0.dist-info").mkdir()
    done = record(cli, "out/before", 0)
    assert done.out.startswith("chatter\n")
    assert "One iteration" in done.out
    (tmp_path / "Robot_Lib-1.0.dist-info").rename(tmp_path / "Robot_Lib-1.1.dist-info")
    done = record(cli, "out/after.json.gz", 0.1, "--json")
    assert (done.json["path"], done.err) == ("out/after.json.gz", "chatter\n")

    shown = cli("profile", "show", "out/after", "--json").json
    assert (shown["gpus"], shown["never_called"]) == ([], [])
    assert shown["ranges"][0].keys() >= {"name", "domain", "calls", "total_ns", "self_ns"}
    diff = cli("profile", "diff", "out/before.json.gz", "out/after.json.gz", "--json").json
    first = diff["ranges"][0]
    assert (first["name"], first["calls_a"], first["calls_b"]) == ("robot.Robot.pose", 4, 4)
    assert first["delta_self_ns"] > 200_000_000
    assert diff["iteration"]["ranges"][0]["name"] == "robot.Robot.pose"
    assert diff["versions"] == {"robot-lib": ["1.0", "1.1"]}
    assert "robot-lib" in cli("profile", "diff", "out/before", "out/after").out


def test_sync_profiles_are_labelled_and_compare_only_with_their_like(cli):
    record(cli, "plain", 0)
    assert "--sync" in record(cli, "synced", 0, "--sync").out
    assert "synced.json.gz was recorded with --sync" in cli("profile", "diff", "plain", "synced", expect=1).err
    assert "--sync" in cli("profile", "diff", "synced", "synced").out


def back_end(name, physics_us, iterations):
    spans = []
    for start in range(0, iterations * (physics_us + 10), physics_us + 10):
        spans += [(f"{name}.step", "Physics", start, physics_us), (UPDATE, "Learner", start + physics_us, 10)]
    return chrome_trace(f"{name}.json", *spans)


def test_three_back_ends_of_different_lengths_side_by_side(cli):
    paths = back_end("physx", 50, 3), back_end("newton", 20, 9), back_end("other", 70, 4)
    done = cli("profile", "diff", *paths, "--json")
    iteration = done.json["iteration"]
    assert iteration["mean_ns"] == [60_000, 30_000, 80_000]
    assert (iteration["domains"][0]["name"], iteration["domains"][0]["self_ns"]) == (
        "Physics",
        [50_000, 20_000, 70_000],
    )
    assert "different numbers of iterations" in done.err
    assert "-50.0%" in cli("profile", "diff", *paths).out


def test_the_gpu_view_and_names_that_look_like_markup(cli):
    name = "[bold]reward\x1b[2J"
    nsys_export(
        "gpu.sqlite",
        StringIds=[{"id": 1, "value": "cudaDeviceSynchronize"}, {"id": 2, "value": "gemm"}],
        NVTX_EVENTS=[{"start": 0, "end": 9000, "eventType": 59, "text": name, "globalTid": 1}],
        RUNTIME=[{"start": n, "end": n + 1, "correlationId": n, "globalTid": 1, "nameId": n - 1} for n in (1, 2)],
        KERNEL=[{"start": start, "end": start + 1000, "correlationId": 1, "shortName": 2} for start in (1000, 4000)],
        DIAGNOSTIC_EVENT=[{"severity": 2, "text": "Buried."}, {"severity": 1, "text": "Routine."}],
    )
    done = cli("profile", "show", "gpu.sqlite")
    for text in ("[bold]reward\\x1b[2J", "2.00 us (50.0%)", "longest gaps", "gemm", "waited for the GPU"):
        assert text in done.out
    assert done.err == "warning: Nsight Systems: Buried.\n"
    document = cli("profile", "show", "gpu.sqlite", "--json").json
    assert (document["ranges"][0]["kernels"], document["ranges"][0]["kernel_ns"]) == (2, 2000)
    assert [document["gpus"][0][key] for key in ("device", "span_ns", "busy_ns")] == [0, 4000, 2000]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "-o", "old", "--", "no-such-program"], "no such program"),
        (["run", "-o", "old", "--nsys", "--", sys.executable], "built-in recorder"),
        (["run", "-o", "old", "--trace", "old.json.gz", "--", sys.executable], "not valid JSON"),
        (["run", "-o", "old", "--trace", "gym", "--", sys.executable], "neither a trace file nor a preset"),
        (["run", "-o", "old", "--iteration_end", "PPO.updat", "--", sys.executable], "not among the traced"),
        (["run", "-o", "old.json.gz/new", "--", sys.executable], "Cannot write into"),
        (["show", "olf.json.gz"], "Did you mean old.json.gz"),
        (["show", "report.nsys-rep"], "https://developer.nvidia.com/nsight-systems"),
        (["diff", "one.json"], "at least two"),
        (["check", "gymnasium", "--python", "no-such-python"], "no-such-python"),
    ],
)
def test_bad_input_is_explained_and_destroys_nothing(cli, monkeypatch, words, said):
    monkeypatch.setenv("PATH", "")
    Path("old.json.gz").write_text("an older profile")
    Path("report.nsys-rep").write_text("a report")
    chrome_trace("one.json", ("f", "", 0, 1))
    assert said in cli("profile", *words, expect=2).err
    assert Path("old.json.gz").read_text() == "an older profile"


def test_a_program_too_short_for_the_window(cli):
    assert "never got past iteration 9" in record(cli, "none", 0, "--skip", 9).err
    assert "after 1 of the 3 iterations" in record(cli, "short", 0, "--skip", 3, "--iterations", 3).err


@pytest.mark.parametrize(
    ("task", "step"),
    [("Gauge-Cartpole", "stepgauge.sims.builtin.env.BuiltinEnv.step"), ("Pendulum-v1", "SyncVectorEnv.step")],
)
def test_presets_reach_a_simulator_in_its_worker(cli, task, step):
    bench = [sys.executable, "-m", "stepgauge", "bench", "step", "--task", task, "--num_envs", 2, "--num_frames", 10]
    split = cli("profile", "run", "-o", "p", "--skip", 2, "--iterations", 5, "--json", "--", *bench).json["iteration"]
    assert split["ends_with"].endswith(step)
    assert split["count"] == 5
    assert len(split["parts"]) > 3


def test_the_example(tmp_path):
    example = Path(__file__).parents[2] / "examples/profiling"
    done = subprocess.run(
        [sys.executable, "-B", example / "find_slow_property.py"], cwd=tmp_path, stdout=subprocess.PIPE, check=True
    )
    assert done.stdout.startswith(b"walker.Walker.height:")
