"""Playing a batch of episodes.

Every env has the same quota. Pooling whatever ends within a step budget would favour short episodes, and can
reverse a ranking.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stepgauge.protocols import Env, Observations, Policy, Step
from stepgauge.results.episodes import Episodes, Terms


def task_terms(env: Env) -> Terms:
    """An env's terms, with its own idea of success."""
    success = tuple(env.success_terms)
    return Terms(tuple(env.terms), success, (*success, *env.time_out_terms))


def rollout(
    env: Env,
    policy: Policy,
    observations: Observations,
    terms: Terms,
    *,
    steps: int,
    episodes_per_env: int = 1,
    clip_actions: Any = None,
    on_step: Callable[[int, Step], None] = lambda index, step: None,
) -> tuple[Episodes, int]:
    """Play until every env has met its quota, or the steps run out.

    Args:
        env: An env that has just been reset.
        policy: Acts in every env.
        observations: What the reset gave.
        terms: How episodes are to be judged.
        steps: The step budget.
        quota: Episodes wanted of each env.
        clip_actions: A bound on the actions' size: a number, or an (N, 1) tensor.
        on_step: Called after each step with the number of steps so far.

    Returns:
        `quota` rows for each env, in env order, and the number of steps taken.
    """
    table = _EpisodeTable(env, episodes_per_env)
    policy.reset()
    taken = 0
    while taken < steps and not table.is_full():
        inputs = as_tensors(observations)
        actions = policy(inputs)
        sound = _finite_rows([*_leaves(inputs), actions])
        # One NaN could poison a simulator's shared solver, and with it the other envs' episodes.
        actions = torch.where(sound[:, None], actions, 0.0)
        if clip_actions is not None:
            actions = actions.clamp(-clip_actions, clip_actions)
        step = env.step(env.native(actions.argmax(dim=-1) if env.action_space.discrete else actions))
        done = torch.as_tensor(step.terminated) | torch.as_tensor(step.truncated)
        table.enter(_on_host(sound), _on_host(step.reward), _on_host(done))
        policy.reset(done)
        observations = step.observations
        taken += 1
        on_step(taken, step)
    return table.episodes(terms), taken


def as_tensors(observations: Mapping[str, Any]) -> dict[str, Any]:
    """Observation groups as tensors that share the simulator's memory."""
    return {
        name: as_tensors(group) if isinstance(group, Mapping) else torch.as_tensor(group)
        for name, group in observations.items()
    }


class _EpisodeTable:
    """(N, quota) cells, filled in as each env works through its episodes."""

    def __init__(self, env: Env, episodes_per_env: int) -> None:
        self._env = env
        self._shape = (env.num_envs, episodes_per_env)
        self._at = np.zeros(env.num_envs, dtype=np.int64)
        self._return = np.zeros(self._shape)
        self._length = np.zeros(self._shape, dtype=np.int64)
        self._finished = np.zeros(self._shape, dtype=bool)
        self._nan = np.zeros(self._shape, dtype=bool)
        self._fired = {name: np.zeros(self._shape, dtype=bool) for name in env.terms}
        self._metrics: dict[str, NDArray[np.float64]] = {}

    def is_full(self) -> bool:
        return bool((self._finished[:, -1] | self._nan[:, -1]).all())

    def enter(self, sound: NDArray[Any], reward: NDArray[Any], done: NDArray[Any]) -> None:
        envs = np.flatnonzero(self._at < self._shape[1])
        cells = envs, self._at[envs]
        self._nan[cells] |= ~(sound[envs] & np.isfinite(reward[envs]))
        counts = ~self._nan[cells]
        self._return[cells] += np.where(counts, reward[envs], 0.0)
        self._length[cells] += counts
        ended = envs[done[envs]]
        if ended.size == 0:
            return
        cells = ended, self._at[ended]
        self._finished[cells] = True
        # Read only for envs that ended just now: elsewhere a flag may be left over from an earlier episode.
        for name, fired in self._env.fired_terms().items():
            self._fired[name][cells] = _on_host(fired)[ended]
        for name, values in self._env.episode_metrics().items():
            self._metrics.setdefault(name, np.full(self._shape, np.nan))[cells] = _on_host(values)[ended]
        self._at[ended] += 1

    def episodes(self, terms: Terms) -> Episodes:
        env, episode = np.indices(self._shape)
        clean = ~self._nan  # After a NaN the policy is no longer the one acting.
        basics = {
            "env": env,
            "episode": episode,
            "return": self._return,
            "length": self._length,
            "finished": self._finished & clean,
            "nan": self._nan,
        }
        fired = {name: cells & clean for name, cells in self._fired.items()}
        metrics = {name: np.where(clean, cells, np.nan) for name, cells in self._metrics.items()}
        return Episodes.build(_flat(basics), _flat(fired), _flat(metrics), terms)


def _flat(columns: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    return {name: cells.ravel() for name, cells in columns.items()}


def _on_host(array: Any) -> NDArray[Any]:
    return array.cpu().numpy() if isinstance(array, torch.Tensor) else np.asarray(array)


def _leaves(groups: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    for group in groups.values():
        yield from _leaves(group) if isinstance(group, Mapping) else [group]


def _finite_rows(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Which envs have no NaN anywhere, and no infinite action. A depth image may hold infinities by right."""
    *observations, actions = tensors
    sound = actions.isfinite().all(dim=1)
    for group in observations:
        faulty = ~group.isfinite() if group.ndim <= 2 else group.isnan()
        sound &= ~faulty.reshape(len(group), -1).any(dim=1)
    return sound
