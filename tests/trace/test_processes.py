"""The tracer reaches every process and thread of a command, and survives their deaths."""

import os
import signal
import subprocess
import sys
import time

import pytest

from stepgauge.base.errors import InputError
from stepgauge.workflows.profile_run import profile_command
from stepgauge.workflows.profile_show import summarize_profile
from support.tracing import by_name, calls, profile_script, write

WORK = """
def tick(_=None):
    pass

def outer(function):
    return function()
"""
TRACE = ["work:tick", "work:outer"]


@pytest.fixture(autouse=True)
def work(tmp_path):
    write(tmp_path, work=WORK)


def test_a_shell_launcher_with_threads_and_children(tmp_path):
    write(
        tmp_path,
        main="""
        import multiprocessing, subprocess, sys, threading, work

        def own(_):
            work.tick()

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:  # Ends its worker with SIGTERM.
                    pool.map(own, range(10))
            threads = [threading.Thread(target=lambda: [work.tick() for _ in range(1000)]) for _ in range(3)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            subprocess.run([sys.executable, "-c", "import work; work.tick()"], start_new_session=True, check=True)
        """,
    )
    launcher = f'cd "{tmp_path}" && PYTHONPATH="$PYTHONPATH:/nowhere" "{sys.executable}" main.py; exit 7'
    done = profile_command(["sh", "-c", launcher], tmp_path / "out", trace=["work:tick", "__main__:own"])
    assert done.exit_code == 7
    assert calls(done.summary) == {"work.tick": 3021, "__main__.own": 20}
    assert done.summary.threads == 6


def test_a_forked_child_does_not_end_its_parents_range(tmp_path):
    write(
        tmp_path,
        main="""
        import os, work
        wait, release = os.pipe()

        def split():
            child = os.fork()
            if not child:
                os.read(wait, 1)
            return child

        child = work.outer(split)
        work.tick()
        if child:  # Only now does the child return from the range that they both were in.
            os.write(release, b".")
            os.waitpid(child, 0)
        """,
    )
    summary = profile_script(tmp_path, TRACE).summary
    assert calls(summary) == {"work.outer": 1, "work.tick": 2}
    assert [node.depth for node in summary.tree] == [0, 0]


def test_an_existing_sitecustomize_still_runs(tmp_path, monkeypatch):
    write(
        tmp_path,
        lab__sitecustomize="import work; work.tick(); MARK = 'theirs'",
        main="""
        import sitecustomize, sys, threading
        assert sitecustomize.MARK == "theirs"
        assert not [folder for folder in sys.path if folder.endswith("boot")]
        assert threading.active_count() == 1
        """,
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "lab"), str(tmp_path)]))
    assert calls(profile_script(tmp_path, TRACE).summary) == {"work.tick": 1}


@pytest.mark.parametrize(
    ("death", "code"),
    [("os.kill(os.getpid(), 9)", 137), ("os._exit(3)", 3), ("os.kill(os.getpid(), 15)", 143)],
    ids=["killed", "exit", "terminated"],
)
def test_a_sudden_death_loses_nothing(tmp_path, death, code):
    write(tmp_path, main=f"import os, work\nwork.outer(lambda: [[work.tick() for _ in range(5000)], {death}])")
    done = profile_script(tmp_path, TRACE, expect=code)
    assert calls(done.summary) == {"work.tick": 5000, "work.outer": 1}
    assert [(node.name, node.depth) for node in done.summary.tree] == [("work.outer", 0), ("work.tick", 1)]
    assert "1 range had not ended" in done.warnings[0]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def so_far(path):
    try:
        return summarize_profile(path)
    except InputError:
        return None


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "terminated"])
def test_the_file_grows_as_it_goes_and_outlives_stepgauge(tmp_path, signal_number):
    write(tmp_path, main="import time, work\nwork.outer(lambda: [work.tick(), time.sleep(600)])")
    words = ["profile", "run", "-o", "out", "--trace", TRACE[0], "--trace", TRACE[1], "--", sys.executable, "main.py"]
    path = tmp_path / "out.json.gz"
    with subprocess.Popen([sys.executable, "-m", "stepgauge", *words], cwd=tmp_path, stderr=subprocess.DEVNULL) as run:
        try:
            wait_for(lambda: (summary := so_far(path)) and summary.ranges)
            assert not so_far(path).complete
        finally:
            run.send_signal(signal_number)
    wait_for(lambda: so_far(path).complete)
    assert calls(so_far(path)) == {"work.tick": 1, "work.outer": 1}
    assert run.returncode == (143 if signal_number == signal.SIGTERM else -9)


def test_memory_and_spool_do_not_grow_with_the_ranges(tmp_path):
    write(
        tmp_path,
        main="""
        import glob, os, psutil, time, work

        def after(count):
            for _ in range(count):
                work.tick()
            return psutil.Process().memory_info().rss

        def check():
            before = after(60_000)
            assert after(200_000) - before < 1_500_000  # Keeping them would take 4 MB.
            spool = os.path.dirname(os.environ["STEPGAUGE_TRACE_PLAN"])
            while len(glob.glob(spool + "/*.[0-9]*")) > 2:  # One holds the open range, and one is being filled.
                time.sleep(0.05)

        work.outer(check)
        """,
    )
    assert by_name(profile_script(tmp_path, TRACE).summary)["work.tick"].times.calls == 260_000


def test_a_full_disk_stops_the_recording_and_not_the_program(tmp_path):
    write(
        tmp_path,
        main="""
        import resource, work
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for _ in range(10_000):
            work.tick()
        """,
    )
    done = profile_script(tmp_path, TRACE, stderr=subprocess.DEVNULL)
    assert 1000 < calls(done.summary)["work.tick"] < 10_000
    assert "stopped recording early" in done.warnings[0]


def test_python_that_ignores_the_environment_is_explained(tmp_path):
    done = profile_command([sys.executable, "-I", "-c", "pass"], tmp_path / "out", trace=TRACE)
    assert [warning[:36] for warning in done.warnings] == ["No Python process took up the tracer"]
