"""A Gymnasium env whose episodes go as the policy orders, so that every true score is known.

The action is (chance of success, length of a success, length of a failure), and `checkpoint` writes a policy that
always gives one action.
"""

import itertools
import json

import gymnasium
import numpy as np
import torch
import yaml

TASK = "support.scripted:Scripted-v0"


class Scripted(gymnasium.Env):
    """
    Args:
        strata: If set, luck is not drawn but spread evenly over this many envs, so that rates come out exact.
        nan_below: An env whose luck is under this observes NaN from its third step.
        build_noise: Scales a bonus that the constructor draws from the global generator.
        handicap: Taken off the chance of success.
        unseeded: Whether the first observation comes from a generator that no seed reaches.
        shy: Whether `is_success` is left out unless it is true.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(0, 1000, (3,))
    _built = itertools.count()

    def __init__(
        self,
        strata=0,
        action_scale=1.0,
        reward=1.0,
        nan_below=0.0,
        build_noise=0.0,
        handicap=0.0,
        unseeded=False,
        shy=False,
    ):
        self.shy = shy
        self.stratum = strata and (next(self._built) % strata + 0.5) / strata
        self.scale, self.nan_below, self.handicap, self.unseeded = action_scale, nan_below, handicap, unseeded
        self.reward = reward + build_noise * np.random.rand()  # noqa: NPY002

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = self.stratum or self.np_random.random()
        self.steps = 0
        return np.array([0, np.random.default_rng().random() if self.unseeded else self.luck], np.float32), {}

    def step(self, action):
        self.steps += 1
        won = self.luck < action[0] * self.scale - self.handicap
        done = self.steps >= round(action[1] if won else action[2])
        is_nan = self.luck < self.nan_below and self.steps >= 2 and not done
        info = {"is_success": bool(won), "episode_metrics": {"effort": float(action[1])}} if done else {}
        if self.shy and not won:
            info.pop("is_success", None)
        return np.array([np.nan if is_nan else self.steps, self.luck], np.float32), self.reward, done, False, info


gymnasium.register("Scripted-v0", Scripted, max_episode_steps=500)


def checkpoint(path, chance, success_steps=2, failure_steps=1, inputs=2):
    """Write an rsl_rl checkpoint that always gives this action."""
    path.parent.mkdir(parents=True, exist_ok=True)
    actor = {
        "mlp.0.weight": torch.zeros(4, inputs),
        "mlp.0.bias": torch.zeros(4),
        "mlp.2.weight": torch.zeros(3, 4),
        "mlp.2.bias": torch.tensor([chance, success_steps, failure_steps], dtype=torch.float32),
    }
    torch.save({"actor_state_dict": actor, "iter": 0}, path)
    return path


def make_run(folder, chances, seed=1, agent=None, **env):
    """A run folder with a checkpoint for each `iteration: chance`, or `iteration: (chance, steps, steps)`."""
    for iteration, action in chances.items():
        checkpoint(folder / f"model_{iteration}.pt", *(action if isinstance(action, tuple) else (action,)))
    settings = {"strata": 0, "action_scale": 1.0, "reward": 1.0, "nan_below": 0.0, "build_noise": 0.0}
    settings |= {"handicap": 0.0, "unseeded": False, "shy": False, "max_episode_steps": 500, "seed": seed, **env}
    (folder / "params").mkdir(parents=True)
    (folder / "params/env.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    agent = {"seed": seed, "actor": {"activation": "elu"}, **(agent or {})}
    (folder / "params/agent.yaml").write_text(yaml.safe_dump(agent))
    (folder / "run.json").write_text(json.dumps({"task": TASK}))
    return folder
