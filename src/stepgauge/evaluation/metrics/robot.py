"""The robot metrics, those of each joint and foot, the return by reward term, and what each episode met."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.evaluation.metrics.base import Columns
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.protocols import Env
from stepgauge.results.episodes import FACTOR, FOOT, GROUP, JOINT, METRIC, REWARD
from stepgauge.results.sides import side_pairs
from stepgauge.sims.robot import Robot, Unavailable

GRAVITY = 9.81
SATURATED = 0.95
"""The fraction of its torque limit above which a joint counts as saturated."""
SLOWEST_TRAVEL = 0.1
"""In m/s. An episode with a lower mean speed has no cost of transport."""
SHORTEST_SWING_S = 0.04
"""A foot that is off the ground for less has bounced, and has not taken a step."""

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
    "torque_asymmetry": "",
    "stance_asymmetry": "",
}
_Reader = Callable[[], Sequence[Tensor]]
_Floats = NDArray[np.float64]


class RobotMetrics(Perturbation):
    """A `StepMetric` for all that a `Robot` can tell, and the hook that reads what is fixed for an episode.

    As a hook it must come after the perturbations, so that it sees the mass and friction that they set.

    Args:
        env: The env, which must have been reset.
        robot: Its robot.
        taken: Names that the task uses for metrics of its own, which keep them.
        has_later_episodes: Whether an env plays on after its first episode.

    Attributes:
        units: Of each metric of the whole robot that applies.
        absent: Why each of the others does not, and why "joints", "feet" or "physics_steps" are not measured.
    """

    def __init__(self, env: Env, robot: Robot, taken: Collection[str], has_later_episodes: bool) -> None:
        self._env, self._robot, self._taken, self._has_later_episodes = env, robot, taken, has_later_episodes
        self.signals: dict[str, str] = {}
        self.units: dict[str, str] = {}
        self.absent: dict[str, str] = {}
        self._readers: list[_Reader] = []
        self._rows: dict[str, list[str]] = {}
        self._fixed: dict[str, Tensor] = {}
        self._on_start: dict[str, Callable[[], Tensor]] = {}
        self._limited: dict[str, list[bool]] = {}
        self._terrain_types: Sequence[str] = ()
        self._actions = self._previous = torch.zeros(env.num_envs, env.action_space.size, device=env.device)
        self._is_first = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
        self._in_the_air = torch.zeros(env.num_envs, 1, device=env.device)
        self._shortest_swing = math.ceil(round(SHORTEST_SWING_S / (env.step_dt or SHORTEST_SWING_S), 6))
        self._physics_steps: tuple[Tensor, Tensor] | None = None

        self._offer(["lin_vel_error", "ang_vel_error"], _means("lin_vel_error", "ang_vel_error"), self._tracking)
        effort = _means("power", "squares") | {"peak_speeds": "max"}
        no_effort = self._offer(["power", "torque_rms"], effort, self._effort)
        self._offer(["cost_of_transport"], _means("weighed_speed", "speed"), self._travel)
        self._offer(["torque_saturation"], _means("torque_saturation", "saturated"), self._saturation)
        self._offer(["joint_limit_violation"], _means("joint_limit_violation", "outside"), self._limit_violation)
        self._offer(["action_rate"], _means("action_change", "is_later"), self._action_change)
        no_feet = self._offer(["foot_slip"], _means("slips", "contacts", "touchdowns"), self._footfalls)
        if "torque_rms" in self.units:
            self.units["torque_rms"] = robot.torque_unit()
        self._joints = self._name_parts("joints", "torque_asymmetry", robot.joint_names, no_effort)
        self._feet = self._name_parts("feet", "stance_asymmetry", robot.foot_names, no_feet)
        self._keeps_physics_steps = not no_effort and self._can_keep_physics_steps()
        self._add_reward_terms()
        self._add_factors()

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        self._previous, self._actions, self._is_first = self._actions, actions, is_first
        if self._keeps_physics_steps:
            self._physics_steps = self._robot.physics_steps()
        return [signal for reader in self._readers for signal in reader()]

    def columns(self, totals: Columns) -> Columns:
        def rows(signal: str) -> _Floats:
            return np.array([totals[name] for name in self._rows[signal]])

        derived: dict[str, Callable[[], _Floats]] = {
            "cost_of_transport": lambda: np.where(
                totals["speed"] < SLOWEST_TRAVEL, np.nan, totals["power"] / (GRAVITY * totals["weighed_speed"])
            ),
            "torque_rms": lambda: np.sqrt(rows("squares").mean(axis=0)),
            "action_rate": lambda: totals["action_change"] / totals["is_later"],
            "foot_slip": lambda: rows("slips").sum(axis=0) / rows("contacts").sum(axis=0),
            "torque_asymmetry": lambda: _asymmetry(self._joints, np.sqrt(rows("squares"))),
            "stance_asymmetry": lambda: _asymmetry(self._feet, rows("contacts")),
        }
        columns = {METRIC + name: derived[name]() if name in derived else totals[name] for name in self.units}
        columns |= {name: totals[name] for name in self.signals if name.startswith((METRIC, FACTOR))}
        for index, name in enumerate(self._terrain_types):
            columns[f"{GROUP}terrain_type/{name}"] = totals["terrain_type"] == index
        if self._joints:
            figures = {"torque_rms": np.sqrt(rows("squares")), "peak_speed": rows("peak_speeds")}
            for figure, signal in (("torque_saturation", "saturated"), ("limit_violation", "outside")):
                if signal in self._rows:
                    figures[figure] = rows(signal)
            columns |= self._part_columns(JOINT, self._joints, figures)
        if self._feet:
            figures = {"duty_factor": rows("contacts"), "slip": rows("slips") / rows("contacts")}
            if self._env.step_dt:
                figures["step_frequency"] = rows("touchdowns") / self._env.step_dt
            columns |= self._part_columns(FOOT, self._feet, figures)
        return columns

    def start(self) -> None:
        self._read_fixed()
        if self._keeps_physics_steps:
            self._robot.keep_physics_steps(True)

    def reset(self, done: Tensor) -> None:
        if self._has_later_episodes:
            self._read_fixed()

    def stop(self) -> None:
        if self._keeps_physics_steps:
            self._robot.keep_physics_steps(False)

    # Finding out what can be measured.

    def _offer(self, metrics: Sequence[str], signals: Mapping[str, str], reader: _Reader) -> str | None:
        """As `_try`, for the signals that these metrics are made from."""
        reason = self._try(signals, reader)
        for metric in metrics:
            self._declare(metric, reason)
        return reason

    def _declare(self, metric: str, reason: str | None) -> None:
        if metric in self._taken:
            return
        if reason:
            self.absent[metric] = reason
        else:
            self.units[metric] = _UNITS[metric]

    def _try(self, signals: Mapping[str, str], reader: _Reader) -> str | None:
        """Measure these signals from now on if the robot has what they need, or else say why not.

        A signal that has a row for each joint or foot becomes as many signals, whose names `_rows` keeps.
        """
        try:
            samples = reader()
        except Unavailable as reason:
            return str(reason)
        for (name, reduction), sample in zip(signals.items(), samples, strict=True):
            self._rows[name] = [name] if sample.ndim == 1 else [f"{name}/{row}" for row in range(len(sample))]
            self.signals |= dict.fromkeys(self._rows[name], reduction)
        self._readers.append(reader)
        return None

    def _name_parts(
        self, parts: str, asymmetry: str, read_names: Callable[[], Sequence[str]], reason: str | None
    ) -> Sequence[str]:
        """The names of the "joints" or the "feet". Empty if there is a `reason` why they are not measured."""
        names: Sequence[str] = ()
        try:
            names = () if reason else read_names()
        except Unavailable as unnamed:
            reason = str(unnamed)
        if reason:
            self.absent[parts] = reason
        elif not side_pairs(names):
            reason = f"the names of the {parts} do not pair into left and right"
        self._declare(asymmetry, reason)
        return names

    def _can_keep_physics_steps(self) -> bool:
        try:
            self._robot.keep_physics_steps(False)
        except Unavailable as reason:
            self.absent["physics_steps"] = f"{reason}, so torques and speeds are read once in a control step"
            return False
        return True

    def _add_reward_terms(self) -> None:
        try:
            names = list(self._robot.reward_sums())
        except Unavailable as reason:
            self.absent["reward_terms"] = str(reason)
        else:
            signals = {METRIC + REWARD + name: "last" for name in names}
            self._try(signals, lambda: list(map(self._robot.reward_sums().__getitem__, names)))

    def _add_factors(self) -> None:
        robot = self._robot
        # The first command alone: a mean over the episode would depend on how long the policy lasted.
        self._try({f"{FACTOR}commanded_speed": "first"}, lambda: [robot.velocity_command()[:, :2].norm(dim=1)])
        self._try({f"{FACTOR}friction": "first"}, lambda: [self._at_start("friction", robot.friction)])
        self._try({f"{FACTOR}mass": "first"}, lambda: [self._at_start("mass", robot.mass)])
        with suppress(Unavailable):
            self._terrain_types = robot.terrain().type_names
            self._try({f"{FACTOR}terrain_level": "first", "terrain_type": "first"}, self._terrain)

    def _require_limits(self, figure: str, limits: Tensor, reason: str) -> None:
        """Note once which joints have any of these (N, J, ...) limits."""
        if figure in self._limited:
            return
        is_limited = limits.isfinite().transpose(0, 1).flatten(1).any(dim=1)
        self._limited[figure] = [True] * len(is_limited) if limits.is_meta else is_limited.tolist()
        if not any(self._limited[figure]):
            raise Unavailable(reason)

    # Reading the robot.

    def _at_start(self, name: str, read: Callable[[], Tensor]) -> Tensor:
        """Something that only a reset changes, and that may be slow to read."""
        if name not in self._on_start:
            self._fixed[name] = read()
            self._on_start[name] = read
        return self._fixed[name]

    def _read_fixed(self) -> None:
        self._fixed = {name: read() for name, read in self._on_start.items()}

    def _torques(self) -> Tensor:
        """(K, N, J) at each physics step of this control step, or at its last if the others cannot be seen."""
        return self._physics_steps[0] if self._physics_steps else self._robot.joint_torque()[None]

    def _speeds(self) -> Tensor:
        return self._physics_steps[1] if self._physics_steps else self._robot.joint_velocity()[None]

    def _terrain(self) -> Sequence[Tensor]:
        terrain = self._robot.terrain
        return self._at_start("level", lambda: terrain().levels), self._at_start("type", lambda: terrain().types)

    def _tracking(self) -> Sequence[Tensor]:
        error = self._robot.velocity_command() - self._robot.base_velocity()
        return error[:, :2].norm(dim=1), error[:, 2].abs()

    def _effort(self) -> Sequence[Tensor]:
        torque, speed = self._torques(), self._speeds().abs()
        return (torque.abs() * speed).mean(dim=0).sum(dim=1), torque.square().mean(dim=0).T, speed.amax(dim=0).T

    def _travel(self) -> Sequence[Tensor]:
        speed = self._robot.ground_velocity().norm(dim=1)
        if "power" not in self.signals:
            raise Unavailable("the power is not known")
        return speed * self._at_start("mass", self._robot.mass), speed

    def _saturation(self) -> Sequence[Tensor]:
        limits = self._at_start("torque_limits", lambda: SATURATED * self._robot.torque_limits())
        self._require_limits("torque_saturation", limits, "no joint has a torque limit")
        saturated = (self._torques().abs() > limits).double()
        return saturated.amax(dim=2).mean(dim=0), saturated.mean(dim=0).T

    def _limit_violation(self) -> Sequence[Tensor]:
        limits, position = self._at_start("joint_limits", self._robot.joint_limits), self._robot.joint_position()
        self._require_limits("limit_violation", limits, "no actuated joint has limits")
        outside = (position < limits[..., 0]) | (position > limits[..., 1])
        return outside.any(dim=1), outside.T

    def _action_change(self) -> Sequence[Tensor]:
        if self._env.action_space.discrete:
            raise Unavailable("the task's actions are discrete")
        return (self._actions - self._previous).abs().mean(dim=1).masked_fill(self._is_first, 0), ~self._is_first

    def _footfalls(self) -> Sequence[Tensor]:
        """A foot's count of steps in the air begins at its first contact, since a robot starts above the ground."""
        velocity, touching = self._robot.feet()
        in_the_air = torch.where(self._is_first[:, None], -torch.inf, self._in_the_air)
        touchdowns = touching & (in_the_air >= self._shortest_swing)
        self._in_the_air = (in_the_air + 1).masked_fill(touching, 0)
        return (velocity.norm(dim=2) * touching).T, touching.T, touchdowns.T

    def _part_columns(self, kind: str, names: Sequence[str], figures: Mapping[str, _Floats]) -> dict[str, _Floats]:
        """A column for each figure of each joint or foot, from (parts, episodes) arrays."""
        return {
            f"{METRIC}{kind}{name}/{figure}": _shortened(values[index])
            for index, name in enumerate(names)
            for figure, values in figures.items()
            if figure not in self._limited or self._limited[figure][index]
        }


def _means(*signals: str) -> dict[str, str]:
    return dict.fromkeys(signals, "mean")


def _asymmetry(names: Sequence[str], values: _Floats) -> _Floats:
    """From (parts, episodes): the differences within the pairs of left and right, as a fraction of their sums."""
    left, right = (values[list(map(names.index, side))] for side in zip(*side_pairs(names), strict=True))
    asymmetry: _Floats = np.abs(left - right).sum(axis=0) / (left + right).sum(axis=0)
    return asymmetry


def _shortened(values: _Floats) -> _Floats:
    """Rounded to four significant digits. A humanoid has over a hundred such columns, and they are saved as text."""
    scale = 10.0 ** np.clip(3 - np.floor(np.log10(np.abs(values))), 0, 12)
    rounded: _Floats = np.round(values * scale) / scale
    return rounded
