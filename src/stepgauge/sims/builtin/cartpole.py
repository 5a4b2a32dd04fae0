"""Gauge-Cartpole: keep a pole upright on a cart until the time limit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from stepgauge.protocols import Array
from stepgauge.sims.builtin.arrays import Flags, Ids
from stepgauge.sims.builtin.config import EnvConfig, Observation, Reward, Sim, Termination, observed
from stepgauge.sims.builtin.env import BuiltinEnv
from stepgauge.sims.learner import ppo_config


@dataclass
class CartpoleStart:
    """Each is drawn between minus and plus its value, in metres, radians and seconds."""

    cart_position: float = 1.0
    pole_angle: float = 0.3
    cart_velocity: float = 0.5
    pole_velocity: float = 0.5


@dataclass(kw_only=True)
class CartpoleConfig(EnvConfig):
    decimation: int = 2
    episode_length_s: float = 5.0
    sim: Sim = field(default_factory=lambda: Sim(dt=0.01))
    observations: dict[str, dict[str, Observation | None]] = field(
        default_factory=lambda: {"policy": observed("cart_position", "pole_angle", "cart_velocity", "pole_velocity")}
    )
    rewards: dict[str, Reward | None] = field(
        default_factory=lambda: {
            "alive": Reward(1.0),
            "pole_angle": Reward(-1.0),
            "cart_position": Reward(-0.05),
            "cart_velocity": Reward(-0.02),
        }
    )
    terminations: dict[str, Termination | None] = field(
        default_factory=lambda: {"pole_fell": Termination(0.8), "cart_out_of_bounds": Termination(2.4)}
    )
    start: CartpoleStart = field(default_factory=CartpoleStart)


CartpoleConfigT = TypeVar("CartpoleConfigT", bound=CartpoleConfig)


class CartpoleBase(BuiltinEnv[CartpoleConfigT]):
    """The cartpole's rules, whether a policy sees its state or its picture."""

    model_file = "cartpole.xml"
    base_body = "cart"

    def _start(self, ids: Ids) -> None:
        start = self.config.start
        spread = np.array([start.cart_position, start.pole_angle, start.cart_velocity, start.pole_velocity])
        self.qpos[ids], self.qvel[ids] = np.hsplit(self.draws.uniform(ids, -spread, spread, 4), 2)

    def _termination_terms(self) -> Mapping[str, Flags]:
        cart, pole = np.abs(self.qpos.T)
        return {
            "pole_fell": pole > self.limits["pole_fell"],
            "cart_out_of_bounds": cart > self.limits["cart_out_of_bounds"],
        }

    def _reward_terms(self) -> Mapping[str, Array]:
        cart, pole = self.qpos.T
        return {
            "alive": self.step_dt,
            "pole_angle": self.step_dt * pole**2,
            "cart_position": self.step_dt * cart**2,
            "cart_velocity": self.step_dt * np.abs(self.qvel[:, 0]),
        }

    def _observation_terms(self) -> Mapping[str, Array]:
        return {
            "cart_position": self.qpos[:, :1],
            "pole_angle": self.qpos[:, 1:],
            "cart_velocity": self.qvel[:, :1],
            "pole_velocity": self.qvel[:, 1:],
        }


class Cartpole(CartpoleBase[CartpoleConfig]):
    """The action is the force on the cart, up to 20 N either way."""

    config_type = CartpoleConfig

    @staticmethod
    def agent_config() -> dict[str, Any]:
        return ppo_config(
            "gauge_cartpole",
            max_iterations=40,
            save_interval=5,
            num_steps_per_env=16,
            hidden_dims=[32, 32],
            obs_normalization=False,
        )
