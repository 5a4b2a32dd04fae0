"""The robot metrics, the return by reward term, and what each episode met."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgauge.evaluation.metrics.base import Columns
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.protocols import Env
from stepgauge.results.episodes import FACTOR, GROUP, METRIC, REWARD
from stepgauge.sims.robot import Robot, Unavailable

GRAVITY = 9.81
SATURATED = 0.95
"""The fraction of its torque limit above which a joint counts as saturated."""
SLOWEST_TRAVEL = 0.1
"""In m/s. An episode with a lower mean speed has no cost of transport."""

_UNITS = {
    "lin_vel_error": "m/s",
    "ang_vel_error": "rad/s",
    "power": "W",
    "cost_of_transport": "",
    "torque_rms": "N m",
    "torque_saturation": "of steps",
    "joint_limit_violation": "of steps",
    "action_rate": "per step",
    "foot_slip": "m/s",
}
_Reader = Callable[[], Sequence[Tensor]]


class RobotMetrics(Perturbation):
    """A `StepMetric` for all that a `Robot` can tell, and the hook that reads what is fixed for an episode.

    As a hook it must come after the perturbations, so that it sees the mass and friction that they set.

    Args:
        env: The env, which must have been reset.
        robot: Its robot.
        taken: Names that the task uses for metrics of its own, which keep them.
        has_later_episodes: Whether an env plays on after its first episode.

    Attributes:
        units: Of each metric that applies.
        absent: Why each of the others does not.
    """

    def __init__(self, env: Env, robot: Robot, taken: Collection[str], has_later_episodes: bool) -> None:
        self._env, self._robot, self._has_later_episodes = env, robot, has_later_episodes
        self.signals: dict[str, str] = {}
        self.units: dict[str, str] = {}
        self.absent: dict[str, str] = {}
        self._readers: list[_Reader] = []
        self._fixed: dict[str, Tensor] = {}
        self._terrain_types: Sequence[str] = ()
        self._actions = self._previous = torch.zeros(env.num_envs, env.action_space.size, device=env.device)
        self._is_first = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
        self._on_start: dict[str, Callable[[], Tensor]] = {}

        measured: dict[str, tuple[Sequence[str], _Reader]] = {
            "lin_vel_error ang_vel_error": (("lin_vel_error", "ang_vel_error"), self._tracking),
            "power torque_rms": (("power", "torque_square"), self._effort),
            "cost_of_transport": (("weighed_speed", "speed"), self._travel),
            "torque_saturation": (("torque_saturation",), self._saturation),
            "joint_limit_violation": (("joint_limit_violation",), self._limit_violation),
            "action_rate": (("action_change", "is_later"), self._action_change),
            "foot_slip": (("slip", "contacts"), self._slip),
        }
        for names, (signals, reader) in measured.items():
            reason = self._try(dict.fromkeys(signals, "mean"), reader)
            for name in (name for name in names.split() if name not in taken):
                (self.absent if reason else self.units)[name] = reason or _UNITS[name]
        if "torque_rms" in self.units:
            self.units["torque_rms"] = robot.torque_unit()
        self._add_reward_terms()
        self._add_factors()

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        self._previous, self._actions, self._is_first = self._actions, actions, is_first
        return [signal for reader in self._readers for signal in reader()]

    def columns(self, totals: Columns) -> Columns:
        derived: dict[str, Callable[[], Any]] = {
            "cost_of_transport": lambda: np.where(
                totals["speed"] < SLOWEST_TRAVEL, np.nan, totals["power"] / (GRAVITY * totals["weighed_speed"])
            ),
            "torque_rms": lambda: np.sqrt(totals["torque_square"]),
            "action_rate": lambda: totals["action_change"] / totals["is_later"],
            "foot_slip": lambda: totals["slip"] / totals["contacts"],
        }
        columns = {METRIC + name: derived[name]() if name in derived else totals[name] for name in self.units}
        columns |= {name: totals[name] for name in self.signals if name.startswith((METRIC, FACTOR))}
        for index, name in enumerate(self._terrain_types):
            columns[f"{GROUP}terrain_type/{name}"] = totals["terrain_type"] == index
        return columns

    def start(self) -> None:
        self._fixed = {name: read() for name, read in self._on_start.items()}

    def reset(self, done: Tensor) -> None:
        if self._has_later_episodes:
            self.start()

    def _try(self, signals: dict[str, str], reader: _Reader) -> str | None:
        """Measure these signals from now on if the robot has what they need, or else say why not."""
        try:
            reader()
        except Unavailable as reason:
            return str(reason)
        self.signals |= signals
        self._readers.append(reader)
        return None

    def _at_start(self, name: str, read: Callable[[], Tensor]) -> Tensor:
        """Something that only a reset changes, and that may be slow to read."""
        if name not in self._on_start:
            self._fixed[name] = read()
            self._on_start[name] = read
        return self._fixed[name]

    def _add_reward_terms(self) -> None:
        try:
            names = list(self._robot.reward_sums())
        except Unavailable as reason:
            self.absent["reward_terms"] = str(reason)
        else:
            signals = {METRIC + REWARD + name: "last" for name in names}
            self._try(signals, lambda: [self._robot.reward_sums()[name] for name in names])

    def _add_factors(self) -> None:
        robot = self._robot
        # The first command alone: a mean over the episode would depend on how long the policy lasted.
        self._try({f"{FACTOR}commanded_speed": "first"}, lambda: [robot.velocity_command()[:, :2].norm(dim=1)])
        self._try({f"{FACTOR}friction": "first"}, lambda: [self._at_start("friction", robot.friction)])
        self._try({f"{FACTOR}mass": "first"}, lambda: [self._at_start("mass", robot.mass)])
        with suppress(Unavailable):
            self._terrain_types = robot.terrain().type_names
            self._try({f"{FACTOR}terrain_level": "first", "terrain_type": "first"}, self._terrain)

    def _terrain(self) -> Sequence[Tensor]:
        terrain = self._robot.terrain
        return self._at_start("level", lambda: terrain().levels), self._at_start("type", lambda: terrain().types)

    def _tracking(self) -> Sequence[Tensor]:
        error = self._robot.velocity_command() - self._robot.base_velocity()
        return error[:, :2].norm(dim=1), error[:, 2].abs()

    def _effort(self) -> Sequence[Tensor]:
        torque = self._robot.joint_torque()
        return (torque * self._robot.joint_velocity()).abs().sum(dim=1), torque.square().mean(dim=1)

    def _travel(self) -> Sequence[Tensor]:
        speed = self._robot.ground_velocity().norm(dim=1)
        if "power" not in self.signals:
            raise Unavailable("the power is not known")
        return speed * self._at_start("mass", self._robot.mass), speed

    def _saturation(self) -> Sequence[Tensor]:
        limits = self._at_start("torque_limits", lambda: SATURATED * self._robot.torque_limits())
        if "torque_saturation" not in self.signals and _all_infinite(limits):
            raise Unavailable("no joint has a torque limit")
        return [(self._robot.joint_torque().abs() > limits).any(dim=1)]

    def _limit_violation(self) -> Sequence[Tensor]:
        limits, position = self._at_start("joint_limits", self._robot.joint_limits), self._robot.joint_position()
        if "joint_limit_violation" not in self.signals and _all_infinite(limits):
            raise Unavailable("no actuated joint has limits")
        return [((position < limits[..., 0]) | (position > limits[..., 1])).any(dim=1)]

    def _action_change(self) -> Sequence[Tensor]:
        if self._env.action_space.discrete:
            raise Unavailable("the task's actions are discrete")
        return (self._actions - self._previous).abs().mean(dim=1).masked_fill(self._is_first, 0), ~self._is_first

    def _slip(self) -> Sequence[Tensor]:
        velocity, touching = self._robot.feet()
        return (velocity.norm(dim=2) * touching).sum(dim=1), touching.sum(dim=1)


def _all_infinite(limits: Tensor) -> bool:
    return not limits.is_meta and bool(limits.isinf().all())
