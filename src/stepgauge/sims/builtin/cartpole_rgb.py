"""Gauge-Cartpole-RGB: the cartpole, seen through a camera."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.protocols import Array
from stepgauge.sims.builtin.canvas import Canvas
from stepgauge.sims.builtin.cartpole import CartpoleBase, CartpoleConfig
from stepgauge.sims.builtin.config import Observation, Scene, observed, require_between
from stepgauge.sims.builtin.modelfile import model_to_draw
from stepgauge.sims.learner import ppo_config

_MAX_PIXELS = 2**27  # Over all envs: 2 GiB for each copy of the images.


@dataclass
class Camera:
    width: int = 64
    height: int = 64
    max_depth: float = 10.0


@dataclass(kw_only=True)
class CartpoleRGBConfig(CartpoleConfig):
    scene: Scene = field(default_factory=lambda: Scene(num_envs=64))
    observations: dict[str, dict[str, Observation | None]] = field(
        default_factory=lambda: {
            "camera": {"rgb": Observation(), "depth": Observation(scale=0.1)},
            "policy": observed("cart_velocity", "pole_velocity"),  # One image shows no motion.
            "critic": observed("cart_position", "pole_angle", "cart_velocity", "pole_velocity"),
        }
    )
    camera: Camera = field(default_factory=Camera)

    def check(self) -> None:
        super().check()
        require_between("camera.width", self.camera.width, 16, 2048)
        require_between("camera.height", self.camera.height, 16, 2048)
        require_between("camera.max_depth", self.camera.max_depth, 0.1, 100)
        if (pixels := self.scene.num_envs * self.camera.width * self.camera.height) > _MAX_PIXELS:
            raise InputError(
                f"That is {pixels:,} pixels a step, and the limit is {_MAX_PIXELS:,}.",
                "Use fewer envs, or a smaller env.camera.width and env.camera.height.",
            )


class CartpoleRGB(CartpoleBase[CartpoleRGBConfig]):
    """Images are (N, channels, height, width), as rsl_rl wants them: colour from 0 to 1, then depth in metres."""

    config_type = CartpoleRGBConfig
    needs_cameras = True
    policy_settings = (*CartpoleBase.policy_settings, "camera")

    @staticmethod
    def agent_config() -> dict[str, Any]:
        config = ppo_config(
            "gauge_cartpole_rgb", max_iterations=300, save_interval=50, num_steps_per_env=32, hidden_dims=[64, 64]
        )
        config["obs_groups"] = {"actor": ["policy", "camera"], "critic": ["critic"]}
        convolutions = {"output_channels": [8, 16], "kernel_size": [6, 3], "stride": [3, 2], "activation": "elu"}
        config["actor"].update(class_name="CNNModel", cnn_cfg=convolutions)
        return config

    def close(self) -> None:
        self._canvas.close()

    def _build(self) -> None:
        camera = self.config.camera
        self._drawn = model_to_draw(self.model_file)
        self._drawn.vis.quality.offsamples = 0  # Multisampling would blend the depths on either side of an edge.
        self._data = mujoco.MjData(self._drawn)
        self._canvas = Canvas(self._drawn, camera.width, camera.height)
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = self._drawn.camera("sensor").id
        self._rgb = np.empty((self.num_envs, 3, camera.height, camera.width), dtype=np.float32)
        self._depth = np.empty((self.num_envs, 1, camera.height, camera.width), dtype=np.float32)

    def _render(self) -> None:
        for qpos, rgb, depth in zip(self.qpos, self._rgb, self._depth, strict=True):
            self._data.qpos[:] = qpos
            mujoco.mj_fwdPosition(self._drawn, self._data)
            rgb[:] = self._canvas.draw(self._data, self._camera, with_depth=True).transpose(2, 0, 1)
            np.minimum(self._canvas.depth(), self.config.camera.max_depth, out=depth[0])
        self._rgb /= 255

    def _observation_terms(self) -> Mapping[str, Array]:
        return {**super()._observation_terms(), "rgb": self._rgb, "depth": self._depth}
