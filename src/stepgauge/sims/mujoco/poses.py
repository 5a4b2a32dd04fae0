"""The poses of the plain MuJoCo task."""

from __future__ import annotations

from collections.abc import Sequence

from stepgauge.protocols import Array, Env
from stepgauge.sims.mujoco_poses import body_name, qpos_names
from stepgauge.sims.poses import Poses


def open_poses(env: Env) -> Poses:
    return MujocoPoses(env)


class MujocoPoses:
    """MuJoCo's `qpos` is all that its viewer draws from."""

    def __init__(self, env: Env) -> None:
        self._env, world = env.raw, env.raw.world
        self.names = qpos_names(world.model)
        self.base = None if world.base is None else body_name(world.model, world.base)

    def read(self) -> Sequence[Array]:
        return [self._env.qpos]

    def write(self, index: int, pose: Array) -> None:
        self._env.qpos[index] = pose
