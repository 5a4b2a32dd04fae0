"""Results follow their runs through renaming, and stop counting when a checkpoint is overwritten."""

import pytest

from stepgauge.analyze.curves.evaluations import saved_scores
from stepgauge.results.ranking import load_ranking
from stepgauge.runs.folder import Run
from stepgauge.runs.origin import ranked_runs
from support.made_results import empty_run, evaluation, save_evaluation, save_ranking


@pytest.fixture
def two_runs(tmp_path):
    """Both from one seed, so that their first checkpoints are the same file. The ranking is kept in the first."""
    runs = [empty_run(tmp_path / "logs" / name, 0, 20) for name in ("a", "b")]
    for run in runs:
        (run / "model_0.pt").write_text("untrained")
    chances = {(runs[0], 0): 0.1, (runs[0], 20): 0.9, (runs[1], 0): 0.1, (runs[1], 20): 0.5}
    saved = save_ranking(runs[0] / "ranking", [evaluation(*key, chance) for key, chance in chances.items()])
    return *runs, saved


def test_renamed_runs_are_known_by_their_checkpoints(two_runs):
    a, b, saved = two_runs
    ranking = load_ranking(saved)
    now = [Run(run.rename(run.with_name(f"new_{run.name}"))) for run in (a, b)]
    homes = {path: run.name for path, run in ranked_runs(ranking, now).items()}
    assert homes == {str(run / f"model_{n}.pt"): f"new_{run.name}" for run in (a, b) for n in (0, 20)}


def test_a_renamed_run_keeps_its_own_scores_from_a_ranking_of_several(two_runs):
    a, b, _ = two_runs
    b.rename(b.with_name("elsewhere"))
    scores, warnings = saved_scores(Run(a.rename(a.with_name("renamed"))))
    assert ([(one.iteration, one.shares["success"].value) for one in scores], warnings) == ([(0, 0.1), (20, 0.9)], [])


def test_an_overwritten_checkpoint_is_not_drawn_with_its_ranked_score(two_runs):
    a = two_runs[0]
    (a / "model_20.pt").write_text("trained again")
    scores, warnings = saved_scores(Run(a))
    assert [one.iteration for one in scores] == [0]
    assert "model_20.pt is not drawn" in warnings[0]


def test_the_ledger_quotes_a_renamed_run_and_never_an_overwritten_pick(two_runs, cli):
    run = two_runs[0].rename(two_runs[0].with_name("renamed"))
    for name in ("before", "after"):
        cli("ledger", "add", name, "--path", run)
    assert "model_20.pt" in cli("ledger", "close", "before", "--json").json["finished"][0]["result"]
    save_evaluation(run, 20, 0.9)
    (run / "model_20.pt").write_text("trained again")
    assert "has changed since" in cli("ledger", "close", "after", expect=1).err
