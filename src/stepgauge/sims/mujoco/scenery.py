"""Making any world fit to be filmed."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from stepgauge.sims.mujoco.world import World

_CHECKER = "stepgauge/checker"
_DRAWN_GROUPS = 3


def dressed_for_show(world: World) -> Any:
    """The world's `MjModel` with a light, a floor on which motion shows, and a camera that has the robot in view."""
    spec = world.spec.copy()
    plain = [geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE and not geom.material]
    if plain:
        texture = spec.add_texture(name=_CHECKER, type=mujoco.mjtTexture.mjTEXTURE_2D, width=64, height=64)
        texture.builtin, texture.rgb1, texture.rgb2 = mujoco.mjtBuiltin.mjBUILTIN_CHECKER, [0.3, 0.35, 0.4], [0.2] * 3
        material = spec.add_material(name=_CHECKER, texuniform=True)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = _CHECKER
    for floor in plain:
        floor.material, floor.rgba = _CHECKER, [0.5, 0.5, 0.5, 1]
    if not spec.lights:
        spec.worldbody.add_light(pos=[0, 0, 5], dir=[0.2, 0.2, -1], type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    for material in spec.materials:
        material.reflectance = 0  # A reflection draws the robot twice.
    _draw_bare_links(spec, world)
    model = world.file.compile(spec)
    data = mujoco.MjData(model)
    data.qpos[:] = world.pose
    mujoco.mj_kinematics(model, data)
    if world.base is not None:
        model.stat.extent = 1.5 * np.linalg.norm(np.ptp(data.xpos[world.bodies], axis=0)) + 0.5
    model.vis.global_.azimuth, model.vis.global_.elevation = 120, -15
    model.vis.quality.shadowsize, model.vis.quality.offsamples = 0, 0  # A CPU draws these slowly.
    return model


def _draw_bare_links(spec: Any, world: World) -> None:
    """A robot that has lost its visual meshes is shown by its collision shapes, and by a stick for each link."""
    own = {world.model.body(body).name for body in world.bodies}
    bodies = [body for body in spec.bodies if body.name in own]
    if any(geom.meshname and geom.group < _DRAWN_GROUPS for body in bodies for geom in body.geoms):
        return
    for body in bodies:
        for geom in body.geoms:
            geom.group, geom.rgba[3] = 0, 1
        for child in body.bodies:
            end = world.model.body(child.name).pos
            if np.linalg.norm(end) > 1e-3:
                stick = body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=[0.02, 0, 0], fromto=[0, 0, 0, *end])
                stick.contype, stick.conaffinity, stick.density, stick.group = 0, 0, 0, 0
                stick.rgba = [0.9, 0.6, 0.2, 1]
    spec.compiler.discardvisual = False
