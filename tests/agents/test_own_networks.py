"""Forks of rsl_rl whose networks have weights of their own."""

import shutil
import sys

import pytest
import torch

from stepgauge import InputError, load_policy
from stepgauge.agents.graph import write_graph
from stepgauge.agents.loading import PolicyWarning, open_policy
from support.event_files import write_params
from support.policies import assert_acts_like, batch, edit_checkpoint, export_onnx, save_actor

FORK = """
import torch
from torch import nn

class {name}(nn.Module):
    def __init__(self, {inputs}, num_actions, width=1, **unused):
        super().__init__()
        self.encoder = nn.Linear({size}, width)
        self.actor = nn.Sequential(nn.Linear(width, 8), nn.ELU(), nn.Linear(8, num_actions))
        self.critic = nn.Linear({critic_size}, 1)
        self.std = nn.Parameter(torch.ones(num_actions))

    def act_inference(self, obs):
        return self.actor(self.encoder({features}).sin())
"""
GENERATIONS = {
    "rsl_rl 1 and 2": (
        {"inputs": "num_obs, num_critic_obs", "size": "num_obs", "critic_size": "num_critic_obs", "features": "obs"},
        lambda groups: ((7, 11), groups["policy"]),
    ),
    "rsl_rl 3": (
        {
            "inputs": "obs, obs_groups",
            "size": "obs[obs_groups['policy'][0]].shape[1]",
            "critic_size": "obs[obs_groups['critic'][0]].shape[1]",
            "features": "obs['policy']",
        },
        lambda groups: ((batch(groups), {"policy": ["policy"], "critic": ["critic"]}), batch(groups)),
    ),
}


@pytest.mark.parametrize("name", ["EncoderActorCritic", "ActorCritic"])
@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_fork_s_class_is_used_once_it_is_imported(cli, tmp_path, monkeypatch, generation, name):
    source, arguments_for = GENERATIONS[generation]
    (tmp_path / "lab_fork.py").write_text(FORK.format(name=name, **source))
    monkeypatch.syspath_prepend(tmp_path)
    groups = {"policy": torch.randn(4, 7), "critic": torch.randn(4, 11)}
    arguments, inputs = arguments_for(groups)
    model = getattr(__import__("lab_fork"), name)(*arguments, 3, width=5)
    del sys.modules["lab_fork"]
    path = tmp_path / "run/model_1.pt"
    write_params(path.parent, agent={"policy": {"class_name": name, "activation": "elu", "width": 5}})
    torch.save({"model_state_dict": model.state_dict()}, path)
    with pytest.raises(InputError, match=r"encoder\.weight.*--import MODULE"):
        load_policy(path)
    assert cli("inspect", path.parent, "--json").json["problems"]
    try:
        assert cli("inspect", path.parent, "--import", "lab_fork", "--json").json["problems"] == []
        torch.testing.assert_close(load_policy(path)({"policy": groups["policy"]}), model.act_inference(inputs))
        edit_checkpoint(path, lambda content: content["model_state_dict"].pop("encoder.bias"))
        with pytest.raises(InputError, match=r"only one of the class and the checkpoint has encoder\.bias"):
            load_policy(path)(groups)
    finally:
        del sys.modules["lab_fork"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_without_the_class_an_export_can_prove_that_the_extra_weights_do_not_act(tmp_path):
    earlier, earlier_model = save_actor(tmp_path, name="model_1.pt")
    last, model = save_actor(tmp_path)
    for path in (earlier, last):
        edit_checkpoint(path, lambda content: content["actor_state_dict"].update({"decoder.weight": torch.ones(2, 2)}))
    with pytest.raises(InputError, match=r"decoder\.weight.*--import"):
        load_policy(earlier)
    export = export_onnx(model, tmp_path / "exported/policy.onnx")
    with pytest.warns(PolicyWarning, match=r"same actions as the run's policy\.onnx.*decoder\.weight"):
        assert_acts_like(load_policy(earlier), earlier_model)
    shutil.rmtree(export.parent)
    model.mlp.append(torch.nn.Tanh())
    export_onnx(model, export)
    with pytest.raises(InputError, match=r"decoder\.weight"):
        open_policy(earlier)


@pytest.mark.filterwarnings("ignore")
def test_a_class_with_standard_weights_is_not_taken_to_use_them_as_usual(fixtures, tmp_path):
    run = shutil.copytree(fixtures / "checkpoints/rsl-2.3.3-ppo", tmp_path / "run")
    usual = load_policy(run / "model_4.pt")
    write_params(run, agent={"policy": {"class_name": "SquashedActorCritic", "activation": "elu"}})
    with pytest.raises(InputError, match=r"is a SquashedActorCritic.*--import.*name that one in the run's config"):
        load_policy(run / "model_4.pt")
    (run / "exported").mkdir()
    write_graph(usual, {"policy": [9]}, run / "exported/policy.onnx")
    assert open_policy(run / "model_4.pt").weights_hash == usual.weights_hash


@pytest.mark.filterwarnings("ignore")
def test_an_export_clears_an_estimator_only_if_its_own_checkpoint_had_one(tmp_path):
    earlier, earlier_model = save_actor(tmp_path, name="model_1.pt")
    last, model = save_actor(tmp_path)
    export_onnx(model, tmp_path / "exported/policy.onnx")
    edit_checkpoint(earlier, lambda content: content.update(estimator={"0.weight": torch.ones(2, 2)}))
    with pytest.raises(InputError, match="also holds estimator"):
        open_policy(earlier)
    edit_checkpoint(last, lambda content: content.update(estimator={"0.weight": torch.ones(2, 2)}))
    assert_acts_like(open_policy(earlier), earlier_model)
