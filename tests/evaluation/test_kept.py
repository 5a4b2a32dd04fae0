"""Which episodes an evaluation keeps, what they hold, and how they are shown again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import stepgauge
from stepgauge.evaluation.keeping import recorder, selection
from stepgauge.results.conditions import CONTROL, Condition
from stepgauge.results.kept import MOST_KEPT
from stepgauge.results.store import find_results, load_result, save_result
from support.playback import read_mp4
from support.real_runs import open_evaluator
from support.scripted import make_run

pytest.importorskip("mujoco")

PUSHES = [CONTROL, Condition("push", 6)]


@pytest.fixture
def cartpole(fixtures, tmp_path):
    return shutil.copytree(fixtures / "gauge-cartpole", tmp_path / "cartpole")


def played_and_watched(run, *overrides, conditions=PUSHES, **flags):
    """An evaluation, and the simulator's own (steps, N, ...) positions, forces and observations in it."""
    with open_evaluator(run, "sim.threads=1", *overrides, **flags) as (evaluator, checkpoint):
        raw, states = evaluator.env.raw, []
        forces = raw.batch.bind("qfrc_actuator")
        raw.before_reset(lambda: states.append(np.hstack([raw.qpos, forces[:, :1], raw.qvel])))
        return evaluator.evaluate(checkpoint, 3, "", conditions), np.array(states)


@pytest.mark.parametrize(("numbers", "stride"), [(8192, 1), (400, 3)])
def test_a_kept_episode_holds_the_simulators_own_last_states(cartpole, monkeypatch, numbers, stride):
    monkeypatch.setattr(recorder, "WINDOW_NUMBERS", numbers)
    evaluation, states = played_and_watched(cartpole, num_envs=24, episodes_per_env=2)
    episodes, kept = evaluation.episodes, evaluation.kept
    failures = [episode for episode in kept if episode.beside is None]
    assert {episode.row for episode in failures} == set(np.flatnonzero(~episodes.survived))
    assert set(episodes["episode"][[episode.row for episode in failures]]) == {0, 1}
    force, turning = (kept.signal_names.index(name) for name in ("torque/slider", "input/pole_velocity"))
    for episode in kept:
        start = episodes["length"][episode.row - 1] if episodes["episode"][episode.row] else 0
        own = states[start + episode.steps - 1, episodes["env"][episode.row]]
        np.testing.assert_allclose(episode.signals[:, force], own[:, 2], rtol=3e-4)
        np.testing.assert_allclose(episode.signals[:-1, turning], own[:-1, 4], rtol=3e-4)
        assert np.isnan(episode.signals[-1, turning])
        if episode.beside is None:
            np.testing.assert_allclose(episode.poses, own[:, :2], rtol=1e-6)
            assert episode.steps[-1] == episodes["length"][episode.row]
            assert episode.steps[0] <= max(stride, episode.steps[-1] - 150 + 2 * stride)
            assert np.diff(episode.steps).max() == stride


def test_a_success_is_seen_at_the_very_steps_of_its_failure_and_only_once(cartpole):
    evaluation, _ = played_and_watched(cartpole, num_envs=96)
    pairs = evaluation.kept.pairs(evaluation.episodes, ~evaluation.episodes.survived)
    assert len({success.row for _, success in pairs}) == len(pairs) > 20
    assert all(np.array_equal(failure.steps, success.steps) for failure, success in pairs)


def test_the_time_since_a_push_is_that_of_the_jump_in_the_simulators_velocity(cartpole):
    evaluation, states = played_and_watched(cartpole, num_envs=32)
    sampled = [episode for episode in evaluation.kept if episode.is_sampled]
    assert len(sampled) > 8
    for episode in sampled:
        (jump,) = np.flatnonzero(np.abs(np.diff(states[: episode.steps[-1], episode.row, 3])) > 3)
        assert episode.event_lags[0, 0] == episode.steps[-1] - (jump + 1)


def test_the_sample_is_bounded_and_fair_to_late_failures_and_rare_kinds_and_has_the_worst(cartpole, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_ENVS", 512)
    evaluation, _ = played_and_watched(cartpole, "episode_length_s=3", num_envs=1024, conditions=[Condition("push", 5)])
    episodes, kept = evaluation.episodes, evaluation.kept
    recorded = ~episodes.survived & (episodes["env"] % 2 == 0)
    sampled = [episode.row for episode in kept if episode.is_sampled]
    assert recorded[sampled].all()
    assert recorded.sum() > 2 * len(sampled) == 2 * selection.MOST_SAMPLED
    assert len(kept) <= MOST_KEPT == 2 * selection.MOST_SAMPLED + selection.MOST_WORST
    for kind in set(episodes.outcome[recorded]):
        rows = np.flatnonzero(recorded & (episodes.outcome == kind))
        own, lengths = np.intersect1d(rows, sampled), episodes["length"]
        assert len(own) >= min(len(rows), selection.MOST_SAMPLED // 2)
        assert abs(lengths[own].mean() - lengths[rows].mean()) <= 3 * lengths[rows].std() / np.sqrt(len(own))
        assert rows[episodes["return"][rows].argmin()] in kept.by_row


def test_recording_changes_no_score_and_adds_no_wait(cartpole):
    waits, counts = [], []

    class Counter(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_blocking_copy = function.__name__ == "to" and "cpu" in args[1:] and not kwargs.get("non_blocking")
            if is_blocking_copy or function.__name__ in ("tolist", "item", "__bool__", "cpu", "nonzero"):
                waits.append(function.__name__)
            return function(*args, **kwargs or {})

    with open_evaluator(cartpole, "sim.threads=1", num_envs=16) as (evaluator, checkpoint):
        plain = evaluator.play([checkpoint.policy], 0, conditions=PUSHES)
        hook = evaluator.recorder(checkpoint.policy, 0, PUSHES)
        with Counter():
            recorded = evaluator.play(
                [checkpoint.policy], 0, None, lambda *_: counts.append(len(waits)), [hook], PUSHES
            )
    assert len(hook.kept(recorded)) > 4
    assert set(np.diff(counts)) == {
        2
    }  # The rollout's own wait, and the actions' way to this simulator, which is on the host.
    assert all(np.array_equal(plain[name], recorded[name], equal_nan=True) for name in plain.columns)


def test_a_task_with_no_robot_keeps_its_inputs_and_says_what_it_lacks(tmp_path, inline_jobs):
    run = make_run(tmp_path / "run", {1: (0.5, 9, 6)})
    (account,) = stepgauge.evaluate(run, num_envs=80).failures
    assert (account.outcome, account.steps, account.time_s) == ("terminated", 6, None)
    # Its inputs are its clock, which is the same at the same step, and its luck.
    assert [(found.signal, found.low, found.lead_steps) for found in account.precursors] == [
        ("input/policy[1]", None, 5)
    ]
    assert account.absent["push"] == "its simulator does not describe the robot"


def test_a_ranking_keeps_episodes_only_of_its_held_out_evaluation_and_the_report_shows_them(cartpole, cli, inline_jobs):
    cli("rank", cartpole, "--num_envs", 96, "--perturb", "none", "--perturb", "push=6", "sim.threads=1")
    headers = [load_result(path, with_samples=False) for path in find_results(cartpole)]
    assert {header.kind for header in headers if "kept" in header.data} == {"confirmation"}
    assert "failures" in cli("report", cartpole, "--json").json["sections"]


class TestReplay:
    @pytest.fixture
    def drawn(self, monkeypatch, inline_jobs):
        """The watched env's `qpos` at each frame, with no renderer."""
        poses = []

        class Viewer:
            def __init__(self, view):
                self.index = view.env_index

            def attach(self, env):
                self.raw = env.raw

            def frame(self):
                poses.append(self.raw.qpos[self.index].copy())
                Viewer.env = self.raw
                return np.zeros((16, 16, 3), np.uint8)

            def close(self):
                pass

        monkeypatch.setattr("stepgauge.sims.builtin.viewer.BuiltinViewer", Viewer)
        self.viewer = Viewer
        return poses

    @pytest.fixture
    def saved(self, cartpole, cli, drawn):
        words = ("--num_envs", 16, "--perturb", "none", "--perturb", "push=6", "sim.threads=1", "--json")
        return stepgauge.load_evaluation(cli("eval", "--checkpoint", cartpole, *words).json["result"])

    def test_the_very_failure_is_shown_although_the_simulator_does_not_repeat(self, cli, saved, drawn, monkeypatch):
        monkeypatch.setattr("stepgauge.sims.builtin.draws._GOLDEN_GAMMA", np.uint64(12345))
        shown = cli("play", "--replay", saved.path, "--video", "a.mp4", "--json").json
        kept = saved.kept.by_row[shown["recorded"]["env"]]
        assert (shown["reproduced"], shown["kept_steps"]) == (True, [1, shown["recorded"]["length"]])
        np.testing.assert_array_equal(drawn, kept.poses)
        assert abs(drawn[-1][0]) > 2.4 or abs(drawn[-1][1]) > 0.8
        assert (len(read_mp4("a.mp4")[0]), read_mp4("a.mp4")[1]) == (len(kept.steps), 50)
        again = cli("play", "--replay", saved.path, "--simulate", "--video", "a.mp4", "--json", expect=1).json
        assert (again["reproduced"], again["kept_steps"]) == (False, None)

    def test_an_episode_that_was_not_kept_is_simulated_again(self, cli, saved):
        shown = cli("play", "--replay", saved.path, "--episode", "best", "--video", "a.gif", "--json").json
        assert (shown["reproduced"], shown["kept_steps"], shown["steps"]) == (True, None, 250)

    @pytest.mark.parametrize(("names", "order"), [(["hinge", "slider"], [1, 0]), (["slider", "elbow"], None)])
    def test_poses_are_matched_by_name(self, cli, saved, drawn, names, order):
        result = load_result(saved.path)
        result.data["kept"]["poses"] = names
        shown = cli("play", "--replay", save_result(result, "edited.result"), "--video", "a.gif", "--json").json
        if order:
            np.testing.assert_array_equal(drawn, saved.kept.by_row[shown["recorded"]["env"]].poses[:, order])
        else:
            assert (shown["kept_steps"], shown["reproduced"]) == (None, True)
            assert "other bodies or joints" in shown["warnings"][0]

    def test_the_excavators_trench_is_dug_again(self, cli, fixtures, drawn):
        words = ("--num_envs", 8, "terminations.full.limit=2", "goal.close_fill=1", "--output_path", "scores")
        cli("eval", "--checkpoint", fixtures / "gauge-excavator", *words)
        grounds = []
        for how in ([], ["--simulate"]):
            shown = cli("play", "--replay", "scores", "--episode", "partial", "--video", "a.gif", "--json", *how).json
            if not how:
                grounds.append(self.viewer.env.digging.ground.heights[shown["recorded"]["env"]].copy())
                frame = self.viewer.frame
                self.viewer.frame = lambda viewer, frame=frame: (
                    grounds.append(viewer.raw.digging.ground.heights[viewer.index].copy()) or frame(viewer)
                )
        recorded, simulated = grounds[0].clip(max=0), grounds[-1].clip(max=0)
        assert np.abs(recorded - simulated).sum() < 0.1 * np.abs(simulated).sum()

    def test_the_report_films_the_leading_failure_if_asked_and_finds_the_clip_again(self, cli, saved):
        cli("report", saved.path)
        assert "film it for this report" in Path("report.html").read_text()
        for words in (["--clip", saved.path], [saved.path.parent]):
            written = cli("report", *words, "--json").json
            assert (written["warnings"], "video" in written["sections"]) == ([], False)
            assert Path("report.html").read_text().count("<video ") == 1
