import io
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from support.inline import run_inline


@pytest.fixture
def inline(monkeypatch):
    """Do launches in this process and without the wait for rivals, where neither is what is tested."""

    def run_job(job, listener):
        with redirect_stdout(io.StringIO()):
            return run_inline(job, listener)

    monkeypatch.setattr("stepgauge.workflows.bench.run_job", run_job)
    monkeypatch.setattr("stepgauge.measure.competing.ProcessWatch.wait_until_sure", lambda self: None)


@pytest.fixture(autouse=True)
def workers_find_the_test_tasks(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
