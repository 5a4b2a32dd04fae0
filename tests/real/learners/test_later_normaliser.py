"""A best model whose run saved only a later normaliser, from its score to its bundle."""

import gymnasium
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from stepgauge.agents.loading import open_policy
from support.learners import assert_plays_like, sb3_model, sb3_player


@pytest.mark.usefixtures("inline_jobs")
def test_the_score_and_the_bundle_are_of_one_pair_and_say_so(cli, tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = sb3_model(env).learn(16)
    model.save(best := tmp_path / "run/best_model.zip")
    model.learn(64, reset_num_timesteps=False)
    env.save(tmp_path / "run/vec_normalize.pkl")
    said, task = "saved its normaliser only once", ("--task", "Pendulum-v1", "--num_envs", "2")

    assert said in cli("eval", "--checkpoint", best, *task).err
    assert said in cli("export", "--checkpoint", best, *task, "-o", tmp_path / "bundle").err
    readme = (tmp_path / "bundle/README.md").read_text()
    assert said in readme
    assert "These are from an evaluation" in readme
    bundle = open_policy(tmp_path / "bundle")
    assert said in bundle.notes[0]
    assert_plays_like(bundle, sb3_player(type(model).load(best), env), spaces.Box(-8, 8, (3,)))
