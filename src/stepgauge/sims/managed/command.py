"""A managed env's velocity command: where it is kept, what range it has, and how to hold it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stepgauge.sims.managed.terms import terms_of, wrap
from stepgauge.sims.robot import NO_COMMAND, Unavailable

_MODES = ("is_heading_env", "is_world_env", "is_forward_env")
_DRAWS = 4096
"""So many show the ends of a uniform range to about two decimals."""


class VelocityCommand(ABC):
    """The (N, 3) attribute `name` of a command term or of a direct env.

    To hold it, the task still draws its commands, and they are overwritten before anything reads them. So its other
    random draws stay as they were.
    """

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name
        self._held: Tensor | None = None
        self._is_wrapped = False

    def read(self) -> Tensor:
        command: Tensor = getattr(self._owner, self._name)
        return command

    def hold(self, commands: Tensor | None) -> None:
        self._held = commands
        if commands is not None and not self._is_wrapped:
            self._is_wrapped = True
            self._wrap()

    @abstractmethod
    def ranges(self) -> Sequence[tuple[float, float]]:
        """As `Robot.command_ranges`."""

    @abstractmethod
    def _wrap(self) -> None:
        """Have the command overwritten wherever the task may have drawn it."""

    def _overwrite(self, held: Tensor) -> None:
        self.read().copy_(held)

    def _overwrite_after(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        if self._held is not None:
            self._overwrite(self._held)
        return result

    def _overwrite_before(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._held is not None:
            self._overwrite(self._held)
        return method(*arguments, **keywords)


class TermCommand(VelocityCommand):
    """A command term, which also has some envs stand, walk straight on, or steer towards a heading."""

    def ranges(self) -> Sequence[tuple[float, float]]:
        try:
            ranges = self._owner.cfg.ranges
            return [(low, high) for low, high in (ranges.lin_vel_x, ranges.lin_vel_y, ranges.ang_vel_z)]
        except (AttributeError, TypeError):
            raise Unavailable(f"the config of its {type(self._owner).__name__} has no range for each axis") from None

    def _wrap(self) -> None:
        for method in ("_resample_command", "reset", "compute"):
            wrap(self._owner, method, self._overwrite_after)

    def _overwrite(self, held: Tensor) -> None:
        """Rewards and observations may read the modes, so those have to fit the held command too."""
        self._owner.vel_command_b.copy_(held)
        self.read().copy_(held)
        state = vars(self._owner)
        for mode in state.keys() & _MODES:
            state[mode].fill_(False)
        if "is_standing_env" in state:
            state["is_standing_env"].copy_(~held.any(dim=1))


class DirectCommand(VelocityCommand):
    """A tensor of a direct env, which may draw it anew at a reset or anywhere in a step."""

    def ranges(self) -> Sequence[tuple[float, float]]:
        """Such a task has its ranges in its code, so they are taken from what its resets draw."""
        drawn = []
        for seed in range(-(-_DRAWS // self._owner.num_envs)):
            self._owner.reset(seed=seed)
            drawn.append(self.read().clone())
        lows, highs = (ends.tolist() for ends in torch.cat(drawn).aminmax(dim=0))
        if not any(lows + highs):
            raise Unavailable("the task states no range for its command, and draws none at a reset")
        return [(round(low, 2), round(high, 2)) for low, high in zip(lows, highs, strict=True)]

    def _wrap(self) -> None:
        for method in ("_pre_physics_step", "_get_dones"):
            wrap(self._owner, method, self._overwrite_after)
        wrap(self._owner, "_get_observations", self._overwrite_before)


def find_command(env: Any) -> VelocityCommand:
    """The velocity command of the simulator's own env."""
    terms = terms_of(env, "command").values()
    candidates: list[VelocityCommand] = [
        TermCommand(term, "command") for term in terms if hasattr(term, "vel_command_b")
    ]
    # Three numbers called a command could also be a goal position, so a direct task must speak of velocities.
    if any("lin_vel" in name for name in (*vars(env.cfg), *getattr(env, "_episode_sums", ()))):
        candidates += [DirectCommand(env, name) for name in ("_commands", "commands") if hasattr(env, name)]
    for command in candidates:
        if isinstance(values := command.read(), Tensor) and values.shape == (env.num_envs, 3):
            return command
    raise Unavailable(NO_COMMAND)
