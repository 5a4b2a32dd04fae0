"""Scoring a policy in the world that it was trained in, on Isaac Lab's own managers and task code."""

import shutil

import numpy as np
import pytest
import torch

import stepgauge
from stepgauge.base.errors import Refusal
from stepgauge.results.stage import stage_heading
from support.cli import TESTS_ON_PATH, run_stepgauge
from support.real_runs import evaluate, idle_run, open_evaluator

pytestmark = pytest.mark.usefixtures("inline_jobs")

LEVEL = "env.curriculum.adr.params.init_difficulty"


def log(run, **values):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(run) as writer:
        for name, value in values.items():
            for iteration in (0, 99):
                writer.add_scalar(f"Curriculum/{name}", value * iteration / 99, iteration)
    return run


def mean_return(evaluation):
    return evaluation.scores.mean_return.value


def heading(evaluation):
    return stage_heading(evaluation.setup.stage, evaluation.setup.curriculum)


class TestCurriculum:
    def test_gravity_is_where_training_left_it(self, new_run):
        evaluation = evaluate(log(new_run("Lab-Gravity"), adr=1.0))
        assert (mean_return(evaluation), evaluation.warnings) == (pytest.approx(9.81, abs=1e-4), [])
        assert evaluation.to_json()["curriculum"]["terms"]["adr"]["state"] == "difficulty 10 of 10"

    def test_a_run_that_stopped_halfway_is_tested_there(self, new_run):
        evaluation = evaluate(log(new_run("Lab-Gravity"), adr=0.5))
        assert (mean_return(evaluation), evaluation.warnings) == (pytest.approx(4.905, abs=1e-4), [])
        assert heading(evaluation) == "Curriculum, frozen at the stage that training reached (step 2,400)"

    def test_without_a_log_the_heading_says_last_and_a_level_can_be_chosen(self, new_run):
        run = new_run("Lab-Gravity")
        last, chosen, typed = evaluate(run), evaluate(run, curriculum="adr=0.2"), evaluate(run, f"{LEVEL}=2")
        assert list(map(mean_return, (last, chosen, typed))) == pytest.approx([9.81, 1.962, 1.962], abs=1e-4)
        assert heading(last).endswith("but with adr at its last stage")
        assert heading(chosen) == heading(typed) == "Curriculum, frozen at the chosen stage (step 2,400)"

    @pytest.mark.parametrize(
        ("task", "level", "overrides", "forward", "sideways"),
        [
            ("Lab-Go2-Widening", 1.0, [], 1.0, 0.6),
            ("Lab-Go2-Narrowed", 0.7, ["commands.base_velocity.ranges.lin_vel_x=[0,0.2]"], 0.2, 0.7),
            pytest.param("Lab-Go2-Narrowed", 1.0, [], 1.0, 1.0, marks=pytest.mark.full),
        ],
    )
    def test_a_labs_commands_are_as_wide_as_training_logged(self, tmp_path, task, level, overrides, forward, sideways):
        imports = ["support.isaac_curricula"]
        run = log(idle_run(tmp_path / "run", task, 48, 12, imports=imports), speed=level)
        with open_evaluator(run, *overrides, imports=imports) as (evaluator, _), torch.inference_mode():
            commands = evaluator.env.raw.command_manager
            drawn = [evaluator.env.reset(seed) and commands.get_command("base_velocity").clone() for seed in range(12)]
        fastest = (torch.cat(drawn).amax(0)[:2] / torch.tensor([forward, sideways])).tolist()
        assert all(0.9 < fraction <= 1.0001 for fraction in fastest)
        overridden = [f"env.{word.partition('=')[0]} overridden" for word in overrides]
        assert evaluator.contract.curriculum.split(", ") == [f"speed at {level:g}", *overridden]

    @pytest.mark.parametrize(
        ("iteration", "flags", "value"),
        [(299, {}, 109.81), (299, {"curriculum": "start"}, 0), (99, {"curriculum": 6000}, 109.81)],
    )
    def test_the_step_counter_is_iterations_times_steps(self, new_run, iteration, flags, value):
        run = new_run("Lab-Gravity", iteration=iteration)
        assert mean_return(evaluate(run, **flags)) == pytest.approx(value, abs=1e-3)

    def test_a_term_that_disagrees_with_the_log_is_refused_with_a_choice_that_works(self, new_run):
        run = log(new_run("Lab-Gravity"), adr=1.0, late_bonus=100.0)
        with pytest.raises(Refusal, match=r"logged 100 for Curriculum/late_bonus .* --curriculum 2400,adr=1 "):
            evaluate(run)
        assert mean_return(evaluate(run, curriculum="2400,adr=1")) == pytest.approx(9.81, abs=1e-4)

    def test_an_override_outranks_the_curriculum(self, new_run):
        evaluation = evaluate(new_run("Lab-Gravity", iteration=299), "env.rewards.alive.weight=1")
        assert mean_return(evaluation) == pytest.approx(10.81, abs=1e-3)

    def test_every_candidate_meets_the_furthest_stage_and_the_command_reproduces_it(self, new_run, cli):
        early, late = log(new_run("Lab-Gravity", name="a"), adr=0.2), new_run("Lab-Gravity", name="b", iteration=299)
        ranking = stepgauge.rank([early, log(late, adr=0.5)], num_envs=4, output_path="out")
        assert [one.estimate.value for one in ranking.candidates] == pytest.approx([104.905] * 2, abs=1e-3)
        assert ranking.contract.curriculum == "step 7200, adr at 5"
        stage = ranking.reproduce[ranking.reproduce.index("--curriculum") + 1]
        assert stage == "7200,adr=0.5"
        assert mean_return(evaluate(early, curriculum=stage)) == pytest.approx(104.905, abs=1e-3)

    def test_envs_are_spread_over_all_terrain_levels_and_stay_there(self, new_run):
        with open_evaluator(new_run("Lab-Go2-Rough"), "episode_length_s=0.1", episodes_per_env=2) as (evaluator, one):
            evaluator.play([one.policy], 0)
            terrain, robot = evaluator.env.raw.scene.terrain, evaluator.env.raw.scene["robot"]
            assert terrain.terrain_levels.tolist() == [0, 1, 2, 3] * 2
            tiles = terrain.terrain_origins[terrain.terrain_levels, terrain.terrain_types]
            assert (robot.data.root_pos_w.torch - tiles)[:, :2].abs().max() < 1


class TestRestoring:
    def test_the_pose_and_the_gains_reach_the_simulator(self, new_run):
        def edit(config):
            config["scene"]["robot"]["actuators"]["legs"]["stiffness"] = 15.9
            config["scene"]["robot"]["init_state"]["joint_pos"][".*HAA"] = 0.2

        with open_evaluator(new_run("Lab-Anymal-Direct", edit=edit)) as (evaluator, _):
            robot = evaluator.env.raw.scene["robot"]
            assert robot.data.joint_stiffness.torch.unique().tolist() == pytest.approx([15.9])
            assert robot.data.default_joint_pos.torch[0, robot.find_joints(".*HAA")[0]].tolist() == pytest.approx(
                [0.2] * 4
            )
            assert [one["key"].rpartition(".")[2] for one in evaluator.setup.restored] == ["joint_pos", "stiffness"]

    def test_runs_that_differ_only_in_the_critic_are_ranked(self, new_run):
        def edit(config):
            config["observations"]["critic"]["mass"] = {"func": "lab:mass"}

        runs = [new_run("Lab-Critic", name="a"), new_run("Lab-Critic", name="b", edit=edit, gain=0.1)]
        ranking = stepgauge.rank(runs, num_envs=4, output_path=runs[0].parent / "out")
        assert (len(ranking.candidates), ranking.restored) == (2, [])


def test_every_episode_starts_with_its_clock_at_zero(new_run):
    """Anymal-C Direct draws the clocks afresh whenever all its envs reset together, as they do at a time limit."""
    evaluation = evaluate(new_run("Lab-Anymal-Direct"), "episode_length_s=0.4", episodes_per_env=2)
    assert evaluation.episodes["length"].tolist() == [19] * 16


class TestSuccess:
    @pytest.mark.parametrize(
        ("task", "source", "override"),
        [
            ("Isaac-Cartpole", "the reward term success_rate", "terminations.cart_out_of_bounds.params.bounds=[-1,1]"),
            ("Isaac-Cartpole-Direct", "the task's own Metrics/success_rate", "max_cart_pos=1"),
            ("Lab-Go2-Flat", "the command term base_velocity", "commands.base_velocity.vel_yaw_success_threshold=9"),
            ("Lab-Anymal-Direct", "the task's own Metrics/success_rate", "vel_yaw_success_threshold=9"),
        ],
    )
    def test_it_is_the_figure_that_isaac_lab_logs(self, new_run, task, source, override):
        with open_evaluator(new_run(task, gain=0.05), override, "episode_length_s=0.6", num_envs=32) as (
            evaluator,
            one,
        ):
            logged = []

            def note_the_log(taken, step):
                done = step.terminated | step.truncated
                if done.any():
                    ours = evaluator.env.fired_terms()["success"][done].float().mean()
                    logged.append((float(ours), float(evaluator.env.raw.extras["log"]["Metrics/success_rate"])))

            evaluation = evaluator.evaluation(one, evaluator.play([one.policy], 0, on_step=note_the_log), 0)
        np.testing.assert_allclose(*zip(*logged, strict=True), atol=1e-6)
        assert 0 < evaluation.scores.success_rate.value < 1
        assert evaluation.to_json()["success_source"] == source
        assert "success" not in evaluation.scores.outcomes
        errors = [values for name, values in evaluation.episodes.metrics.items() if name.endswith("error_vel_xy")]
        by_hand = errors[0] < 0.5 if errors else evaluation.episodes.fired("time_out")
        assert evaluation.episodes.fired("success").tolist() == by_hand.tolist()

    def test_a_term_is_no_success_for_its_name(self, new_run):
        evaluation = evaluate(new_run("Lab-Critic"))
        assert (evaluation.scores.success_rate, evaluation.success_source) == (None, None)
        assert "--success max_consecutive_success" in evaluation.warnings[0]

    def test_a_fixed_horizon_gives_what_a_shorter_time_limit_does(self, new_run):
        run = new_run("Lab-Go2-Flat", gain=0.05)
        cut, short = evaluate(run, benchmark_steps=15, fixed_horizon=True), evaluate(run, "episode_length_s=0.3")
        assert cut.scores.outcomes == {"time_out": 8}
        for column in ("return", "length", "term/success", "metric/base_velocity/error_vel_xy"):
            np.testing.assert_allclose(cut.episodes[column], short.episodes[column], atol=1e-6)


def test_a_multi_agent_task_is_scored_ranked_and_played(new_run, tmp_path):
    run, words = new_run("Lab-Pendulum-MARL"), ["episode_length_s=0.5"]
    evaluation = evaluate(run, *words)
    assert set(evaluation.scores.outcomes) <= {"terminated", "time_out"}
    assert evaluation.scores.mean_length.value > 20
    shutil.copy(new_run("Lab-Pendulum-MARL", name="other", gain=1.0) / "model_99.pt", run / "model_50.pt")
    ranking = stepgauge.rank(run, num_envs=8, metric="mean_return", overrides=words)
    assert mean_return(evaluation) in [pytest.approx(one.estimate.value) for one in ranking.candidates]
    film = ("--steps", 3, "--size", "64x48", "--video", tmp_path / "a.mp4", "--import", "support.isaac_tasks", "--json")
    assert run_stepgauge("play", "--checkpoint", run, *film, env=TESTS_ON_PATH).json["steps"] == 3
