"""Gauge-Ant: a four-legged walker that earns by running along x."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepgauge.protocols import Array
from stepgauge.sims.builtin.arrays import Flags, Floats, Ids
from stepgauge.sims.builtin.config import EnvConfig, Observation, Reward, Sim, Termination, observed
from stepgauge.sims.builtin.env import BuiltinEnv
from stepgauge.sims.learner import ppo_config


@dataclass
class AntStart:
    """Each is drawn between minus and plus its value, in radians and seconds."""

    joint_position: float = 0.15
    joint_velocity: float = 0.5


@dataclass(kw_only=True)
class AntConfig(EnvConfig):
    decimation: int = 4
    episode_length_s: float = 12.0
    sim: Sim = field(default_factory=lambda: Sim(dt=0.01))
    observations: dict[str, dict[str, Observation | None]] = field(
        default_factory=lambda: {
            "policy": observed(
                "height", "orientation", "linear_velocity", "angular_velocity", "joint_position", "joint_velocity"
            )
        }
    )
    rewards: dict[str, Reward | None] = field(
        default_factory=lambda: {
            "forward_speed": Reward(1.0),
            "alive": Reward(0.5),
            "sideways_speed": Reward(-0.1),
            "effort": Reward(-0.05),
        }
    )
    terminations: dict[str, Termination | None] = field(
        default_factory=lambda: {"flipped": Termination(1.2), "collapsed": Termination(0.2)}
    )
    start: AntStart = field(default_factory=AntStart)


class Ant(BuiltinEnv[AntConfig]):
    """The actions are the torques of four hips and four knees.

    No ending counts as success, since an ant that stands still reaches the time limit too.
    """

    config_type = AntConfig
    model_file = "ant.xml"
    successes = ()
    followed_body = base_body = "torso"
    foot_bodies = ("front_left_shin", "rear_left_shin", "rear_right_shin", "front_right_shin")

    @staticmethod
    def agent_config() -> dict[str, Any]:
        return ppo_config(
            "gauge_ant", max_iterations=100, save_interval=10, num_steps_per_env=24, hidden_dims=[64, 64], init_std=0.7
        )

    def _start(self, ids: Ids) -> None:
        angle, speed = self.config.start.joint_position, self.config.start.joint_velocity
        self.qpos[ids, 7:] += self.draws.uniform(ids, -angle, angle, self.model.nu)
        self.qvel[ids, 6:] = self.draws.uniform(ids, -speed, speed, self.model.nu)

    def _termination_terms(self) -> Mapping[str, Flags]:
        uprightness = 1 - 2 * (self.qpos[:, 4] ** 2 + self.qpos[:, 5] ** 2)
        return {
            "flipped": np.arccos(np.clip(uprightness, -1, 1)) > self.limits["flipped"],
            "collapsed": self.qpos[:, 2] < self.limits["collapsed"],
        }

    def _reward_terms(self) -> Mapping[str, Array]:
        return {
            "forward_speed": self.step_dt * self.qvel[:, 0],
            "alive": self.step_dt,
            "sideways_speed": self.step_dt * np.abs(self.qvel[:, 1]),
            "effort": self.step_dt * np.square(self.actions).sum(axis=1),
        }

    def _observation_terms(self) -> Mapping[str, Array]:
        return {
            "height": self.qpos[:, 2:3],
            "orientation": self.qpos[:, 3:7],
            "linear_velocity": self.qvel[:, :3],
            "angular_velocity": self.qvel[:, 3:6],
            "joint_position": self.qpos[:, 7:],
            "joint_velocity": self.qvel[:, 6:],
        }

    def _episode_metrics(self, ids: Ids) -> Mapping[str, Floats]:
        return {"distance_m": self.qpos[ids, 0]}
