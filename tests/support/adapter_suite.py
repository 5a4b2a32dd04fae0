"""What every simulator's adapter must do. A test class inherits this and names a task."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup, same
from stepgauge.base.yamlfile import parse_yaml
from stepgauge.protocols import TaskRequest
from stepgauge.sims.registry import open_task

NUM_ENVS = 6


def on_host(array):
    return np.array(array.cpu().numpy() if hasattr(array, "cpu") else array)


class AdapterSuite:
    task = simulator = None
    overrides = ()
    """They should make episodes short."""
    setting = ("decimation", 3)
    """A key that exists, and another value for it."""

    @classmethod
    def request(cls, *overrides):
        return TaskRequest(cls.task, NUM_ENVS, seed=3, device="cpu", overrides=[*cls.overrides, *overrides])

    @pytest.fixture(scope="class")
    @classmethod
    def env(cls):
        env = open_task(cls.request())[1].make_env()
        env.freeze_curriculum()
        yield env
        env.close()

    def play(self, env, seed, steps):
        """Every step's observations, rewards and endings, under seeded random actions."""
        rng, space = np.random.default_rng(0), env.action_space
        trace = [on_host(next(iter(env.reset(seed).values())))]
        for _ in range(steps):
            actions = (
                rng.integers(space.size, size=NUM_ENVS)
                if space.discrete
                else rng.uniform(-1, 1, (NUM_ENVS, space.size))
            )
            step = env.step(env.native(actions))
            trace += [on_host(next(iter(step.observations.values()))), *map(on_host, step[1:])]
        return trace

    def test_its_simulator_lists_the_task(self):
        simulator, task = open_task(self.request())
        assert simulator.name == self.simulator
        assert simulator.version()
        assert task.name.rpartition(":")[2] in simulator.tasks()
        assert task.seed == 3

    def test_an_override_reaches_the_config(self):
        key, value = self.setting
        assert lookup(open_task(self.request())[1].config(), key) != value
        assert lookup(open_task(self.request(f"env.{key}={value}"))[1].config(), key) == value

    def test_a_setting_can_be_restored(self):
        key, value = self.setting
        task = open_task(self.request())[1]
        task.set(key.split("."), value)
        assert lookup(task.config(), key) == value

    def test_a_misspelt_override_is_refused_with_the_right_name(self):
        key, value = self.setting
        with pytest.raises(InputError, match=f"Did you mean {key}"):
            open_task(self.request(f"env.{key[:-1]}={value}"))

    def test_an_override_of_the_wrong_type_is_refused(self):
        with pytest.raises(InputError, match="cannot be 'fast'"):
            open_task(self.request(f"env.{self.setting[0]}=fast"))

    def test_a_misspelt_task_is_refused_with_the_right_name(self):
        with pytest.raises(InputError, match=f"Did you mean .*{self.task.rpartition(':')[2]}"):
            open_task(replace(self.request(), task=f"{self.task}x"))

    def test_a_missing_gpu_is_refused(self):
        with pytest.raises(InputError, match="CUDA"):
            open_task(replace(self.request(), device="cuda:99"))

    def test_the_config_survives_being_saved(self):
        config = open_task(self.request())[1].config()
        assert same(parse_yaml(yaml.safe_dump(config), "config"), config)

    def test_every_array_has_a_row_for_each_env(self, env):
        trace = self.play(env, seed=0, steps=1)
        assert env.num_envs == NUM_ENVS
        assert [len(array) for array in trace] == [NUM_ENVS] * 5
        assert [array.shape for array in trace[2:]] == [(NUM_ENVS,)] * 3
        assert trace[3].dtype == trace[4].dtype == bool

    def test_one_seed_gives_one_rollout_whatever_ran_before(self, env):
        first, other, again = (self.play(env, seed, steps=12) for seed in (5, 6, 5))
        for a, b in zip(first, again, strict=True):
            np.testing.assert_array_equal(a, b)
        assert not set(map(bytes, first[0])) & set(map(bytes, other[0]))

    def test_each_ending_has_a_term_and_comes_within_the_limit(self, env):
        env.reset(0)
        ended = np.zeros(NUM_ENVS, dtype=bool)
        rest = (
            np.zeros(NUM_ENVS, dtype=int) if env.action_space.discrete else np.zeros((NUM_ENVS, env.action_space.size))
        )
        for _ in range(env.max_episode_length):
            step = env.step(env.native(rest))
            truncated, done = on_host(step.truncated), on_host(step.terminated) | on_host(step.truncated)
            if done.any():
                fired = {name: on_host(flags) for name, flags in env.fired_terms().items()}
                assert set(fired) == set(env.terms)
                assert np.any(list(fired.values()), axis=0)[done].all()
                assert np.any([fired[name] for name in env.time_out_terms], axis=0)[truncated].all()
            ended |= done
        assert ended.all()
        assert {*env.success_terms, *env.time_out_terms} <= set(env.terms)
