"""Ways in which a ranking could claim more than its episodes show."""

import json
import math
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from benchmarks.ranking_error_rates import TERMS, World
from stepgauge.evaluation.code_hash import code_hash
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.decision import DecisionInputs, decide
from stepgauge.ranking.standings import CandidateEpisodes, compare_whole_batches
from stepgauge.report.recommendation import evidence
from stepgauge.results.evaluation import CheckpointInfo
from support.made_results import CONTRACT
from support.scripted import checkpoint, make_run

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.fixture
def rank(cli):
    return lambda *words, expect=0: cli("rank", *words, "--num_envs", 100, "--json", expect=expect)


def name(path):
    return Path(path).stem


def test_scenarios_that_say_the_same_do_not_narrow_an_interval(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.5, 20: 0.45})
    one, three = rank(run).json, rank(run, *(word for n in "abc" for word in ("--scenario", f"{n}:"))).json
    for key in ("value", "low", "high"):
        assert three["candidates"][0][key] == pytest.approx(one["candidates"][0][key])
        assert three["candidates"][1]["behind_pick"][key] == pytest.approx(one["candidates"][1]["behind_pick"][key])


def test_nor_do_an_envs_episodes_that_say_the_same(cli, tmp_path):
    words = ("eval", "--checkpoint", make_run(tmp_path / "run", {10: 0.5}), "--num_envs", 20, "strata=20", "--json")
    one, many = cli(*words).json, cli(*words, "--episodes_per_env", 20).json
    assert many["success_rate"] == pytest.approx(one["success_rate"])
    assert many["mean_return"] == pytest.approx(one["mean_return"])


def test_episodes_that_never_started_are_no_returns_of_zero(cli, rank, tmp_path):
    run = make_run(tmp_path / "run", {10: (0.5, 15, 15), 20: (0.5, 4, 4)})
    words = ("reward=-1", "--episodes_per_env", 5, "--benchmark_steps", 15)
    done = cli("eval", "--checkpoint", run, "--num_envs", 4, *words, "--json")
    assert done.json["mean_return"] is None
    assert "never started" in done.err
    refusal = rank(run, *words, "--metric", "mean_return", expect=1).json["refusal"]
    assert (refusal["problem"], "never started" in refusal["fix"]) == (
        "The leading checkpoint has no mean_return.",
        True,
    )


def test_an_episode_whose_end_is_unknown_does_not_pass_for_one_that_did_not_fail(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: (0.1, 2, 400), 20: (0.8, 2, 2)})
    words = ("--benchmark_steps", 5, "strata=100")
    assert name(rank(run, *words, "--metric", "terminated", "--minimize").json["pick"]) == "model_20"
    assert name(rank(run, *words, "--gate", "terminated<=0.4").json["ruled_out"][0]["checkpoint"]) == "model_10"
    broken = make_run(tmp_path / "broken", {10: (0.99, 5, 5)})
    for gate in ("terminated<=10%", "mean_length>=4"):
        assert rank(broken, "strata=100", "nan_below=0.97", "--gate", gate, expect=1).json["pick"] is None


def test_of_many_just_short_of_a_gate_none_is_recommended_by_luck():
    rng, world = np.random.default_rng(0), World(np.full(20, 0.398))
    criteria = RankConfig(gates=["success_rate>=0.4"]).criteria(TERMS, [])

    def batches(subjects, attempt=0):
        return [CandidateEpisodes(subject, {"": world.play(np.zeros(256, dtype=int), rng)}) for subject in subjects]

    field = [CheckpointInfo(str(index), str(index)) for index in range(20)]
    inputs = DecisionInputs("full", criteria, {"": CONTRACT}, play_held_out=batches)
    picks = [decide(compare_whole_batches(batches(field), criteria), inputs).pick for _ in range(60)]
    assert sum(pick is not None for pick in picks) <= 2


def test_the_same_weights_under_another_agent_config_are_another_policy(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: (0.9, 0.1, 0.1)})
    assert rank(run, "strata=100").json["confirmation"]["value"] == 0.9
    (run / "params/agent.yaml").write_text("actor: {activation: elu}\nclip_actions: 0.2\n")
    assert rank(run, "strata=100").json["confirmation"]["value"] == 0.2


def test_editing_a_plug_in_changes_the_code_hash(tmp_path, monkeypatch):
    module = types.ModuleType("stepgauge_lab")
    module.__file__ = str(tmp_path / "stepgauge_lab.py")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    hashes = set()
    for text in ("a = 1", "a = 2", "a = 1"):
        Path(module.__file__).write_text(text)
        hashes.add(code_hash())
    assert len(hashes) == 2


def test_a_recipe_answers_for_its_diverged_seeds(rank, tmp_path):
    for gamma, finals in ((0.9, [0.9, math.nan, math.nan]), (0.99, [0.6, 0.6, 0.6])):
        for seed, final in enumerate(finals):
            make_run(tmp_path / f"runs/{gamma}_{seed}", {5: 0.9, 10: final}, seed=seed, agent={"gamma": gamma})
    recipes = rank(tmp_path / "runs", "strata=100", "--method", "full").json["recipes"]
    assert [recipe["scores"] for recipe in recipes] == [[0.6] * 3, [0.9, 0, 0]]


def test_a_baseline_is_held_to_the_same_rules(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.0})
    endless = make_run(tmp_path / "old", {50: (0.9, 400, 400)})
    done = rank(run, "--baseline", endless, "--benchmark_steps", 5)
    assert (name(done.json["pick"]), "finished no episode" in done.err) == ("model_10", True)
    assert "--allow_smoke" in rank(run, "--baseline", make_run(tmp_path / "smoke", {50: 0.9}), expect=1).err


def test_a_new_budget_is_held_out_on_a_new_seed(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.5})
    assert rank(run).json["reproduce"] != rank(run, "--budget", 9).json["reproduce"]


def test_the_command_that_reproduces_a_ranking_runs_and_spoils_no_later_one(rank, cli, tmp_path):
    run = make_run(tmp_path / "run", {10: 0.5, 20: 0.9})
    ranking = rank(run, "--scenario", "handicap=0.1").json
    assert cli(*ranking["reproduce"][1:], "--json").json["success_rate"] == ranking["confirmation"]
    assert rank(run, "--saved").json["pick"] == ranking["pick"]


class TestSaved:
    def test_an_overwritten_checkpoint_is_not_recommended_on_its_old_score(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.95, 20: 0.5})
        rank(run)
        checkpoint(run / "model_10.pt", 0.05)
        stale = rank(run, "--saved").json
        assert (name(stale["pick"]), stale["skipped"][0]["reason"]) == (
            "model_20",
            "it has changed since it was evaluated",
        )
        rank(run)
        assert [name(one["checkpoint"]) for one in rank(run, "--saved").json["candidates"]] == ["model_20", "model_10"]

    def test_a_renamed_run_is_ranked_under_its_new_name(self, rank, tmp_path):
        rank(make_run(tmp_path / "run", {10: 0.9, 20: 0.5}))
        moved = (tmp_path / "run").rename(tmp_path / "moved")
        assert rank(moved, "--saved", "--baseline", moved / "model_20.pt").json["pick"] == str(moved / "model_10.pt")
        rank(moved)
        assert len(rank(moved, "--saved").json["candidates"]) == 2

    def test_the_baseline_is_the_one_named(self, rank, tmp_path):
        a, b = (make_run(tmp_path / recipe / "seed0", {10: 0.8}) for recipe in "AB")
        old = rank(a, b).json["candidates"]
        checkpoint(a / "model_20.pt", 0.1)
        rank(a, b)
        result = next(one["results"][0] for one in old if one["checkpoint"] == str(a / "model_10.pt"))
        for baseline in (a / "model_10.pt", result):
            assert rank(a, b, "--saved", "--baseline", baseline).json["pick"] == str(a / "model_10.pt")

    def test_flags_that_cannot_apply_are_pointed_out(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.9})
        assert "has no effect" in rank(run, "agent.clip_actions=0.2").err
        assert json.dumps(rank(run, "--saved").json["warnings"]) == "[]"
        assert "Ignored: seed, overrides." in rank(run, "--saved", "--seed", 3, "reward=2").err
        assert "Ignored: method, budget." in rank(run, "--saved", "--method", "race", "--budget", 3).err

    def test_evaluations_with_and_without_a_scenario_each_keep_their_score(self, rank, cli, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.9, 20: 0.5})
        rank(run, "strata=100")
        rank(run, "--scenario", "hard:strata=100 handicap=0.3")
        best = rank(run, "--saved").json["candidates"][0]
        assert {key: one["value"] for key, one in best["scenarios"].items()} == pytest.approx({"": 0.9, "hard": 0.6})
        assert "no scenario" in cli("rank", run, "--saved").out

    def test_a_run_stands_for_its_latest_checkpoint_and_keeps_the_ranking(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.9, 20: 0.5})
        rank(run)
        ranking = rank(run, "--saved", "--baseline", run).json
        assert name(ranking["comparison"]["comparator"]) == "model_20"
        assert Path(ranking["result"]).parent == run / "ranking"


class TestGates:
    @pytest.mark.parametrize("how", [["--method", "race", "--budget", 4], [], ["--scenario", "a:", "--scenario", "b:"]])
    def test_a_baseline_that_alone_passes_is_kept(self, rank, tmp_path, how):
        run, old = make_run(tmp_path / "run", {10: 0.3, 20: 0.5}), make_run(tmp_path / "old", {50: 0.95})
        done = rank(run, *how, "--baseline", old, "--gate", "success_rate>=0.8")
        assert (done.json["decision"], name(done.json["pick"])) == ("keep_incumbent", "model_50")
        assert "Every ranked checkpoint is ruled out" in done.err
        refusal = rank(run, *how, "--baseline", old, "--gate", "success_rate>=0.99", expect=1).json["refusal"]
        assert "The baseline cannot be kept" in refusal["problem"]

    def test_a_failure_is_not_hidden_behind_a_lack_of_episodes(self, rank, tmp_path):
        run = make_run(tmp_path / "run", {10: 0.55})
        gate = ("strata=100", "--gate", "success_rate>=0.5")
        for more in (("--gate", "effort>=3"), ("--scenario", "easy:", "--scenario", "hard:handicap=0.4")):
            assert rank(run, *gate, *more, expect=1).json["ruled_out"][0]["reason"].startswith("fails")
        assert rank(run, *gate, expect=1).json["ruled_out"][0]["reason"].startswith("has too few")

    def test_keeping_the_baseline_over_a_better_checkpoint_is_explained(self):
        ranking = decided([0.99], [0.3, 0.9], gates=["success_rate>=0.5"], baseline=CheckpointInfo("old", "old"))
        assert ranking.pick == "old"
        assert "on held-out episodes it fails success_rate>=0.5" in ranking.warnings[0]


def decided(search, fresh, gates=(), baseline=None):
    """A ranking of checkpoints with these chances, whose finalists have others on held-out episodes."""
    rng, criteria = np.random.default_rng(0), RankConfig(gates=gates).criteria(TERMS, [])

    def batches(subjects, chances):
        pairs = zip(subjects, chances, strict=True)
        return [
            CandidateEpisodes(one, {"": World(np.array([p])).play(np.zeros(256, dtype=int), rng)}) for one, p in pairs
        ]

    field = [CheckpointInfo(str(index), str(index), iteration=index) for index in range(len(search))]
    inputs = DecisionInputs("full", criteria, {"": CONTRACT}, None, baseline, lambda chosen, _: batches(chosen, fresh))
    return decide(compare_whole_batches(batches(field, search), criteria), inputs)


def test_a_tie_that_the_held_out_episodes_break_is_not_left_to_contradict_it():
    ranking = decided([1.0, 0.99], [0.9, 0.5])
    latest = ranking.candidates[1]
    assert (latest.standing, latest.detail) == ("behind", "clearly lost to 0 on held-out episodes")
    assert "tied with" not in dict(evidence(ranking))


def test_minimizing_success_is_questioned(rank, tmp_path):
    done = rank(make_run(tmp_path / "run", {10: 0.0, 20: 0.9}), "--minimize")
    assert done.json["warnings"] == [
        "With --minimize the pick has the lowest success_rate. Did you mean another --metric?"
    ]


def test_a_budget_counts_every_scenario(rank, tmp_path):
    run, old = make_run(tmp_path / "run", {10: 0.9}), make_run(tmp_path / "old", {50: 0.5})
    words = (run, "--baseline", old, "--scenario", "a:", "--scenario", "b:handicap=0.1", "--budget")
    assert "needs 6 rollouts" in rank(*words, 5, expect=2).err
    assert rank(*words, 6).json["rollouts"] == 6


def test_the_ledger_quotes_a_ranking_with_its_terms_and_warnings(rank, cli, tmp_path):
    run, old = make_run(tmp_path / "run", {10: 0.9}), make_run(tmp_path / "old", {50: 0.99})
    rank(run, "--baseline", old, "--minimize", "--metric", "mean_return", "--scenario", "hard:", "--gate", "effort<=3")
    cli("ledger", "add", "one", "--path", run, "--ledger_dir", tmp_path / "docs")
    result = cli("ledger", "close", "one", "--ledger_dir", tmp_path / "docs", "--json").json["finished"][0]["result"]
    assert "Ranked by lowest mean_return; in scenario hard; gated on effort<=3. Warning: With --minimize" in result
    assert "(pick)" not in result


def test_copies_of_a_run_are_not_further_seeds(rank, tmp_path):
    for folder, seed, chance in (("a", 1, 0.5), ("a_copy", 1, 0.5), ("b", 2, 0.7)):
        make_run(tmp_path / "runs" / folder, {10: chance}, seed=seed)
    assert [recipe["runs"] for recipe in rank(tmp_path / "runs").json["recipes"]] == [["a", "b"]]


def test_a_checkpoint_without_a_score_has_no_distance_from_the_best(rank, tmp_path):
    run = make_run(tmp_path / "run", {10: (0.9, 400, 400), 20: 0.9, 30: 0.5})
    candidates = rank(run, "--benchmark_steps", 5).json["candidates"]
    assert [name(one["checkpoint"]) for one in candidates if one["behind_pick"]] == ["model_30"]
