"""What must hold of `--command` on every simulator.

A subclass gives the fixture `held`, which is an `Evaluator` of 8 envs that holds `COMMANDS` for two episodes each, and
its checkpoint. The task should redraw its commands within an episode, and use every mode that it has.
"""

import numpy as np
import pytest
import torch

from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.results.conditions import Condition
from stepgauge.results.tracking import command_scores
from support.robot_suite import Spy, host

COMMANDS = ("0,0,1", "-0.5,0.25,0", "0,0,0", "0.1,0,0")


class Seen(Perturbation):
    """Keeps what the policy is shown."""

    def __init__(self, group):
        self.group, self.steps = group, []

    def observe(self, observations):
        self.steps.append(host(observations[self.group]))
        return observations


class CommandSuite:
    group, columns = "policy", slice(9, 12)
    """Where the policy sees the command."""

    def base_velocity(self, raw):
        """(N, 3), from the simulator's own arrays."""
        raise NotImplementedError

    def test_the_policy_sees_the_held_command_on_every_step_and_then_the_tasks_own(self, held):
        evaluator, checkpoint = held
        seen, velocities, raw = Seen(self.group), [], evaluator.env.raw
        evaluator.env.before_reset(lambda: velocities.append(self.base_velocity(raw)))
        episodes = evaluator.play([checkpoint.policy], 0, hooks=[seen])
        dealt = np.column_stack([episodes[f"command/{axis}"] for axis in ("vx", "vy", "wz")])[::2]
        assert len(seen.steps) > episodes["length"].max()
        for inputs in seen.steps:
            np.testing.assert_array_equal(inputs[:, self.columns], dealt.astype(np.float32))

        scores = command_scores(episodes, COMMANDS)
        assert [(str(score.command), score.episodes) for score in scores] == [(word, 4) for word in COMMANDS]
        for score in scores:
            means = []
            for env in np.flatnonzero((dealt == score.command).all(axis=1)):
                first, second = episodes["length"][2 * env : 2 * env + 2]
                own = np.array(velocities)[:, env]
                means += [own[first // 2 : first].mean(axis=0), own[first + second // 2 : first + second].mean(axis=0)]
            achieved = [estimate.value for estimate in score.achieved.values()]
            assert achieved == pytest.approx(np.mean(means, axis=0), abs=1e-5)

        with torch.inference_mode():
            drawn = host(evaluator.env.reset(0)[self.group])[:, self.columns]
        assert not np.isclose(drawn, dealt).all(axis=1)[dealt.any(axis=1)].any()

    def test_a_perturbed_policy_sees_the_action_that_it_chose(self, held):
        evaluator, checkpoint = held
        seen, spy = Seen(self.group), Spy()
        episodes = evaluator.play(
            [checkpoint.policy], 0, hooks=[seen, spy], conditions=[Condition("action_scale", 0.5)]
        )
        first = int(episodes["length"][0])
        shown, chosen = np.array(seen.steps)[1 : first + 1, 0], 2 * np.array(spy.actions)[:first, 0]
        chosen[-1] = 0  # The next episode starts.
        assert np.abs(chosen).max() > 1e-3
        windows = np.lib.stride_tricks.sliding_window_view(shown, chosen.shape[1], axis=1)
        assert np.isclose(windows, chosen[:, None], atol=1e-6).all(axis=(0, 2)).any()
