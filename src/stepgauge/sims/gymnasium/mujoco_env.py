"""The joints, actuators and model of a Gymnasium `MujocoEnv`."""

from __future__ import annotations

from pathlib import Path

import mujoco
import numpy as np

from stepgauge.deploy.manifest import ModelEntry
from stepgauge.deploy.pipeline import Floats
from stepgauge.protocols import Env
from stepgauge.sims.mujoco_handover import MujocoHandover


class MujocoEnvHandover(MujocoHandover):
    def __init__(self, env: Env) -> None:
        self._envs = [one.unwrapped for one in env.raw.envs]
        super().__init__(env, self._envs[0].model)

    def write_model(self, folder: Path) -> ModelEntry | None:
        if self.model.nmesh or self.model.nhfield:  # They lie in files that the env does not list.
            return None
        spec = mujoco.MjSpec.from_file(self._envs[0].fullpath)
        spec.compile()
        folder.mkdir()
        (folder / "scene.xml").write_text(spec.to_xml(), "utf-8")
        return {"file": "scene.xml", "prefix": ""}

    def _field(self, name: str) -> Floats:
        return np.array([getattr(one.data, name) for one in self._envs])
