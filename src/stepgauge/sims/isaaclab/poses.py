"""The poses of an Isaac Lab task, on 2.x and on each of 3.x's physics engines."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from stepgauge.protocols import Array, Env
from stepgauge.sims.isaaclab.robot import IsaacLabRobot, _tensor
from stepgauge.sims.poses import FREE_BODY, Poses
from stepgauge.sims.robot import Unavailable


def open_poses(env: Env) -> Poses:
    """Raises `Unavailable` for a scene of which some part would be drawn where it never was."""
    scene = env.raw.scene
    if not (scene.articulations or scene.rigid_objects):
        raise Unavailable("the task's scene lists no articulation and no rigid object")
    for kind in ("deformable_objects", "cable_objects", "rigid_object_collections"):
        if vars(scene).get(f"_{kind}"):
            raise Unavailable(f"the task's {kind.replace('_', ' ')} are not recorded")
    return IsaacLabPoses(env)


class IsaacLabPoses:
    """The root of each articulation and rigid object, and then each articulation's joints."""

    def __init__(self, env: Env) -> None:
        self._env, scene = env.raw, env.raw.scene
        self._roots: dict[str, Any] = {**scene.articulations, **scene.rigid_objects}
        self._jointed: dict[str, Any] = {name: asset for name, asset in scene.articulations.items() if asset.num_joints}
        self._is_3x = hasattr(next(iter(self._roots.values())), "write_root_pose_to_sim_index")
        parts = (*FREE_BODY[:3], *FREE_BODY[4:], FREE_BODY[3]) if self._is_3x else FREE_BODY  # 3.x has w last.
        self.names = [f"{name}/{part}" for name in self._roots for part in parts]
        self.names += [f"{name}/joint/{joint}" for name, asset in self._jointed.items() for joint in asset.joint_names]
        self.base: str | None = None
        with suppress(Unavailable):
            if not (robot := IsaacLabRobot(env.raw, scene.articulations).articulation).is_fixed_base:
                self.base = next(name for name, asset in self._roots.items() if asset is robot)

    def read(self) -> Sequence[Array]:
        roots = [_tensor(asset.data.root_link_pose_w) for asset in self._roots.values()]
        return [*roots, *(_tensor(asset.data.joint_pos) for asset in self._jointed.values())]

    def write(self, index: int, pose: Array) -> None:
        if hasattr(self._env, "command_manager"):  # Its arrows and goals would be those of another episode.
            self._env.command_manager.set_debug_vis(False)
        ids = torch.tensor([index], dtype=torch.int32 if self._is_3x else torch.long, device=self._env.device)
        sizes = [*(len(FREE_BODY) for _ in self._roots), *(asset.num_joints for asset in self._jointed.values())]
        parts = iter(torch.split(torch.tensor(pose, device=self._env.device)[None], sizes, dim=1))
        for asset in self._roots.values():
            write = asset.write_root_pose_to_sim_index if self._is_3x else asset.write_root_pose_to_sim
            write(root_pose=next(parts).contiguous(), env_ids=ids)
        for asset in self._jointed.values():
            write = asset.write_joint_position_to_sim_index if self._is_3x else asset.write_joint_position_to_sim
            write(position=next(parts).contiguous(), env_ids=ids)
        self._env.sim.forward()
        if self._is_3x and self._env.sim.is_rendering:  # A step would refresh the window.
            self._env.sim.render()
