"""Ranking end to end, on an env whose true scores are known."""

import math
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import stepgauge
from stepgauge.evaluation.evaluator import Evaluator
from stepgauge.results.ranking import load_ranking
from support.event_files import write_events
from support.scripted import checkpoint, make_run

pytestmark = pytest.mark.usefixtures("inline_jobs")

FIELD = {10 * index: chance for index, chance in enumerate([*np.linspace(0.05, 0.5, 17).tolist(), 0.9, 0.85, 0.6])}


@pytest.fixture
def rank(cli, tmp_path):
    def run(*words, expect=0, envs=100):
        paths = words if words and isinstance(words[0], Path) else (tmp_path / "run", *words)
        return cli("rank", *paths, "--num_envs", envs, "--json", expect=expect)

    return run


def names(paths):
    return [Path(path["checkpoint"] if isinstance(path, dict) else path).stem.removeprefix("model_") for path in paths]


def essence(ranking):
    rows = [(Path(one["checkpoint"]).name, one["value"], one["episodes"]) for one in ranking["candidates"]]
    return rows, ranking["confirmation"], names(ranking["top_group"])


def test_the_best_is_picked_in_one_launch_and_confirmed_in_another(rank, cli, tmp_path, inline_jobs):
    make_run(tmp_path / "run", {50: 0.3, 900: 0.9, 1000: 0.4})
    ranking = rank().json
    assert (names([ranking["pick"]]), names(ranking["top_group"]), len(inline_jobs)) == (["900"], ["900"], 2)
    assert names(ranking["candidates"]) == ["900", "1000", "50"]
    assert names([ranking["comparison"]["comparator"]]) == ["1000"]
    assert ranking["comparison"]["difference"]["low"] > 0.3
    assert ranking["confirmation"]["value"] != ranking["candidates"][0]["value"]
    assert cli(*ranking["reproduce"][1:], "--json").json["success_rate"] == ranking["confirmation"]
    assert load_ranking(ranking["result"]).to_json() == ranking


def test_the_recommendation_is_in_plain_words(cli, tmp_path):
    out = cli("rank", make_run(tmp_path / "[red]run", {50: 0.9, 60: 0.895, 100: 0.4}), "--num_envs", 100).out
    for text in ("Recommended: model_", "never saw", "tied with", "is better than model_100.pt", "leading failure"):
        assert text in out
    assert "[red]run" in out


def test_a_step_budget_does_not_favour_short_episodes(rank, tmp_path):
    make_run(tmp_path / "run", {10: (0.8, 250, 30), 20: (0.6, 60, 250)})
    ranking = rank("strata=20", "--benchmark_steps", 400, envs=20).json
    assert [(names([one])[0], one["value"]) for one in ranking["candidates"]] == [("10", 0.8), ("20", 0.6)]


def test_ties_are_shown_as_ties(rank, tmp_path):
    make_run(tmp_path / "run", {10: 0.7, 20: 0.7, 30: 0.71, 40: 0.1})
    assert sorted(names(rank().json["top_group"])) == ["10", "20", "30"]


def test_an_unreadable_or_unfitting_checkpoint_is_listed_and_never_scored(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.5, 20: 0.9})
    (run / "model_20.pt").write_bytes((run / "model_20.pt").read_bytes()[:700])
    checkpoint(run / "model_30.pt", 0.9, inputs=5)
    ranking = rank().json
    assert (names(ranking["candidates"]), names(ranking["skipped"])) == (["10"], ["20", "30"])
    assert "None of the checkpoints" in rank(run / "model_20.pt", expect=2).err


def test_a_policy_of_nans_does_not_win_where_returns_are_negative(rank, tmp_path):
    make_run(tmp_path / "run", {10: (0.5, 3, 3), 20: (0.5, 5, 5), 30: math.nan})
    ranking = rank("reward=-1", "--metric", "mean_return").json
    assert names(ranking["candidates"]) == ["10", "20", "30"]
    assert ranking["ruled_out"][0]["reason"] == "met a NaN in every episode"


def test_any_metric_can_be_ranked_in_either_direction(rank, tmp_path):
    make_run(tmp_path / "run", {10: (0.2, 3, 3), 20: (0.8, 5, 5)})
    assert names([rank("--metric", "effort").json["pick"]]) == ["20"]
    assert names([rank("--metric", "effort", "--minimize").json["pick"]]) == ["10"]
    assert "Did you mean --minimize" in rank("--metric", "terminated").err
    assert "Did you mean effort" in rank("--metric", "efort", expect=2).err


class TestGates:
    def test_one_that_wins_by_gaming_the_metric_is_ruled_out_with_the_reason(self, rank, tmp_path):
        make_run(tmp_path / "run", {10: (0.95, 1, 1), 20: (0.6, 9, 9)})
        ranking = rank("--gate", "mean_return>=5").json
        assert names([ranking["pick"]]) == names(ranking["top_group"]) == ["20"]
        assert ranking["ruled_out"][0]["reason"].startswith("fails mean_return>=5: mean_return is 1.00")

    def test_the_safe_end_of_the_interval_decides(self, rank, tmp_path):
        make_run(tmp_path / "run", {10: 0.55})
        done = rank("strata=100", "--gate", "success>=50%", expect=1)
        assert (done.json["pick"], done.json["top_group"]) == (None, [])
        assert "too few episodes to prove" in done.err
        assert rank("strata=100", "--gate", "success >= 0.45").json["pick"]

    def test_in_a_race_one_that_fails_a_gate_knocks_nobody_out(self, rank, tmp_path):
        make_run(tmp_path / "run", {**dict.fromkeys(range(10), (0.99, 1, 1)), 10: (0.1, 3, 3), 11: (0.5, 3, 3)})
        assert names(rank("--gate", "mean_return>=2", "--method", "race", envs=400).json["top_group"]) == ["11"]

    @pytest.mark.parametrize(
        ("gate", "message"), [("success", "not a gate"), ("success>=40", "40%"), ("sucess>0.4", "Did you")]
    )
    def test_a_bad_gate_is_refused(self, rank, tmp_path, gate, message):
        make_run(tmp_path / "run", {10: 0.5})
        assert message in rank("--gate", gate, expect=2).err


class TestBaseline:
    def test_the_baseline_is_kept_unless_clearly_beaten(self, rank, tmp_path):
        make_run(tmp_path / "run", {10: 0.3, 20: 0.81})
        baseline = make_run(tmp_path / "old", {500: 0.8}) / "model_500.pt"
        ranking = rank("--baseline", baseline).json
        assert (ranking["decision"], ranking["pick"]) == ("keep_incumbent", str(baseline))
        assert ranking["confirmation"] == ranking["comparison"]["comparator_score"]

    def test_a_clearly_better_pick_replaces_it(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.3, 20: 0.8})
        ranking = rank("strata=100", "--baseline", run / "model_10.pt").json
        assert (ranking["decision"], ranking["comparison"]["difference"]["value"]) == ("recommend", 0.5)

    def test_a_baseline_that_fails_a_gate_is_not_kept(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: (0.9, 1, 1), 20: (0.5, 4, 4)})
        done = rank("--baseline", run / "model_10.pt", "--gate", "mean_length>=3")
        assert names([done.json["pick"]]) == ["20"]
        assert "baseline cannot be kept" in done.err


class TestRace:
    def test_it_is_chosen_for_many_checkpoints_and_keeps_to_half_the_rollouts(self, rank, tmp_path):
        make_run(tmp_path / "run", FIELD)
        ranking = rank(envs=200).json
        assert (ranking["method"], len(ranking["candidates"])) == ("race", 20)
        assert "170" in names(ranking["top_group"])
        assert set(names(ranking["top_group"])) <= {"170", "180", "190"}
        assert ranking["rollouts"] <= 10
        assert sum(one["episodes"] for one in ranking["candidates"]) == 200 * (ranking["rollouts"] - 2)

    def test_one_seed_gives_one_ranking_wherever_the_run_is(self, rank, tmp_path):
        copy = shutil.copytree(make_run(tmp_path / "run", FIELD), tmp_path / "copy")
        first = essence(rank(envs=200).json)
        assert essence(rank(copy, envs=200).json) == first != essence(rank(copy, "--seed", 1, envs=200).json)

    @pytest.mark.parametrize("method", ["race", "full"])
    def test_an_interrupted_ranking_resumes_to_the_same_answer(self, rank, tmp_path, monkeypatch, method):
        copy = shutil.copytree(make_run(tmp_path / "run", dict(list(FIELD.items())[8:])), tmp_path / "copy")
        whole = rank(copy, "--method", method, "--budget", 14).json
        play, played = Evaluator.play, []

        def play_three(*args, **options):
            if len(played) == 3:
                raise KeyboardInterrupt
            played.append(1)
            return play(*args, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Evaluator, "play", play_three)
            rank("--method", method, "--budget", 14, expect=130)
        resumed = rank("--method", method, "--budget", 14).json
        assert (essence(resumed), resumed["rollouts"]) == (essence(whole), whole["rollouts"] - 3)

    def test_a_second_ranking_reuses_the_search_but_not_the_confirmation(self, rank, tmp_path):
        run = make_run(tmp_path / "run", FIELD)
        first = rank(envs=200).json
        checkpoint(run / "model_200.pt", 0.2)
        second = rank(envs=200).json
        assert second["rollouts"] < first["rollouts"]
        assert second["reproduce"][-1] != first["reproduce"][-1]
        assert "170" in names(second["top_group"])
        assert (again := rank(envs=200).json)["env_steps"] == 0
        assert essence(again) == essence(second)

    def test_episodes_are_not_reused_after_the_weights_or_the_task_change(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.2, 20: 0.5})
        rank()
        checkpoint(run / "model_10.pt", 0.9)
        assert (ranking := rank().json)["rollouts"] == 1 + 2
        assert names([ranking["pick"]]) == ["10"]
        assert rank("handicap=0.1").json["rollouts"] == rank("--fresh").json["rollouts"] == 2 + 2

    @pytest.mark.parametrize("words", [["--method", "full", "--budget", 5], ["--method", "race", "--budget", 3]])
    def test_a_budget_that_is_too_small_is_refused(self, rank, tmp_path, words):
        make_run(tmp_path / "run", FIELD)
        assert "--budget" in rank(*words, expect=2, envs=20).err


class TestSeveral:
    def test_scenarios_weigh_equally_and_a_gate_must_hold_in_each(self, rank, cli, tmp_path):
        make_run(tmp_path / "run", {10: 0.9, 20: 0.6})
        words = ("strata=100", "--scenario", "easy:", "--scenario", "hard:handicap=0.5")
        ranking = rank(*words, "--gate", "success>=0.2").json
        assert [one["value"] for one in ranking["candidates"]] == pytest.approx([0.65, 0.35])
        assert ranking["candidates"][0]["scenarios"]["hard"]["value"] == 0.4
        assert "in hard" in ranking["ruled_out"][0]["reason"]
        assert cli(*ranking["reproduce"][1:], "--json").json["success_rate"] == ranking["confirmation"]

    def test_recipes_are_compared_over_their_seeds(self, rank, tmp_path):
        for gamma, finals in ((0.9, [0.1, 0.4, 0.5, 0.95]), (0.99, [0.6, 0.7, 0.8, 0.85])):
            for seed, final in enumerate(finals):
                make_run(tmp_path / f"runs/{gamma}_{seed}", {5: 0.9, 10: final}, seed=seed, agent={"gamma": gamma})
        best, other = rank(tmp_path / "runs", "strata=20", "--method", "full", envs=20).json["recipes"]
        assert (best["settings"], best["iqm"]["value"]) == ({"agent.gamma": 0.99}, pytest.approx(0.75))
        assert other["behind_best"]["value"] == pytest.approx(-0.3)
        assert other["iqm"]["low"] < 0.45 < other["iqm"]["high"]

    def test_runs_with_other_action_settings_each_play_with_their_own(self, rank, cli, tmp_path, inline_jobs):
        runs = [make_run(tmp_path / name, {10: 0.4}, action_scale=scale) for name, scale in (("a", 2.0), ("b", 1.0))]
        ranking = rank(*runs, "strata=100").json
        assert [(one["run"], one["value"]) for one in ranking["candidates"]] == [("a", 0.8), ("b", 0.4)]
        assert (ranking["launches"], ranking["restored"][0]["run"]) == ([["a"], ["b"]], 2.0)
        assert len(inline_jobs) == 3
        assert cli(*ranking["reproduce"][1:], "--json").json["success_rate"] == ranking["confirmation"]
        assert "each played with its own, in the same world: a; b" in cli("rank", *runs, "--saved").out
        assert "--method full" in rank(*runs, "--method", "race", expect=2).err
        assert rank(*runs, "action_scale=1").json["launches"] == []

    def test_a_race_runs_across_scenarios_and_resumes(self, rank, cli, tmp_path, inline_jobs):
        make_run(tmp_path / "run", FIELD)
        words = ("--method", "race", "--scenario", "easy:", "--scenario", "hard:handicap=0.3", "--budget", 16)
        ranking = rank(*words, "--gate", "success>=0.4", envs=200).json
        assert (len(inline_jobs), ranking["rollouts"] <= 16) == (2 + 2, True)
        assert {"170"} <= set(names(ranking["top_group"])) <= {"170", "180"}
        pick = ranking["candidates"][0]
        assert pick["scenarios"]["easy"]["value"] - pick["scenarios"]["hard"]["value"] == pytest.approx(0.3, abs=0.08)
        assert "in hard" in next(one["reason"] for one in ranking["ruled_out"] if names([one]) == ["190"])
        assert cli(*ranking["reproduce"][1:], "--json").json["success_rate"] == ranking["confirmation"]
        again = rank(*words, "--gate", "success>=0.4", envs=200).json
        assert (essence(again), again["rollouts"]) == (essence(ranking), 0)

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            ([word for text in ("a:", "b:", "c:", "d:hadnicap=1") for word in ("--scenario", text)], "scenario d"),
            (["--baseline", "old/model_50.pt"], "model_50.pt"),
            (["--gate", "success>=1"], "between 0 and 1"),
        ],
    )
    def test_a_mistake_is_reported_before_any_rollout(self, rank, tmp_path, monkeypatch, words, message):
        make_run(tmp_path / "run", {10: 0.5})
        (make_run(tmp_path / "old", {50: 0.5}) / "model_50.pt").write_bytes(b"PK")
        monkeypatch.delattr(Evaluator, "play")
        assert message in rank(*words, expect=2).err

    def test_the_latest_is_by_iteration_and_time_and_not_by_name(self, rank, tmp_path):
        runs = [make_run(tmp_path / name, {last: 0.5}) for name, last in (("run_10", 900), ("run_9", 50))]
        assert rank(*runs).json["comparison"]["comparator"] == str(runs[0] / "model_900.pt")
        os.utime(runs[0] / "model_900.pt", (1e9, 1e9))
        assert rank(*runs).json["comparison"]["comparator"] == str(runs[1] / "model_50.pt")


class TestSaved:
    @pytest.fixture
    def evaluate(self, cli, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.3, 20: 0.9})
        return lambda n, *words: Path(
            cli("eval", "--checkpoint", run / f"model_{n}.pt", "--num_envs", 50, "--json", *words).json["result"]
        )

    def test_they_are_ranked_with_no_simulator(self, rank, evaluate, inline_jobs):
        ranking = rank(evaluate(10), evaluate(20).parent).json
        assert (names([ranking["pick"]]), ranking["confirmation"], ranking["env_steps"]) == (["20"], None, 0)
        assert len(inline_jobs) == 2

    def test_a_run_stands_for_its_evaluations_where_its_simulator_is_missing(self, rank, evaluate, tmp_path):
        evaluate(10)
        (tmp_path / "run/run.json").write_text('{"task": "Isaac-Cartpole"}')
        moved = (tmp_path / "run").rename(tmp_path / "synced")
        ranking = rank(moved).json
        assert (ranking["pick"], names(ranking["skipped"])) == (str(moved / "model_10.pt"), ["20"])

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            (["--seed", 4], "seed is 0 against 4"),
            (["--num_envs", 40], "num_envs is 50 against 40"),
            (["handicap=0.1"], "env.handicap is 0.0 against 0.1"),
            (["--success", "terminated"], "--success"),
            (["--scenario", "hard:handicap=0.1"], "differ in scenario"),
        ],
    )
    def test_different_contracts_are_refused_by_field_and_values(self, rank, evaluate, words, message):
        assert message in rank(evaluate(10), evaluate(20, *words), expect=1).err


class TestRefusals:
    def test_no_pick_when_no_episode_finishes(self, rank, tmp_path):
        make_run(tmp_path / "run", {10: (0.5, 400, 400), 20: (0.9, 400, 400)})
        done = rank("--benchmark_steps", 50, expect=1, envs=4)
        assert (done.json["pick"], done.json["candidates"][0]["value"]) == (None, None)
        assert "--benchmark_steps 500" in done.err

    def test_no_pick_from_curves_and_configs_alone(self, rank, tmp_path):
        (make_run(tmp_path / "run", {}) / "events.out.tfevents.1.host").touch()
        assert "only evaluation can" in rank(expect=1).err

    def test_no_pick_from_synced_checkpoints_that_cannot_be_evaluated(self, rank, tmp_path):
        (make_run(tmp_path / "run", {10: 0.5}) / "run.json").write_text('{"task": "Isaac-Cartpole"}')
        assert "not installed" in rank(expect=1).err

    @pytest.mark.parametrize(
        ("name", "last", "reason"),
        [("2026_smoke-test", 50, "as smoke"), ("gpuDiagnostic2", 50, "as diagnostic"), ("short", 8, "9 iterations")],
    )
    def test_no_pick_from_a_trial_run_unless_the_user_insists(self, rank, tmp_path, name, last, reason):
        run = make_run(tmp_path / name, {last: 0.9})
        assert reason in rank(run, expect=1).err
        assert rank(run, "--allow_smoke").json["pick"]
        real = make_run(tmp_path / "diagonal_gait", {9: 0.2})
        ranking = rank(run, real).json
        assert (ranking["pick"], names(ranking["skipped"])) == (str(real / "model_9.pt"), [str(last)])


def test_the_function_does_what_the_command_does(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.3, 20: 0.9})
    ranking = stepgauge.rank(run, num_envs=100, gates="success>=0.5", output_path=tmp_path / "out")
    assert sorted(path.name for path in run.iterdir()) == ["model_10.pt", "model_20.pt", "params", "run.json"]
    assert essence(ranking.to_json()) == essence(rank("--gate", "success>=0.5").json)


def test_no_pick_from_a_run_that_the_ledger_marks_as_a_diagnostic(rank, cli, tmp_path):
    run = make_run(tmp_path / "run", {50: 0.9})
    cli("ledger", "add", "--name", "probe", "--kind", "diagnostic", "--path", run)
    assert "the ledger lists run as diagnostic" in rank(expect=1).err


@pytest.mark.parametrize("curves_mislead", [True, False])
def test_curves_that_disagree_with_the_evaluation_are_pointed_out_and_drawn(rank, tmp_path, curves_mislead):
    from torch.utils.tensorboard import SummaryWriter

    run = make_run(tmp_path / "run", {10: (0.9, 10, 10), 20: (0.3, 4, 4)})
    rewards, shares = ([2, 30], [0.2, 0.9]) if curves_mislead else ([9.5, 4], [0.85, 0.3])
    with SummaryWriter(run) as writer:
        for iteration in range(21):
            writer.add_scalar("Train/mean_reward", rewards[iteration > 10], iteration)
            writer.add_scalar("Episode_Termination/success", shares[iteration > 10], iteration)
            writer.add_scalar("Episode_Termination/terminated", 1 - shares[iteration > 10], iteration)
    ranking = rank("strata=100").json
    if curves_mislead:
        said = " ".join(ranking["disagreements"])
        assert "highest at iteration 20, but that checkpoint is clearly behind" in said
        assert "return of 2.00 at iteration 10, and that checkpoint's evaluation gives 10.0" in said
        assert "success for 20.0% of episodes at iteration 10, and that checkpoint's evaluation gives 90.0%" in said
        assert Path(ranking["plot"]).read_bytes().startswith(b"\x89PNG")
    else:
        assert (ranking["disagreements"], ranking["plot"]) == ([], None)


@pytest.mark.parametrize(("steps_per_env", "said"), [(1, 0), (10, 1)])
def test_curves_may_lag_by_two_episodes_and_a_missing_plot_is_no_doubt(
    rank, tmp_path, monkeypatch, steps_per_env, said
):
    run = make_run(tmp_path / "run", {10: (0.9, 10, 10), 30: (0.1, 4, 4)}, agent={"num_steps_per_env": steps_per_env})
    success = {iteration: 0.9 if iteration > 20 else 0.2 for iteration in range(31)}
    failure = {iteration: 1 - share for iteration, share in success.items()}
    curves = {"Episode_Termination/success": success, "Episode_Termination/terminated": failure}
    write_events(run, curves | {"Train/mean_episode_length": dict.fromkeys(success, 10)})
    for module in ("matplotlib", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)
    outcome = rank("strata=100")
    assert (len(outcome.json["disagreements"]), outcome.json["warnings"]) == (said, [])
    assert outcome.err.count("was not drawn") == said
