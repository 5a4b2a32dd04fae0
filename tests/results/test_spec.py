"""The one description of an evaluation survives being stored, shown as a command, and typed again."""

import shlex
from dataclasses import fields, replace

import pytest
from hypothesis import strategies as st

import stepgauge
from stepgauge.cli.dispatch import parser_of
from stepgauge.cli.eval_flags import typed_flags, typed_scenarios
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.spec import FLAGS, EvalFlags, EvalSpec
from stepgauge.results.store import save_result
from support.properties import for_all

UNUSUAL = EvalSpec(
    task="lab:Walk-v0",
    num_envs=7,
    benchmark_steps=30,
    episodes_per_env=2,
    seed=3,
    episode_seed=11,
    success=("goal", "time_out"),
    curriculum=7200,
    device="cuda:1",
    activation="tanh",
    imports=("lab", "my nets.py"),
    custom_metrics=("height=lab:height:min",),
    perturb=("push=1.5", "action_delay=40ms"),
    noise_scale=("policy=0.1,2e-05",),
    commands=("-0.5,0,0.25", "grid"),
    enable_cameras=True,
    restore=False,
    scenario="wet ground",
    overrides=("env.friction=[0.1, 0.2]", "name='a b'"),
)
SPECS = [
    UNUSUAL,
    replace(UNUSUAL, episodes_per_env=1, fixed_horizon=True),
    EvalSpec("Walk"),
    EvalSpec(robot="my robot.xml", controller="a.yaml"),
]


def typed_again(words):
    args = parser_of("eval").parse(["--checkpoint", "model.pt", *shlex.split(shlex.join(words))])
    return EvalSpec(**typed_flags(args)).in_scenarios(typed_scenarios(args))


@pytest.fixture
def evaluation(fixtures):
    return stepgauge.load_evaluation(fixtures / "stored/format-1/evaluation.result")


def test_the_examples_leave_no_field_at_its_default():
    changed = {name for spec in SPECS for name in spec.differences(EvalSpec())}
    assert changed == {field.name for field in fields(EvalSpec)} == set(EvalFlags.__annotations__)


@pytest.mark.parametrize("spec", SPECS)
def test_every_field_survives_a_result_and_a_command(spec, evaluation, tmp_path):
    stored = stepgauge.load_evaluation(save_result(replace(evaluation, spec=spec).to_result(), tmp_path / "a.result"))
    assert typed_again(stored.spec.to_argv()) == [spec]


OVERRIDES = st.lists(st.sampled_from(["a=1", "a=2", "b.c=[1, 2]", "d='x y'", "e=$HOME", "f=a:b"]), max_size=3)


@for_all(OVERRIDES, st.dictionaries(st.sampled_from(["hard", "wet ground", "é"]), OVERRIDES), st.booleans())
def test_scenarios_survive_a_command(shared, scenarios, has_unnamed):
    if has_unnamed:
        scenarios |= {"a=1 g=2": ["a=1", "g=2"]}
    first, *others = specs = EvalSpec("Walk", overrides=shared).in_scenarios(scenarios)
    assert typed_again(first.to_argv(*others)) == specs


@pytest.mark.parametrize("name", [name for name, flag in FLAGS.items() if not flag.in_contract])
def test_what_the_contract_leaves_out_is_in_the_cache_key(name):
    assert replace(EvalSpec(), **{name: getattr(UNUSUAL, name)}).cache_key() != EvalSpec().cache_key()


def test_keys_of_a_later_version_are_passed_over(evaluation):
    result = evaluation.to_result()
    for section in (result.settings, result.data, *(result.data[key] for key in ("subject", "setup", "spec"))):
        section["from_the_future"] = 1
    later = Evaluation.from_result(result)
    assert (later.spec, later.contract, later.scores) == (evaluation.spec, evaluation.contract, evaluation.scores)


class TestStoredWithoutASpec:
    def test_an_evaluation_gets_it_from_its_setup_and_contract(self, fixtures):
        spec = stepgauge.load_evaluation(fixtures / "stored/format-1-robots/evaluation.result").spec
        assert (spec.task, spec.curriculum) == ("Mjlab-Velocity-Flat-Unitree-Go1", 288)
        assert (spec.overrides, spec.benchmark_steps) == (("episode_length_s=2",), None)

    def test_a_ranking_gets_it_from_its_commands(self, fixtures):
        result = stepgauge.load_result(fixtures / "stored/format-1-robots/ranking.result")
        words = "--task Isaac-Cartpole --num_envs 512 --seed 0 --activation tanh --no_restore --scenario 'a:x=1 y=2'"
        result.data |= {
            "contracts": {"a": result.data["contract"]},
            "reproduce": shlex.split(f"stepgauge eval --checkpoint model.pt --episode_seed 5 {words}"),
            "break_ties": shlex.split(f"stepgauge rank logs --tiebreak robustness --budget 9 --allow_smoke {words}"),
        }
        ranking = stepgauge.load_ranking(fixtures / "stored/format-1-robots/ranking.result").from_result(result)
        assert ranking.spec == EvalSpec(
            "Isaac-Cartpole", 512, activation="tanh", restore=False, scenario="a", overrides=["x=1", "y=2"]
        )
        asked = ranking.asked
        assert (ranking.held_out_seeds, asked.paths, asked.budget, asked.allow_smoke) == ((0, 5), ["logs"], 9, True)
