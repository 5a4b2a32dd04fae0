"""What one command scored is what the next one ships, replays or asks again."""

import shutil
from pathlib import Path

import pytest

pytest.importorskip("onnxruntime")
pytest.importorskip("mujoco")

import math
from functools import partial

import torch

import stepgauge
from stepgauge.base.errors import InputError, Refusal
from stepgauge.report.estimates import estimate_text
from stepgauge.results.store import save_result
from support import policies
from support.pages import Page
from support.real_runs import idle_run
from support.scripted import make_run

pytestmark = pytest.mark.usefixtures("inline_jobs", "cli")
BALANCING = torch.tensor([[0.1, 4.0, 0.25, 0.8]])
NO_TERMINATIONS = ["terminations.pole_fell=null", "terminations.cart_out_of_bounds=null"]


def cartpole_run(folder, hidden, output):
    run = idle_run(folder, "Gauge-Cartpole", 4, 1)
    layers = {"mlp.0.weight": hidden, "mlp.0.bias": torch.zeros(len(hidden))}
    layers |= {"mlp.2.weight": output, "mlp.2.bias": torch.zeros(1)}
    policies.edit_checkpoint(run / "model_99.pt", lambda content: content["actor_state_dict"].update(layers))
    return run


@pytest.fixture
def balancing(tmp_path):
    return cartpole_run(tmp_path / "run", torch.cat([BALANCING, -BALANCING]), torch.tensor([[0.5, -0.5]]))


@pytest.fixture
def falling(tmp_path):
    return cartpole_run(tmp_path / "run", torch.zeros(2, 4), torch.zeros(1, 2))


def readme(exported):
    return (exported.bundle / "README.md").read_text().replace("\\", "")


def score(path, **flags):
    return stepgauge.evaluate(path, num_envs=32, output_path="scores", **flags).scores


def test_a_ranking_is_exported_with_its_activation_and_its_interval(balancing):
    ranking = stepgauge.rank(balancing, num_envs=32, activation="tanh", metric="mean_return")
    exported = stepgauge.export(ranking.path, "bundle", steps=20)
    assert exported.manifest.source["weights_hash"] == ranking.candidates[0].weights_hash
    as_ranked, as_configured = (score(balancing, activation=name).mean_return.value for name in ("tanh", None))
    assert score(exported.bundle).mean_return.value == pytest.approx(as_ranked, abs=1e-5) != as_configured
    assert f"| Mean return | {estimate_text(ranking.confirmation)} |" in readme(exported)
    assert "seed {}, episode seed {}".format(*ranking.held_out_seeds) in readme(exported)


def test_a_result_is_not_exported_once_the_robots_model_has_changed(balancing):
    assets = Path(pytest.importorskip("gymnasium.envs.mujoco").__file__).with_name("assets")
    model = Path(shutil.copy(assets / "inverted_pendulum.xml", "robot.xml")).absolute()
    flags = {"task": "InvertedPendulum-v5", "overrides": [f"xml_file={model}", "max_episode_steps=20"]}
    result = stepgauge.evaluate(balancing, num_envs=4, restore=False, **flags).path
    assert "These are from an evaluation" in readme(stepgauge.export(result, "before", steps=5))
    model.write_text(model.read_text().replace('gear="100"', 'gear="5"'))
    with pytest.raises(Refusal, match="robot's model, has changed"):
        stepgauge.export(result, "after", steps=5)
    assert not Path("after").exists()


@pytest.mark.parametrize("command", [stepgauge.rank, stepgauge.evaluate, stepgauge.robustness])
def test_a_result_is_exported_with_its_overrides(balancing, command):
    sweep = {"perturb": "action_delay=1", "episodes_per_level": 4} if command is stepgauge.robustness else {}
    result = command(balancing, num_envs=16, overrides=["actions.scale=3"], **sweep).to_json()["result"]
    exported = stepgauge.export(result, "bundle", steps=20)
    assert (exported.manifest.action_scale, exported.spec.overrides) == ([60], ("actions.scale=3",))
    assert stepgauge.export(balancing, "plain", steps=20).manifest.action_scale == [20]
    assert "No saved score" in Path("plain/README.md").read_text()


def test_a_typed_flag_outranks_the_stored_one_and_the_score_is_then_left_out(balancing):
    ranking = stepgauge.rank(balancing, num_envs=16, overrides=["actions.scale=3"])
    exported = stepgauge.export(ranking.path, "bundle", steps=20, overrides=["actions.scale=2"])
    assert exported.manifest.action_scale == [40]
    assert "picked it" not in readme(exported)
    assert "scores are not quoted" in exported.warnings[0]


def test_a_plain_export_quotes_the_plain_score(falling):
    stepgauge.evaluate(falling, num_envs=16)
    easy = stepgauge.rank(falling, num_envs=16, overrides=NO_TERMINATIONS)
    stepgauge.evaluate(falling, num_envs=16, benchmark_steps=2, fixed_horizon=True)
    assert easy.confirmation.value == 1
    plain = readme(stepgauge.export(falling, "plain", steps=20))
    assert "| Success rate | 0.0%" in plain
    assert "as it is, with no override" in plain
    as_ranked = readme(stepgauge.export(easy.path, "easy", steps=20))
    assert "| Success rate | 100.0%" in as_ranked
    assert f"with the overrides {' '.join(NO_TERMINATIONS)}" in as_ranked


def test_a_network_that_loads_differently_since_it_was_ranked_is_not_exported(balancing):
    ranking, agent = stepgauge.rank(balancing, num_envs=16), balancing / "params/agent.yaml"
    agent.write_text(agent.read_text().replace("elu", "tanh"))
    with pytest.raises(Refusal, match="hash of its weights"):
        stepgauge.export(ranking.path, "bundle")
    assert not Path("bundle").exists()


def test_settings_that_changed_since_the_ranking_are_not_exported(balancing):
    ranking = stepgauge.rank(balancing, num_envs=16)
    shutil.copy(
        idle_run(Path("other"), "Gauge-Cartpole", 4, 1, "actions.scale=3") / "params/env.yaml", balancing / "params"
    )
    with pytest.raises(Refusal, match="no longer those"):
        stepgauge.export(ranking.path, "bundle")


def test_a_ranking_in_scenarios_is_exported_only_if_they_share_the_policy(balancing):
    worlds = {"calm": ["start.pole_angle=0.1"], "wild": ["start.pole_angle=0.3"]}
    exported = stepgauge.export(stepgauge.rank(balancing, num_envs=8, scenarios=worlds).path, "bundle", steps=20)
    assert "in the scenarios calm (start.pole_angle=0.1), wild (start.pole_angle=0.3)" in readme(exported)
    motors = stepgauge.rank(
        balancing, num_envs=8, scenarios={"weak": ["actions.scale=0.5"], "strong": ["actions.scale=2"]}
    )
    with pytest.raises(InputError, match="--scenario"):
        stepgauge.export(motors.path, "other")
    chosen = stepgauge.export(motors.path, "other", steps=20, scenario="strong", overrides=["actions.scale=2"])
    assert chosen.manifest.action_scale == [40]


@pytest.mark.parametrize("named", [{"imports": ["trap"]}, {"task": "trap:Env-v0"}, {"overrides": ["a=trap:go"]}])
def test_a_result_cannot_make_an_export_run_code_beside_it(balancing, named):
    Path("trap.py").write_text("open('sprung', 'w').close()")
    result = stepgauge.load_result(stepgauge.evaluate(balancing, num_envs=4).path)
    result.data["spec"] |= named
    with pytest.raises(InputError, match="If you trust it"):
        stepgauge.export(save_result(result, "edited.result"), "bundle")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("saved", [False, True])
def test_the_tiebreak_command_asks_the_same_question(balancing, cli, saved):
    shutil.copy(balancing / "model_99.pt", balancing / "model_50.pt")
    policies.edit_checkpoint(
        balancing / "model_50.pt", lambda content: content["actor_state_dict"]["mlp.2.bias"].add_(1e-4)
    )
    Path("own.py").write_text("def offset(env):\n    return abs(env.qpos[:, 0])\n")
    flags = ["--num_envs", 64, "--custom_metric", "offset=own:offset", "--gate", "offset<=9", "episode_length_s=0.2"]
    ranking = cli("rank", balancing, "--margin", 0.2, *flags, "--json").json
    if saved:
        ranking = cli("rank", balancing, "--saved", "--margin", 0.2, "--gate", "offset<=9", "--json").json
    again = cli(*ranking["break_ties"][1:], "--json").json
    assert (again["tiebreak"]["by"], again["spec"], again["gates"]) == ("robustness", ranking["spec"], ["offset<=9"])


@pytest.mark.parametrize(
    ("words", "ignored"),
    [
        (["--no_restore"], "restore"),
        (["--seed", 0], "seed"),
        (["--num_envs", 1024], "num_envs"),
        (["--curriculum", "start"], "curriculum"),
        (["--timeout", 5], "timeout"),
        (["--seed", 3, "--num_envs", 8, "--device", "cpu", "--benchmark_steps", 500], None),
    ],
)
def test_commands_that_play_nothing_name_each_flag_that_they_cannot_follow(cli, words, ignored):
    saved = stepgauge.evaluate(make_run(Path("run"), {50: 0.5}), num_envs=8, seed=3).path
    for command in (["eval", "--rescore", saved], ["rank", "run", "--saved"]):
        said = cli(*command, *words).err
        assert f"Ignored: {ignored}." in said if ignored else "Ignored" not in said


def test_a_moved_run_is_exported_and_its_commands_follow_it(balancing, cli):
    shutil.copy(balancing / "model_99.pt", balancing / "model_50.pt")
    policies.edit_checkpoint(
        balancing / "model_50.pt", lambda content: content["actor_state_dict"]["mlp.2.bias"].add_(1e-4)
    )
    pick = Path(stepgauge.rank(balancing, num_envs=16, margin=0.5).pick).name
    (result,) = Path(shutil.move(balancing, "moved")).glob("ranking/*.result")
    cli("report", "moved", "-o", "page.html")
    page = Page(Path("page.html")).text["answer"]
    assert f"stepgauge eval --checkpoint moved/{pick}" in page
    assert "stepgauge rank moved --margin 0.5 --tiebreak robustness" in page
    assert f"stepgauge export --checkpoint {result}" in page
    assert "picked it" in readme(stepgauge.export(result, "bundle", steps=20))


class TestARunWithNoAgentConfig:
    """Its layers fit the task's own agent config, which says ELU."""

    def bare_run(self, hidden, output):
        run = cartpole_run(Path("run"), torch.zeros(1, 4), torch.zeros(1, 1))
        (run / "params/agent.yaml").unlink()
        layers = {"mlp.0.weight": torch.zeros(32, 4), "mlp.2.weight": torch.eye(32), "mlp.4.weight": torch.zeros(1, 32)}
        layers |= {"mlp.0.bias": torch.zeros(32), "mlp.2.bias": torch.zeros(32), "mlp.4.bias": torch.zeros(1)}
        layers["mlp.0.weight"][0], layers["mlp.0.bias"][1] = 0.1 * BALANCING[0], hidden
        layers["mlp.4.weight"][0, :2], layers["mlp.4.bias"][0] = torch.tensor([10.0, 1.0]), output
        policies.edit_checkpoint(run / "model_99.pt", lambda content: content["actor_state_dict"].update(layers))
        return run

    def test_one_that_was_trained_with_elu_is_scored(self):
        assert score(self.bare_run(3.0, -3.0)).success_rate.value > 0.9

    @pytest.mark.parametrize(
        "command", [stepgauge.evaluate, stepgauge.rank, partial(stepgauge.export, output="bundle")]
    )
    def test_one_that_was_trained_with_tanh_is_asked_about(self, command):
        run = self.bare_run(3.0, -math.tanh(math.tanh(3.0)))
        with pytest.raises(Refusal, match="--activation tanh or --activation elu"):
            command(run, num_envs=4 if isinstance(command, partial) else 32)
        assert score(run, activation="tanh").success_rate.value > 0.9
