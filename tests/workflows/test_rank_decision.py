"""Cases in which a ranking could give a confident wrong answer, each on an env whose truth is known."""

import math
from pathlib import Path

import numpy as np
import pytest

import stepgauge
from benchmarks.ranking_error_rates import TERMS, World
from stepgauge.evaluation.evaluator import Evaluator
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.decision import DecisionInputs, decide
from stepgauge.ranking.standings import compare_whole_batches
from stepgauge.results.evaluation import CheckpointInfo
from support.made_results import CONTRACT
from support.scripted import Scripted, checkpoint, make_run

pytestmark = pytest.mark.usefixtures("inline_jobs")

BOTH_METHODS = pytest.mark.parametrize("method", [["--method", "full"], ["--method", "race", "--budget", 5]])


@pytest.fixture
def rank(cli):
    return lambda *words, expect=0: cli("rank", *words, "--num_envs", 100, "--json", expect=expect).json


@pytest.fixture
def rewrite(monkeypatch):
    """Change what the scripted env returns from a step: `change(env, action, observation, reward, done, info)`."""
    step = Scripted.step

    def install(change):
        def changed(env, action):
            observation, reward, done, _, info = step(env, action)
            observation, reward, info = change(env, action, observation, reward, done, info)
            return observation, reward, done, False, info

        monkeypatch.setattr(Scripted, "step", changed)

    return install


@pytest.fixture
def worse_when_held_out(monkeypatch):
    """Makes the checkpoints that succeed over 85% of the time in the search do far worse from any other seed."""
    play, step = Evaluator.play, Scripted.step
    seeds = [0]
    monkeypatch.setattr(Evaluator, "play", lambda *args, **kw: seeds.append(args[2]) or play(*args, **kw))
    monkeypatch.setattr(Scripted, "step", lambda env, a: step(env, [0.2, *a[1:]] if seeds[-1] and a[0] > 0.85 else a))


def name(path):
    return Path(path).stem


def row(ranking, stem):
    return next(one for one in ranking["candidates"] if name(one["checkpoint"]) == stem)


class TestEpisodesWithNoValue:
    @pytest.fixture
    def timed(self, rewrite):
        def time_on_success(env, action, observation, reward, done, info):
            metrics = {"time_to_goal": float(action[1]) if info.get("is_success") else math.nan}
            return observation, reward, info and {**info, "episode_metrics": metrics}

        rewrite(time_on_success)
        return "--metric", "time_to_goal", "--minimize"

    @BOTH_METHODS
    @pytest.mark.parametrize("chance", [0.3, 0.7])
    def test_a_quick_time_in_few_episodes_does_not_win(self, rank, cli, tmp_path, timed, method, chance):
        ranking = rank(make_run(tmp_path / "run", {10: (0.98, 2, 3), 20: (chance, 1, 3)}), *timed, *method)
        assert (name(ranking["pick"]), ranking["confirmation"]["value"]) == ("model_10", 2.0)
        seldom = row(ranking, "model_20")
        assert (seldom["value"], seldom["missing"]) == (1.0, pytest.approx(1 - chance, abs=0.15))
        assert seldom["reason"].startswith("has no time_to_goal in")
        assert cli(*ranking["reproduce"][1:], "--json").json["episode_metrics"]["time_to_goal"]["value"] == 2.0

    def test_of_two_that_succeed_as_often_the_quicker_wins_and_its_gaps_are_named(self, rank, tmp_path, timed):
        ranking = rank(make_run(tmp_path / "run", {10: (0.6, 1, 3), 20: (0.6, 2, 3)}), *timed, "strata=100")
        assert (name(ranking["pick"]), ranking["confirmation"]["value"]) == ("model_10", 1.0)
        assert ranking["comparison"]["difference"]["value"] == -1.0
        assert ranking["warnings"] == [
            "The pick has no time_to_goal in 40.0% of its episodes, which its score leaves out."
        ]

    def test_such_a_baseline_is_not_kept_on_its_time(self, rank, tmp_path, timed):
        run, old = make_run(tmp_path / "run", {10: (0.98, 2, 3)}), make_run(tmp_path / "old", {50: (0.3, 1, 3)})
        assert rank(run, *timed, "--baseline", old)["decision"] == "recommend"

    @BOTH_METHODS
    @pytest.mark.parametrize("broken", [0.2, 0.04])
    def test_nan_episodes_lose_to_sound_ones(self, rank, tmp_path, rewrite, method, broken):
        def break_the_first(env, action, observation, reward, done, info):
            is_first = action[0] > 0.5
            return observation, math.nan if is_first and env.luck < broken else 100.0 if is_first else 98.0, info

        rewrite(break_the_first)
        run = make_run(tmp_path / "run", {10: (0.4, 1, 1), 20: (0.6, 1, 1)})
        ranking = rank(run, "--metric", "mean_return", *method, "strata=100")
        assert (name(ranking["pick"]), row(ranking, "model_20")["value"]) == ("model_10", 100.0)

    def test_a_checkpoint_with_no_finite_episode_is_dropped_at_once_and_never_compared(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: (0.5, 2, 2), 20: (0.51, 2, 2), 30: math.nan})
        ranking = rank(run, "--metric", "mean_return", "--method", "race", "--budget", 8, "--margin", 0)
        broken = row(ranking, "model_30")
        assert (broken["episodes"] <= 34, broken["value"], broken["standing"]) == (True, None, "ruled_out")
        assert name(ranking["comparison"]["comparator"]) == "model_20"
        comparison = rank(run, "--metric", "mean_return", "--baseline", run / "model_30.pt")["comparison"]
        assert (comparison["difference"], comparison["comparator_score"]) == (None, None)

    def test_an_unfinished_episode_counts_against_a_rate_but_is_not_shown_as_a_failure(self, rank, cli, tmp_path):
        run = make_run(tmp_path / "run", {10: (0.7, 400, 1)})
        ranking = rank(run, "--metric", "terminated", "--minimize", "--benchmark_steps", 5, "strata=100")
        assert cli(*ranking["reproduce"][1:], "--json").json["term_rates"]["terminated"] == ranking["confirmation"]
        assert ranking["confirmation"]["value"] == 0.3


class TestEvidenceAgainstAPick:
    GATE = ("--gate", "success_rate>=0.5", "strata=100")

    @pytest.mark.parametrize("others", [[], ["other"]])
    def test_a_gate_failed_on_held_out_episodes_is_never_forgotten(
        self, rank, tmp_path, monkeypatch, worse_when_held_out, others
    ):
        run = make_run(tmp_path / "run", {10: 0.9, 20: 0.7})
        declined = rank(run, *(make_run(tmp_path / one, {10: 0.1}) for one in others), *self.GATE, expect=1)
        assert row(declined, "model_10")["standing"] == "ruled_out" or others
        monkeypatch.chdir(run)
        for words in (["--saved"], ["--budget", 9]):
            later = rank(run, *self.GATE, *words)
            assert name(later["pick"]) == "model_20"
            assert "on the held-out episodes of another ranking" in row(later, "model_10")["reason"]

    def test_the_report_and_the_ledger_hold_it_against_an_earlier_ranking(
        self, rank, cli, tmp_path, worse_when_held_out
    ):
        run = make_run(tmp_path / "run", {10: 0.9})
        cli("eval", "--checkpoint", run, "--num_envs", 100, "strata=100")
        earlier = rank(run, "--saved", *self.GATE[:2])
        assert (name(earlier["pick"]), earlier["warnings"]) == ("model_10", [])
        declined = rank(run, *self.GATE, expect=1)
        assert rank(run, *self.GATE, expect=1)["refusal"] == declined["refusal"]
        cli("report", earlier["result"], "-o", "page.html")
        assert "The pick fails success_rate&gt;=0.5" in Path("page.html").read_text()

    def test_a_pick_that_clearly_loses_gives_way_and_the_winner_is_scored_anew(
        self, rank, cli, tmp_path, worse_when_held_out
    ):
        run = make_run(tmp_path / "run", {10: 0.95, 20: 0.6})
        ranking = rank(run)
        comparison = ranking["comparison"]
        assert (name(ranking["pick"]), name(comparison["challenger"]), comparison["gave_way"]) == (
            "model_20",
            "model_10",
            True,
        )
        assert ranking["confirmation"] != comparison["comparator_score"]
        assert cli(*ranking["reproduce"][1:], "--json").json["success_rate"] == ranking["confirmation"]
        assert ([name(path) for path in ranking["top_group"]], row(ranking, "model_10")["standing"]) == (
            ["model_20"],
            "behind",
        )
        assert name(rank(run, "--saved")["pick"]) == "model_20"

    def test_the_winner_of_a_tiebreak_gives_way_too_however_wide_the_margin(self, rank, tmp_path, worse_when_held_out):
        run = make_run(tmp_path / "run", {10: 0.95, 20: 0.6})
        ranking = rank(run, "--tiebreak", "mean_return", "--margin", 0.9)
        assert (name(ranking["comparison"]["challenger"]), name(ranking["pick"])) == ("model_10", "model_20")

    def test_the_score_of_one_that_wins_by_giving_way_is_unbiased(self):
        """The two are equal on held-out episodes, so the latest wins only by luck, with a flattering score."""
        rng, criteria = np.random.default_rng(0), RankConfig("success_rate").criteria(TERMS, [])
        subjects = [CheckpointInfo(str(index), str(index), iteration=index) for index in range(2)]
        standings = compare_whole_batches(
            World(np.array([0.9, 0.5]), num_envs=64).whole_batches(subjects, rng), criteria
        )
        equal = World(np.array([0.5, 0.57]), num_envs=64)
        inputs = DecisionInputs(
            "full", criteria, {"": CONTRACT}, play_held_out=lambda s, _: equal.whole_batches(s, rng)
        )
        gave_way = [one for one in (decide(standings, inputs) for _ in range(400)) if one.comparison.gave_way]
        assert np.mean([one.comparison.comparator_score.value for one in gave_way]) > 0.62
        assert np.mean([one.confirmation.value for one in gave_way]) == pytest.approx(0.57, abs=0.025)

    @pytest.mark.parametrize("how", [[], ["--method", "race", "--budget", 4], ["--scenario", "a:", "--scenario", "b:"]])
    def test_a_pick_that_is_overwritten_meanwhile_is_not_recommended(self, rank, tmp_path, monkeypatch, how):
        run, play = make_run(tmp_path / "run", {10: 0.95, 20: 0.5}), Evaluator.play
        with monkeypatch.context() as patch:
            patch.setattr(Evaluator, "play", lambda *a, **kw: checkpoint(run / "model_10.pt", 0.8) and play(*a, **kw))
            ranking = rank(run, *how, expect=1)
        assert (ranking["pick"], "changed while it was ranked" in ranking["refusal"]["problem"]) == (None, True)
        assert rank(run, *how)["confirmation"]["value"] == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("words", [["--metric", "mean_return"], ["--gate", "mean_return>=99"]])
def test_a_mean_says_what_failure_rate_it_cannot_exclude(cli, tmp_path, words):
    run = make_run(tmp_path / "run", {10: (1.0, 1, 1)})
    out = cli("rank", run, "--num_envs", 256, "reward=100", *words).out
    assert "an episode worse than any seen could be as common as 1 in 85 (1.2%)" in out
    assert "worse than any seen" not in cli("rank", run, "--num_envs", 256, "reward=100").out


def test_the_output_leads_with_the_decision_and_gives_each_row_behind_its_reason(cli, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.9, 20: 0.89, 30: 0.4})
    lines = cli("rank", run, "--num_envs", 100, "--metric", "success_rate", "strata=100").out.splitlines()
    assert lines[0] == "Recommended: model_10.pt"
    assert lines[1].split()[:2] == ["success_rate", "90.0%"]
    assert ("No other checkpoint is better by more than 2." in lines[2], lines[3]) == (True, "")
    assert any("model_10.pt is better than model_30.pt: 90.0% against 40.0%" in line for line in lines)
    assert "  model_30.pt  lost to model_10.pt from the same starts: 40.0% against 90.0%" in lines


def test_the_shortfall_of_a_kept_baseline_covers_the_candidates_lead(rank, tmp_path):
    run, old = make_run(tmp_path / "run", {10: 0.82, 20: 0.1}), make_run(tmp_path / "old", {50: 0.8})
    ranking = rank(run, "--baseline", old, "strata=100")
    assert ranking["decision"] == "keep_incumbent"
    assert ranking["shortfall"] == ranking["comparison"]["difference"]["high"] > 0.02


class TestTiebreak:
    FIELD = {10: (0.9, 2, 2), 20: (0.89, 6, 6), 30: (0.89, 4, 4), 40: (0.3, 9, 9)}  # noqa: RUF012

    def test_the_mean_return_decides_where_a_default_success_rate_cannot(self, rank, cli, tmp_path):
        run = make_run(tmp_path / "run", self.FIELD)
        assert rank(run, "strata=100")["tiebreak"] is None  # 100 envs cannot show that a point is all that parts them.
        ranking = rank(run, "strata=100", "--margin", 0.05)
        assert (name(ranking["pick"]), ranking["tiebreak"]["by"]) == ("model_20", "mean_return")
        assert [one["value"] for one in ranking["tiebreak"]["scores"]] == [6, 4, 2]
        assert "mean_return decided among 3 tied checkpoints" in Path(ranking["result"]).with_suffix(".txt").read_text()
        asked = rank(run, "strata=100", "--metric", "success_rate")
        assert (name(asked["pick"]), asked["tiebreak"]) == ("model_10", None)

    @BOTH_METHODS
    @pytest.mark.parametrize(("by", "pick"), [("effort", "model_20"), ("min:effort", "model_10")])
    def test_any_metric_breaks_a_tie_in_either_direction(self, rank, tmp_path, method, by, pick):
        run = make_run(tmp_path / "run", {10: (1.0, 2, 2), 20: (1.0, 6, 6), 30: (0.3, 9, 9), 40: (0.3, 1, 1)})
        ranking = rank(run, "--tiebreak", by, *method)
        assert (name(ranking["pick"]), ranking["break_ties"]) == (pick, [])
        assert stepgauge.load_ranking(ranking["result"]).to_json() == ranking

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            (["--tiebreak", "robustnes"], "Did you mean robustness"),
            (["--tiebreak", "min:"], "not a tiebreak"),
            (["--metric", "robustness"], "--tiebreak robustness"),
        ],
    )
    def test_a_bad_one_is_refused(self, cli, tmp_path, words, message):
        assert message in cli("rank", make_run(tmp_path / "run", {10: 0.5}), "--num_envs", 4, *words, expect=2).err
