"""Holding each env's velocity command for a whole rollout, as `--command` asks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.base import units
from stepgauge.base.errors import InputError, Refusal
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.evaluation.perturbations.dealer import Levels
from stepgauge.protocols import Env
from stepgauge.results.commands import GRID, Command, command_grid
from stepgauge.results.contract import derived_seed
from stepgauge.sims.robot import Robot, Unavailable

_ROUNDING = 1e-5
_RANGE_KEYS = ("lin_vel_x", "lin_vel_y", "ang_vel_z")
"""What Isaac Lab and mjlab call the range of each axis in a command term's config."""

_Differences = Callable[[], Sequence[Mapping[str, Any]]]


class HeldCommands:
    """Divides a batch of envs among some commands, and makes the task keep to them.

    Args:
        env: The env, which must have been reset.
        robot: Its robot.
        words: As in `EvalSpec`. With none, the task draws its own commands.
        differences: Gives the settings in which the task differs from the run's saved config, as in `Setup`.

    Attributes:
        words: The same, with "grid" spelt out.

    Raises:
        InputError: The task has no command that can be held, or there are fewer envs than commands.
    """

    def __init__(self, env: Env, robot: Robot, words: Sequence[str], differences: _Differences = list) -> None:
        self._env, self._robot = env, robot
        if words:
            try:
                robot.hold_command(None)
            except Unavailable as reason:
                raise InputError(f"No command can be held: {reason}.", "Leave out --command.") from None
        commands = []
        for word in words:
            commands += self._grid(differences()) if word == GRID else [Command.parse(word)]
        self._commands = list(dict.fromkeys(commands))
        self.words = tuple(map(str, self._commands))
        if len(self.words) > env.num_envs:
            raise InputError(
                f"{units.count(env.num_envs, 'env')} cannot cover {len(self.words)} commands.",
                f"Raise --num_envs to {len(self.words)} or more, or give fewer commands.",
            )

    def deal(self, seed: int, owner: NDArray[np.intp] | None, levels: Levels) -> NDArray[np.float64] | None:
        """Each env's (N, 3) command, or None if none is held.

        The commands go round the envs of each policy and, within those, of each perturbation's level, so that all
        of them meet every command equally often. Chance decides which env gets which, and who gets the rest.
        """
        commands, num_envs = np.array(self._commands), self._env.num_envs
        if not len(commands):
            return None
        if len(commands) == num_envs and owner is None and not levels:  # So that `play --env_index` picks a command.
            return commands
        rng = np.random.default_rng(derived_seed("commands", seed))
        keys = [rng.permutation(num_envs), *(np.nan_to_num(values, nan=-np.inf) for values in levels.values())]
        if owner is not None:
            keys.append(owner)
        dealt = np.empty((num_envs, 3))
        dealt[np.lexsort(keys)] = rng.permutation(commands)[np.arange(num_envs) % len(commands)]
        return dealt

    @contextmanager
    def holding(self, dealt: NDArray[np.float64] | None) -> Iterator[list[Perturbation]]:
        """Hold what `deal` gave, around a reset and its rollout. The rollout must take the hooks that this gives.

        Raises:
            Refusal: The task changed a command all the same.
        """
        if dealt is None:
            yield []
            return
        commands = torch.as_tensor(dealt, dtype=torch.float32, device=self._env.device)
        watch = _CommandWatch(self._robot, commands)
        self._robot.hold_command(commands.clone())
        try:
            yield [watch]
        finally:
            self._robot.hold_command(None)
        if watch.has_strayed:
            raise Refusal(
                "The task changed its velocity command after it was set, so the policy did not see the held one.",
                "Leave out --command, or have the task draw its commands at a reset or in a command term.",
            )

    def _grid(self, differences: Sequence[Mapping[str, Any]]) -> list[Command]:
        """A range that the run saved outranks the one that the task has today."""
        try:
            ranges = list(self._robot.command_ranges())
        except Unavailable as reason:
            raise InputError(
                f"There is no grid of commands: {reason}.", "Name each command, as in --command 0.5,0,0."
            ) from None
        for difference in differences:
            key = re.fullmatch(r"env\.commands\.\w+\.ranges\.(\w+)", difference["key"])
            match difference.get("run"):
                case [int() | float() as low, int() | float() as high] if key and key[1] in _RANGE_KEYS:
                    ranges[_RANGE_KEYS.index(key[1])] = low, high
        return command_grid(ranges)


class _CommandWatch(Perturbation):
    """Changes nothing, and notices an observation that was made under another command than the held one."""

    def __init__(self, robot: Robot, commands: Tensor) -> None:
        self._robot, self._commands = robot, commands
        self._furthest = torch.zeros_like(commands)

    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        self._furthest = torch.maximum(self._furthest, (self._robot.velocity_command() - self._commands).abs())
        return observations

    @property
    def has_strayed(self) -> bool:
        return not self._furthest.max() <= _ROUNDING
