"""What is played, held against what training left: on a real training of the cartpole, and on made-up curves."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

import stepgauge
from stepgauge.agents.loading import open_policy
from stepgauge.analyze.curves.disagreement import Played, check_training, overall_check
from stepgauge.evaluation.inputs import InputWatch, trained_inputs
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.ranking import scores_json
from stepgauge.results.training_check import InputFigures, TrainingCheck
from stepgauge.runs.folder import open_run
from support.event_files import write_events, write_params
from support.faults import Permuted, checked, with_activation, without_normaliser
from support.policies import edit_checkpoint
from support.real_runs import open_evaluator

SWAPPED = Permuted([1, 0, 3, 2], [0])


@pytest.fixture
def run(fixtures, tmp_path):
    return shutil.copytree(fixtures / "gauge-cartpole", tmp_path / "run")


def names(check, kind):
    return [finding.name for finding in check.findings if finding.kind == kind]


@pytest.mark.parametrize("flags", [{"num_envs": 32}, {"num_envs": 4, "benchmark_steps": 200}])
def test_each_fault_is_caught_and_the_sound_policy_agrees(run, flags):
    with open_evaluator(run, **flags) as (evaluator, last):
        assert checked(evaluator, [last])[0].status == "agrees"
        (swapped,) = checked(evaluator, [last], SWAPPED)
        (sigmoid,) = checked(evaluator, [replace(last, policy=with_activation(last.policy, "sigmoid"))])
    assert (swapped.status, sigmoid.status) == ("disagrees", "disagrees")
    length = swapped.findings[0]
    assert (length.kind, length.trained, length.played < 30) == ("episode_length", 250, True)
    assert "pole_velocity" in names(swapped, "input")
    assert "pole_angle" in names(swapped, "reward_term")
    assert TrainingCheck.from_json(swapped.to_json()) == swapped


def test_a_dropped_normaliser_is_caught_although_the_episodes_last_over_half_as_long(run):
    with open_evaluator(run, num_envs=64) as (evaluator, last):
        (bare,) = checked(evaluator, [replace(last, policy=without_normaliser(last.policy))])
    assert (bare.status, bare.findings[0].kind, bare.findings[0].trained) == ("disagrees", "outcome", 0)
    assert "inputs, with the normaliser of model_40.pt" in bare.compared
    assert names(bare, "input")


def test_an_untrained_checkpoint_does_not_vouch_for_a_run(run):
    with open_evaluator(run, num_envs=48) as (evaluator, _):
        checkpoints = [evaluator.load(path) for path in open_run(run).checkpoints]
        sound, swapped = checked(evaluator, checkpoints), checked(evaluator, checkpoints, SWAPPED)
    assert [check.status for check in sound] == ["unchecked", "agrees", "agrees"]
    assert [check.status for check in swapped] == ["unchecked", "disagrees", "disagrees"]
    assert (overall_check(swapped), overall_check([*swapped, *sound])) == (swapped[1], sound[1])
    assert overall_check(sound[:1]).status == "unchecked"


def test_without_curves_the_normaliser_decides(run):
    next(run.glob("events.*")).unlink()
    with open_evaluator(run, num_envs=48) as (evaluator, last):
        sound = checked(evaluator, [evaluator.load(path) for path in open_run(run).checkpoints])
        (swapped,) = checked(evaluator, [last], SWAPPED)
    assert [check.status for check in sound] == ["unchecked", "unchecked", "agrees"]
    assert {finding.kind for finding in swapped.findings} == {"input"}


def test_the_watch_measures_each_policys_first_episodes_and_changes_nothing(run):
    class Recorder(Permuted):
        def observe(self, observations):
            seen.append(observations["policy"].numpy().copy())
            return observations

    seen, owner = [], np.arange(8) % 2
    with open_evaluator(run, episodes_per_env=2) as (evaluator, last):
        policies = [evaluator.load(run / "model_0.pt").policy, last.policy]
        watch, state = InputWatch(evaluator.simulator, evaluator.env, policies, owner), torch.get_rng_state()
        watched = evaluator.play(policies, 1, owner, hooks=[Recorder([], [0]), watch])
        assert torch.equal(state, torch.get_rng_state())
        assert np.array_equal(evaluator.play(policies, 1, owner)["return"], watched["return"])
    lengths = watched["length"][watched["episode"] == 0]
    for index, figures in enumerate(watch.figures()):
        episodes = [np.array(seen)[: lengths[env], env] for env in np.flatnonzero(owner == index)]
        mean, divisor = (policies[index].network.tensors[name].numpy() for name in ("mean", "divisor"))
        distances = np.sort([np.sqrt((((steps - mean) / divisor) ** 2).mean(axis=0)) for steps in episodes], axis=0)
        assert figures.played_mean == pytest.approx(np.concatenate(episodes).mean(axis=0), rel=2e-3)
        assert figures.played_spread == pytest.approx(np.concatenate(episodes).std(axis=0), rel=2e-3)
        assert (figures.envs, figures.distance) == (4, pytest.approx(distances[1], rel=2e-3))
        assert InputFigures.from_json(figures.to_json()) == figures


def test_a_file_without_a_normaliser_takes_that_of_its_run(run):
    policy = open_policy(run / "model_40.pt")
    stripped = without_normaliser(policy)
    assert trained_inputs(policy).source.name == "model_40.pt"
    assert trained_inputs(stripped).source.name == "model_59.pt"
    for path in (run / "model_0.pt", run / "model_59.pt"):
        path.write_bytes(b"cut short")
    assert trained_inputs(stripped) is None


def test_a_normaliser_that_counted_nothing_is_no_evidence(run):
    for path in open_run(run).checkpoints:
        edit_checkpoint(path, lambda content: content["actor_state_dict"]["obs_normalizer._mean"].zero_())
    assert trained_inputs(open_policy(run / "model_59.pt")) is None


def test_a_bundle_and_a_lone_graph_bring_their_own_statistics(run, tmp_path, inline_jobs):
    stepgauge.export(run / "model_59.pt", tmp_path / "bundle")
    (tmp_path / "alone").mkdir()
    graph = shutil.copy(tmp_path / "bundle/policy.onnx", tmp_path / "alone")
    expected = trained_inputs(open_policy(run / "model_59.pt"))
    for path in (tmp_path / "bundle", graph):
        statistics = trained_inputs(open_policy(path))
        assert np.allclose([statistics.mean, statistics.spread], [expected.mean, expected.spread])
    with open_evaluator(tmp_path / "bundle") as (evaluator, bundle):
        assert checked(evaluator, [bundle])[0].status == "agrees"
        assert checked(evaluator, [bundle], SWAPPED)[0].status == "disagrees"


@pytest.mark.parametrize("name", ["rl_games-1.6.5", "sb3-2.9.2", "skrl-1.4.3", "skrl-2.1.1", "rsl-2.3.3-ppo"])
def test_every_librarys_normaliser_gives_statistics(fixtures, name):
    policy = open_policy(open_run(fixtures / "checkpoints" / name).checkpoints[-1])
    statistics = trained_inputs(policy)
    assert statistics.mean.shape == statistics.spread.shape == (policy.num_observations,)
    assert statistics.mean.any()
    assert (statistics.spread > 0).all()
    assert np.isfinite(statistics.limit) == name.startswith("rl_games")


LIMIT, STEP_DT, LAST = 1000, 0.02, 999
ITERATIONS = np.arange(LAST + 1)
RISING = np.interp(ITERATIONS, [0, 20, 300], [0.04, 0.04, 1])


def made_run(folder, length=LIMIT * RISING, reward=None, first=0, env=None, **others):
    """A run of 24 steps an iteration that by default learns to last, and earns 0.03 a step."""
    curves = {"Train/mean_episode_length": length, "Train/mean_reward": 0.03 * length if reward is None else reward}
    curves |= {tag.replace("__", "/"): values for tag, values in others.items()}
    write_events(folder, {tag: dict(list(enumerate(values))[first:]) for tag, values in curves.items()})
    env = {"episode_length_s": LIMIT * STEP_DT, "scene": {"num_envs": 4096}, **(env or {})}
    return write_params(folder, env=env, agent={"num_steps_per_env": 24})


def judge(run, length, reward=None, iteration=LAST, envs=64, steps=LIMIT, terms=(), success="time_out", **fields):
    """The check of episodes with these lengths, which are repeated over the envs, and this reward a step."""
    lengths = np.resize(length, envs).clip(max=steps)
    fired = {"time_out": lengths == LIMIT, "early": lengths < steps}
    basics = {"env": np.arange(envs), "episode": np.zeros(envs), "length": lengths, "nan": np.zeros(envs)}
    basics |= {"finished": np.ones(envs), "return": lengths * np.resize(0.03 if reward is None else reward, envs)}
    parts = {f"reward/{name}": rate * lengths for name, rate in dict(terms).items()}
    episodes = Episodes.build(basics, fired, parts, Terms(tuple(fired), (success,), ("time_out",)))
    contract = Contract("Task", "", "made", "1", "cpu", envs, steps, 0, 0, 1, (success,))
    played = Played(str(run / f"model_{iteration}.pt"), iteration, contract, scores_json(episodes), STEP_DT, LIMIT)
    return check_training([replace(played, **fields)])[0]


def inputs(*distances, size=20):
    distance = [*distances, *[1.0] * (size - len(distances))]
    zeros, ones = [0.0] * size, [1.0] * size
    return InputFigures(None, "model.pt", 8, [f"x{at}" for at in range(size)], zeros, ones, zeros, distance, distance)


def test_only_a_gross_shortfall_disagrees(tmp_path):
    run = made_run(tmp_path)
    assert [judge(run, length).status for length in (1000, 800, 600, 400)] == [
        "agrees",
        "agrees",
        "unchecked",
        "disagrees",
    ]
    assert judge(run, 1000, reward=0.3).status == "agrees"
    assert [finding.kind for finding in judge(run, 1000, reward=0.01).findings] == ["return"]


def test_late_failures_disagree_although_they_cost_little_reward(tmp_path):
    run = made_run(tmp_path, Episode_Termination__time_out=RISING, Episode_Termination__early=1 - RISING)
    checks = [judge(run, [950] * failing + [1000] * (8 - failing)) for failing in (1, 3, 6)]
    assert [check.status for check in checks] == ["agrees", "unchecked", "disagrees"]
    assert checks[2].findings[0].message == "early ended 0.0% of episodes in training, and 75.0% here."


def test_episodes_that_are_cut_off_are_no_shortfall(tmp_path):
    run = made_run(tmp_path)
    assert judge(run, 1000, envs=4, steps=200).compared == ["episode length"]
    assert judge(run, 200, steps=200, time_limit=200).status == "agrees"
    assert judge(run, [40, 50, 60, 70], envs=4, steps=200).status == "disagrees"
    assert judge(run, 1000, steps=30).status == "unchecked"


def test_a_penalty_that_is_already_too_large_decides_a_part_of_an_episode(tmp_path):
    run = made_run(tmp_path, Episode_Reward__alive=RISING * 2, Episode_Reward__drift=RISING * -0.5)
    assert judge(run, 1000, envs=4, steps=200, terms={"alive": 0.04, "drift": -0.01}).status == "agrees"
    assert judge(run, 1000, envs=4, steps=200, terms={"alive": 0.04, "drift": -0.1}).status == "unchecked"
    assert names(judge(run, 1000, envs=4, steps=200, terms={"alive": 0.04, "drift": -0.3}), "reward_term") == ["drift"]


def test_a_few_bad_episodes_of_a_policy_that_often_fails_prove_nothing(tmp_path):
    run = made_run(tmp_path, length=550 * RISING)
    assert [judge(run, 40, envs=envs).status for envs in (1, 4, 32)] == ["unchecked", "unchecked", "disagrees"]


@pytest.mark.parametrize(
    ("tag", "unit"), [("Episode_Reward__", 20), ("Info __ Episode_Reward__", 20), ("Episode Reward__", 1)]
)
def test_a_lost_reward_term_is_named_in_whichever_unit_it_was_logged(tmp_path, tag, unit):
    run = made_run(tmp_path, **{f"{tag}track": RISING * 12 / unit, f"{tag}pose": RISING * 18 / unit})
    (finding,) = judge(run, 1000, reward=0.019, terms={"track": 0.001, "pose": 0.018}).findings
    assert (finding.name, finding.trained, finding.played) == ("track", pytest.approx(0.012), pytest.approx(0.001))


def test_terms_that_do_not_add_up_to_the_return_are_left_out(tmp_path):
    run = made_run(tmp_path, Episode_Reward__track=RISING * 400)
    assert judge(run, 1000, reward=0.025, terms={"track": 0.025}).compared == ["episode length", "return"]


@pytest.mark.parametrize("key", ["env.rewards.track.weight", "env.rew_scale_alive", "env.lin_vel_reward_scale"])
def test_another_reward_than_the_runs_is_not_compared(tmp_path, key):
    check = judge(made_run(tmp_path), 1000, reward=0.001, differences=[{"key": key, "task": 0.1, "run": 3}])
    assert (check.status, check.compared) == ("agrees", ["episode length"])


def test_the_short_episodes_of_the_first_iterations_are_not_a_high_return(tmp_path):
    length = np.minimum(24 * (ITERATIONS + 1), LIMIT)
    run = made_run(tmp_path, length, length * np.interp(ITERATIONS, [30, 300], [-6, -1]))
    assert judge(run, 1000, reward=-6, iteration=5).status == "unchecked"
    assert [judge(run, 1000, reward=rate).status for rate in (-1, -6)] == ["agrees", "disagrees"]


def test_lasting_longer_than_in_training_may_cost_more(tmp_path):
    run = made_run(tmp_path, 300 * RISING, np.interp(ITERATIONS, [20, 300], [-12, -9]))
    assert [judge(run, 1000, reward=rate).status for rate in (-0.03, -0.1)] == ["agrees", "disagrees"]


def test_reaching_a_goal_sooner_is_no_fault_and_falling_sooner_is(tmp_path):
    length = np.interp(ITERATIONS, [150, 400], [1000, 200])
    assert judge(made_run(tmp_path / "goal", length, -length), 60, reward=-1, success="early").status == "agrees"
    assert judge(made_run(tmp_path / "costly", reward=np.full(LAST + 1, -30)), 50, reward=-0.03).status == "disagrees"


def test_a_collapse_excuses_the_checkpoints_that_it_reached_before_the_curves_showed_it(tmp_path):
    run = made_run(tmp_path, np.where(ITERATIONS > 602, 40, LIMIT * RISING))
    assert judge(run, 1000, iteration=590).status == "agrees"
    assert [judge(run, 40, iteration=at).status for at in (500, 600, 900)] == ["disagrees", "unchecked", "unchecked"]


def test_a_resumed_run_is_checked_without_the_log_of_its_start(tmp_path):
    run = made_run(tmp_path, np.clip(24 * (ITERATIONS - 599), 1, LIMIT), first=600)
    assert [judge(run, length).status for length in (1000, 50)] == ["agrees", "disagrees"]
    assert judge(run, 50, iteration=605).status == "unchecked"


def test_a_checkpoint_with_no_number_is_placed_by_its_name_or_its_source(tmp_path):
    run = made_run(tmp_path)
    best, export = str(run / "best_agent.pt"), str(run / "policy.onnx")
    assert judge(run, 50, iteration=None, checkpoint=best).status == "disagrees"
    assert judge(run, 50, iteration=None, checkpoint=export).status == "unchecked"
    assert judge(run, 50, iteration=None, checkpoint=export, inputs=InputFigures(900)).status == "disagrees"


def test_skrls_checkpoints_are_numbered_in_steps(tmp_path):
    curves = {"Episode / Total timesteps (mean)": LIMIT * RISING, "Reward / Total reward (mean)": 30 * RISING}
    write_events(tmp_path, {tag: dict(zip(24 * ITERATIONS, values, strict=True)) for tag, values in curves.items()})
    (tmp_path / "params").mkdir()
    (tmp_path / "params/agent.yaml").write_text(yaml.safe_dump({"models": {}, "agent": {"rollouts": 24}}))
    assert [judge(tmp_path, 40, iteration=steps).status for steps in (480, 12_000)] == ["unchecked", "disagrees"]


@pytest.mark.parametrize(("logged", "excused"), [({}, 700), ({"Curriculum__speed": 1.0 + (ITERATIONS > 450)}, 500)])
def test_a_checkpoint_from_an_earlier_stage_of_the_curriculum_is_excused(tmp_path, logged, excused):
    run = made_run(tmp_path, env={"curriculum": {"speed": {"func": "widen"}, "off": None}}, **logged)
    assert [judge(run, 50, iteration=at).status for at in (excused, excused + 100)] == ["unchecked", "disagrees"]
    assert judge(run, 1000, iteration=excused).status == "agrees"


def test_terrain_levels_that_training_never_reached_may_fail(tmp_path):
    env = {"scene": {"terrain": {"terrain_generator": {"num_rows": 10}}}, "curriculum": {"terrain_levels": {"f": 1}}}
    run = made_run(tmp_path, env=env, Curriculum__terrain_levels=2 * RISING)
    assert judge(run, [1000] * 3 + [50] * 7, inputs=inputs(*[3] * 15)).status != "disagrees"
    assert judge(run, 50).status == "disagrees"


def test_inputs_alone_disagree_when_many_are_off_or_one_is_far_off_or_the_episodes_fail(tmp_path):
    run = write_params(tmp_path, agent={"num_steps_per_env": 24})
    assert judge(run, 1000).reason == "The run left no training curves and no normaliser to compare with."
    assert [judge(run, 1000, inputs=inputs(*[4] * off)).status for off in (2, 4)] == ["agrees", "unchecked"]
    assert names(judge(run, 1000, inputs=inputs(3, 30)), "input") == ["x1", "x0"]
    assert judge(run, 1000, inputs=inputs(*[2.5] * 8)).status == "disagrees"
    assert [judge(run, 60, inputs=inputs(far)).status for far in (1.5, 3)] == ["unchecked", "disagrees"]
    assert judge(run, 60, iteration=3, inputs=inputs(30)).status == "unchecked"
    assert judge(run, 1000, steps=20, inputs=inputs(*[2.5] * 8)).status == "unchecked"


def test_a_return_as_good_as_trainings_outranks_the_inputs(tmp_path):
    run = made_run(tmp_path)
    assert [judge(run, 1000, rate, inputs=inputs(30)).status for rate in (0.03, 0.024)] == ["agrees", "disagrees"]
