"""The excavator's episodes: how they start, what a policy sees and earns, and how they end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from stepgauge.protocols import Array
from stepgauge.sims.builtin.arrays import Flags, Floats, Ids
from stepgauge.sims.builtin.env import BuiltinEnv
from stepgauge.sims.builtin.excavator.config import ExcavatorConfig
from stepgauge.sims.builtin.excavator.digging import BUCKET_VOLUME, BUCKET_WIDTH, IN_SOIL, Digging
from stepgauge.sims.builtin.excavator.scenery import dress
from stepgauge.sims.learner import ppo_config

_MOVING = 0.1  # m/s
_STROKE_END = 3.0  # The reach to which rewards and observations lead, whatever `close` asks for.


class Excavator(BuiltinEnv[ExcavatorConfig]):
    """The actions are the speeds of the slew, boom, stick and bucket. A policy never sees the soil's strength."""

    config_type = ExcavatorConfig
    model_file = "excavator.xml"
    successes = ("full", "close")

    @staticmethod
    def agent_config() -> dict[str, Any]:
        return ppo_config(
            "gauge_excavator",
            max_iterations=150,
            save_interval=15,
            num_steps_per_env=24,
            hidden_dims=[64, 64],
            init_std=0.6,
            entropy_coef=0.01,
        )

    def dress(self, model: Any, data: Any, index: int) -> None:
        dig = self.digging
        dress(model, data, dig.bearing[index], dig.ground.heights[index], dig.fill[index])

    def scenery(self) -> Mapping[str, Floats]:
        return {"bearing": self.digging.bearing, "load": self.digging.load}

    def set_scenery(self, index: int, scenery: Mapping[str, float]) -> None:
        """The ground is too large to record, so it is dug again along the edge's recorded path."""
        dig = self.digging
        dig.bearing[index] = scenery["bearing"]
        dig.follow()
        dig.load[index] = scenery["load"]

    def episode_conditions(self) -> Mapping[str, Array]:
        soil = self.digging.soil
        return {"cohesion": soil.cohesion, "friction_angle": soil.friction_angle, "depth_limit": self.depth_limit}

    def condition_ranges(self) -> Mapping[str, tuple[float, float]]:
        usual = ExcavatorConfig()
        soil = usual.soils[usual.soil]
        return {"cohesion": soil.cohesion, "friction_angle": soil.friction_angle, "depth_limit": usual.site.depth_limit}

    def _build(self) -> None:
        self.digging = Digging(self.batch)
        self.command = np.zeros((self.num_envs, 4))
        self.torque = np.zeros((self.num_envs, 4))
        """As a fraction of each drive's limit."""
        self.depth_limit, self._nearest, self._deepest, self._time_in_soil, self._saturated_steps, self._steps = (
            np.zeros((6, self.num_envs))
        )
        self._potentials: dict[str, Floats] = {
            name: np.zeros(self.num_envs) for name in ("approach", "fill", "curl", "lift")
        }
        self._actuator_force = self.batch.bind("actuator_force")

    def _start(self, ids: Ids) -> None:
        dig, start, one = self.digging, self.config.start, self.draws.one
        ranges = self.config.soils[self.config.soil]
        for name in ("cohesion", "friction_angle", "tool_friction_angle", "unit_weight"):
            getattr(dig.soil, name)[ids] = one(ids, *getattr(ranges, name))
        dig.soil.adhesion[ids] = dig.soil.cohesion[ids] * one(ids, *ranges.adhesion_share)
        dig.bearing[ids] = one(ids, *self.config.site.bearing)
        self.depth_limit[ids] = one(ids, *self.config.site.depth_limit)
        slew, entry, height, rake = (one(ids, *span) for span in (start.slew, start.reach, start.height, start.rake))

        reach, depth = entry, np.zeros_like(entry)
        if self.training:  # Random actions seldom reach the later stages of a dig, so some episodes begin there.
            kind = one(ids)
            mid_cut = kind < start.mid_cut
            slew = np.where(kind < start.mid_cut + start.over_site, dig.bearing[ids], slew)
            reach = np.where(mid_cut, one(ids, _STROKE_END - 0.2, entry), entry)
            room = 0.95 * BUCKET_VOLUME / (BUCKET_WIDTH * (entry - reach + 0.05))
            depth = np.minimum(one(ids, 0.25, 0.8) * np.minimum(self.depth_limit[ids], 0.45), room) * mid_cut
            height = np.where(mid_cut, -depth, height)
            rake = np.where(mid_cut, one(ids, 0.2, 0.9), rake)

        self.qpos[ids, 0] = slew
        self.qpos[ids, 1:] = np.clip(dig.arm.angles_for(reach, height, rake).T, *self.model.jnt_range[1:].T)
        dig.load[ids] = dig.ground.start(ids, reach, entry, depth)
        dig.place()
        self._nearest[ids] = np.where(depth > 0, reach, np.inf)
        self._deepest[ids] = depth
        for tally in (self.command, self.torque, self._time_in_soil, self._saturated_steps, self._steps):
            tally[ids] = 0.0
        for name, potential in self._progress().items():
            self._potentials[name][ids] = potential[ids]

    def _control(self, commands: Floats) -> None:
        self._command_change = (1 - self.config.actions.smoothing) * (commands - self.command)
        self.command += self._command_change
        self.ctrl[:] = self.command * self.config.actions.max_speeds

    def _simulate(self) -> None:
        dig = self.digging
        for _ in range(self.config.decimation):
            dig.resist()
            self.batch.step()
            dig.follow()
            if self.after_physics_step:
                self.after_physics_step()
            self._time_in_soil += (dig.depth > 0) * self.config.sim.dt
            np.maximum(self._deepest, -dig.height, out=self._deepest)
            np.minimum(self._nearest, dig.reach, out=self._nearest, where=dig.height < 0)
        np.divide(self._actuator_force, self.model.actuator_forcerange[:, 1], out=self.torque)
        self._saturated_steps += (np.abs(self.torque[:, 1:]) > 0.99).any(axis=1)
        self._steps += 1

    def _termination_terms(self) -> Mapping[str, Flags]:
        dig, limits, goal = self.digging, self.limits, self.config.goal
        speed = np.hypot(dig.outward, dig.upward)
        cutting = (dig.depth > IN_SOIL) & (speed > _MOVING)
        failures = {
            "self_collision": dig.reach < limits["self_collision"],
            "off_site": (dig.height < -IN_SOIL) & (np.abs(dig.slew_error) * dig.reach > limits["off_site"]),
            "depth_limit": self._deepest > self.depth_limit + limits["depth_limit"],
            "base_slip": cutting & (dig.draft > limits["base_slip"]),
            "bucket_velocity": speed > limits["bucket_velocity"],
            "angle_of_attack": cutting & (self._angle_of_attack() < limits["angle_of_attack"]),
        }
        self._failed: Flags = np.logical_or.reduce(list(failures.values()))
        lifted = (dig.height >= goal.lift_height) & ~self._failed
        full = lifted & (dig.fill >= limits["full"])
        close = lifted & ~full & (dig.fill >= goal.close_fill) & (self._nearest <= limits["close"])
        partial = lifted & ~full & ~close & (dig.fill >= limits["partial"])
        self._lifts = {"full": full, "close": close, "partial": partial}
        return {**failures, **self._lifts}

    def _reward_terms(self) -> Mapping[str, Array]:
        before, self._potentials = self._potentials, self._progress()
        return {
            **{name: potential - before[name] for name, potential in self._potentials.items()},
            "time": self.step_dt,
            "command_change": np.square(self._command_change).sum(axis=1),
            "full": self._lifts["full"],
            "close": self._lifts["close"] * self.digging.fill,
            "partial": self._lifts["partial"] * self.digging.fill,
            "failure": self._failed,
        }

    def _progress(self) -> dict[str, Floats]:
        """How far each stage of a dig has come. Rewards are changes in these, so going in circles earns nothing."""
        dig = self.digging
        aside = np.abs(dig.slew_error) * dig.reach
        hover = np.clip(aside - 0.3, 0.0, 0.5)
        stroke_done = _ramp(self._nearest, _STROKE_END + 0.3, _STROKE_END) * _ramp(dig.fill, 0.2, 0.4)
        ready = np.maximum(_ramp(dig.fill, 0.75, 0.95), stroke_done)
        above = np.abs(np.maximum(dig.height, 0.0) - hover) * _ramp(dig.fill, 0.2, 0.0)
        return {
            "approach": -0.5 * aside - above,
            "fill": dig.fill,
            "curl": ready * _ramp(dig.rake, 0.7, -0.3),
            "lift": ready * _ramp(dig.height, -0.4, 0.4),
        }

    def _observation_terms(self) -> Mapping[str, Array]:
        dig = self.digging
        return {
            "joint_position": self.qpos[:, 1:],
            "joint_velocity": self.qvel,
            "joint_torque": self.torque,
            "command": self.command,
            "site_offset": np.column_stack([dig.slew_error, np.clip(dig.slew_error * dig.reach, -1.0, 1.0)]),
            "edge_position": np.column_stack([dig.reach, dig.height]),
            "edge_velocity": np.column_stack([dig.outward, dig.upward]),
            "rake": dig.rake[:, None],
            "angle_of_attack": np.clip(self._angle_of_attack(), -1.0, 1.0)[:, None],
            "fill": dig.fill[:, None],
            "depth_of_cut": dig.depth[:, None],
            "clearance": (dig.height + self.depth_limit)[:, None],
            "stroke_left": np.minimum(self._nearest - _STROKE_END, 1.0)[:, None],
        }

    def _episode_metrics(self, ids: Ids) -> Mapping[str, Floats]:
        return {
            "fill": self.digging.fill[ids],
            "depth_error_m": np.abs(self.depth_limit[ids] - self._deepest[ids]),
            "time_in_soil_s": self._time_in_soil[ids],
            "torque_saturation": self._saturated_steps[ids] / self._steps[ids],
        }

    def _angle_of_attack(self) -> Floats:
        """The rake less the slope of the edge's path. Below zero, the bucket's heel presses on uncut soil."""
        dig = self.digging
        # Subtracting from 0.0 keeps an edge at rest level: the arctangent of two negative zeros is -pi.
        angle: Floats = dig.rake - np.arctan2(0.0 - dig.upward, 0.0 - dig.outward)
        return angle


def _ramp(values: Floats, zero_at: float, one_at: float) -> Floats:
    ramp: Floats = np.clip((values - zero_at) / (one_at - zero_at), 0.0, 1.0)
    return ramp
