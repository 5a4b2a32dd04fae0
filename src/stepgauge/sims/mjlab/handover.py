"""An mjlab task, described to a controller."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from stepgauge.base.files import safe_name
from stepgauge.deploy.bundle import read_arrays
from stepgauge.deploy.layout import MOTION
from stepgauge.deploy.manifest import ModelEntry, Motion, ObservationTerm, RobotJoints
from stepgauge.protocols import Array, Env
from stepgauge.sims.handover import finite, nominal
from stepgauge.sims.managed.handover import ManagedHandover, ManagedJoints
from stepgauge.sims.mjlab.robot import MjlabRobot
from stepgauge.sims.mujoco_handover import joint_ranges, joint_servos
from stepgauge.sims.robot import Unavailable

_IMU_SOURCES = {
    mujoco.mjtSensor.mjSENS_GYRO.value: "base_ang_vel",
    mujoco.mjtSensor.mjSENS_VELOCIMETER.value: "base_lin_vel",
}
_MOTION_SOURCES = {
    "generated_commands": "motion_joints",
    "motion_anchor_pos_b": "motion_anchor_pos",
    "motion_anchor_ori_b": "motion_anchor_ori",
}
_TARGETS = {"position": "joint_pos_target", "velocity": "joint_vel_target", "effort": "joint_effort_target"}
_OPTIONS = (
    "timestep gravity integrator solver cone jacobian impratio iterations tolerance ls_iterations ls_tolerance "
    "ccd_iterations disableflags enableflags"
)


def open_joints(env: Env) -> ManagedJoints:
    return ManagedJoints(env, MjlabRobot(env.raw))


class MjlabHandover(ManagedHandover):
    """Gains are read from the model as it was compiled, which randomisation leaves alone."""

    def __init__(self, env: Env) -> None:
        super().__init__(env, MjlabRobot(env.raw))
        self._model = self.raw.sim.mj_model
        tracked = [name for name, term in self._commands.items() if hasattr(term, "motion_anchor_body_index")]
        self._tracked = tracked[0] if len(tracked) == 1 else None

    def robot(self) -> RobotJoints:
        if self.asset is None:
            return RobotJoints()
        names, data = list(self.asset.joint_names), self.asset.data
        stiffness, damping, limit = joint_servos(self._model, self.asset.indexing.joint_ids.tolist())
        for actuator in self.asset.actuators:
            if hasattr(actuator, "set_gains"):  # A law that runs in torch, and drives a plain motor.
                ids, is_learnt = actuator.target_ids.tolist(), hasattr(actuator, "network")
                stiffness[ids] = np.nan if is_learnt else actuator.cfg.stiffness
                damping[ids] = np.nan if is_learnt else actuator.cfg.damping
        return RobotJoints(
            names,
            nominal("default pose", data.default_joint_pos, [len(names)]),
            finite(stiffness),
            finite(damping),
            finite(limit),
            self._held(),
            joint_limits=joint_ranges(self._model, self.asset.indexing.joint_ids.tolist()),
        )

    def state(self) -> Mapping[str, Array]:
        if self._tracked is None:
            return super().state()
        term = self._commands[self._tracked]
        return {
            **super().state(),
            "motion_frame": term.time_steps,
            "anchor_pos": term.robot_anchor_pos_w - self.raw.scene.env_origins,
            "anchor_quat": term.robot_anchor_quat_w,
        }

    def motion(self) -> tuple[Motion, Path] | None:
        if self._tracked is None:
            return None
        term = self._commands[self._tracked]
        file = Path(term.cfg.motion_file)
        names, body = list(term.robot.joint_names), term.cfg.anchor_body_name
        return Motion(MOTION, names, body, int(term.robot_anchor_body_index), read_arrays(file)), file

    def write_model(self, folder: Path) -> ModelEntry | None:
        scene = self.raw.scene
        for name in _OPTIONS.split():  # mjlab sets these on the compiled model only.
            setattr(scene.spec.option, name, getattr(self._model.opt, name))
        try:
            scene.write(folder)
            self._add_assets(folder / "scene.xml")
            mujoco.MjModel.from_xml_path(str(folder / "scene.xml"))
        except (ValueError, mujoco.FatalError) as error:
            raise Unavailable(f"MuJoCo cannot save it as MJCF ({' '.join(str(error).split())[:200]})") from error
        prefix = next((f"{name}/" for name, entity in scene.entities.items() if entity is self.asset), "")
        return {"file": "scene.xml", "prefix": prefix}

    def _add_assets(self, file: Path) -> None:
        """mjlab writes only the meshes and textures that it holds in memory, and not those that MuJoCo read itself."""
        tree = ElementTree.parse(file)
        # An entity's own spec forgets its folder once mjlab has fixed it to the world.
        specs = {name: entity.cfg.spec_fn() for name, entity in self.raw.scene.entities.items()}
        for asset in tree.iterfind("asset/*[@file]"):
            owner, name = asset.get("name", "").partition("/")[0], asset.attrib["file"]
            if spec := specs.get(owner):
                within = spec.texturedir if asset.tag == "texture" else spec.meshdir
                if (source := Path(spec.modelfiledir, within, name)).is_file():
                    asset.set("file", safe_name(asset.attrib["name"]) + source.suffix)
                    (file.parent / "assets").mkdir(exist_ok=True)
                    shutil.copyfile(source, file.parent / "assets" / asset.attrib["file"])
        for compiler in tree.iterfind("compiler"):
            compiler.set("texturedir", "assets")
        tree.write(file, encoding="utf-8")

    def _has_other_bodies(self) -> bool:
        own = self.asset.indexing
        return bool(self._model.nv > len(own.joint_v_adr) + len(own.free_joint_v_adr))

    def _described(self, term: ObservationTerm, config: Any) -> ObservationTerm:
        source = _MOTION_SOURCES.get(str(term.function).rpartition(":")[2])
        if source and self._tracked and config.params.get("command_name") == self._tracked:
            return replace(term, source=source)
        return super()._described(term, config)

    def _base_state(self) -> Mapping[str, Array]:
        data = self.asset.data
        return {
            "base_pos": data.root_link_pos_w - self.raw.scene.env_origins,
            "base_quat": data.root_link_quat_w,
            "base_lin_vel": data.root_link_lin_vel_b,
            "base_ang_vel": data.root_link_ang_vel_b,
        }

    def _joint_targets(self, control: str) -> Array:
        return getattr(self.asset.data, _TARGETS[control])

    def _on_base(self, term: ObservationTerm, params: Mapping[str, Any]) -> ObservationTerm | None:
        sensor = self._model.sensor(params["sensor_name"])
        if str(term.function).endswith("projected_gravity_from_sensor"):
            source, kind, index = "projected_gravity", sensor.reftype[0], sensor.refid[0]
        else:
            source, kind, index = _IMU_SOURCES.get(sensor.type[0], ""), sensor.objtype[0], sensor.objid[0]
        if not source or self.asset is None or kind != mujoco.mjtObj.mjOBJ_SITE.value:
            return None
        site = self._model.site(index)
        if site.bodyid[0] != self.asset.indexing.root_body_id:
            return None
        return replace(term, source=source, mount_pos=site.pos.tolist(), mount_quat=site.quat.tolist())
