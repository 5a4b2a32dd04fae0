"""A built-in task, described to a controller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepgauge.deploy.manifest import UNDESCRIBED, ModelEntry, ObservationTerm
from stepgauge.deploy.pipeline import Floats
from stepgauge.protocols import Env
from stepgauge.sims.builtin.modelfile import model_text
from stepgauge.sims.mujoco_handover import MujocoHandover

_SOURCES = {
    "height": "base_height",
    "orientation": "base_quat",
    "linear_velocity": "world_lin_vel",
    "angular_velocity": "base_ang_vel",
    "joint_position": "joint_pos",
    "joint_velocity": "joint_vel",
    "cart_position": "joint_pos",
    "cart_velocity": "joint_vel",
    "pole_angle": "joint_pos",
    "pole_velocity": "joint_vel",
    "command": "last_target",
}


class BuiltinHandover(MujocoHandover):
    """The excavator's soil is computed outside MuJoCo, so it is not in the model, and its terms are undescribed."""

    def __init__(self, env: Env) -> None:
        super().__init__(env, env.raw.model)
        self._config = env.raw.config
        self._speeds = np.array(getattr(self._config.actions, "max_speeds", [1.0] * self.model.nu))

    def observations(self, group: str) -> list[ObservationTerm]:
        values, terms = self.env.raw._observation_terms(), []
        for name, setting in self._config.observations[group].items():
            if setting:
                size, source = values[name][0].size, _SOURCES.get(name, UNDESCRIBED)
                term = ObservationTerm(
                    name, size, source, group, quaternion_order="wxyz" * (source == "base_quat") or None
                )
                if source.startswith("joint_"):  # But for the cart's, each term reads the last joints of the model.
                    term = replace(term, joints=self.joint_names[:1] if "cart" in name else self.joint_names[-size:])
                scale = setting.scale / self._speeds if source == "last_target" else np.full(size, setting.scale)
                terms.append(replace(term, scale=scale.tolist()) if (scale != 1).any() else term)
        return terms

    def write_model(self, folder: Path) -> ModelEntry | None:
        folder.mkdir()
        (folder / "scene.xml").write_text(model_text(self.env.raw.model_file), "utf-8")
        return {"file": "scene.xml", "prefix": ""}

    def _field(self, name: str) -> Floats:
        values: Floats = getattr(self.env.raw, name)
        return values

    def _action_to_control(self) -> tuple[Floats, Sequence[Sequence[float]], float]:
        actions = self._config.actions
        return actions.scale * self._speeds, [(-1.0, 1.0)] * self.model.nu, getattr(actions, "smoothing", 0.0)
