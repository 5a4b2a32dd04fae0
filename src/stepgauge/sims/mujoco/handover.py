"""The plain MuJoCo task, described to a controller: it is the controller's own manifest."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from stepgauge.base.files import safe_name
from stepgauge.deploy.manifest import AXES, ActionTerm, ModelEntry, ObservationTerm, RobotJoints
from stepgauge.protocols import Array, Env
from stepgauge.sims.handover import Drive, DrivenJoint, Handover, finite
from stepgauge.sims.mujoco.env import COMMAND, MujocoEnv
from stepgauge.sims.robot import Unavailable


class ControllerHandover(Handover):
    """With it, `export` makes a bundle of any checkpoint, a controller's config and a model."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._env: MujocoEnv = env.raw
        self._manifest, self.physics_dt = self._env.manifest, self._env.config.physics.dt
        self._env.before_reset(self._keep_targets)
        self._keep_targets()

    def robot(self) -> RobotJoints:
        manifest, world = self._manifest, self._env.world
        names = manifest.robot.joint_names
        lists: dict[str, Any] = {
            key: list(vars(manifest.robot)[key]) for key in ("default_joint_pos", "stiffness", "damping")
        }
        for key, values in lists.items():
            for name, value in zip(manifest.joint_names, vars(manifest)[key], strict=True):
                values[names.index(name)] = value
        limits = dict(zip(world.servos, finite(world.torque_limits), strict=True))
        ranges = list(map(finite, world.joint_ranges))
        lists |= {"effort_limit": list(map(limits.get, names)), "joint_limits": ranges}
        return RobotJoints(**vars(manifest.robot) | lists)

    def observations(self, group: str) -> list[ObservationTerm]:
        terms = self._manifest.observations
        return [
            replace(term, group=group) for term in terms if self._env.group_names.get(term.group, term.group) == group
        ]

    def actions(self) -> list[Drive]:
        manifest = self._manifest
        lists = manifest.action_scale, manifest.action_offset, manifest.action_clip, manifest.target_clip
        joints = map(DrivenJoint, manifest.joint_names, *lists, manifest.action_smoothing)
        return [(term, [next(joints) for _ in range(term.size)]) for term in manifest.actions]

    def commands(self) -> dict[str, dict[str, list[float]]]:
        if self._env.commands is None:
            return {}
        return {COMMAND: dict(zip(AXES, map(list, self._env.config.commands.ranges), strict=True))}

    def state(self) -> Mapping[str, Array]:
        return self._env.state

    def targets(self, term: ActionTerm) -> Array:
        terms = self._manifest.actions
        first = sum(earlier.size for earlier in terms[: terms.index(term)])
        return self._targets[:, first : first + term.size]

    def write_model(self, folder: Path) -> ModelEntry | None:
        world, changes = self._env.world, self._env.config.model
        if changes.joint_names or changes.mass is not None or changes.friction is not None:
            raise Unavailable("the overrides of its names, masses or friction cannot be saved")
        spec = world.spec.copy()
        for sensor in list(spec.sensors):
            spec.delete(sensor)
        world.file.compile(spec)
        scene = ElementTree.fromstring(spec.to_xml())
        folder.mkdir()
        for number, asset in enumerate(scene.iterfind("asset/*[@file]")):
            source = world.file.find(asset.attrib["file"], spec.meshdir)
            if source is None:
                raise Unavailable(f"{asset.attrib['file']} cannot be found")
            asset.set("file", f"{number}_{safe_name(source.stem)}{source.suffix}")
            shutil.copyfile(source, folder / asset.attrib["file"])
        for compiler in scene.iterfind("compiler"):
            compiler.attrib = {key: value for key, value in compiler.items() if not key.endswith("dir")}
        ElementTree.ElementTree(scene).write(folder / "scene.xml", encoding="utf-8")
        return {"file": "scene.xml", "prefix": world.file.prefix}

    def _keep_targets(self) -> None:
        self._targets = self._env.controller.targets.copy()
