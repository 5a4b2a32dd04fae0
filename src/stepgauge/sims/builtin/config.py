"""The settings that every built-in task shares, under the names that Isaac Lab gives them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from stepgauge.base.errors import InputError

MAX_ENVS = 131_072


@dataclass
class Term:
    """One named observation, reward or termination. Setting it to null leaves it out."""


@dataclass
class Observation(Term):
    scale: float = 1.0


@dataclass
class Reward(Term):
    weight: float


@dataclass
class Termination(Term):
    limit: float


@dataclass
class Sim:
    dt: float
    threads: int = 0
    """0 takes every CPU that the process may use. The count never changes a result."""


@dataclass
class Scene:
    num_envs: int = 1024


@dataclass
class Actions:
    scale: float = 1.0
    """Multiplies an action, after it is clipped to [-1, 1]."""


@dataclass(kw_only=True)
class EnvConfig:
    """A task's settings. Each task subclasses it, to give defaults and to add its own."""

    seed: int = 42
    decimation: int
    episode_length_s: float
    sim: Sim
    scene: Scene = field(default_factory=Scene)
    observations: dict[str, dict[str, Observation | None]]
    actions: Actions = field(default_factory=Actions)
    rewards: dict[str, Reward | None]
    terminations: dict[str, Termination | None]

    def check(self) -> None:
        """Refuse values that no simulation could run with. Their types are already known to be right."""
        require_between("decimation", self.decimation, 1, 1000)
        require_between("sim.dt", self.sim.dt, 1e-6, 1)
        require_between("sim.threads", self.sim.threads, 0, 1024)
        require_between("episode_length_s", self.episode_length_s, self.sim.dt, 1e6)
        require_between("scene.num_envs", self.scene.num_envs, 1, MAX_ENVS)
        for group, terms in self.observations.items():
            if not any(terms.values()):
                raise InputError(f"env.observations.{group} has no term left.", "Keep at least one.")


def observed(*names: str) -> dict[str, Observation | None]:
    """A group of unscaled observations, in the order that a policy gets them."""
    return {name: Observation() for name in names}


def require_between(key: str, value: float, low: float, high: float) -> None:
    """Refuse a setting outside a closed range."""
    if not low <= value <= high:
        raise InputError(f"env.{key} is {value}.", f"Give it a value from {low:g} to {high:g}.")


def check_types(value: Any, default: Any, key: str = "env") -> None:
    """Refuse a changed config that is no longer shaped like the default one."""
    if value is None and isinstance(default, Term):
        return
    if is_dataclass(default) or isinstance(default, Mapping):
        if type(value) is not type(default) or list(_members(value)) != list(_members(default)):
            raise InputError(f"{key} is a whole section.", "Set one value inside it.")
        for name, member in _members(default).items():
            check_types(_members(value)[name], member, f"{key}.{name}")
    elif isinstance(default, tuple):
        if not isinstance(value, tuple) or len(value) != len(default):
            raise InputError(f"{key} is not a list of {len(default)}.", f"The default is {list(default)}.")
        for index, (item, member) in enumerate(zip(value, default, strict=True)):
            check_types(item, member, f"{key}.{index}")
    elif not _is_like(value, default):
        wanted = {int: "a whole number", float: "a finite number", bool: "true or false"}.get(type(default), "a name")
        raise InputError(f"{key} cannot be {value!r}.", f"Give it {wanted}; the default is {default!r}.")


def _is_like(value: Any, default: Any) -> bool:
    if isinstance(default, float):
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is type(default)


def _members(section: Any) -> Mapping[str, Any]:
    return section if isinstance(section, Mapping) else vars(section)
