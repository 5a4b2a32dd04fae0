import numpy as np
import torch

from stepgauge.evaluation.rollout import Horizon, Rollouts
from stepgauge.protocols import ActionSpace, Step
from stepgauge.results.episodes import Terms
from stepgauge.results.scores import episode_warnings, score

TERMS = Terms(("crash", "goal", "time_out"), success=("goal",), harmless=("goal", "time_out"))


class Staged:
    """Env i ends every `periods[i]` steps with the terms `endings[i]`. The flags are never cleared."""

    action_space = ActionSpace(1)
    terms = TERMS.names
    time_out_terms = ("time_out",)
    device = "cpu"

    def __init__(self, periods, endings):
        self.periods, self.endings, self.num_envs, self.steps = np.array(periods), endings, len(periods), 0
        self.flags = {term: np.zeros(self.num_envs, dtype=bool) for term in self.terms}
        self.reward = np.zeros(self.num_envs)

    def step(self, actions):
        self.steps += 1
        done = self.steps % self.periods == 0
        for env in np.flatnonzero(done):
            for term in self.endings[env]:
                self.flags[term][env] = True
        self.reward[:] = actions[:, 0]  # The same array every step.
        return Step({"policy": np.zeros((self.num_envs, 1))}, self.reward, done, np.zeros_like(done))

    def fired_terms(self):
        return self.flags

    def episode_metrics(self):
        return {}

    def native(self, array):
        return np.asarray(array)


class Counting:
    """A recurrent policy: its action is the number of steps since its state was cleared."""

    def __call__(self, observations):
        self.state = self.state + torch.ones(len(observations["policy"]))
        return self.state[:, None]

    def reset(self, done=None):
        self.state = 0 if done is None else self.state * ~done


def played(env, **horizon):
    return Rollouts(env, TERMS, Horizon(**horizon)).play(Counting(), {"policy": np.zeros((env.num_envs, 1))})


def test_a_success_flag_that_stays_set_counts_once_and_for_its_own_env():
    episodes, _ = played(Staged([2, 99, 99, 99], [["goal"], [], [], []]), steps=10)
    assert episodes.outcome.tolist() == ["goal", "unfinished", "unfinished", "unfinished"]


def test_recurrent_state_is_cleared_for_finished_envs_only():
    episodes, steps = played(Staged([2, 3], [["goal"], ["goal"]]), steps=100, episodes_per_env=2)
    assert episodes["return"].tolist() == [1 + 2, 1 + 2, 1 + 2 + 3, 1 + 2 + 3]
    assert steps == 6


def test_a_failure_spoils_a_success_and_a_time_limit_does_not():
    endings = [["goal", "crash"], ["goal", "time_out"], ["crash", "time_out"], ["time_out"], []]
    episodes, _ = played(Staged([1] * 5, endings), steps=1)
    assert episodes.outcome.tolist() == ["crash", "goal", "crash", "time_out", "unnamed"]
    assert score(episodes).leading_failure.fired_with == {"goal": 1, "time_out": 1}
    assert "crash fired together with a success term" in episode_warnings(episodes, 1, 1)[0]
    assert episodes.rescored(["goal", "crash"]).succeeded.tolist() == [True, True, True, False, False]
