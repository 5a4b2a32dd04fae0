"""Faults that can be planted in a rollout, and the check against training that is to catch them."""

from dataclasses import replace

import numpy as np

from stepgauge.agents.network import NORMALISER
from stepgauge.agents.policy import NetworkPolicy
from stepgauge.analyze.curves.disagreement import Played, check_training
from stepgauge.evaluation.inputs import InputWatch
from stepgauge.evaluation.perturbations.base import Perturbation


class Permuted(Perturbation):
    """An env whose joints are in another order than the policy's."""

    def __init__(self, inputs, actions):
        self.inputs, self.actions = list(inputs), list(actions)

    def observe(self, observations):
        group = "actor" if "actor" in observations else "policy"
        return {**observations, group: observations[group][:, self.inputs]}

    def act(self, actions):
        return actions[:, self.actions]


def with_activation(policy, activation):
    return NetworkPolicy(policy.origin, replace(policy.network, activation=activation))


def without_normaliser(policy):
    tensors = {name: tensor for name, tensor in policy.network.tensors.items() if name not in NORMALISER}
    return NetworkPolicy(policy.origin, replace(policy.network, tensors=tensors))


def checked(evaluator, checkpoints, *hooks):
    """The check of each loaded checkpoint, from one rollout that they share."""
    env, policies = evaluator.env, [checkpoint.policy for checkpoint in checkpoints]
    owner = np.arange(env.num_envs) % len(policies)
    watch = InputWatch(evaluator.simulator, env, policies, owner)
    episodes = evaluator.play(policies, 1, owner, hooks=[*hooks, watch])
    played = []
    for index, (checkpoint, figures) in enumerate(zip(checkpoints, watch.figures(), strict=True)):
        evaluation = evaluator.evaluation(checkpoint, episodes.take(owner[episodes["env"]] == index), 1)
        played.append(Played.of(evaluation, figures))
    return check_training(played)
