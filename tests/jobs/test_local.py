import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from stepgauge.base import streams
from stepgauge.base.errors import InputError, Refusal, WorkloadError
from stepgauge.jobs import local
from stepgauge.jobs.job import Job
from stepgauge.jobs.threads import thread_settings

TESTS = {"PYTHONPATH": str(Path(__file__).parents[1])}


@pytest.fixture
def heard():
    return []


@pytest.fixture
def run(tmp_path, heard):
    listener = SimpleNamespace(note=heard.append, progress=lambda *event: heard.append(event))

    def run(target, timeout=None, **arguments):
        job = Job(f"support.workloads:{target}", arguments, str(tmp_path / "job.log"), timeout)
        return local.run_job(job, listener, TESTS)

    return run


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("target", "own", "added"),
    [
        ("stepgauge.workflows.train:work", {}, {"GOMP_SPINCOUNT": "1000"}),  # No KMP_BLOCKTIME, which does harm.
        ("stepgauge.workflows.train:work", {"OMP_WAIT_POLICY": "active"}, {}),
        ("stepgauge.workflows.train:work", {"GOMP_SPINCOUNT": "5"}, {}),
        ("stepgauge.bench.step:work", {}, {}),
    ],
)
def test_threads_spin_briefly_except_in_a_benchmark_or_by_the_users_choice(monkeypatch, target, own, added):
    monkeypatch.setattr(os, "environ", own)
    assert thread_settings(Job(target, {}, "log")) == added


def test_the_value_and_progress_come_back_and_the_chatter_goes_to_the_log(run, heard, tmp_path, capfd):
    outcome = run("answers", value=[1, "é"])
    assert (outcome["value"], heard) == ([1, "é"], ["hello", ("working", 2, 2)])
    assert "chatter" in (tmp_path / "job.log").read_text()
    assert capfd.readouterr().out == ""
    assert not {"numpy", "yaml", "rich", "psutil", "torch"} & set(outcome["imported"])


@pytest.mark.parametrize(
    ("how", "told"), [("hang", "was still closing after 200 ms, and was ended"), ("crash", "SIGABRT while closing")]
)
def test_a_result_survives_a_simulator_that_closes_badly(run, heard, monkeypatch, how, told):
    if how == "hang":
        monkeypatch.setattr(local, "CLOSE_LIMIT_S", 0.2)
    assert run("closes_badly", how=how) == "kept"
    assert told in heard[0]


@pytest.mark.parametrize(
    ("how", "told"),
    [
        ("raise", "ZeroDivisionError"),
        ("exit", "SystemExit"),
        ("vanish", "exited with code 0"),
        ("oom", "little memory"),
    ],
)
def test_a_failure_is_reported_although_the_process_exits_with_zero(run, how, told):
    with pytest.raises(WorkloadError, match=rf"{told}.*job\.log"):
        run("fails", how=how)


def test_an_error_for_the_user_crosses_over_whole(run):
    with pytest.raises(Refusal) as caught:
        run("fails", how="refuse")
    assert (caught.value.problem, caught.value.fix, caught.value.details) == ("No.", "Do this.", {"pick": None})


def test_the_time_limit_stops_a_job(run, tmp_path):
    with pytest.raises(WorkloadError, match="did not finish within"):
        run("lingers", timeout=0.3, pid_file=str(tmp_path / "pids"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_parent(tmp_path, signal_number):
    pids = tmp_path / "pids"
    program = (
        "from stepgauge.jobs.job import Job; from stepgauge.jobs.local import run_job;"
        f"run_job(Job('support.workloads:lingers', {{'pid_file': {str(pids)!r}}}, {str(tmp_path / 'log')!r}))"
    )
    environment = {**os.environ, **TESTS, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, stderr=subprocess.DEVNULL) as parent:
        eventually(pids.exists)
        family = [process.pid for process in psutil.Process(parent.pid).children(recursive=True)]
        parent.send_signal(signal_number)
    assert set(map(int, pids.read_text().split())) <= set(family)
    eventually(lambda: all(map(is_gone, family)))


def test_a_long_log_keeps_its_start_and_its_end_and_the_work_goes_on(run, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "LOG_LIMIT_BYTES", 40_000)
    assert run("chatters", lines=5000) == "kept"
    text = (tmp_path / "job.log").read_text()
    assert len(text) <= 40_000
    assert text.startswith("line 0 .")
    assert text.splitlines()[-1].startswith("line 4999 .")
    assert text.count("Output is left out here") == 1


def test_a_worker_that_prints_without_end_is_stopped(run, monkeypatch):
    monkeypatch.setattr(streams, "FLOOD_BYTES", 2**20)
    with pytest.raises(InputError, match=r"printed more than 1\.00 MiB within .*job\.log"):
        run("chatters", lines=None)
