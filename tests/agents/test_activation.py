"""Where the activation comes from: the user, the run, an export with the same weights, or the task. Never a guess."""

import json
import pickle
import shutil

import pytest
import torch
import yaml

from stepgauge import InputError, load_policy
from stepgauge.agents import evidence
from stepgauge.agents.exported import provenance
from stepgauge.agents.loading import open_policy
from stepgauge.agents.network import ACTIVATIONS
from stepgauge.runs.folder import Run
from support.event_files import write_params
from support.policies import KINDS, assert_acts_like, edit_checkpoint, export_onnx, export_torchscript, save_actor

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters'.
ASKS = "do not say which activation.*Give --activation"


def bare_actor(folder, **settings):
    """A checkpoint with no config beside it, the library's model, and the agent config that it was trained with."""
    path, model = save_actor(folder, **settings)
    agent = Run(folder).agent_config()
    shutil.rmtree(folder / "params")
    return path, model, agent


def settled(policy):
    return policy.activation, policy.activation_source


def test_with_no_evidence_it_is_asked_for(tmp_path):
    path, model, _ = bare_actor(tmp_path, activation="tanh")
    with pytest.raises(InputError, match=ASKS):
        load_policy(path)
    policy = load_policy(path, activation="Tanh")
    assert_acts_like(policy, model)
    assert (settled(policy), policy.notes) == (("tanh", "given"), [])
    assert policy.weights_hash != load_policy(path, activation="elu").weights_hash
    with pytest.raises(InputError, match="Did you mean tanh"):
        load_policy(path, activation="tahn")


def test_the_sources_come_in_order(tmp_path):
    path, model, agent = bare_actor(tmp_path, activation="tanh")

    def stating(activation):
        return {**agent, "actor": {**agent["actor"], "activation": activation}}

    def opened(given=None):
        return open_policy(path, activation=given, task_agent={"rsl_rl": stating("relu")}.get)

    assert settled(opened()) == ("relu", "task")
    export = export_onnx(model, tmp_path / "exported/policy.onnx")
    assert settled(opened()) == ("tanh", "export")
    assert settled(open_policy(export)) == (None, None)
    write_params(tmp_path, agent=stating("selu"))
    assert settled(opened()) == ("selu", "run")
    assert settled(opened("gelu")) == ("gelu", "given")
    assert opened("gelu").notes == ["The activation is gelu as you asked, but the run's config says selu."]
    with pytest.raises(InputError, match="gives other actions"):
        open_policy(export)


def test_a_single_layer_leaves_no_choice(tmp_path):
    torch.save(
        {"actor_state_dict": {"mlp.0.weight": torch.eye(3), "mlp.0.bias": torch.ones(3)}}, tmp_path / "model_1.pt"
    )
    policy = load_policy(tmp_path / "model_1.pt")
    assert (settled(policy), policy(torch.zeros(1, 3)).tolist()) == ((None, None), [[1, 1, 1]])


def wandb_config(folder, agent):
    files = folder / "wandb/run-20260101_000000-abc/files"
    files.mkdir(parents=True)
    (files.parent / "run-abc.wandb").write_bytes(b"")
    (files / "config.yaml").write_text(yaml.safe_dump({"_wandb": {"value": {}}, "train_cfg": {"value": agent}}))


PLACES = {
    "W&B": wandb_config,
    "json": lambda folder, agent: (folder / "config.json").write_text(json.dumps({"train_cfg": agent})),
    "pickle": lambda folder, agent: (folder / "cfgs.pkl").write_bytes(pickle.dumps([{"num_actions": 3}, agent])),
    "checkpoint": lambda folder, agent: edit_checkpoint(
        folder / "model_3.pt", lambda c: c.update(infos={"cfg": agent})
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_config_anywhere_in_the_run_states_it(tmp_path, place):
    path, model, agent = bare_actor(tmp_path, activation="tanh")
    weights_hash = load_policy(path, activation="tanh").weights_hash
    PLACES[place](tmp_path, agent)
    policy = load_policy(path)
    assert (settled(policy), policy.clip_actions, policy.weights_hash) == (("tanh", "run"), 0.01, weights_hash)
    assert_acts_like(policy, model)


def test_configs_that_disagree_state_nothing(tmp_path):
    path, _, agent = bare_actor(tmp_path, activation="tanh")
    PLACES["json"](tmp_path, agent)
    PLACES["pickle"](tmp_path, {"actor": {**agent["actor"], "activation": "relu"}})
    with pytest.raises(InputError, match=ASKS):
        load_policy(path)


@pytest.mark.parametrize("export", [export_onnx, export_torchscript])
@pytest.mark.parametrize("activation", sorted(ACTIVATIONS.keys() - {"identity"}))
def test_an_export_of_one_checkpoint_settles_the_run_s_others(tmp_path, monkeypatch, export, activation):
    earlier, earlier_model, _ = bare_actor(tmp_path, name="model_1.pt", activation=activation)
    model = bare_actor(tmp_path, activation=activation)[1]
    export(model, tmp_path / "exported" / ("policy.onnx" if export is export_onnx else "policy.pt"))
    monkeypatch.delattr(torch.jit, "load")
    policy = load_policy(earlier)
    assert settled(policy) == (activation, "export")
    assert_acts_like(policy, earlier_model)


@pytest.mark.parametrize("place", ["exported/policies/policy_1.pt", "motion.pt", "walk.onnx"])
def test_an_export_beside_the_run_counts_if_it_has_the_same_weights(tmp_path, place):
    path, model, _ = bare_actor(tmp_path / "run", activation="relu", **KINDS["lstm"])
    other = bare_actor(tmp_path / "other", activation="tanh", **KINDS["lstm"])[0]
    narrower = bare_actor(tmp_path / "run", name="model_9.pt", hidden_dims=[4])[0]
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (export_onnx if place.endswith(".onnx") else export_torchscript)(model, tmp_path / place)
    assert settled(load_policy(path)) == ("relu", "export")
    for unrelated in (other, narrower):
        with pytest.raises(InputError, match=ASKS):
            load_policy(unrelated)


class HandWrittenSwish(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


@pytest.mark.parametrize("export", [export_onnx, export_torchscript])
@pytest.mark.parametrize(
    "layers",
    [
        (torch.nn.LeakyReLU(0.2),) * 2,
        (torch.nn.ELU(0.5),) * 2,
        (torch.nn.ReLU(), torch.nn.Tanh()),
        (torch.nn.Hardswish(), torch.nn.ReLU()),
        (HandWrittenSwish(),) * 2,
    ],
)
def test_an_export_never_passes_for_an_activation_that_it_only_resembles(tmp_path, export, layers):
    path, model, _ = bare_actor(tmp_path)
    model.mlp[1], model.mlp[3] = layers
    export(model, tmp_path / ("policy.onnx" if export is export_onnx else "policy.pt"))
    if export is export_onnx and isinstance(layers[0], HandWrittenSwish):
        assert load_policy(path).activation == "swish"
    else:
        with pytest.raises(InputError, match=ASKS):
            load_policy(path)


def test_a_run_s_checkpoints_are_read_once_for_all_of_them(tmp_path, monkeypatch):
    paths, models, _ = zip(*(bare_actor(tmp_path, name=f"model_{number}.pt") for number in range(12)), strict=True)
    export_onnx(models[5], tmp_path / "exported/policy.onnx")
    reads, read = [], provenance.read_checkpoint
    for module in (provenance, evidence):
        monkeypatch.setattr(module, "read_checkpoint", lambda path: reads.append(path) or read(path))
    assert {settled(load_policy(path)) for path in paths} == {("elu", "export")}
    assert len(reads) == 13


@pytest.mark.parametrize(
    "other",
    [{"hidden_dims": [8, 4]}, {"obs_normalization": False}, {"class_name": "RNNModel", "rnn_type": "gru"}],
)
def test_a_config_that_does_not_fit_does_not_vouch(tmp_path, other):
    path, model, agent = bare_actor(tmp_path, activation="tanh")
    foreign = {"actor": {**agent["actor"], **other, "activation": "relu"}}
    with pytest.raises(InputError, match="task's own agent config is for another network"):
        open_policy(path, task_agent=lambda library: foreign)
    write_params(tmp_path, agent=foreign)
    with pytest.raises(InputError, match=r"config is not its own.*Give --activation"):
        open_policy(path)
    assert_acts_like(open_policy(path, activation="tanh"), model)
    assert settled(open_policy(path, task_agent=lambda library: agent)) == ("tanh", "task")
    write_params(tmp_path, agent={**foreign, "clip_actions": 1.0})
    with pytest.raises(InputError, match="So its clip_actions and obs_groups may not be either"):
        open_policy(path, activation="tanh")


def test_the_task_s_config_must_state_the_layers_and_brings_its_clip_and_groups(tmp_path):
    def draw():
        return {"arm": torch.rand(6, 2), "base": torch.rand(6, 5)}

    path, model, agent = bare_actor(tmp_path, groups={"base": torch.rand(6, 5), "arm": torch.rand(6, 2)})
    with pytest.raises(InputError, match=ASKS):
        open_policy(path, task_agent=lambda library: {"actor": {"activation": "elu"}})
    for given in (None, "elu"):
        policy = open_policy(path, activation=given, task_agent=lambda library: agent)
        assert_acts_like(policy, model, draw)
        assert (policy.clip_actions, policy.weights_hash) == (0.01, load_policy(path, activation="elu").weights_hash)


def test_an_actor_whose_last_layer_gives_its_noise_too(tmp_path):
    noise = {"class_name": "HeteroscedasticGaussianDistribution"}
    path, model, agent = bare_actor(tmp_path, distribution_cfg=noise)
    assert "all 6 outputs are actions" in open_policy(path, activation="elu").notes[0]
    edit_checkpoint(path, lambda content: content.update(critic_state_dict={}))
    with pytest.raises(InputError, match="saved no action noise"):
        open_policy(path, activation="elu")
    assert_acts_like(open_policy(path, task_agent=lambda library: agent), model)
    export_onnx(model, tmp_path / "exported/policy.onnx")
    assert_acts_like(open_policy(path), model)


@pytest.mark.parametrize(
    ("agent", "meant"),
    [
        ({"policy": {"activation": "crelu", "class_name": "ActorCritic"}}, "crelu"),
        ({"policy": {"activation": "crelu"}, "runner": {"policy_class_name": "ActorCritic"}}, "relu"),
        ({"policy": {"activation": "crelu"}}, None),
    ],
)
def test_crelu_means_what_the_release_that_wrote_the_config_meant(fixtures, tmp_path, agent, meant):
    run = shutil.copytree(fixtures / "checkpoints/rsl-2.3.3-ppo", tmp_path / "run")
    write_params(run, agent=agent)
    if meant:
        assert settled(load_policy(run / "model_4.pt")) == (meant, "run")
    else:
        with pytest.raises(InputError, match=ASKS):
            load_policy(run / "model_4.pt")


def test_inspect_describes_and_traces_without_it(cli, tmp_path):
    models = [bare_actor(tmp_path, name=f"model_{number}.pt")[1] for number in range(2)]
    models[1].mlp[1] = torch.nn.Softsign()
    export_onnx(models[1], tmp_path / "exported/policy.onnx")
    (run,) = cli("inspect", tmp_path, "--json").json["runs"]
    described = {(file["status"], file["network"], file["weights_hash"]) for file in run["checkpoints"]}
    assert described == {("ok", "rsl_rl 4 or later: normaliser, 7 > 8 > 8 > 3, activation not stated", None)}
    assert [(file["exported_from"][-10:], file["status"]) for file in run["exports"]] == [("model_1.pt", "mismatch")]
    assert len(run["notes"]) == 1


@pytest.mark.parametrize("folder", ["mjlab-g1/checkpoints", "isaaclab-pair/*/*/*_delay"])
def test_real_runs_without_their_configs(samples, tmp_path, folder):
    original = Run(next((samples / "runs").glob(folder)))
    run = Run(shutil.copytree(original.path, tmp_path / "run", ignore=shutil.ignore_patterns("params")))
    policy = load_policy(run.checkpoints[0])
    assert settled(policy) == ("elu", "export")
    assert policy.weights_hash == load_policy(original.checkpoints[0]).weights_hash
