"""Real Nsight Systems, without a GPU."""

import csv
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from stepgauge.trace.check import check_trace
from stepgauge.trace.tracefile import PRESETS
from stepgauge.workflows.profile_show import summarize_profile
from support.cli import run_stepgauge
from support.tracing import KINDS_CALLS, by_name, calls, profile_script, trace_file, write


@pytest.fixture(scope="module")
def kinds(fixtures, tmp_path_factory):
    folder, trace = tmp_path_factory.mktemp("kinds"), [fixtures / "trace/kinds.json"]
    return profile_script(folder, trace, script=fixtures / "trace/use_kinds.py", name="100% p", nsys=True, sync=True)


def test_every_kind_of_target(kinds):
    assert [path.name for path in kinds.files] == ["100% p.nsys-rep", "100% p.sqlite"]
    assert calls(kinds.summary) == KINDS_CALLS
    assert kinds.summary.never_called == ["kinds.never"]
    assert {row.name: row.color for row in kinds.summary.domains}["Classes"] == "#4CAF50"
    with closing(sqlite3.connect(kinds.path)) as database:
        assert database.execute("SELECT text FROM NVTX_EVENTS WHERE eventType = 33").fetchall() == [("own",)]


def test_buried_warnings_and_the_privacy_warning(kinds):
    assert any(warning.startswith("Nsight Systems: No CUDA events") for warning in kinds.warnings)
    assert any("environment variable" in warning for warning in kinds.warnings)


def test_totals_are_those_of_nsys_stats(kinds, tmp_path):
    command = ["nsys", "stats", "--report=nvtx_sum", "--format=csv", f"--output={tmp_path / 'stats'}", kinds.path]
    subprocess.run(command, check=True, capture_output=True)
    theirs = {}
    for row in csv.DictReader((tmp_path / "stats_nvtx_sum.csv").read_text().splitlines()):
        theirs[row["Range"]] = theirs.get(row["Range"], 0) + int(row["Total Time (ns)"])
    assert {f"{row.domain}:{row.name}": row.times.total_ns for row in kinds.summary.ranges} == theirs


def test_a_report_alone_explains_itself(kinds, tmp_path):
    summary = summarize_profile(shutil.copy(kinds.files[0], tmp_path))
    assert (calls(summary), summary.sync, summary.never_called) == (KINDS_CALLS, True, ["kinds.never"])
    assert summary.versions["torch"].startswith("2.")
    assert len(list(tmp_path.iterdir())) == 1
    (tmp_path / "cut.nsys-rep").write_bytes(kinds.files[0].read_bytes()[:3000])
    assert "could not export" in run_stepgauge("profile", "show", tmp_path / "cut.nsys-rep", expect=2).err


def test_children_json_and_the_exit_code(tmp_path):
    write(
        tmp_path,
        work="def tick(_=None): pass",
        main="""
        import multiprocessing, subprocess, sys, work
        print("chatter")
        work.tick()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work.tick, range(4))  # Nsight Systems does not follow a fork, but it must work.
        subprocess.run([sys.executable, "-c", "import work; work.tick(); work.tick()"], start_new_session=True)
        sys.exit(5)
        """,
    )
    words = ["profile", "run", "--nsys", "--json", "-o", "out", "--trace", "work:tick", "--", sys.executable, "main.py"]
    done = run_stepgauge(*words, cwd=tmp_path, expect=5)
    assert [(row["name"], row["calls"]) for row in done.json["ranges"]] == [("work.tick", 3)]


def test_a_window_that_never_opens_leaves_an_older_report_unclaimed(tmp_path):
    write(tmp_path, work="def update(): pass", main="import work; work.update()")
    (tmp_path / "out.nsys-rep").write_text("older")
    done = profile_script(tmp_path, ["work:update"], nsys=True, skip=3, iteration_end="update")
    assert (done.files, done.warnings[0][:20]) == ([], "Nothing was captured")


def plain_nsys(folder, trace, *command):
    flags = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", f"--python-functions-trace={trace}", "--export=sqlite"]
    done = subprocess.run(["nsys", "profile", *flags, "-f", "true", "-o", "plain", *command], cwd=folder, check=False)
    return done.returncode, summarize_profile(folder / "plain.sqlite")


def test_our_keys_leave_a_file_valid_for_plain_nsys(tmp_path, monkeypatch):
    source = "class Env:\n    def step(self): Env.make(1)\n    @classmethod\n    def make(cls, size): pass"
    write(tmp_path, work=source, main="import work; work.Env().step()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    step = {"function": "Env.step", "role": "step", "detail": "reward_terms", "optional": True}
    entry = {
        "domain": "Env",
        "color": "0x00FF00",
        "module": "work",
        "functions": [step],
        "stepgauge_functions": ["Env.make"],
    }
    (tmp_path / "ours.json").write_text(json.dumps([entry, {"module": "work", "functions": []}]))
    code, summary = plain_nsys(tmp_path, "ours.json", sys.executable, "main.py")
    assert (code, calls(summary), by_name(summary)["work.Env.step"].domain) == (0, {"work.Env.step": 1}, "Env")

    # What `check` warns of does happen.
    breaks = trace_file(tmp_path, work=["Env.make", "absent"])
    assert "the program would raise" in check_trace(breaks).warnings[0]
    code, summary = plain_nsys(tmp_path, breaks, sys.executable, "main.py")
    assert code == 1
    assert any("absent" in warning for warning in summary.warnings)


def test_a_preset_under_plain_nsys(tmp_path):
    program = "from rsl_rl.utils.logger import Logger; Logger.log.__wrapped__"
    assert plain_nsys(tmp_path, PRESETS["rsl_rl"], sys.executable, "-c", program)[0] == 0


def test_a_worker_in_its_own_session(tmp_path):
    bench = [sys.executable, "-m", "stepgauge", "bench", "step", "--task", "Pendulum-v1", "--num_envs", 2]
    words = ["profile", "run", "--nsys", "--json", "-o", "out", "--skip", 2, "--iterations", 5, "--", *bench]
    assert run_stepgauge(*words, cwd=tmp_path).json["iteration"]["count"] == 5


def test_sigterm_still_leaves_a_report(tmp_path):
    program = "import colorsys, time; colorsys.hsv_to_rgb(0, 0, 0); open('ready', 'w'); time.sleep(600)"
    words = [
        "profile",
        "run",
        "--nsys",
        "-o",
        "out",
        "--trace",
        "colorsys:hsv_to_rgb",
        "--",
        sys.executable,
        "-c",
        program,
    ]
    with subprocess.Popen([sys.executable, "-m", "stepgauge", *words], cwd=tmp_path) as run:
        while not (tmp_path / "ready").exists() and run.poll() is None:
            time.sleep(0.1)
        run.terminate()
    assert run.returncode != 0
    assert summarize_profile(tmp_path / "out").recorder == "nsys"
