"""Stable-Baselines3's models, normalisers and exports, saved in the ways that people save them."""

import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from stepgauge import InputError
from stepgauge.agents.loading import open_policy
from stepgauge.runs.folder import open_run
from support.event_files import write_params
from support.learners import VECTOR, Drifting, assert_plays_like, save_sb3, sb3_model, sb3_player

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters'.

BOUNDED = spaces.Box(np.float32([-0.5, -3]), np.float32([0.25, 1]))
CHOICES = spaces.Discrete(3)


def trained(algorithm, make_env, steps, normalise=True, num_envs=1, callback=None, **wrapper):
    torch.manual_seed(0)
    env = DummyVecEnv([make_env] * num_envs)
    env = VecNormalize(env, **wrapper) if normalise else env
    return sb3_model(env, algorithm).learn(steps, callback=callback), env


def drifting():
    return Drifting(VECTOR, BOUNDED)


OFF_POLICY = {
    "a unit vector, at an episode's end": ("SAC", lambda: gymnasium.make("Pendulum-v1", max_episode_steps=20), 40, 1),
    "float64": ("TD3", lambda: Drifting(spaces.Box(-np.inf, np.inf, (5,), np.float64), BOUNDED), 30, 1),
    "several envs": ("DDPG", drifting, 40, 4),
    "only the optimiser": ("DQN", lambda: gymnasium.make("CartPole-v1"), 300, 1),
}


@pytest.mark.parametrize("evidence", OFF_POLICY)
def test_an_off_policy_model_is_refused_only_if_it_lost_its_normaliser(tmp_path, evidence):
    algorithm, make_env, steps, num_envs = OFF_POLICY[evidence]
    model, env = trained(algorithm, make_env, steps, False, num_envs)
    model.save(tmp_path / "raw")
    space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    assert_plays_like(open_policy(tmp_path / "raw.zip"), sb3_player(model), space)

    normalised, env = trained(algorithm, make_env, steps, True, num_envs)
    normalised.save(tmp_path / "normalised")
    with pytest.raises(InputError, match="was trained behind a VecNormalize"):
        open_policy(tmp_path / "normalised.zip")
    env.save(tmp_path / "env.pkl")
    assert_plays_like(open_policy(tmp_path / "normalised.zip"), sb3_player(normalised, env), space)
    raw = open_policy(tmp_path / "raw.zip")
    assert_plays_like(raw, sb3_player(model), space)
    assert raw.notes == ["raw.zip saw raw observations, so env.pkl is not applied to it."]


@pytest.mark.parametrize(("algorithm", "make_env"), [("SAC", drifting), ("PPO", lambda: gymnasium.make("Pendulum-v1"))])
def test_a_wrapper_that_normalised_only_rewards_is_not_needed(tmp_path, algorithm, make_env):
    model, env = trained(algorithm, make_env, 32, norm_obs=False)
    model.save(tmp_path / "model")
    assert_plays_like(open_policy(tmp_path / "model.zip"), sb3_player(model), env.observation_space)


@pytest.mark.parametrize(
    "kept",
    [
        lambda env: env.obs_rms,
        lambda env: {"obs_rms": env.obs_rms, "ret_rms": env.ret_rms},
        lambda env: {"mean": env.obs_rms.mean, "var": env.obs_rms.var},
    ],
)
def test_statistics_that_were_saved_without_their_wrapper(tmp_path, kept):
    model, env = trained("PPO", drifting, 32)
    model.save(tmp_path / "walker")
    (tmp_path / "vec_normalize.pkl").write_bytes(pickle.dumps(kept(env)))
    policy = open_policy(tmp_path / "walker.zip")
    assert_plays_like(policy, sb3_player(model, env))
    assert "default of 10" in policy.notes[0]
    env.clip_obs = 2.0
    write_params(tmp_path, agent={"clip_obs": 2.0})
    assert_plays_like(open_policy(tmp_path / "walker.zip"), sb3_player(model, env))


def test_the_statistics_of_gymnasium_s_own_wrapper_are_not_clipped(tmp_path):
    wrapper = gymnasium.wrappers.NormalizeObservation(drifting())
    model, _ = trained("PPO", lambda: wrapper, 32, normalise=False)
    model.save(tmp_path / "walker")
    (tmp_path / "obs_rms.pkl").write_bytes(pickle.dumps(wrapper.obs_rms))
    wrapper.update_running_mean = False

    def player(observations, finished):
        return model.predict(wrapper.observation(observations.numpy()), deterministic=True)[0]

    assert_plays_like(open_policy(tmp_path / "walker.zip"), player)


def test_each_model_of_a_folder_gets_the_normaliser_that_was_saved_with_it(tmp_path):
    pairs = [trained("PPO", drifting, 32, num_envs=count) for count in (1, 2)]
    for (model, env), name, statistics in zip(pairs, ("slow", "fast"), ("b.pkl", "a.pkl"), strict=True):
        model.save(tmp_path / name)
        env.save(tmp_path / statistics)
    assert [file.name for file in open_run(tmp_path).checkpoints] == ["fast.zip", "slow.zip"]
    for (model, env), name in zip(pairs, ("slow", "fast"), strict=True):
        assert_plays_like(open_policy(tmp_path / f"{name}.zip"), sb3_player(model, env))
    pairs[0][0].learn(16).save(tmp_path / "later")
    with pytest.raises(InputError, match=r"which of a\.pkl, b\.pkl is the normaliser"):
        open_policy(tmp_path / "later.zip")


def test_another_training_s_shorter_normaliser_is_refused_and_a_relative_path_will_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model, own), (_, other) = (trained("PPO", lambda: gymnasium.make("Pendulum-v1"), steps) for steps in (256, 32))
    model.save("models/walker")
    other.save("models/statistics.pkl")
    with pytest.raises(InputError, match="from another training"):
        open_policy("models/walker.zip")
    own.save("models/statistics.pkl")
    assert open_policy("models/walker.zip").notes == []


def test_a_best_model_gets_the_next_normaliser_that_was_saved(tmp_path):
    saving = CheckpointCallback(24, str(tmp_path), save_vecnormalize=True)
    model, env = trained("PPO", drifting, 32, callback=saving)
    model.save(tmp_path / "best_model")
    model.learn(48, callback=saving, reset_num_timesteps=False)
    env.save(tmp_path / "vec_normalize.pkl")
    policy = open_policy(tmp_path / "best_model.zip")
    assert "the next that the run saved is rl_model_vecnormalize_48_steps.pkl" in policy.notes[0]
    wanted = open_policy(tmp_path / "rl_model_48_steps.zip")
    assert (policy.network.tensors["mean"].tolist(), wanted.notes) == (wanted.network.tensors["mean"].tolist(), [])


def test_a_policy_that_needs_action_masks_is_refused(tmp_path):
    sb3_model(DummyVecEnv([lambda: Drifting(VECTOR, CHOICES)]), "MaskablePPO").save(tmp_path / "model")
    with pytest.raises(InputError, match="action masks"):
        open_policy(tmp_path / "model.zip")


class Forward(torch.nn.Module):
    """The wrapper that Stable-Baselines3's manual exports."""

    def __init__(self, network, deterministic):
        super().__init__()
        self.network, self.deterministic = network, deterministic

    def forward(self, observation):
        return self.network(observation, deterministic=self.deterministic)


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(("algorithm", "actions"), [("PPO", BOUNDED), ("PPO", CHOICES), ("SAC", BOUNDED)])
def test_an_export_by_the_library_s_manual_acts_as_predict_does(tmp_path, algorithm, actions, deterministic):
    import stable_baselines3

    torch.manual_seed(0)
    path, player = save_sb3(tmp_path, algorithm=algorithm, actions=actions)
    model = getattr(stable_baselines3, algorithm).load(path, device="cpu")
    exported = Forward(model.actor if algorithm == "SAC" else model.policy, deterministic)
    torch.onnx.export(exported, (torch.zeros(1, 5),), tmp_path / "walker.onnx", input_names=["input"], dynamo=False)
    policy = open_policy(tmp_path / "walker.onnx")
    assert_plays_like(policy, player)
    assert any("samples its actions" in note for note in policy.notes) != deterministic
