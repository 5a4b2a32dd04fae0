"""The perturbations that wrap a policy, and so work on every simulator.

Each takes an (N,) level for every env, which is the neutral one in the envs that it must leave alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from stepgauge.evaluation.perturbations.base import Perturbation

GroupKey = tuple[str, ...]


def map_groups(change: Callable[[GroupKey, Tensor], Tensor], groups: Mapping[str, Any], key: GroupKey = ()) -> Any:
    """The same observation groups, however they are nested, with each tensor changed."""
    return {
        name: map_groups(change, one, (*key, name)) if isinstance(one, Mapping) else change((*key, name), one)
        for name, one in groups.items()
    }


def per_env(values: Tensor, like: Tensor) -> Tensor:
    """(N,) values in a shape that broadcasts against (N, ...)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


class _Delay(Perturbation):
    """Keeps the last few values of each tensor, and gives each env the one that is its own number of steps old."""

    def __init__(self, steps: Tensor, longest: int) -> None:
        self._steps, self._size = steps.long(), longest + 1
        self._envs = torch.arange(len(steps), device=steps.device)
        self._age = torch.zeros_like(self._steps)
        self._past: dict[GroupKey, Tensor] = {}
        self._now = 0

    def reset(self, done: Tensor) -> None:
        self._age.masked_fill_(done, 0)

    def _delayed(self, key: GroupKey, values: Tensor) -> Tensor:
        """An episode that is younger than its delay gets its first value."""
        if key not in self._past:
            self._past[key] = values.new_zeros(self._size, *values.shape)
        self._past[key][self._now % self._size] = values
        return self._past[key][(self._now - torch.minimum(self._steps, self._age)) % self._size, self._envs]

    def _advance(self) -> None:
        self._now += 1
        self._age += 1


class ActionDelay(_Delay):
    """The actions before an episode's first are zeros."""

    def act(self, actions: Tensor) -> Tensor:
        delayed = self._delayed((), actions).masked_fill((self._age < self._steps)[:, None], 0)
        self._advance()
        return delayed


class ObservationDelay(_Delay):
    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        delayed: dict[str, Any] = map_groups(self._delayed, observations)
        self._advance()
        return delayed


class DroppedActions(Perturbation):
    """A dropped step repeats the last action that arrived, or zeros if none has."""

    def __init__(self, chances: Tensor, generator: torch.Generator) -> None:
        self._chances, self._generator = chances, generator
        self._last = chances.new_zeros(len(chances), 1)

    def act(self, actions: Tensor) -> Tensor:
        luck = torch.rand(len(actions), generator=self._generator, device=actions.device)
        self._last = torch.where((luck < self._chances)[:, None], self._last.to(actions.dtype), actions)
        return self._last.clone()

    def reset(self, done: Tensor) -> None:
        self._last.masked_fill_(done[:, None], 0)


class ActionScale(Perturbation):
    def __init__(self, factors: Tensor) -> None:
        self._factors = factors[:, None]

    def act(self, actions: Tensor) -> Tensor:
        return actions * self._factors.to(actions.dtype)


class ObservationNoise(Perturbation):
    """Gaussian noise on every real-valued input, drawn anew at each step. `spreads` is what `InputSpread` gives."""

    def __init__(self, multiples: Tensor, spreads: Mapping[GroupKey, Tensor], generator: torch.Generator) -> None:
        self._sizes = {key: spread * per_env(multiples, spread) for key, spread in spreads.items()}
        self._generator = generator

    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        noisy: dict[str, Any] = map_groups(self._noisy, observations)
        return noisy

    def _noisy(self, key: GroupKey, values: Tensor) -> Tensor:
        if key not in self._sizes:
            return values
        noise = torch.randn(values.shape, generator=self._generator, device=values.device)
        return values + (noise * self._sizes[key]).to(values.dtype)


class InputSpread(Perturbation):
    """Changes nothing, and measures each real-valued input's standard deviation over every env's first episode."""

    def __init__(self, num_envs: int, device: Any) -> None:
        self._is_playing = torch.ones(num_envs, dtype=torch.bool, device=device)
        self._moments: dict[GroupKey, Tensor] = {}

    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        map_groups(self._add, observations)
        return observations

    def reset(self, done: Tensor) -> None:
        self._is_playing &= ~done

    def moments(self, key: GroupKey) -> Tensor:
        """(3, N, ...) for a group: how many finite values each env has shown, their sum, and that of their squares."""
        return self._moments[key]

    def spreads(self, owner: Tensor, policies: int) -> dict[GroupKey, Tensor]:
        """(N, ...) for each group: in each env, the spread over all the envs that have the same (N,) `owner`."""
        found = {}
        for key, moments in self._moments.items():
            count, total, squares = moments.new_zeros(3, policies, *moments.shape[2:]).index_add_(1, owner, moments)
            variance = squares / count - (total / count).square()
            found[key] = variance.nan_to_num().clamp(min=0).sqrt().float()[owner]
        return found

    def _add(self, key: GroupKey, values: Tensor) -> Tensor:
        if values.is_floating_point():
            counts = values.isfinite() & per_env(self._is_playing, values)
            kept = torch.where(counts, values, 0).double()
            self._moments[key] = torch.stack([counts, kept, kept.square()]) + self._moments.get(key, 0)
        return values
