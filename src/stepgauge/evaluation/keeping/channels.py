"""What one frame of a kept episode holds: the robot's signals, the user's metrics, the policy's inputs and the pose."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.agents.policy import LoadedPolicy
from stepgauge.evaluation.metrics.custom import CustomMetrics
from stepgauge.evaluation.metrics.robot import SATURATED
from stepgauge.protocols import Env, Observations, Simulator
from stepgauge.results.commands import AXES
from stepgauge.results.episodes import COMMAND
from stepgauge.results.kept import CONTACT, POSITION, SATURATION, SLIP, SPEED, Floats, KeptLayout
from stepgauge.sims.abilities import TellsConditions
from stepgauge.sims.input_names import input_names
from stepgauge.sims.poses import FREE_BODY, Poses
from stepgauge.sims.registry import extension
from stepgauge.sims.robot import Robot, Unavailable

MOST_INPUTS = 64
MOST_POSE_NUMBERS = 512
_VELOCITY_UNITS = ("m/s", "m/s", "rad/s")
_OF_THE_BASE = {"base/height": "m", "base/pitch": "rad", "base/roll": "rad"}
_JOINT_INPUT = re.compile(r"joint_(?:pos|torque|effort)\w*\[(.*)\]")


class Channels:
    """The C columns of a frame: first those that `read` gives after a step, and then those of `inputs`.

    Args:
        simulator, env, robot: Where the policy plays. The env must have been reset.
        custom: The user's metrics, which are measured before each `read`.
        policy, observations: What tells which inputs the policy has.

    Attributes:
        layout: The columns as `split` gives them.
        measured, width: How many columns `read` gives, and C.
        motion: Gives the (N, ...) velocity that a push changes. None if the robot tells none.
        command: Gives the (N, 3) velocity command. None if the task has none.
    """

    def __init__(
        self,
        simulator: Simulator,
        env: Env,
        robot: Robot,
        custom: CustomMetrics,
        policy: LoadedPolicy,
        observations: Observations,
    ) -> None:
        self._env, self._robot, self._policy = env, robot, policy
        self._units: dict[str, str] = {}
        self._absent: dict[str, str] = {}
        self._readers: list[Callable[[], Sequence[Tensor]]] = []
        self._joints = self._add_robot()
        self._units |= dict.fromkeys(custom.signals, "")
        self._readers.append(lambda: custom.latest)
        self._poses = self._open_poses(simulator)
        poses = list(self._poses.names) if self._poses else []
        self._pose_columns = slice(len(self._units), len(self._units) + len(poses))
        self.measured = self._pose_columns.stop
        base = self._poses.base if self._poses else None
        self._base = [poses.index(f"{base}/{part}") for part in FREE_BODY[2:]] if base else []
        self._inputs: dict[str, Tensor] = {}
        if not (self._base and self._joints):  # A walking robot's inputs would only repeat its signals.
            self._add_inputs(simulator, observations)
        self.width = len(self._units) + len(poses)

        self._limits: NDArray[np.float32] | None = None
        with suppress(Unavailable):
            limits = robot.torque_limits().float().expand(env.num_envs, len(self._joints)).cpu().numpy()
            self._limits = limits if np.isfinite(limits).any() else None
        derived = dict(_OF_THE_BASE) if self._base else {}
        if self._limits is not None:
            derived |= {SATURATION + joint: "of steps" for joint in self._joints}

        self.motion = self._first_offered("push", robot.ground_velocity, robot.joint_velocity)
        self.command = self._first_offered("command_change", robot.velocity_command)
        events = [name for name, read in (("push", self.motion), ("command_change", self.command)) if read]
        ranges = dict(env.condition_ranges()) if isinstance(env, TellsConditions) else {}
        with suppress(Unavailable):
            ranges |= {COMMAND + axis: ends for axis, ends in zip(AXES, robot.command_ranges(), strict=True)}
            ranges[SPEED] = 0, math.hypot(*(max(map(abs, ends)) for ends in robot.command_ranges()[:2]))
        ranges = {name: (float(low), float(high)) for name, (low, high) in ranges.items()}
        self.layout = KeptLayout(self._units | derived, poses, events, ranges, self._absent)

    def read(self) -> list[Tensor]:
        """(N, ...) tensors that have the `measured` columns together."""
        parts = [part for reader in self._readers for part in reader()]
        if self._poses:
            parts += [torch.as_tensor(part, device=self._env.device) for part in self._poses.read()]
        return [part if part.ndim == 2 else part.reshape(self._env.num_envs, -1) for part in parts]

    def inputs(self, observations: Observations) -> list[Tensor]:
        """The same for the other columns."""
        groups = self._policy.origin.select(observations) if self._inputs else {}
        return [groups[group][:, columns] for group, columns in self._inputs.items()]

    def split(self, frames: Floats, env: int) -> tuple[Floats, Floats]:
        """One env's (T, C) frames as its signals and its poses."""
        poses = frames[:, self._pose_columns]
        signals = [np.delete(frames, self._pose_columns, axis=1)]
        if self._base:
            height, w, x, y, z = poses[:, self._base].T
            pitch = np.arcsin(np.clip(2 * (w * y - x * z), -1, 1))
            roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
            signals.append(np.column_stack([height, pitch, roll]))
        if self._limits is not None:
            signals.append(np.abs(frames[:, : len(self._joints)]) > SATURATED * self._limits[env])
        return np.concatenate(signals, axis=1, dtype=np.float32), poses

    def _add_robot(self) -> Sequence[str]:
        """Returns the joints' names. Their torques are the first columns."""
        robot = self._robot
        joints: Sequence[str]
        try:
            joints = tuple(robot.joint_names())
            units = {f"torque/{joint}": robot.torque_unit() for joint in joints}
            units |= {POSITION + joint: "rad" if robot.torque_unit() == "N m" else "" for joint in joints}
            self._add(units, lambda: [robot.joint_torque(), robot.joint_position()])
        except Unavailable as reason:
            joints, self._absent["joints"] = (), str(reason)
        try:
            feet = tuple(robot.foot_names())
            units = {SLIP + foot: "m/s" for foot in feet} | {CONTACT + foot: "of steps" for foot in feet}
            self._add(units, self._feet)
        except Unavailable as reason:
            self._absent["feet"] = str(reason)
        for prefix, read in (("base/", robot.base_velocity), (COMMAND, robot.velocity_command)):
            with suppress(Unavailable):
                units = {prefix + axis: unit for axis, unit in zip(AXES, _VELOCITY_UNITS, strict=True)}
                self._add(units, lambda read=read: [read()])  # type: ignore[misc]
        return joints

    def _add(self, units: Mapping[str, str], reader: Callable[[], Sequence[Tensor]]) -> None:
        reader()
        self._units |= units
        self._readers.append(reader)

    def _feet(self) -> list[Tensor]:
        velocity, touching = self._robot.feet()
        return [velocity.norm(dim=2) * touching, touching]

    def _open_poses(self, simulator: Simulator) -> Poses | None:
        try:
            poses = poses_of(simulator, self._env)
            if len(poses.names) > MOST_POSE_NUMBERS:
                raise Unavailable(f"the scene's pose has more than {MOST_POSE_NUMBERS} numbers")
        except Unavailable as reason:
            self._absent["poses"] = str(reason)
            return None
        return poses

    def _add_inputs(self, simulator: Simulator, observations: Observations) -> None:
        """The newest frame of each input that is no picture, and that no signal of the joints repeats."""
        room = MOST_INPUTS
        for group, values in self._policy.origin.select(observations).items():
            if values.ndim != 2:
                continue
            columns = []
            for column, name in enumerate(input_names(simulator, self._env, group, values.shape[1])):
                joint = _JOINT_INPUT.fullmatch(name)
                is_repeat = self._joints and joint and (joint[1] in self._joints or joint[1].isdigit())
                if room and not is_repeat and " at t-" not in name and f"input/{name}" not in self._units:
                    self._units[f"input/{name}"] = ""
                    columns.append(column)
                    room -= 1
            if columns:
                self._inputs[group] = torch.tensor(columns, device=self._env.device)

    def _first_offered(self, event: str, *readers: Callable[[], Tensor]) -> Callable[[], Tensor] | None:
        for read in readers:
            try:
                read()
            except Unavailable as reason:
                why = str(reason)
            else:
                return read
        self._absent[event] = why
        return None


def poses_of(simulator: Simulator, env: Env) -> Poses:
    """Raises `Unavailable` if the simulator cannot tell them."""
    if (open_poses := extension(simulator, "poses")) is None:
        raise Unavailable("its simulator does not tell the scene's pose")
    poses: Poses = open_poses(env)
    return poses
