"""Many policies acting in one batch of envs, through one batched forward pass where their architecture allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.agents.network import stack
from stepgauge.agents.policy import NetworkPolicy
from stepgauge.base.errors import InputError
from stepgauge.protocols import Done, Policy, PolicyInput


def can_share(policies: Sequence[Policy]) -> bool:
    """Whether one forward pass can serve them all: the same architecture, observation groups and device."""
    kinds = {
        (policy.network.architecture, policy.origin.groups, policy.origin.default_groups, policy.origin.device)
        if isinstance(policy, NetworkPolicy)
        else None
        for policy in policies
    }
    return len(kinds) == 1 and None not in kinds


class StackedPolicy:
    """A `Policy` in which env `i` is driven by `policies[owner[i]]`, starting from cleared state.

    No sum runs across envs or policies, so a NaN stays in the env where it arose.

    Attributes:
        shared: Whether it makes one forward pass a step, and not one for each policy.
    """

    def __init__(self, policies: Sequence[Policy], owner: Any) -> None:
        owners = np.asarray(owner.cpu() if isinstance(owner, Tensor) else owner)
        if owners.ndim != 1 or owners.dtype.kind not in "iu" or not np.isin(owners, range(len(policies))).all():
            raise ValueError(f"owner must hold one index below {len(policies)} for each env")
        # A policy that is listed twice has one state, so it must be called once.
        first_index = {id(policy): index for index, policy in reversed(list(enumerate(policies)))}
        owners = np.array([first_index[id(policy)] for policy in policies])[owners]
        acting = [policies[index] for index in np.unique(owners)]
        envs = [np.flatnonzero(owners == index) for index in np.unique(owners)]
        self.shared = can_share(acting)
        self._num_envs = len(owners)
        self._driver: Policy = _OnePass(acting, envs) if self.shared else _OneCallEach(acting, envs)
        self.reset()

    def __call__(self, observations: PolicyInput) -> Tensor:
        first = next(iter(observations.values())) if isinstance(observations, Mapping) else observations
        if not isinstance(first, Mapping) and len(first) != self._num_envs:
            raise InputError(f"Observations came for {len(first)} envs, but {self._num_envs} have a policy.")
        return self._driver(observations)

    def reset(self, done: Done | None = None) -> None:
        self._driver.reset(done)


class _OnePass:
    """Envs are laid out in equal tiles, each of one policy. A tile's spare places repeat its own envs."""

    def __init__(self, policies: Sequence[Any], envs: Sequence[NDArray[np.intp]]) -> None:
        num_envs, largest = sum(map(len, envs)), max(map(len, envs))
        # With very unequal counts a policy gets several tiles, which keeps the padding under the number of envs.
        width = largest if largest * len(envs) <= 1.5 * num_envs else -(-num_envs // len(envs))
        tiles = [
            (policy.network, np.resize(own[start : start + width], width))
            for policy, own in zip(policies, envs, strict=True)
            for start in range(0, len(own), width)
        ]
        self._origin = policies[0].origin
        self._network = stack([network for network, _ in tiles])
        places = np.concatenate([tile for _, tile in tiles])
        self._shape = (len(tiles), width, -1)
        self._env_at = self._origin.tensor(places, torch.long)
        self._place_of = self._origin.tensor(np.unique(places, return_index=True)[1], torch.long)
        self._state: Sequence[Tensor] = ()

    def __call__(self, observations: PolicyInput) -> Tensor:
        x = self._origin.features(observations, self._network.num_observations)
        actions, self._state = self._network.forward(x.index_select(0, self._env_at).view(self._shape), self._state)
        return actions.flatten(0, 1).index_select(0, self._place_of)

    def reset(self, done: Done | None = None) -> None:
        if done is None:
            self._state = ()
        elif self._state:
            mask = self._origin.tensor(done, torch.bool).reshape(-1)[self._env_at].view(self._shape)
            self._state = [layer.masked_fill(mask, 0) for layer in self._state]


class _OneCallEach:
    def __init__(self, policies: Sequence[Policy], envs: Sequence[NDArray[np.intp]]) -> None:
        self._parts = list(zip(policies, envs, strict=True))
        self._place_of = np.argsort(np.concatenate(envs))

    def __call__(self, observations: PolicyInput) -> Tensor:
        actions = [torch.as_tensor(policy(_rows(observations, envs))) for policy, envs in self._parts]
        if len(sizes := {tuple(part.shape[1:]) for part in actions}) > 1:
            raise InputError(
                f"The policies give actions of different sizes: {sorted(sizes)}.", "Use those of one task."
            )
        return torch.cat(actions)[self._place_of]

    def reset(self, done: Done | None = None) -> None:
        for policy, envs in self._parts:
            policy.reset(None if done is None else torch.as_tensor(done)[envs])


def _rows(observations: PolicyInput, envs: NDArray[np.intp]) -> Any:
    if isinstance(observations, Mapping):
        return {name: _rows(group, envs) for name, group in observations.items()}
    return observations[envs]
