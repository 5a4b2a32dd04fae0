"""A Gymnasium env's own vector version."""

import gymnasium
import numpy as np
import pytest
import torch

from stepgauge.agents.training import train
from stepgauge.base.errors import InputError
from stepgauge.evaluation.rollout import Horizon, Rollouts, task_terms
from stepgauge.protocols import TaskRequest
from stepgauge.sims.registry import open_task
from support.vector_envs import NAMES


def make(name, *overrides, num_envs=4):
    return open_task(TaskRequest(name, num_envs, overrides=overrides))[1].make_env()


class StepsSinceReset:
    """A recurrent policy whose action is right only if it was reset on an episode's first observation."""

    def __call__(self, observations):
        self._count = self._count + 1
        return self._count - 1 - observations["policy"]

    def reset(self, done=None):
        self._count = torch.zeros(4, 1) if done is None else self._count * ~done[:, None]


@pytest.mark.parametrize("name", NAMES)
def test_episodes_are_the_same_in_either_autoreset_mode_on_numpy_or_torch(name):
    env = make(name)
    episodes, _ = Rollouts(env, task_terms(env), Horizon(100, 3)).play(StepsSinceReset(), env.reset(0))
    lengths = np.repeat([2, 3, 4, 5], 3).tolist()
    for column in ("length", "return", "metric/age"):
        assert episodes.columns[column].tolist() == lengths
    assert env.success_terms == ("success",)
    assert episodes.columns["term/success"].tolist() == np.repeat([True, False, True, False], 3).tolist()
    assert env.render(2)[0, 0, 0] == 2


@pytest.mark.parametrize("name", [NAMES[1], NAMES[2]])
def test_an_env_with_no_single_version_trains_and_is_scored_to_its_time_limit(cli, inline_jobs, tmp_path, name):
    request = TaskRequest(name, 4, training=True, overrides=["agent.num_steps_per_env=8"])
    task = open_task(request)[1]
    run = train(task, task.make_env(), request, log_root=tmp_path, max_iterations=1)
    flags = ("--num_envs", 4, "--episodes_per_env", 3, "--json", "max_episode_steps=3")
    assert cli("eval", "--checkpoint", run, *flags).json["mean_length"]["value"] == (2 + 3 + 3 + 3) / 4


def test_cartpole_steps_as_gymnasium_s_vector_version_does():
    ours, theirs = make("CartPole-v1"), gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")
    np.testing.assert_array_equal(ours.reset(3)["policy"], theirs.reset(seed=12)[0])
    for actions in np.random.default_rng(0).integers(2, size=(60, 4)):
        step, expected = ours.step(ours.native(actions)), theirs.step(actions)
        for found, wanted in zip((step.observations["policy"], *step[1:]), expected, strict=False):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        (NAMES[0], ["vectorization_mode=sync"], "Give --vectorization_mode vector_entry_point"),
        ("Pendulum-v1", ["vectorization_mode=vector_entry_point"], "Give --vectorization_mode sync"),
        (NAMES[0].replace("NEXT_STEP", "DISABLED"), [], "does not reset its envs"),
    ],
)
def test_a_vectorization_that_cannot_work_is_refused_with_one_that_can(name, overrides, message):
    with pytest.raises(InputError, match=message):
        make(name, *overrides)


def test_only_the_vector_version_changes_the_config_that_evaluations_are_matched_by():
    own, loop = (
        open_task(TaskRequest("CartPole-v1", overrides=words))[1] for words in ([], ["vectorization_mode=sync"])
    )
    assert own.config() == {**loop.config(), "vectorization_mode": "vector_entry_point"}
    assert loop.config() == {"sutton_barto_reward": False, "max_episode_steps": 500, "num_envs": 64, "seed": 42}


def test_an_argument_that_the_vector_version_lacks_is_named(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Bare-v0", vector_entry_point=lambda num_envs: None, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, "Bare-v0", spec)
    with pytest.raises(InputError, match="does not take the argument max_episode_steps"):
        make("Bare-v0")
