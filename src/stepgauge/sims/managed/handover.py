"""What Isaac Lab's and mjlab's managers say about a policy's observations and actions."""

from __future__ import annotations

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stepgauge.deploy.manifest import AXES, COMMAND, ActionTerm, ObservationTerm, RobotJoints
from stepgauge.deploy.pipeline import ALL_TARGETS, Floats
from stepgauge.protocols import Array, Env
from stepgauge.sims.handover import Drive, DrivenJoint, Handover, finite, nominal, on_host
from stepgauge.sims.managed.curriculum import terrain_of
from stepgauge.sims.managed.robot import ManagedRobot
from stepgauge.sims.managed.terms import mentions, terms_of
from stepgauge.sims.robot import Unavailable

_DRAWS_SETTINGS = re.compile(r"(random\w*_(gains|default)\w*|pd_gains|effort_limits|encoder_bias)")
_BASE_SOURCES = {
    "base_lin_vel": "base_lin_vel",
    "base_ang_vel": "base_ang_vel",
    "projected_gravity": "projected_gravity",
    "base_pos_z": "base_height",
    "root_pos_w": "base_pos",
    "root_quat_w": "base_quat",
    "root_lin_vel_w": "world_lin_vel",
    "root_ang_vel_w": "world_ang_vel",
}
_JOINT_FUNCTIONS = ("joint_pos", "joint_pos_rel", "joint_pos_limit_normalized", "joint_vel", "joint_vel_rel")
_SENSOR_FUNCTIONS = re.compile(r"builtin_sensor|projected_gravity_from_sensor|(imu|pva)_\w+")
_WAYS_TO_SENSE = ("sensors", "sensor_cfg", "sensor_name", "extras", "termination_manager", "reward_manager")
_CONTROLS = {
    "JointPositionAction": "position",
    "JointPositionToLimitsAction": "position",
    "RelativeJointPositionAction": "relative_position",
    "JointVelocityAction": "velocity",
    "JointEffortAction": "effort",
}


def make_nominal(task: Any) -> None:
    """Switch off the events that draw a controller's settings at random."""
    events = getattr(task.raw, "events", None) or {}
    for event in (events if isinstance(events, Mapping) else vars(events)).values():
        if hasattr(event, "mode") and _DRAWS_SETTINGS.fullmatch(_name(event.func)):
            event.mode = "never"  # It stays in the config, since a curriculum may refer to it.


class ManagedJoints(Handover):
    """Only the names of the joints behind each term. Unlike a whole handover, it leaves the env as it is."""

    def __init__(self, env: Env, robot: ManagedRobot) -> None:
        super().__init__(env)
        self._asset: Any = None
        with suppress(Unavailable):
            self._asset = robot.articulation

    def robot(self) -> RobotJoints:
        return RobotJoints([] if self._asset is None else list(self._asset.joint_names))

    def observations(self, group: str) -> list[ObservationTerm]:
        manager: Any = getattr(self.env.raw, "observation_manager", None)
        if self._asset is None or group not in getattr(manager, "active_terms", ()):
            return []
        terms = []
        for name, config in zip(manager.active_terms[group], manager._group_obs_term_cfgs[group], strict=True):
            entity = config.params.get("asset_cfg")
            if _name(config.func) in _JOINT_FUNCTIONS and (
                not entity or self.env.raw.scene[entity.name] is self._asset
            ):
                joints = [self._asset.joint_names[index] for index in _joint_ids(self._asset, entity)]
                terms.append(ObservationTerm(name, len(joints), group=group, joints=joints))
        return terms

    def actions(self) -> list[Drive]:
        drives: list[Drive] = []
        for name, action in terms_of(self.env.raw, "action").items():
            joints = _joint_names(action) if _control(action) else []
            drives.append((ActionTerm(name, action.action_dim), [DrivenJoint(joint, 1.0) for joint in joints]))
        return drives


class ManagedHandover(Handover, ABC):
    """A direct task has no managers, so it gives only its robot's state and targets, and its velocity command.

    Attributes:
        asset: The robot's articulation. None if the task has none, or several.
    """

    quaternion_order = "wxyz"

    def __init__(self, env: Env, robot: ManagedRobot) -> None:
        super().__init__(env)
        self.raw, self.physics_dt = env.raw, env.raw.physics_dt
        self.asset: Any = None
        with suppress(Unavailable):
            self.asset = robot.articulation
        self._manager: Any = getattr(self.raw, "observation_manager", None)
        self._actions, self._commands = terms_of(self.raw, "action"), terms_of(self.raw, "command")
        self._robot, self.is_ground_level = robot, terrain_of(self.raw) is None
        self._readings: dict[str, Callable[[], Array]] = {
            self._command_column(name): partial(getattr, term, "command")
            for name, term in self._commands.items()
            if _name(term) != "NullCommand"
        }
        self._holds_velocity = False
        with suppress(Unavailable):
            robot.velocity_command()
            self._readings.setdefault(COMMAND, robot.velocity_command)
            self._holds_velocity = True
        if self._manager is None:
            self.raw.cfg.observation_noise_model = self.raw.cfg.action_noise_model = None
        for group, configs in getattr(self._manager, "_group_obs_term_cfgs", {}).items():
            getattr(self._manager, "_group_obs_term_delay_buffer", {}).get(group, {}).clear()
            for config in configs:
                config.noise, config.delay_max_lag = None, 0

    def observations(self, group: str) -> list[ObservationTerm]:
        if group not in getattr(self._manager, "active_terms", ()):
            return []
        manager, terms = self._manager, []
        interleaved = getattr(manager, "_group_obs_time_major", {}).get(group, False)
        parts = manager.active_terms[group], manager._group_obs_term_cfgs[group], manager.group_obs_term_dim[group]
        for name, config, shape in zip(*parts, strict=True):
            function = config.func if hasattr(config.func, "__name__") else type(config.func)
            term = ObservationTerm(name, int(math.prod(shape)), group=group, history=max(1, config.history_length))
            term = replace(
                term,
                interleaved=interleaved,
                clip=finite(config.clip) if config.clip else None,
                scale=None if config.scale is None else np.resize(on_host(config.scale), term.width).tolist(),
                function=f"{function.__module__}:{function.__name__}",
            )
            terms.append(term if getattr(config, "modifiers", None) else self._described(term, config))
        return terms

    def actions(self) -> list[Drive]:
        return [self._drive(name, term) for name, term in self._actions.items()] or super().actions()

    def commands(self) -> dict[str, dict[str, list[float]]]:
        found = {}
        for name, term in self._commands.items():
            ranges = getattr(getattr(term.cfg, "ranges", None), "__dict__", {})
            spans = {key: list(map(float, span)) for key, span in ranges.items() if isinstance(span, (tuple, list))}
            found[self._command_column(name)] = spans
        if self._holds_velocity and not found:
            with suppress(Unavailable):
                found[COMMAND] = dict(zip(AXES, map(list, self._robot.command_ranges()), strict=True))
        return {column: spans for column, spans in found.items() if column in self._readings}

    def state(self) -> Mapping[str, Array]:
        readings = {column: read() for column, read in self._readings.items()}
        if self.asset is None:
            return readings
        joints = {"joint_pos": self.asset.data.joint_pos, "joint_vel": self.asset.data.joint_vel}
        return {**joints, **self._base_state(), **readings}

    def targets(self, term: ActionTerm) -> Array:
        action = self._actions[term.name]
        if term.control == "relative_position":  # The joint's position is added anew in every physics step.
            return action._processed_actions
        joints = [self.asset.joint_names.index(name) for name in _joint_names(action)]
        return on_host(self._joint_targets(term.control))[:, joints]

    def all_targets(self) -> Mapping[str, Array]:
        return {} if self.asset is None else {control: self._joint_targets(control) for control in ALL_TARGETS}

    def vary_commands(self, velocity: Floats) -> None:
        if self._holds_velocity:
            self._robot.hold_command(self.env.native(velocity))
        for name, term in self._commands.items():
            is_held = self._holds_velocity and self._command_column(name) == COMMAND
            # Drawing a motion anew would reset the robot in the middle of its episode.
            if not is_held and not hasattr(term, "motion") and _name(term) != "NullCommand":
                term.time_left[:] = 0.0

    def may_be_constant(self, term: ObservationTerm) -> bool:
        if self._has_other_bodies():
            return False
        if self._manager is None:
            names = inspect.unwrap(type(self.raw)._get_observations).__code__.co_names
            return not any(re.search("sensor|contact|scan|camera", name) for name in names)
        configs = zip(
            self._manager.active_terms[term.group], self._manager._group_obs_term_cfgs[term.group], strict=True
        )
        return any(
            name == term.name
            and not any(word in config.params or mentions(config.func, word) for word in _WAYS_TO_SENSE)
            for name, config in configs
        )

    @abstractmethod
    def _has_other_bodies(self) -> bool:
        """Whether the scene holds anything that can move, besides the robot."""

    @abstractmethod
    def _base_state(self) -> Mapping[str, Array]:
        """`base_pos`, `base_quat`, `base_lin_vel` and `base_ang_vel`."""

    @abstractmethod
    def _joint_targets(self, control: str) -> Array:
        """(N, all joints): the targets of this kind that the robot's actuators were given."""

    def _held(self) -> list[float | None]:
        """The position target of each joint that no described action drives, where all the envs have the same."""
        driven = {joint.name for _, joints in self.actions() for joint in joints}
        targets = zip(self.asset.joint_names, on_host(self._joint_targets("position")).T, strict=True)
        return [None if name in driven or np.ptp(values) else float(values[0]) for name, values in targets]

    def _on_base(self, term: ObservationTerm, params: Mapping[str, Any]) -> ObservationTerm | None:
        """A sensor's term in terms of the base's state, if the sensor is fixed to the base."""
        return None

    def _described(self, term: ObservationTerm, config: Any) -> ObservationTerm:
        function, params = _name(config.func), config.params
        if function == "last_action":
            names, own = list(self._actions), params.get("action_name")
            before = names[: names.index(own)] if own else []
            first = sum(self._actions[name].action_dim for name in before)
            return replace(term, source="last_action", first_action=first)
        is_command = function == "generated_commands"
        if is_command or _SENSOR_FUNCTIONS.fullmatch(function):
            if not is_command and (mounted := self._on_base(term, params)):
                return mounted
            column = self._command_column(params["command_name"]) if is_command else f"sensor_{term.name}"
            self._readings[column] = partial(config.func, self.raw, **params)
            return replace(term, source="command" if is_command else "sensor", column=column)
        entity = params.get("asset_cfg")
        if self.asset is None or (entity and self.raw.scene[entity.name] is not self.asset):
            return term
        if function in _BASE_SOURCES:
            order = self.quaternion_order if function == "root_quat_w" else None
            positive_w = True if params.get("make_quat_unique") else None
            return replace(term, source=_BASE_SOURCES[function], quaternion_order=order, positive_w=positive_w)
        return self._of_joints(term, function, entity) if function in _JOINT_FUNCTIONS else term

    def _of_joints(self, term: ObservationTerm, function: str, entity: Any) -> ObservationTerm:
        names, data, source = self.asset.joint_names, self.asset.data, function[: len("joint_pos")]
        ids = _joint_ids(self.asset, entity)
        term = replace(term, source=source, joints=[names[index] for index in ids])
        if function.endswith("_rel"):
            defaults = on_host(getattr(data, f"default_{source}"))[:, ids]
            return replace(term, offset=nominal("default pose", defaults, [len(ids)]))
        if function.endswith("_normalized"):
            middle, half = self._joint_ranges(ids)
            return replace(term, offset=middle.tolist(), scale=(np.array(term.scale or 1.0) / half).tolist())
        return term

    def _drive(self, name: str, action: Any) -> Drive:
        term = ActionTerm(name, action.action_dim, function=f"{type(action).__module__}:{type(action).__name__}")
        control = _control(action)
        if control is None or self.asset is None or not any(held is self.asset for held in vars(action).values()):
            return term, []
        names, size = _joint_names(action), [action.action_dim]
        scale = np.array(nominal("action scale", action._scale, size))
        offset = np.array(nominal("action offset", getattr(action, "_offset", 0.0), size))
        clip = np.array(nominal("action clip", getattr(action, "_clip", [-np.inf, np.inf]), [*size, 2]))
        if getattr(action.cfg, "rescale_to_limits", False):
            offset, half = self._joint_ranges([self.asset.joint_names.index(joint) for joint in names])
            scale, clip = scale * half, offset[:, None] + half[:, None] * clip.clip(-1, 1)
        alphas = nominal("action smoothing", getattr(action, "_alpha", 1.0), size)
        joints = [
            DrivenJoint(joint, scale[at], offset[at], target_clip=finite(clip[at]), smoothing=1 - alphas[at])
            for at, joint in enumerate(names)
        ]
        return replace(term, control=control), joints

    def _joint_ranges(self, ids: Any) -> tuple[Any, Any]:
        """The middle of each joint's soft limits, and half their span."""
        soft = on_host(self.asset.data.soft_joint_pos_limits)[:, ids]
        low, high = np.array(nominal("joint limits", soft, [len(ids), 2])).T
        return (low + high) / 2, (high - low) / 2

    def _command_column(self, name: str) -> str:
        velocity = next((own for own, term in self._commands.items() if _is_velocity(term)), None)
        return COMMAND if name == velocity else f"{COMMAND}_{name}"


def _is_velocity(term: Any) -> bool:
    """Whether a command term gives vx, vy and wz. Three numbers could also be a goal's position."""
    speaks_of_it = hasattr(term, "vel_command_b") or hasattr(getattr(term.cfg, "ranges", None), "lin_vel_x")
    return speaks_of_it and tuple(term.command.shape[1:]) == (3,)


def _name(function: Any) -> str:
    """Of a function, a class or its instance, or the "module:name" string that stands for one."""
    if isinstance(function, str):
        return function.rpartition(":")[2]
    return str(getattr(function, "__name__", type(function).__name__))


def _control(action: object) -> str | None:
    """What an action term sets, if it is one of those that have a column for each joint."""
    return next((_CONTROLS[kind.__name__] for kind in type(action).__mro__ if kind.__name__ in _CONTROLS), None)


def _joint_ids(asset: Any, entity: Any) -> Any:
    """The indices of the joints that a term's `asset_cfg` picks. Without one it has them all."""
    picked = entity.joint_ids if entity else slice(None)
    return np.arange(len(asset.joint_names))[picked if isinstance(picked, slice) else on_host(picked).astype(int)]


def _joint_names(action: Any) -> list[str]:
    return list(action._joint_names if hasattr(action, "_joint_names") else action.target_names)
