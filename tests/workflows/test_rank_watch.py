"""`rank --watch` beside a training that the test plays: it writes the next file whenever the watcher waits."""

import json
import os
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.evaluation.evaluator import Evaluator
from stepgauge.evaluation.policy_files import PolicyFiles
from stepgauge.runs.folder import Run, find_runs
from stepgauge.runs.liveness import TrainingMonitor
from stepgauge.runs.scalars import read_folder
from support.event_files import flat, write_events
from support.scripted import checkpoint, make_run

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.fixture
def run(tmp_path):
    folder = make_run(tmp_path / "run", {}, agent={"max_iterations": 100})
    write_events(folder, {"Train/mean_reward": flat(range(100), 1.0)})
    return folder


@pytest.fixture
def watch(run, monkeypatch):
    """Watch, doing one of `steps` at each wait. A step is a function, or `(iteration, chance)` to save."""
    monkeypatch.setattr("stepgauge.ranking.watch.POLL_S", 0)

    def start(*steps, **options):
        pending, notes = list(steps), []

        def progress(label, done=0, total=None):
            if label.startswith("Waiting"):
                step = pending.pop(0)
                step() if callable(step) else checkpoint(run / f"model_{step[0]}.pt", step[1])

        listener = SimpleNamespace(progress=progress, note=notes.append)
        ranking = stepgauge.rank(run, watch=True, num_envs=100, overrides="strata=100", listener=listener, **options)
        assert not pending
        return ranking, notes

    return start


def interrupt():
    raise KeyboardInterrupt


def best(run):
    return json.loads((run / "ranking/best.json").read_text())


def scalars(run):
    board = EventMultiplexer().AddRunsFromDirectory(str(run)).Reload()
    (own,) = (name for name in board.Runs() if name != ".")
    assert not any(tag.startswith("Eval") for tag in board.Runs()["."]["scalars"])
    return [(one.step, pytest.approx(one.value)) for one in board.Scalars(own, "Eval/success_rate")]


def test_it_follows_a_training_in_one_launch_and_ends_with_an_ordinary_ranking(watch, run, cli, inline_jobs):
    seen = []

    def look():
        seen.append((best(run)["iteration"], best(run)["held_out"], (run / "ranking/best.pt").resolve().name))

    ranking, notes = watch((0, 0.1), look, (30, 0.9), (60, 0.8), look, (99, 0.2))
    assert seen == [(0, False, "model_0.pt"), (30, False, "model_30.pt")]
    assert (ranking.pick, ranking.rollouts, len(inline_jobs)) == (str(run / "model_30.pt"), 4 + 2, 1 + 1)
    assert (
        "The run's score has collapsed: model_99.pt has a success_rate of 20.0%, against 90.0% for model_30.pt."
        in notes
    )
    final = best(run)
    assert (final["held_out"], final["trend"], final["value"]) == (True, "collapsed", 0.9)
    assert stepgauge.load_ranking(final["result"]).to_json() == ranking.to_json()
    assert scalars(run) == [(0, 0.1), (30, 0.9), (60, 0.8), (99, 0.2)]
    (attempt,) = read_folder(run).attempts
    assert (find_runs(run.parent), attempt.resumes, list(attempt.spans)) == ([Run(run)], [], ["Train/mean_reward"])
    assert len(Run(run).checkpoints) == 4
    assert cli("rank", run, "--saved", "--json").json["skipped"] == []


def test_it_says_once_that_the_run_has_stopped_improving_and_when_it_improves_again(watch):
    _, notes = watch((0, 0.1), *((10 * n, 0.5 + n / 1000) for n in range(1, 8)), (99, 0.9))
    said = [note for note in notes if note.startswith("The run")]
    assert said[0].startswith("The run has stopped improving: none of its last 5 checkpoints is clearly better than")
    assert said[1:] == ["The run is improving again with model_99.pt."]


def test_it_gives_the_verdict_of_inspect_as_a_training_diverges_and_when_it_ends(watch, run, cli):
    seen = []

    def log(*losses):
        values = dict(enumerate([0.01] * 40 + list(losses)))
        write_events(run, {"Train/mean_reward": {step: step / 10 for step in values}, "Loss/value": values})

    def look():
        seen.append(best(run)["health"])

    blown, passed = partial(log, 1e20), partial(log, 1e20, *[0.01] * 9)
    ranking, notes = watch(log, (10, 0.5), look, blown, look, passed, look, partial(log, 1e9, *[1e22] * 59), (99, 0.1))
    assert seen == ["running", "diverged", "running"]
    assert "What began at iteration 40 was a spike, and has passed." in notes
    summary = cli("inspect", run, "--json").json["runs"][0]["health"]["summary"]
    assert summary.startswith("Diverged at iteration 40")
    assert summary in ranking.ending
    assert best(run)["health"] == "diverged"


def test_a_copy_of_the_best_that_training_overwrites_is_no_part_of_the_trend(watch, run, monkeypatch):
    """skrl's comes first among the files, however new it is."""
    listed, copy = Run.checkpoints.fget, run / "best_agent.pt"
    monkeypatch.setattr(Run, "checkpoints", property(lambda self: [copy] * copy.exists() + listed(self)))
    ahead = partial(checkpoint, copy, 0.95)
    ranking, notes = watch((10, 0.1), ahead, (20, 0.2), (30, 0.6), (40, 0.9), (99, 0.3))
    assert [note for note in notes if note.startswith("The run")] == [
        "The run's score has collapsed: model_99.pt has a success_rate of 30.0%, against 90.0% for model_40.pt."
    ]
    assert ranking.pick == str(copy)


def test_a_half_written_file_waits_and_a_rewritten_or_deleted_one_is_noticed(watch, run):
    whole = checkpoint(run.parent / "whole.pt", 0.9).read_bytes()
    ranking, _ = watch(
        lambda: (run / "model_10.pt").write_bytes(whole[:700]),
        lambda: (run / "model_10.pt").write_bytes(whole),
        lambda: (run / "model_20.pt").write_bytes(whole[:700]),
        (20, 0.95),
        (10, 0.3),
        (run / "model_20.pt").unlink,
        (99, 0.5),
    )
    assert [(row.iteration, row.estimate.value) for row in ranking.candidates] == [(99, 0.5), (10, 0.3)]
    assert [Path(row["checkpoint"]).name for row in ranking.skipped] == ["model_20.pt"]


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:700])])
def test_when_the_best_is_lost_the_next_takes_its_place_and_the_ranking_says_so(watch, run, spoil):
    seen = []

    def look():
        seen.append((best(run)["iteration"], (run / "ranking/best.pt").resolve().name))

    ranking, notes = watch((30, 0.95), (40, 0.7), look, partial(spoil, run / "model_30.pt"), look, (99, 0.2))
    assert seen == [(30, "model_30.pt"), (40, "model_40.pt")]
    assert any(note.startswith("model_30.pt, the best so far, has") for note in notes)
    assert (ranking.pick, ranking.lost) == (str(run / "model_40.pt"), [str(run / "model_30.pt")])
    assert "model_30.pt had a success_rate of 95.0%" in ranking.warnings[0]
    text = ranking.path.with_suffix(".txt").read_text()
    assert "model_30.pt scored better" in text.splitlines()[2]
    assert "No other checkpoint is better" not in text


def test_a_checkpoint_that_waits_for_its_normaliser_is_tried_again(watch, run, monkeypatch):
    open_file = PolicyFiles.open

    def needing_the_normaliser(files, path, device="cpu"):
        if not (run / "model_vecnormalize.pkl").exists():
            raise InputError(f"{path} was trained behind a VecNormalize.")
        return open_file(files, path, device)

    monkeypatch.setattr(PolicyFiles, "open", needing_the_normaliser)
    ranking, _ = watch((10, 0.9), (20, 0.5), (run / "model_vecnormalize.pkl").touch, (99, 0.2))
    assert ([row.iteration for row in ranking.candidates], ranking.skipped) == ([10, 20, 99], [])


def test_ctrl_c_ranks_what_has_been_scored_and_a_restart_plays_nothing_twice(watch, run, monkeypatch):
    ranking, _ = watch((10, 0.9), (20, 0.5), interrupt)
    assert (Path(ranking.pick).name, ranking.confirmation.value) == ("model_10.pt", 0.9)
    assert ranking.ending == "Watching was interrupted."
    play, seeds = Evaluator.play, []
    monkeypatch.setattr(Evaluator, "play", lambda *args, **kw: seeds.append(args[2]) or play(*args, **kw))
    assert len(watch((99, 0.6))[0].candidates) == 3
    assert seeds.count(0) == 1
    assert scalars(run) == [(10, 0.9), (20, 0.5), (99, 0.6)]


def test_with_no_pick_there_is_no_link_to_one(watch, run):
    ranking, _ = watch((10, 0.9), (10, 0.1), (99, 0.1), gates="success_rate>=0.5")
    assert (ranking.pick, best(run)["checkpoint"], os.path.lexists(run / "ranking/best.pt")) == (None, None, False)


def test_with_an_output_path_nothing_in_the_run_changes(watch, run, tmp_path):
    checkpoint(run / "model_99.pt", 0.9)
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    watch(output_path=tmp_path / "out")
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before
    assert (tmp_path / "out/best.pt").resolve() == run / "model_99.pt"


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--saved"], "combined with --saved"), (["--budget", 5], "with --budget"), (["run"], "follows one run")],
)
def test_what_cannot_go_with_it_is_refused(cli, run, words, message):
    assert message in cli("rank", run, *words, "--watch", expect=2).err


class TestTheEndOfTraining:
    def test_its_process_is_seen_to_end(self, run):
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as training:
            (run / f"events.out.tfevents.{time.time():.0f}.{socket.gethostname()}.{training.pid}.0").touch()
            for path in run.rglob("*"):
                os.utime(path, (1e9, 1e9))
            monitor = TrainingMonitor(Run(run))
            assert monitor.ending() is None
            training.communicate(b"\n")
        assert monitor.ending() == "The training process ended."

    def test_one_elsewhere_has_ended_when_it_has_been_quiet_for_long(self, run):
        checkpoint(run / "model_50.pt", 0.5)
        for path in run.rglob("*"):
            os.utime(path, (time.time() - 300,) * 2)
        assert TrainingMonitor(Run(run)).ending() is None
        assert TrainingMonitor(Run(run), idle_s=200).ending().startswith("Training had written nothing for 5")

    def test_a_resumed_run_trains_past_max_iterations(self, tmp_path):
        run = make_run(tmp_path / "resumed", {100: 0.5, 150: 0.5}, agent={"max_iterations": 100, "resume": True})
        assert TrainingMonitor(Run(run)).ending() is None
        checkpoint(run / "model_199.pt", 0.5)
        assert TrainingMonitor(Run(run)).ending() == "Training saved its last checkpoint."
