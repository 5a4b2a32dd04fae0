import io
import os
import signal
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from support.cli import Outcome, checked

pytest.register_assert_rewrite("support.adapter_suite", "support.command_suite", "support.robot_suite")

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it, and so would our children.
os.environ["WANDB_MODE"] = "disabled"
os.environ["STEPGAUGE_LOCK"] = ""  # Suites in tests need not queue for the machine.


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run the command line in this process, from an empty folder: `cli("rank", path, "--json", expect=1)`."""
    from stepgauge.cli.main import main

    def run(*words, expect=0):
        capfd.readouterr()
        monkeypatch.setattr("sys.argv", ["stepgauge", *map(str, words)])
        return checked(Outcome(main(), *capfd.readouterr()), expect)

    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def inline_jobs(monkeypatch):
    """Run evaluations without a worker process, to save importing torch each time. Lists the jobs run."""
    from support.inline import InlineSession

    jobs = []
    monkeypatch.setattr(
        "stepgauge.evaluation.launches.Session", lambda job, listener: jobs.append(job) or InlineSession(job, listener)
    )
    return jobs


@pytest.fixture
def inline_benchmarks(monkeypatch):
    """Do launches in this process and without the wait for rivals, where neither is what is tested."""
    from support.inline import run_inline

    def run_job(job, listener):
        with redirect_stdout(io.StringIO()):
            return run_inline(job, listener)

    monkeypatch.setattr("stepgauge.workflows.bench.run_job", run_job)
    monkeypatch.setattr("stepgauge.measure.competing.ProcessWatch.wait_until_sure", lambda self: None)


@pytest.fixture(scope="session")
def fixtures():
    """The folder of small files that come with the tests."""
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def samples():
    """Other people's run folders and profiles, which cannot be shipped. Tests that need them skip without."""
    folder = Path(os.environ.get("STEPGAUGE_SAMPLES", Path(__file__).parents[2] / "shared" / "samples"))
    if not folder.is_dir():
        pytest.skip("set STEPGAUGE_SAMPLES to a folder of sample runs and profiles")
    return folder
