"""Ties that are real, held-out episodes that are new, and conditions that are the same for every checkpoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import stepgauge
from benchmarks.ranking_error_rates import TERMS, World
from stepgauge.base.errors import InputError, Refusal
from stepgauge.evaluation.evaluator import Evaluator
from stepgauge.evaluation.perturbations.policy import ObservationNoise
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.race import deal_out
from stepgauge.ranking.standings import CandidateEpisodes, compare_whole_batches, table_rows, ties
from stepgauge.ranking.tiebreak import break_tie
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.scores import score
from support import policies
from support.real_runs import idle_run
from support.scripted import make_run

pytestmark = pytest.mark.usefixtures("inline_jobs", "cli")


def cartpole(name, *overrides, gain=1.0):
    pytest.importorskip("mujoco")
    run = idle_run(Path(name), "Gauge-Cartpole", 4, 1, *overrides)
    weights = {"mlp.0.weight": gain * torch.tensor([[0.1, 4.0, 0.25, 0.8]])}
    policies.edit_checkpoint(run / "model_99.pt", lambda content: content["actor_state_dict"].update(weights))
    return run


class TestTiebreak:
    def broken(self, chances, robustness, margin=0.03, num_envs=1024):
        """The winner, the tiebreak, and who played in each of its rollouts."""
        rng, rollouts = np.random.default_rng(0), []
        subjects = [CheckpointInfo(str(index), str(index), iteration=index) for index in range(len(chances))]
        criteria = RankConfig(margin=margin, tiebreak="robustness").criteria(TERMS, [])
        world = World(np.array(chances), by_start=1.0, num_envs=num_envs)
        standings = compare_whole_batches(world.whole_batches(subjects, rng), criteria)

        def sweep(finalists, number):
            rollouts.append([subject.iteration for subject in finalists])
            owner = np.resize(rollouts[-1], num_envs)
            blocks = deal_out({"": World(np.array(robustness)).play(owner, rng)}, owner, rng)
            return [CandidateEpisodes(subject, blocks[subject.iteration]) for subject in finalists]

        standings, tiebreak = break_tie(standings, ties(standings, criteria).members, criteria, sweep)
        return standings.group[0], tiebreak, rollouts

    def test_one_that_is_not_shown_to_be_close_takes_no_part(self):
        assert self.broken([0.9, 0.87], [0.1, 0.9], num_envs=64) == (0, None, [])

    def test_one_that_is_wins_by_being_clearly_more_robust(self):
        winner, tiebreak, rollouts = self.broken([0.9, 0.898, 0.898], [0.5, 0.9, 0.2])
        assert (winner, tiebreak.clear, len(rollouts), sorted(rollouts[0])) == (1, True, 1, [0, 1, 2])

    def test_a_lead_within_chance_leaves_the_leader_in_place(self):
        winner, tiebreak, rollouts = self.broken([0.9] + [0.898] * 5, [0.6] + [0.61] * 5)
        assert (winner, tiebreak.winner, tiebreak.clear, len(rollouts)) == (0, "0", False, 4)
        assert max(finalist.estimate.value for finalist in tiebreak.scores) > tiebreak.scores[0].estimate.value

    def test_a_ranking_says_why_it_had_none(self, cli):
        run = make_run(Path("run"), {10: 0.8, 20: 0.78})
        out = cli("rank", run, "--num_envs", 50, "--tiebreak", "robustness", "--margin", 0.01).out
        assert "none, since no other was shown to be within 1 point of the leader" in out


@pytest.mark.parametrize("method", ["full", "race"])
def test_held_out_episodes_have_new_draws_of_what_the_env_drew_as_it_was_built(cli, method):
    run = make_run(Path("run"), {10: (1.0, 1, 1), 20: (0.0, 1, 1)})
    ranking = stepgauge.rank(run, num_envs=64, metric="mean_return", method=method, overrides="build_noise=1")
    searched = stepgauge.evaluate(ranking.pick, num_envs=64, overrides="build_noise=1")
    (held_out, *_) = Path("run/ranking").glob("rollouts/*/confirmations/*.result")
    assert not set(stepgauge.load_evaluation(held_out).episodes["return"]) & set(searched.episodes["return"])
    assert cli(*ranking.reproduce[1:], "--json").json["mean_return"]["value"] == ranking.confirmation.value


@pytest.mark.parametrize("method", ["full", "race"])
def test_files_with_the_same_weights_are_played_once_and_stand_alike(method, monkeypatch):
    run, play, played = make_run(Path("run"), {10: 0.9, 20: 0.2, 30: 0.9, 40: 0.2}), Evaluator.play, []
    monkeypatch.setattr(Evaluator, "play", lambda *a, **kw: played.append(len(a[1])) or play(*a, **kw))
    ranking = stepgauge.rank(run, num_envs=100, method=method, tiebreak="robustness")
    assert played[:-2] == ([1, 1] if method == "full" else [2])
    rows = {row.iteration: row for row in ranking.candidates}
    assert [rows[number].standing for number in (30, 10, 20, 40)] == ["pick", "tied", "behind", "behind"]
    assert (rows[10].estimate, rows[10].undertested, ranking.tiebreak) == (rows[30].estimate, False, None)


class TestTwoControlRates:
    @pytest.fixture
    def runs(self):
        return [cartpole("fast"), cartpole("slow", "decimation=4")]

    @pytest.mark.parametrize("perturb", ["action_delay", "action_delay=2,4,6,8", "action_delay=40ms,80ms,0.12s,160 ms"])
    def test_a_sweep_gives_both_the_same_times(self, runs, perturb):
        fast, slow = stepgauge.robustness(runs, num_envs=20, episodes_per_level=4, perturb=perturb).sweeps
        assert ([level.level for level in fast.levels], [level.level for level in slow.levels]) == (
            [0, 2, 4, 6, 8],
            [0, 1, 2, 3, 4],
        )
        labels = ["unperturbed", "40 ms", "80 ms", "120 ms", "160 ms"]
        assert [level.label for level in fast.levels] == [level.label for level in slow.levels] == labels

    def test_so_does_a_ranking(self, runs):
        ranking = stepgauge.rank(runs, num_envs=8, perturb="action_delay=2")
        steps = {
            row.run: stepgauge.load_evaluation(row.results[0]).episodes["level/action_delay"][0]
            for row in ranking.candidates
        }
        assert (steps, ranking.spec.perturb) == ({"fast": 2, "slow": 1}, ("action_delay=40ms",))

    def test_a_delay_that_one_of_them_cannot_have_is_refused(self, runs):
        with pytest.raises(InputError, match="multiple of 40 ms"):
            stepgauge.robustness(runs, num_envs=8, perturb="action_delay=1")
        with pytest.raises(InputError, match="The nearest is action_delay=40ms"):
            stepgauge.evaluate(runs[0], num_envs=8, perturb="action_delay=45ms")


@pytest.mark.parametrize("command", [stepgauge.robustness, stepgauge.rank])
def test_every_checkpoint_gets_noise_of_one_scale(command, monkeypatch):
    run, sizes, build = cartpole("run"), set(), ObservationNoise.__init__
    shutil.copy(cartpole("idle", gain=0.0) / "model_99.pt", run / "model_0.pt")

    def spy(noise, multiples, spreads, generator):
        sizes.update(tuple(row.tolist()) for row in spreads["policy",])
        build(noise, multiples, spreads, generator)

    monkeypatch.setattr(ObservationNoise, "__init__", spy)
    result = command(sorted(run.glob("*.pt")), num_envs=64, perturb="observation_noise=1")
    own = stepgauge.evaluate(run, num_envs=64, perturb="observation_noise=1").spec.noise_scale
    assert (len(sizes), result.spec.noise_scale) == (1, own)
    assert stepgauge.evaluate(run / "model_0.pt", num_envs=64, perturb="observation_noise=1").spec.noise_scale != own


def test_a_ranking_under_noise_is_reproduced_by_a_checkpoint_that_did_not_set_its_scale(cli):
    run = cartpole("run")
    shutil.copy(cartpole("idle", gain=0.0) / "model_99.pt", run / "model_199.pt")
    ranking = stepgauge.rank(run, num_envs=16, metric="mean_return", perturb="observation_noise=0.05")
    assert ranking.pick.endswith("model_99.pt")
    assert cli(*ranking.reproduce[1:], "--json").json["mean_return"]["value"] == ranking.confirmation.value


def test_under_perturbations_a_task_with_no_success_is_ranked_by_survival():
    run = Path("run")
    for iteration, gain in ((10, 1.0), (20, 0.0)):
        source = cartpole(f"source_{iteration}", gain=gain)
        shutil.copytree(source, run, dirs_exist_ok=True)
        (run / "model_99.pt").rename(run / f"model_{iteration}.pt")
    flags = {"num_envs": 16, "task": "InvertedPendulum-v5", "overrides": "max_episode_steps=20", "restore": False}
    assert stepgauge.rank(run, **flags).metric == "mean_return"
    ranking = stepgauge.rank(run, perturb="action_delay=1", **flags)
    assert (ranking.metric, ranking.is_rate) == ("survival_rate", True)
    for row in ranking.candidates:
        assert row.estimate.value == row.scores["outcomes"].get("time_out", 0) / 16


MOUNTAIN_CAR = {"task": "MountainCarContinuous-v0", "num_envs": 24, "activation": "elu", "restore": False}


class TestEndingIsTheGoal:
    """MountainCarContinuous ends an episode at the flag, and defines no success."""

    @pytest.fixture
    def run(self):
        source, run = cartpole("source"), Path("run")
        run.mkdir()
        for iteration, gain in ((10, 30.0), (20, 0.0)):
            weights = {"mlp.0.weight": torch.tensor([[0.0, gain]])}
            path = shutil.copy(source / "model_99.pt", run / f"model_{iteration}.pt")
            policies.edit_checkpoint(path, lambda content, weights=weights: content["actor_state_dict"].update(weights))
        return run

    def test_survival_is_not_taken_for_success(self, run):
        flags = MOUNTAIN_CAR | {"overrides": "max_episode_steps=400", "perturb": "action_scale=0.01,1"}
        with pytest.raises(Refusal, match="--success terminated"):
            stepgauge.rank(run, **flags)
        with pytest.raises(Refusal, match="--success terminated"):
            stepgauge.robustness(run / "model_10.pt", episodes_per_level=8, **flags)
        assert Path(stepgauge.rank(run, success="terminated", **flags).pick).name == "model_10.pt"

    def test_reaching_the_goal_is_not_the_leading_failure(self, run):
        scores = stepgauge.evaluate(run / "model_10.pt", **MOUNTAIN_CAR).scores
        assert (scores.outcomes, scores.leading_failure) == ({"terminated": 24}, None)


def test_how_sure_says_that_a_checkpoint_was_skipped(cli):
    run = make_run(Path("run"), {10: 0.9, 20: 0.1, 30: 0.1})
    (run / "model_20.pt").write_bytes(b"cut short")
    how_sure = cli("rank", run, "--num_envs", 30).out.splitlines()[2]
    assert "No other ranked checkpoint" in how_sure
    assert "1 file could not be scored" in how_sure


def test_an_undertested_row_does_not_read_as_clearly_worse():
    rng, criteria = np.random.default_rng(0), RankConfig("mean_return").criteria(TERMS, [])
    world = World(np.ones(3), typical=np.array([95.0, 93.0, -10.0]), num_envs=64)
    subjects = [CheckpointInfo(str(index), str(index), iteration=index) for index in range(3)]
    standings = compare_whole_batches(world.whole_batches(subjects, rng), criteria)
    _, close, far = table_rows(standings, criteria, ties(standings, criteria).members)
    assert (close.undertested, close.behind_pick.high > 0) == (True, True)
    assert (far.standing, far.behind_pick.high < 0) == ("behind", True)


@pytest.mark.parametrize(("signals", "failure"), [(("success",), "unsuccessful"), ((), "time_out")])
def test_the_time_limit_is_the_leading_failure_only_where_success_would_have_ended_the_episode(signals, failure):
    terms = Terms(("fell", "time_out", "success"), ("success",), ("success", "time_out"), signals)
    basics = {
        "env": range(4),
        "episode": [0] * 4,
        "return": [0] * 4,
        "length": [9] * 4,
        "finished": [1] * 4,
        "nan": [0] * 4,
    }
    fired = {"fell": [1, 0, 0, 0], "time_out": [0, 1, 1, 1], "success": [0, 0, 0, 1]}
    leading = score(Episodes.build(basics, fired, {}, terms)).leading_failure
    assert (leading.outcome, leading.count) == (failure, 2)


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (["robustness", "--checkpoint", "run", "--num_envs", 4, "--episodes_per_level", 1000], "2,000"),
        (["eval", "--checkpoint", "run", *(word for n in range(101) for word in ("--scenario", f"s{n}:"))], "100 at"),
        (["ab", "--a", "true", "--b", "true", "--interleave", "--pair_time", 1e9], "3,600"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_anything_starts(cli, inline_jobs, words, limit):
    make_run(Path("run"), {10: 0.5})
    assert (limit in cli(*words, expect=2).err, inline_jobs) == (True, [])
