"""Networks of every kind that skrl, rl_games and Stable-Baselines3 build, against each library's own player."""

import copy
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from gymnasium import spaces

from stepgauge import InputError, load_policy
from stepgauge.agents.checkpoint import read_checkpoint
from stepgauge.agents.loading import open_policy
from stepgauge.agents.policy import NetworkPolicy
from support import learners
from support.learners import VECTOR, assert_plays_like, save_rl_games, save_sb3, save_skrl

IMAGE = spaces.Box(-np.inf, np.inf, (8, 8, 3))
MIXED = spaces.Dict({"camera": IMAGE, "joints": VECTOR})
PIXELS = spaces.Box(0, 255, (36, 36, 3), np.uint8)
CHOICES = spaces.Discrete(3)
CONVOLVE = {"layers": [{"conv2d": {"out_channels": 2, "kernel_size": 3}}, "flatten"], "activations": "relu"}


def net(source, layers=(8,), activations="elu", name="net"):
    return {"name": name, "input": source, "layers": list(layers), "activations": activations}


def rnn(name, **options):
    return {"rnn": {"name": name, "units": 4, "layers": 2, **options}}


def save_deterministic(folder, normalise):
    """The agent of PPO cannot act with such a policy, so the player is its preprocessor and its model."""
    config = learners.skrl_config(separate=True, scaler=normalise, **{"class": "DeterministicMixin"})
    agent = learners.skrl_agent(config)
    learners.shake(agent.policy)
    agent._observation_preprocessor(learners.draw(count=64), train=True)
    learners.write_config(folder, config)
    agent.save(str(folder / "agent_160.pt"))

    def player(observations, finished):
        return agent.policy.act({"observations": agent._observation_preprocessor(observations)})[0].detach()

    return folder / "agent_160.pt", player


PLAIN = {
    "skrl shared": (save_skrl, {}),
    "skrl separate": (save_skrl, {"separate": True, "output": "tanh(ACTIONS)"}),
    "skrl chained": (save_skrl, {"network": [net("OBSERVATIONS", name="first"), net("first")]}),
    "skrl discrete": (save_skrl, {"class": "CategoricalMixin", "actions": CHOICES}),
    "skrl deterministic": (save_deterministic, {}),
    "rl_games shared": (save_rl_games, {}),
    "rl_games separate": (save_rl_games, {"separate": True, "rescale": False, "limit": 0.2}),
    "rl_games tanh": (save_rl_games, {"head": {"mu_activation": "tanh", "fixed_sigma": False}}),
    "rl_games discrete": (save_rl_games, {"discrete": True}),
    "rl_games lstm": (save_rl_games, rnn("lstm", before_mlp=True, concat_input=True, layer_norm=True)),
    "rl_games gru": (save_rl_games, rnn("gru")),
    "rl_games separate lstm": (save_rl_games, {"separate": True, **rnn("lstm", layer_norm=True)}),
    "sb3 ppo": (save_sb3, {"activation_fn": torch.nn.ELU, "net_arch": {"pi": [8], "vf": [4]}}),
    "sb3 squashed": (save_sb3, {"squash_output": True, "use_sde": True}),
    "sb3 discrete": (save_sb3, {"actions": CHOICES}),
    "sb3 sac": (save_sb3, {"algorithm": "SAC"}),
    "sb3 sac with sde": (save_sb3, {"algorithm": "SAC", "use_sde": True, "clip_mean": 0.3}),
    "sb3 td3": (save_sb3, {"algorithm": "TD3"}),
    "sb3 dqn": (save_sb3, {"algorithm": "DQN", "actions": CHOICES}),
    "sb3 a2c": (save_sb3, {"algorithm": "A2C"}),
    "sb3 ddpg": (save_sb3, {"algorithm": "DDPG"}),
    "sb3 trpo": (save_sb3, {"algorithm": "TRPO"}),
    "sb3 tqc": (save_sb3, {"algorithm": "TQC"}),
    "sb3 qr-dqn": (save_sb3, {"algorithm": "QRDQN", "actions": CHOICES, "n_quantiles": 4}),
    "sb3 ars": (save_sb3, {"algorithm": "ARS"}),
    "sb3 ars discrete": (save_sb3, {"algorithm": "ARS", "actions": CHOICES}),
    "sb3 ars linear": (save_sb3, {"algorithm": "ARS", "policy": "LinearPolicy"}),
}
BUILT = {
    "skrl mixed activations": (save_skrl, {"network": [net("OBSERVATIONS", [8, 8], ["relu", "tanh"])]}),
    "skrl scaled output": (save_skrl, {"separate": True, "output": "2 * tanh(ACTIONS)"}),
    "skrl camera": (
        save_skrl,
        {
            "space": MIXED,
            "network": [
                {"name": "seen", "input": 'permute(OBSERVATIONS["camera"], (0, 3, 1, 2))', **CONVOLVE},
                net('concatenate([seen, OBSERVATIONS["joints"]])'),
            ],
        },
    ),
    "rl_games d2rl": (save_rl_games, {"mlp": {"d2rl": True}}),
    "rl_games concatenated lstm": (save_rl_games, rnn("lstm", concat_input=True)),
    "rl_games camera": (
        save_rl_games,
        {
            "space": IMAGE,
            "cnn": {
                "type": "conv2d",
                "activation": "relu",
                "initializer": {"name": "default"},
                "convs": [{"filters": 2, "kernel_size": 3, "strides": 1, "padding": 0}],
            },
        },
    ),
    "sb3 camera": (save_sb3, {"space": PIXELS, "policy": "CnnPolicy", "actions": CHOICES}),
    "sb3 dict": (save_sb3, {"space": spaces.Dict({"a": VECTOR, "b": VECTOR}), "policy": "MultiInputPolicy"}),
    "sb3 other activation": (save_sb3, {"activation_fn": torch.nn.Softsign}),
    "sb3 ars other activation": (save_sb3, {"algorithm": "ARS", "activation_fn": torch.nn.Softsign}),
    "sb3 sac dict": (
        save_sb3,
        {"algorithm": "SAC", "space": spaces.Dict({"a": VECTOR, "b": VECTOR}), "policy": "MultiInputPolicy"},
    ),
    "sb3 crossq": (save_sb3, {"algorithm": "CrossQ"}),
}


@pytest.mark.parametrize("normalise", [True, False], ids=["normalised", "raw"])
@pytest.mark.parametrize("kind", [*PLAIN, *BUILT])
def test_actions_are_those_of_the_library_s_player(tmp_path, kind, normalise):
    torch.manual_seed(0)
    save, settings = {**PLAIN, **BUILT}[kind]
    if kind == "sb3 camera" and normalise:  # The library takes normalised images only with their channels first.
        settings = {**settings, "space": spaces.Box(0, 255, (3, 36, 36), np.uint8), "normalize_images": False}
    path, player = save(tmp_path, normalise=normalise, **settings)
    policy = open_policy(path)
    assert (isinstance(policy, NetworkPolicy), policy.notes) == (kind in PLAIN, [])
    assert_plays_like(policy, player, settings.get("space", VECTOR))


def test_skrl_clips_its_mean_to_the_bounds_that_the_run_records(tmp_path):
    path, player = save_skrl(tmp_path, actions=spaces.Box(-0.1, 0.2, (2,)), clip_mean_actions=True)
    with pytest.raises(InputError, match=r"bounds.*env\.yaml"):
        load_policy(path)
    saved = '{"type": "gymnasium", "space": "Box", "low": [-0.1, -0.1], "high": [0.2, 0.2]}'
    (tmp_path / "params/env.yaml").write_text(f"action_space: '{saved}'")
    assert_plays_like(load_policy(path), player)


def test_a_skrl_config_cannot_run_code(tmp_path):
    path, _ = save_skrl(tmp_path, output="2 * tanh(ACTIONS)")
    trap = f"open({str(tmp_path / 'sprung')!r}, 'w')"
    for policy in (
        {"output": f"[ACTIONS, {trap}][0]"},
        {"network": [net(f"[OBSERVATIONS, {trap}][0]")]},
        {"network": [net("OBSERVATIONS.__class__")]},
        {"network": [net("OBSERVATIONS", name=f"x = {trap}; self.net")]},
        {"network": [net("OBSERVATIONS", [{"linear": {"out_features": trap}}])]},
        {"network": [net("OBSERVATIONS", [{"linear": {"out_features": 8, f"bias={trap}, device": None}}])]},
    ):
        learners.write_config(tmp_path, learners.skrl_config(**policy))
        with pytest.raises(InputError, match="would run as Python"):
            load_policy(path)(learners.draw())
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("normalise", [True, False])
def test_skrl_s_teams_act_as_its_multi_agent_player_does(tmp_path, normalise):
    from skrl.envs.wrappers.torch import MultiAgentEnvWrapper
    from skrl.utils.runner.torch import Runner

    for algorithm in ("IPPO", "MAPPO"):
        config, names = learners.skrl_config(separate=True, scaler=normalise), ["cart", "pole"]
        config["agent"]["class"] = algorithm
        config["agent"]["observation_preprocessor"] = config["agent"].pop("state_preprocessor")
        config["agent"]["observation_preprocessor_kwargs"] = config["agent"].pop("state_preprocessor_kwargs")
        for part in ("state_preprocessor", "value_preprocessor", "learning_rate_scheduler"):
            config["agent"] |= {part: None, f"{part}_kwargs": {name: {} for name in names}}
        env = Mock(
            MultiAgentEnvWrapper,
            device="cpu",
            num_envs=learners.NUM_ENVS,
            num_agents=2,
            agents=names,
            possible_agents=names,
            observation_spaces=dict.fromkeys(names, VECTOR),
            state_spaces=dict.fromkeys(names, VECTOR),
            action_spaces=dict.fromkeys(names, learners.ACTIONS),
        )
        team = Runner(env, copy.deepcopy(config)).agent
        for name in names:
            learners.shake(team.policies[name])
            team._observation_preprocessor[name](learners.draw(count=64), train=True)
        learners.write_config(tmp_path / algorithm, config)
        team.save(str(path := tmp_path / algorithm / "agent_160.pt"))
        seen = {name: learners.draw() for name in names}
        with torch.no_grad():
            outputs = team.act(seen, seen, timestep=0, timesteps=0)[-1]
        wanted = torch.cat([outputs[name]["mean_actions"] for name in names], dim=1)
        torch.testing.assert_close(load_policy(path)(torch.cat(list(seen.values()), dim=1)), wanted, atol=1e-5, rtol=0)


@pytest.mark.parametrize("normalise", [True, False])
def test_a_network_that_a_lab_registers_with_rl_games(tmp_path, normalise):
    from rl_games.algos_torch import model_builder, network_builder

    class Builder(network_builder.A2CBuilder):
        def build(self, name, **options):
            network = super().build(name, **options)
            network.actor_mlp.append(torch.nn.Softsign())
            return network

    model_builder.register_network("lab", Builder)
    path, player = save_rl_games(tmp_path, normalise=normalise, name="lab")
    assert_plays_like(load_policy(path), player)


@pytest.mark.parametrize("normalise", [True, False])
def test_a_lab_s_feature_extractor_is_used_once_it_is_imported(tmp_path, monkeypatch, normalise):
    (tmp_path / "lab_features.py").write_text(
        "from stable_baselines3.common.torch_layers import FlattenExtractor\n"
        "class Sine(FlattenExtractor):\n def forward(self, x): return x.sin()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    extractor = __import__("lab_features").Sine
    path, player = save_sb3(tmp_path / "run", normalise=normalise, features_extractor_class=extractor)
    assert_plays_like(load_policy(path), player)
    del sys.modules["lab_features"]
    with pytest.raises(InputError, match="--import lab_features"):
        load_policy(path)


OLDER = """
import sys, torch, pathlib, skrl
from rsl_rl.modules import ActorCritic, ActorCriticRecurrent, StudentTeacher
from stepgauge import load_policy
from support import learners

assert skrl.__version__ == "1.4.3"
for name, settings in {"plain": {}, "built": {"separate": True, "output": "2 * tanh(ACTIONS)"}}.items():
    for normalise in (True, False):
        path, player = learners.save_skrl(pathlib.Path(name), normalise=normalise, **settings)
        learners.assert_plays_like(load_policy(path), player)

class Encoded(ActorCriticRecurrent):
    def __init__(self, actor_size, critic_size, num_actions, **options):
        super().__init__(3, critic_size, num_actions, **options)
        self.encoder = torch.nn.Linear(actor_size, 3)

    def act_inference(self, observations):
        return super().act_inference(self.encoder(observations))

model = Encoded(5, 9, 2, actor_hidden_dims=[8], critic_hidden_dims=[8], rnn_hidden_dim=4).requires_grad_(False)
settings = {"class_name": "Encoded", "actor_hidden_dims": [8], "critic_hidden_dims": [8], "rnn_hidden_dim": 4}
learners.write_config(pathlib.Path("fork"), {"policy": settings})
scaler = {"_mean": torch.ones(1, 5), "_std": torch.full((1, 5), 1.99)}
torch.save({"model_state_dict": model.state_dict(), "obs_norm_state_dict": scaler}, "fork/model_1.pt")

def player(observations, finished):
    model.memory_a.reset(finished)
    return model.act_inference((observations - 1) / 2)

learners.assert_plays_like(load_policy("fork/model_1.pt"), player)

# StudentTeacher comes last, since it overwrites a method of torch that the others call.
for kind, options in (
    (ActorCritic, {"actor_hidden_dims": [8]}),
    (ActorCriticRecurrent, {"actor_hidden_dims": [8], "rnn_type": "gru", "rnn_hidden_dim": 4}),
    (StudentTeacher, {"student_hidden_dims": [8]}),
):  # The fixtures of this release all have a normaliser, and these have none.
    model, run = kind(5, 9, 2, activation="relu", **options).requires_grad_(False), pathlib.Path(kind.__name__)
    learners.write_config(run, {"policy": {"class_name": kind.__name__, "activation": "relu", **options}})
    torch.save({"model_state_dict": model.state_dict()}, run / "model_1.pt")

    def player(observations, finished):
        if model.is_recurrent:
            model.memory_a.reset(finished)
        return model.act_inference(observations)

    learners.assert_plays_like(load_policy(run / "model_1.pt"), player)
"""


RSL_RL_3 = """
import importlib.metadata, itertools, pathlib, torch
from rsl_rl import modules
from tensordict import TensorDict
from stepgauge import load_policy
from support import learners

assert importlib.metadata.version("rsl-rl-lib") == "3.1.2"
def batch(observations):
    return TensorDict({"policy": observations}, batch_size=[len(observations)])

groups = {"policy": ["policy"], "critic": ["policy"], "teacher": ["policy"]}
kinds = [
    ("ActorCritic", {}),
    ("ActorCritic", {"noise_std_type": "log"}),
    ("ActorCritic", {"state_dependent_std": True}),
    *(("ActorCriticRecurrent", {"rnn_type": cell, "rnn_hidden_dim": 4}) for cell in ("lstm", "gru")),
    ("StudentTeacher", {}),
    *(("StudentTeacherRecurrent", {"rnn_type": cell, "rnn_hidden_dim": 4}) for cell in ("lstm", "gru")),
]
for number, ((kind, options), normalise) in enumerate(itertools.product(kinds, (True, False))):
    role = "student" if kind.startswith("Student") else "actor"
    options = {**options, "activation": "relu", f"{role}_hidden_dims": [8], f"{role}_obs_normalization": normalise}
    model, run = getattr(modules, kind)(batch(learners.draw()), groups, 2, **options), pathlib.Path(str(number))
    model.update_normalization(batch(learners.draw(count=64)))
    learners.shake(model.requires_grad_(False))
    model.eval()
    learners.write_config(run, {"policy": {"class_name": kind, **options}, "obs_groups": groups})
    torch.save({"model_state_dict": model.state_dict()}, run / "model_1.pt")

    def player(observations, finished):
        model.reset(finished)
        return model.act_inference(batch(observations))

    policy = load_policy(run / "model_1.pt")
    assert ("mean" in policy.network.tensors) == normalise
    learners.assert_plays_like(policy, player)
"""


def run_with_libraries_of(variable, program, folder):
    folders = [os.environ[variable], os.path.dirname(os.path.dirname(learners.__file__))]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*folders, os.environ["PYTHONPATH"]])}
    return subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, capture_output=True, text=True)


def test_skrl_1_4_and_a_fork_of_rsl_rl_2_3(tmp_path):
    done = run_with_libraries_of("OLDER_LEARNERS", OLDER, tmp_path)
    assert done.returncode == 0, done.stderr


def test_every_network_of_rsl_rl_3_with_and_without_a_normaliser(tmp_path):
    done = run_with_libraries_of("RSL_RL_3", RSL_RL_3, tmp_path)
    assert done.returncode == 0, done.stderr


def test_real_rl_games_checkpoints_act_as_its_player_does(samples, tmp_path):
    run = shutil.copytree(next(samples.glob("runs/rl-games-restarts/*/runs/Cartpole")), tmp_path / "run")
    config = learners.rl_games_config(limit=1.0, mlp={"units": [32, 32]})
    config["params"]["env"]["clip_observations"] = 5.0
    config["params"]["config"]["normalize_value"] = True
    for checkpoint in (run / "nn").iterdir():
        policy = load_policy(checkpoint)
        space = spaces.Box(-5, 5, (policy.num_observations,))
        player, model = learners.rl_games_player(config, space, policy.num_actions)
        model.load_state_dict(read_checkpoint(checkpoint)["model"])  # rl_games' own loader would run the file.
        assert_plays_like(policy, player, space)
