"""Isaac Lab's contact sensor and ray caster for `bench micro`, each in a scene of its own that needs no download.

A sensor is checked before it is timed: one that touches or hits nothing would be fast, and its time would be wrong.
"""

from __future__ import annotations

import copy
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, WorkloadError
from stepgauge.sims import devices
from stepgauge.sims.assets import SENSOR, Assets, Call, SensorRequest
from stepgauge.sims.isaaclab.assets import physics_of

_SPACING = 2.0
_CUBE = 0.5
_SETTLING_STEPS = 50
_CELL, _HIGHEST = 0.1, 0.2
"""The rough terrain's grid, and the top of its random heights, in metres."""
_MOST_RAYS = 10**8


def open_sensors(task: Any, request: SensorRequest, close_later: Callable[[Callable[[], object]], None]) -> Assets:
    """The task gives only the physics back end, its settings and the device."""
    rays = request.num_instances * (request.grid_size / request.grid_resolution + 1) ** 2
    if "ray_caster" in request.components and rays > _MOST_RAYS:
        raise InputError(
            f"That is {rays:,.0f} rays, and the limit is {_MOST_RAYS:,}.",
            "Raise --grid_resolution, or lower --num_envs.",
        )
    if "ray_caster" in request.components and not plugins.is_installed("trimesh"):
        raise InputError("Isaac Lab's ray caster needs trimesh, which is not installed.", "Run: pip install trimesh")
    physics, device = physics_of(task), task.raw.sim.device
    closers = ExitStack()
    close_later(closers.close)
    task.launch(closers)
    folder = Path(closers.enter_context(tempfile.TemporaryDirectory(prefix="stepgauge-sensors-")))

    def calls() -> Iterator[Call]:
        if "contact_sensor" in request.components:
            yield from _contact_calls(task.raw.sim, request, folder)
        for terrain in request.terrains if "ray_caster" in request.components else ():
            yield from _ray_calls(task.raw.sim, request, folder, terrain)

    return Assets(device, physics.partition("_")[0], partial(devices.synchronize, device), calls())


def _contact_calls(sim_config: Any, request: SensorRequest, folder: Path) -> Iterator[Call]:
    """A cube rests on the ground in each env. Its sensor is updated after every physics step, and read lazily."""
    from isaaclab.sensors import ContactSensorCfg

    body = _body_config(_CUBE / 2, collides=True)
    watcher = ContactSensorCfg(prim_path=body.prim_path, track_air_time=True, history_length=request.history_length)
    with _scene(sim_config, request, _ground(folder, "plane", request), body, watcher) as (step, sensor):
        update = partial(sensor.update, sim_config.dt)

        def before_update() -> Callable[[], object]:
            step()
            return update

        def before_read(steps: int = request.decimation) -> Callable[[], object]:
            for _ in range(steps):
                before_update()()
            return partial(getattr, sensor, "data")

        data: Any = before_read(_SETTLING_STEPS)()
        touching = int((data.net_normal_forces_w.torch.norm(dim=-1) > 0).sum())
        _require(touching, request.num_instances, "contact sensors touch the ground")
        yield Call("contact_sensor", "update", SENSOR, before_update)
        yield Call("contact_sensor", "read", SENSOR, before_read)


def _ray_calls(sim_config: Any, request: SensorRequest, folder: Path, terrain: str) -> Iterator[Call]:
    """A body floats over the terrain in each env, and casts a square of rays straight down."""
    from isaaclab.sensors import RayCasterCfg, patterns

    weightless, body = copy.deepcopy(sim_config), _body_config(1.0, collides=False)
    weightless.gravity = (0.0, 0.0, 0.0)
    ground = _ground(folder, terrain, request)
    caster = RayCasterCfg(
        prim_path=body.prim_path,
        mesh_prim_paths=[ground.prim_path],
        ray_alignment="world",
        pattern_cfg=patterns.GridPatternCfg(resolution=request.grid_resolution, size=(request.grid_size,) * 2),
        global_world_only=True,
    )
    with _scene(weightless, request, ground, body, caster) as (step, sensor):

        def before_update() -> Callable[[], object]:
            step()
            return partial(sensor.update, sim_config.dt, force_recompute=True)

        before_update()()
        heights, top = sensor.data.ray_hits_w.torch[..., 2], _HIGHEST if terrain == "rough" else 0.0
        _require(int(((heights > -1e-3) & (heights < top + 1e-3)).sum()), heights.numel(), "rays hit the terrain")
        yield Call("ray_caster", f"update_{terrain}", SENSOR, before_update)


def _require(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise WorkloadError(
            f"Only {found:,} of {expected:,} {what}, so their time would mean nothing.",
            "Choose another physics back end with physics=NAME, or another --task for its settings.",
        )


@contextmanager
def _scene(
    sim_config: Any, request: SensorRequest, ground: Any, body: Any, sensor: Any
) -> Iterator[tuple[Callable[[], object], Any]]:
    """What steps the physics, and the live sensor."""
    from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
    from isaaclab.sim import SimulationContext

    sim = SimulationContext(copy.deepcopy(sim_config))
    try:
        config = InteractiveSceneCfg(num_envs=request.num_instances, env_spacing=_SPACING, lazy_sensor_update=True)
        config.ground, config.body, config.sensor = ground, body, sensor
        scene = InteractiveScene(config)
        sim.reset()
        scene.reset()
        yield partial(sim.step, render=False), scene["sensor"]
    finally:
        sim.clear_instance()


def _body_config(height: float, collides: bool) -> Any:
    from isaaclab import sim
    from isaaclab.assets import RigidObjectCfg

    shape = sim.CuboidCfg(
        size=(_CUBE,) * 3,
        rigid_props=sim.RigidBodyPropertiesCfg(),
        mass_props=sim.MassPropertiesCfg(mass=1.0),
        collision_props=sim.CollisionPropertiesCfg(collision_enabled=collides),
        activate_contact_sensors=collides,
    )
    start = RigidObjectCfg.InitialStateCfg(pos=(0.0, 0.0, height))
    return RigidObjectCfg(prim_path="{ENV_REGEX_NS}/Body", spawn=shape, init_state=start)


def _ground(folder: Path, terrain: str, request: SensorRequest) -> Any:
    """One plane, or one mesh of random heights, under all the envs and all their rays."""
    from isaaclab.assets import AssetBaseCfg
    from isaaclab.sim import UsdFileCfg

    usd, geometry, physics = (plugins.load(f"pxr.{name}") for name in ("Usd", "UsdGeom", "UsdPhysics"))
    side = _SPACING * (math.ceil(math.sqrt(request.num_instances)) + 1) + request.grid_size
    stage = usd.Stage.CreateInMemory()
    stage.SetDefaultPrim(geometry.Xform.Define(stage, "/ground").GetPrim())
    geometry.SetStageUpAxis(stage, "Z")
    geometry.SetStageMetersPerUnit(stage, 1.0)
    if terrain == "plane":
        shape = geometry.Plane.Define(stage, "/ground/shape")
        shape.CreateAxisAttr("Z")
        shape.CreateWidthAttr(side)
        shape.CreateLengthAttr(side)
    else:
        points, triangles = _rough_mesh(side)
        shape = geometry.Mesh.Define(stage, "/ground/shape")
        shape.CreatePointsAttr(points)
        shape.CreateFaceVertexIndicesAttr(triangles.ravel())
        shape.CreateFaceVertexCountsAttr(np.full(len(triangles), 3, dtype=np.int32))
    physics.CollisionAPI.Apply(shape.GetPrim())
    path = str(folder / f"{terrain}_{len(list(folder.iterdir()))}.usdc")
    stage.Export(path)
    return AssetBaseCfg(prim_path=f"/World/{terrain}", spawn=UsdFileCfg(usd_path=path), collision_group=-1)


def _rough_mesh(side: float) -> tuple[Any, Any]:
    count = math.ceil(side / _CELL) + 1
    x, y = np.meshgrid(*[np.linspace(-side / 2, side / 2, count)] * 2, indexing="ij")
    points = np.stack([x, y, np.random.default_rng(0).uniform(0, _HIGHEST, x.shape)], axis=-1).reshape(-1, 3)
    corners = np.arange(count * count).reshape(count, count)[:-1, :-1].reshape(-1, 1)
    triangles = (corners + np.array([0, count, count + 1, 0, count + 1, 1])).reshape(-1, 3)
    return points.astype(np.float32), triangles.astype(np.int32)
