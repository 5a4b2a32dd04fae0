"""What Isaac Lab's and mjlab's robots share: reward terms, the velocity command and the terrain."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from stepgauge.sims.managed.command import VelocityCommand, find_command
from stepgauge.sims.managed.terms import terms_of, wrapped
from stepgauge.sims.robot import FIXED_BASE, PhysicsStepLog, Robot, Terrain, Unavailable


class ManagedRobot(Robot):
    """The articulation that a task's actions drive.

    Args:
        env: The simulator's own env.
        articulations: Those of its scene, by name.
    """

    def __init__(self, env: Any, articulations: Mapping[str, Any]) -> None:
        super().__init__()
        self._env = env
        self._log, self._logging = PhysicsStepLog(self, env.cfg.decimation), ExitStack()
        holders = [vars(term).values() for term in terms_of(env, "action").values()]
        driven = [one for one in articulations.values() if any(one is held for terms in holders for held in terms)]
        self._candidates = driven or (
            [articulations["robot"]] if "robot" in articulations else [*articulations.values()]
        )

    @cached_property
    def _robot(self) -> Any:
        if len(self._candidates) != 1:
            raise Unavailable(f"the task has {'several robots' if self._candidates else 'no articulated robot'}")
        return self._candidates[0]

    @property
    def articulation(self) -> Any:
        """The simulator's own object."""
        return self._robot

    @cached_property
    def _floating(self) -> Any:
        """The robot, if its base is free to move."""
        if self._robot.is_fixed_base:
            raise Unavailable(FIXED_BASE)
        return self._robot

    def reward_sums(self) -> Mapping[str, Tensor]:
        # A direct task has no manager, but most keep the same dictionary for their logs.
        sums = getattr(getattr(self._env, "reward_manager", self._env), "_episode_sums", None)
        return sums if isinstance(sums, Mapping) and sums else super().reward_sums()

    def velocity_command(self) -> Tensor:
        return self._command.read()

    def command_ranges(self) -> Sequence[tuple[float, float]]:
        return self._command.ranges()

    def hold_command(self, commands: Tensor | None) -> None:
        self._command.hold(commands)

    @cached_property
    def _command(self) -> VelocityCommand:
        return find_command(self._env)

    def _refuse_wheels(self, feet: Sequence[str]) -> None:
        """A wheel's hub moves while it grips, so its speed is no measure of slip."""
        endless: list[str] = []
        with suppress(Unavailable):
            is_endless = self.joint_limits()[0].isinf().all(dim=1).tolist()
            endless = list(compress(self.joint_names(), is_endless))
        for foot in feet:
            if "wheel" in foot.lower() or any(joint.startswith(foot.removesuffix("_link")) for joint in endless):
                raise Unavailable(f"{foot} is a wheel, and a wheel's slip is measured only on plain MuJoCo")

    def physics_steps(self) -> tuple[Tensor, Tensor]:
        return self._log.stacked()

    def keep_physics_steps(self, keep: bool) -> None:
        def then_log(update: Callable[..., object], *arguments: object, **keywords: object) -> None:
            update(*arguments, **keywords)
            self._log.add()

        self._logging.close()
        if keep:  # Both simulators update their scene after each physics step.
            self._logging.enter_context(wrapped(self._env.scene, "update", then_log))

    def terrain(self) -> Terrain:
        ground = getattr(self._env.scene, "terrain", None) or getattr(self._env, "_terrain", None)
        generator = getattr(getattr(ground, "cfg", None), "terrain_generator", None)
        # Without `curriculum`, every patch is drawn by chance, and its row and column say nothing about it.
        if ground is None or generator is None or not generator.curriculum or not hasattr(ground, "terrain_levels"):
            return super().terrain()
        kinds = torch.tensor(self._column_types(generator), device=ground.terrain_types.device)
        return Terrain(ground.terrain_levels, kinds[ground.terrain_types], list(generator.sub_terrains))

    def _column_types(self, generator: Any) -> Sequence[int]:
        """For each column of the terrain's grid, the index of its sub-terrain."""
        return range(len(generator.sub_terrains))


def drawn_friction(coefficients: Tensor) -> Tensor:
    """(N,) from (N, shapes): the mean over the shapes that differ between envs, or over all if none does."""
    varies = (coefficients != coefficients[:1]).any(dim=0)
    weights = varies | ~varies.any()
    return (coefficients * weights).sum(dim=1) / weights.sum()
