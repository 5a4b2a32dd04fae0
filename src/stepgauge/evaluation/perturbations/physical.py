"""The perturbations that change the simulated world, through the simulator's `Robot`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.evaluation.perturbations.policy import per_env
from stepgauge.sims.robot import PhysicalParameter


class Push(Perturbation):
    """One push in each episode, in a random horizontal direction and at a random step.

    Args:
        speeds: (N,) in m/s.
        push: From `Robot.pusher`.
        latest: The push comes in the second half of this many steps.
    """

    def __init__(
        self, speeds: Tensor, push: Callable[[Tensor], object], latest: int, generator: torch.Generator
    ) -> None:
        self._speeds, self._push, self._latest, self._generator = speeds, push, latest, generator
        self._wait, self._velocity = self._draw()
        self._steps_left = latest + 1

    def act(self, actions: Tensor) -> Tensor:
        if self._steps_left > 0:  # After that every env has had its push.
            self._push(torch.where((self._wait == 0)[:, None], self._velocity, 0.0))
            self._wait -= 1
            self._steps_left -= 1
        return actions

    def reset(self, done: Tensor) -> None:
        wait, velocity = self._draw()
        self._wait = torch.where(done, wait, self._wait)
        self._velocity = torch.where(done[:, None], velocity, self._velocity)
        self._steps_left = self._latest + 1

    def _draw(self) -> tuple[Tensor, Tensor]:
        when, turn = torch.rand(2, len(self._speeds), generator=self._generator, device=self._speeds.device)
        direction = torch.stack([(math.tau * turn).cos(), (math.tau * turn).sin()], dim=1)
        return (self._latest * (1 + when) / 2).round().long(), self._speeds[:, None] * direction


class ChangedParameters(Perturbation):
    """Friction, a payload or gains: physical parameters that are changed for a rollout, and then put back.

    Args:
        parameters: From the `Robot`.
        levels: (N,), and NaN in the envs that keep the task's own values.
        change: Gives the new values from the task's own and the levels.
        has_later_episodes: Whether to make the change again in an env that resets, as the task may draw new values.
    """

    def __init__(
        self,
        parameters: Sequence[PhysicalParameter],
        levels: Tensor,
        change: Callable[[Tensor, Tensor], Tensor],
        has_later_episodes: bool,
    ) -> None:
        self._parameters, self._levels, self._change = parameters, levels, change
        self._has_later_episodes = has_later_episodes
        self._first: list[Tensor] = []

    def start(self) -> None:
        self._first = [parameter.read() for parameter in self._parameters]
        self._own, self._written = list(self._first), list(map(self._changed, self._first))
        for parameter, values in zip(self._parameters, self._written, strict=True):
            parameter.write(values)

    def reset(self, done: Tensor) -> None:
        if not self._has_later_episodes:
            return
        for index, parameter in enumerate(self._parameters):
            now = parameter.read()
            is_reset = per_env(done, now)
            self._own[index] = torch.where(is_reset & (now != self._written[index]), now, self._own[index])
            self._written[index] = self._changed(self._own[index])
            values = torch.where(is_reset, self._written[index], now)
            if parameter.write_some:
                parameter.write_some(values, done)
            else:
                parameter.write(values)

    def stop(self) -> None:
        for parameter, values in zip(self._parameters, self._first, strict=False):
            parameter.write(values)

    def _changed(self, own: Tensor) -> Tensor:
        levels = per_env(self._levels.to(own.dtype), own)
        return torch.where(levels.isnan(), own, self._change(own, levels))
