"""The poses of a built-in task."""

from __future__ import annotations

from collections.abc import Sequence

from stepgauge.protocols import Array, Env
from stepgauge.sims.mujoco_poses import qpos_names
from stepgauge.sims.poses import Poses


def open_poses(env: Env) -> Poses:
    return BuiltinPoses(env)


class BuiltinPoses:
    """MuJoCo's `qpos`, and then whatever else the task draws."""

    def __init__(self, env: Env) -> None:
        self._env = env.raw
        self.names = [*qpos_names(self._env.model), *self._env.scenery()]
        self.base = self._env.base_body if f"{self._env.base_body}/qw" in self.names else None

    def read(self) -> Sequence[Array]:
        return [self._env.qpos, *self._env.scenery().values()]

    def write(self, index: int, pose: Array) -> None:
        size = self._env.model.nq
        self._env.qpos[index] = pose[:size]
        self._env.set_scenery(index, dict(zip(self.names[size:], pose[size:], strict=True)))
