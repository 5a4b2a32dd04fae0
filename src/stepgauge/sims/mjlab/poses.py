"""The poses of an mjlab task."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from stepgauge.protocols import Array, Env
from stepgauge.sims.managed.terms import do_nothing
from stepgauge.sims.mjlab.robot import MjlabRobot
from stepgauge.sims.mujoco_poses import body_name, qpos_names
from stepgauge.sims.poses import FREE_BODY, Poses
from stepgauge.sims.robot import Unavailable


def open_poses(env: Env) -> Poses:
    return MjlabPoses(env)


class MjlabPoses:
    """MuJoCo's `qpos`, and the mocap bodies, on which mjlab places whatever has a fixed base."""

    def __init__(self, env: Env) -> None:
        self._env, model = env.raw, env.raw.sim.mj_model
        mocaps = [body_name(model, body) for body in np.flatnonzero(model.body_mocapid >= 0).tolist()]
        self._fields = ("qpos", "mocap_pos", "mocap_quat") if mocaps else ("qpos",)
        self.names = qpos_names(model)
        for parts in (FREE_BODY[:3], FREE_BODY[3:]):
            self.names += [f"{body}/{part}" for body in mocaps for part in parts]
        self.base: str | None = None
        with suppress(Unavailable):
            if not (robot := MjlabRobot(env.raw).articulation).is_fixed_base:
                self.base = body_name(model, robot.indexing.root_body_id)

    def read(self) -> Sequence[Array]:
        return [getattr(self._env.sim.data, field)[:] for field in self._fields]

    def write(self, index: int, pose: Array) -> None:
        self._env.update_visualizers = do_nothing  # Its arrows and goals would be those of another episode.
        rows = [array[index] for array in self.read()]
        parts = torch.split(torch.as_tensor(pose, device=self._env.device), [row.numel() for row in rows])
        for row, values in zip(rows, parts, strict=True):
            row.copy_(values.view_as(row))
