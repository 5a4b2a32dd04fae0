"""The `ledger` commands. `squeue` is a stand-in here; tests/real/slurm asks a real one."""

import os
import shutil
import subprocess
import sys
from datetime import datetime, timezone

import pytest

from stepgauge.runs.ledger.file import LedgerFile
from stepgauge.runs.ledger.ledger import FINISHED, ONGOING
from stepgauge.runs.ledger.queue import job_ids
from stepgauge.workflows import ledger
from support.made_results import empty_run, evaluation, save_evaluation, save_ranking


@pytest.fixture(autouse=True)
def squeue(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "squeue"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    def answer(code=0, **states):
        rows = "".join(f"echo '{job[1:]}|{state}|0:01|n1|None|train'\n" for job, state in states.items())
        program.write_text(f"#!/bin/sh\n{rows}exit {code}\n")
        program.chmod(0o755)

    answer(code=1)
    return answer


@pytest.fixture
def run(tmp_path):
    return empty_run(tmp_path / "logs/rsl_rl/dig/2026-03-01_09-00-00_deep", 50, 900, 1000)


def rank(folder, *runs):
    chances = [(run, iteration, chance) for run, scores in runs for iteration, chance in scores.items()]
    return save_ranking(folder, [evaluation(*one) for one in chances])


def test_an_experiment_from_start_to_finish(cli, run, tmp_path):
    days = {datetime.now(timezone.utc).date().isoformat()}
    added = cli("ledger", "add", "deep", "--intention", "Is | deeper\nbetter?", "--job-id", 7, "--json").json["ongoing"]
    assert added[0]["date"] in days | {datetime.now(timezone.utc).date().isoformat()}
    assert (added[0]["kind"], added[0]["status"]) == ("training", "pending")
    cli("ledger", "update", "deep", "--status", "running", "--wandb", "https://example.org/a_b", "--set", "GPU=H100")
    assert "Is | deeper" in cli("ledger", "list").out

    before = (tmp_path / "docs" / ONGOING).read_text()
    assert f"stepgauge rank logs/rsl_rl/dig/{run.name}" in cli("ledger", "close", "deep", expect=1).err
    assert (tmp_path / "docs" / ONGOING).read_text() == before

    saved = rank(run / "ranking", (run, {50: 0.3, 900: 0.9, 1000: 0.4}))
    assert "model_900.pt" in cli("ledger", "close", "deep", "--result", "Yes.", "--artefact", "dig.mp4").out
    listed = cli("ledger", "list", "--json").json
    (row,) = listed["finished"]
    assert listed["ongoing"] == listed["warnings"] == []
    assert row["result"].startswith("Recommended: model_900.pt; success_rate 90.0% (85.1% to 93.4%)")
    assert row["result"].endswith("\nYes.")
    files = [run / "model_900.pt", saved, tmp_path / "dig.mp4"]
    assert [tmp_path / one for one in row["artefacts"].splitlines()] == files
    assert (row["status"], row["intention"], row["extra"]) == ("finished", "Is | deeper\nbetter?", {"GPU": "H100"})
    assert row["path"] == f"logs/rsl_rl/dig/{run.name}"


def test_mistakes_are_refused_with_the_fix(cli, run, tmp_path):
    assert "no experiment" in cli("ledger", "update", "deep", "--status", "x", expect=2).err
    assert "No experiments" in cli("ledger", "list").out
    assert not (tmp_path / "docs").exists()
    assert cli("ledger", "add", "--name", "deep", "--path", run, "--json").json["ongoing"][0]["task"] == "Dig"
    assert "already has" in cli("ledger", "add", "deep", expect=2).err
    assert "Did you mean deep?" in cli("ledger", "close", "depe", expect=2).err
    assert "not a date" in cli("ledger", "add", "x", "--date", "01/02/2026", expect=2).err
    assert "nothing to change" in cli("ledger", "update", "deep", expect=2).err
    cli("ledger", "close", run.name, "--status", "abandoned")
    assert "already closed" in cli("ledger", "close", "deep", expect=2).err


def test_only_a_scored_evaluation_of_this_run_lets_it_finish(cli, run, tmp_path):
    other = empty_run(tmp_path / "logs/rsl_rl/other" / run.name, 5, 6)
    rank(tmp_path / "outputs/ranking", (other, {5: 0.5, 6: 0.6}))
    save_evaluation(run, 50, 0.5, finished=False)
    cli("ledger", "add", "deep", "--path", run)
    cli("ledger", "close", "deep", expect=1)
    save_evaluation(run, 900, 0.5)
    result = cli("ledger", "close", "deep", "--json").json["finished"][0]["result"]
    assert result.startswith("Not ranked. model_900.pt was evaluated last: success_rate 50.0%")
    cli("ledger", "add", "quick", "--kind", "smoke")
    cli("ledger", "close", "quick")


def test_a_run_that_lost_a_ranking_is_not_given_the_winners_score(cli, run, tmp_path):
    other = empty_run(tmp_path / "logs/other", 5)
    rank(tmp_path / "outputs/ranking", (other, {5: 0.9}), (run, {900: 0.4}))
    cli("ledger", "add", "deep")
    closed = cli("ledger", "close", "deep", "--json")
    assert f"The best here was {run.name}/model_900.pt, with success_rate 40.0%" in closed.json["finished"][0]["result"]
    assert "model_1000.pt was not part of the ranking" in closed.err


def test_a_run_copied_from_a_cluster_keeps_its_ranking(cli, run, tmp_path):
    rank(run / "ranking", (run, {900: 0.9, 1000: 0.4}))
    cli("ledger", "add", "deep", "--path", f"/scratch/logs/{run.name}")
    shutil.move(run, tmp_path / "logs")
    assert "Recommended: model_900.pt" in cli("ledger", "close", "deep").out


def test_a_baseline_left_on_the_cluster_is_not_taken_for_the_run_s_own_checkpoint(cli, run, tmp_path):
    other = empty_run(tmp_path / "cluster/other", 900)
    rank(run / "ranking", (other, {900: 0.9}), (run, {1000: 0.4}))
    shutil.rmtree(other)
    cli("ledger", "add", "deep")
    (row,) = cli("ledger", "close", "deep", "--json").json["finished"]
    assert f"The best here was {run.name}/model_1000.pt, with success_rate 40.0%" in row["result"]


def test_a_queue_in_another_format_is_not_taken_for_an_empty_one(cli, tmp_path):
    ledger.add("deep", {"job_id": "4711", "status": "running"})
    (tmp_path / "bin/squeue").write_text("#!/bin/sh\necho '  4711 gpu train me R 0:01 1 n1'\n")
    assert "4711 gpu train" in cli("ledger", "sync", expect=3).err
    assert ledger.list_entries().ongoing[0]["status"] == "running"


def test_sync_follows_the_queue_and_never_guesses_success(cli, squeue, tmp_path):
    rows = {"1": "pending", "2": "running", "3": "running", "4": "running", "5": "paused", "6": "pending"}
    rows |= {"7": "running, ETA Friday", "8, 9": "running", "pid 4": "running", "1_0": "running"}
    for index, (job, status) in enumerate(rows.items()):
        ledger.add(f"e{index}", {"job_id": job, "status": status})
    before = (tmp_path / "docs" / ONGOING).read_bytes()
    assert "squeue failed" in cli("ledger", "sync", expect=3).err
    assert (tmp_path / "docs" / ONGOING).read_bytes() == before

    alive = dict.fromkeys(["j1", "j44", "j6_1", "j7"], "RUNNING")
    squeue(**alive, j2="TIMEOUT", j3="COMPLETED", j6_0="FAILED", j8="COMPLETED")
    assert len(cli("ledger", "sync", "--json").json["ongoing"]) == 7
    ended = ["ended (TIMEOUT)", "ended (COMPLETED)", "left the queue", "paused"]
    expected = ["running", *ended, "running", "running, ETA Friday", "left the queue", "running", "left the queue"]
    assert [row["status"] for row in ledger.list_entries().ongoing] == expected
    squeue()
    cli("ledger", "sync")
    assert [row["status"] for row in ledger.list_entries().ongoing][1:5] == ended


def test_a_job_submitted_while_squeue_answers_is_not_taken_for_lost(cli, monkeypatch):
    ledger.add("old", {"job_id": "1"})
    monkeypatch.setattr(ledger, "read_queue", lambda: ledger.add("new", {"job_id": "2"}).finished)
    cli("ledger", "sync")
    assert [row["status"] for row in ledger.list_entries().ongoing] == ["left the queue", "pending"]


@pytest.mark.parametrize(
    ("cell", "ids"),
    [("Slurm job #12", ["12"]), ("12_[0-3]", ["12"]), ("12_3; 14", ["12_3", "14"]), ("local", []), ("2.5", [])],
)
def test_job_ids_as_typed(cell, ids):
    assert job_ids(cell) == ids


def test_a_crash_between_the_two_files_loses_nothing_and_a_second_close_completes_it(cli, monkeypatch):
    cli("ledger", "add", "deep", "--intention", "keep me")
    save = LedgerFile.save

    def crash_on_the_second(ledger_file):
        if ledger_file.path.name != FINISHED:
            raise KeyboardInterrupt
        save(ledger_file)

    with monkeypatch.context() as patch:
        patch.setattr(LedgerFile, "save", crash_on_the_second)
        cli("ledger", "close", "deep", "--status", "failed", expect=130)
    assert "is in both files" in cli("ledger", "list").err
    cli("ledger", "close", "deep", "--status", "failed")
    listed = ledger.list_entries()
    assert (listed.ongoing, [row["intention"] for row in listed.finished]) == ([], ["keep me"])


def test_writers_at_once_lose_no_row(tmp_path):
    script = (
        "import sys; from stepgauge.workflows import ledger\n"
        "print(flush=True); sys.stdin.read()\n"
        "for n in range(10):\n"
        "    ledger.add(f'{sys.argv[1]}{n}', {})\n"
        "    n % 2 and ledger.close(f'{sys.argv[1]}{n}', 'failed')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, who], cwd=tmp_path, **pipes) for who in "abc"]
    for writer in writers:
        writer.stdout.readline()
        writer.stdout.close()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    listed = ledger.list_entries(tmp_path / "docs")
    assert sorted(row["name"] for row in listed.ongoing) == [f"{who}{n}" for who in "abc" for n in range(0, 10, 2)]
    assert sorted(row["name"] for row in listed.finished) == [f"{who}{n}" for who in "abc" for n in range(1, 10, 2)]
