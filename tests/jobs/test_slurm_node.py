"""What a node does with a job's folder. That needs no Slurm."""

import signal
from pathlib import Path

import pytest

from stepgauge.base.errors import Refusal
from stepgauge.jobs import slurm_node
from stepgauge.jobs.job import Job, JobFolder


@pytest.fixture
def on_node(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.setattr(slurm_node, "_SIGNAL_LAG_S", 0)
    folder, handler = JobFolder(tmp_path / "job"), signal.getsignal(signal.SIGTERM)

    def run(target, **arguments):
        folder.write_job(Job(f"support.workloads:{target}", arguments, str(tmp_path / "job.log")))
        slurm_node.run_on_node(str(folder.path))
        return folder

    yield run
    signal.signal(signal.SIGTERM, handler)


def test_a_finished_job_keeps_its_notes_and_is_not_done_again(on_node):
    assert on_node("answers", value=1).events.read_text() == '{"note": "hello"}\n'
    assert on_node("answers", value=2).value()["value"] == 1


def test_an_error_reaches_whoever_collects_the_job(on_node):
    folder = on_node("fails", how="refuse")
    with pytest.raises(Refusal) as raised:
        folder.value()
    assert (raised.value.problem, raised.value.fix, raised.value.details) == ("No.", "Do this.", {"pick": None})
