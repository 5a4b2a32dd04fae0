"""The settings of the plain MuJoCo task. Each is an override."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.deploy.manifest import AXES, Manifest
from stepgauge.sims.builtin.config import MAX_ENVS, Scene, check_types, require_between

PD_LAWS = ("implicit", "explicit")
_OF_THE_CONTROLLER = (
    "control_dt joint_names default_joint_pos action_scale action_offset stiffness damping action_clip target_clip "
    "action_smoothing actions observations robot"
)

ByName = float | dict[str, float] | None
"""One value for all, values by name, or None for those of the model's file."""


@dataclass
class Physics:
    """`dt` is the timestep in seconds. 0 `threads` is every CPU that may be used, and no count changes a score."""

    dt: float = 0.002
    pd: str = "implicit"
    threads: int = 0


@dataclass
class Commands:
    """The ranges that velocity commands are drawn from, in m/s and rad/s. A controller may state its own."""

    lin_vel_x: tuple[float, float] = (-1.0, 1.0)
    lin_vel_y: tuple[float, float] = (-0.5, 0.5)
    ang_vel_z: tuple[float, float] = (-0.5, 0.5)
    resampling_time_s: float = 5.0

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [self.lin_vel_x, self.lin_vel_y, self.ang_vel_z]


@dataclass
class Start:
    """Each is drawn between minus and plus its value, in radians and seconds, around the default pose."""

    heading: float = math.pi
    joint_position: float = 0.02
    joint_velocity: float = 0.1


@dataclass
class Terminations:
    """The rules for a failure. None switches one off.

    Attributes:
        tilted: The largest angle of the base from upright, in radians.
        collapsed: The least height of the centre of mass over the lowest foot, as a fraction of that at the start.
        joint_pos: The range that each joint has to stay in.
    """

    tilted: float | None = 1.0
    collapsed: float | None = 0.5
    joint_pos: dict[str, list[float] | None] = field(default_factory=dict)


@dataclass
class ModelChanges:
    """Changes to the model's file.

    Attributes:
        joint_names: The model's name for each joint that the controller calls otherwise.
        flipped: The joints whose axis is turned round.
        armature, torque_limit: By joint.
        mass: Of the whole robot, or by body. Inertias change in proportion.
        friction: The coefficient of every contact.
        flat_ground: Whether a floor takes the place of the scene's terrain.
    """

    joint_names: dict[str, str] = field(default_factory=dict)
    flipped: list[str] = field(default_factory=list)
    armature: ByName = None
    torque_limit: ByName = None
    mass: ByName = None
    friction: float | None = None
    flat_ground: bool = False


@dataclass
class MujocoConfig:
    """`robot` is the model's file, and `controller` is what playing needs of a manifest, as plain data."""

    robot: str | None = None
    controller: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    episode_length_s: float = 10.0
    scene: Scene = field(default_factory=Scene)
    physics: Physics = field(default_factory=Physics)
    commands: Commands = field(default_factory=Commands)
    start: Start = field(default_factory=Start)
    terminations: Terminations = field(default_factory=Terminations)
    model: ModelChanges = field(default_factory=ModelChanges)

    def check(self, joints: Collection[str]) -> None:
        """Refuse values that no simulation could run with, given the names of the controller's joints."""
        usual = MujocoConfig()
        for name in ("seed", "episode_length_s", "scene", "physics", "commands", "start"):
            check_types(vars(self)[name], vars(usual)[name], f"env.{name}")
        for name in ("terminations", "model", "controller"):
            if type(vars(self)[name]) is not type(vars(usual)[name]):
                raise InputError(f"env.{name} is a whole section.", "Set one value inside it.")
        require_between("scene.num_envs", self.scene.num_envs, 1, MAX_ENVS)
        require_between("episode_length_s", self.episode_length_s, 0.01, 1e4)
        require_between("physics.dt", self.physics.dt, 1e-5, 1)
        require_between("physics.threads", self.physics.threads, 0, 1024)
        require_between("commands.resampling_time_s", self.commands.resampling_time_s, 0.01, 1e6)
        if self.physics.pd not in PD_LAWS:
            raise InputError(f"env.physics.pd cannot be {self.physics.pd!r}.", "Give it implicit or explicit.")
        for name, bounds in zip(AXES, self.commands.ranges, strict=True):
            _require_range(f"commands.{name}", bounds)
        rules, changes = self.terminations, self.model
        _require_names("terminations.joint_pos", rules.joint_pos, dict, joints)
        _require_names("model.joint_names", changes.joint_names, dict, joints)
        _require_names("model.flipped", changes.flipped, list, joints)
        for name, allowed in rules.joint_pos.items():
            if allowed is not None:
                _require_range(f"terminations.joint_pos.{name}", allowed)
        _require_number("terminations.tilted", rules.tilted, 0.01, math.pi)
        _require_number("terminations.collapsed", rules.collapsed, 0, 0.99)
        _require_number("model.friction", changes.friction, 0.01, 10)
        for name, lowest in (("armature", 0), ("torque_limit", 1e-6), ("mass", 1e-9)):
            values = vars(changes)[name]
            if isinstance(values, dict) and name != "mass":
                _require_names(f"model.{name}", values, dict, joints)
            for value in values.values() if isinstance(values, dict) else [values]:
                _require_number(f"model.{name}", value, lowest, 1e9)


def controller_settings(manifest: Manifest) -> dict[str, Any]:
    """The part of a manifest that says how a policy is run, with every key of every term, for overrides to set."""
    settings = asdict(manifest)
    return {key: settings[key] for key in _OF_THE_CONTROLLER.split()}


def _require_number(key: str, value: object, low: float, high: float) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise InputError(f"env.{key} cannot be {value!r}.", "Give it a number, or null.")
    require_between(key, value, low, high)


def _require_range(key: str, bounds: object) -> None:
    is_pair = isinstance(bounds, (list, tuple)) and [type(end) in (int, float) for end in bounds] == [True, True]
    if not (isinstance(bounds, (list, tuple)) and is_pair and bounds[0] <= bounds[1]):
        raise InputError(f"env.{key} cannot be {bounds!r}.", "Give its lower and upper end, such as [-0.5,0.5].")


def _require_names(key: str, named: object, kind: type, joints: Collection[str]) -> None:
    if not (isinstance(named, kind) and isinstance(named, (Mapping, list))):
        raise InputError(f"env.{key} cannot be {named!r}.", f"Give it a {kind.__name__} with the names of joints.")
    for name in named:
        if not isinstance(name, str) or name not in joints:
            listing = f"The controller's joints are {', '.join(joints)}."
            raise InputError(f"env.{key} names no joint {name!r}.", did_you_mean(str(name), joints, listing))
