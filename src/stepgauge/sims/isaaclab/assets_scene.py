"""A scene of simple assets for `bench micro`. It needs no download."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stepgauge.sims.assets import AssetRequest

_LINK = """
    def Xform "link_{n}" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"])
    {{
        double3 xformOp:translate = ({x}, 0, 0)
        uniform token[] xformOpOrder = ["xformOp:translate"]
        float physics:mass = 1
        float3 physics:diagonalInertia = (0.01, 0.01, 0.01)
    }}
"""
_HINGE = """
    def PhysicsRevoluteJoint "joint_{n}"
    {{
        rel physics:body0 = </chain/link_{parent}>
        rel physics:body1 = </chain/link_{n}>
        point3f physics:localPos0 = ({length}, 0, 0)
        uniform token physics:axis = "Y"
        float physics:lowerLimit = -90
        float physics:upperLimit = 90
    }}
"""
_CHAIN = """#usda 1.0
(
    defaultPrim = "chain"
    metersPerUnit = 1
    upAxis = "Z"
)

def Xform "chain" (prepend apiSchemas = ["PhysicsArticulationRootAPI"])
{{{parts}}}
"""
_LINK_LENGTH = 0.1


def build_scene(env_config: Any, request: AssetRequest, closers: ExitStack) -> Any:
    """A scene with an asset named after each component. The simulator has been launched."""
    from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
    from isaaclab.sim import SimulationContext

    sim = SimulationContext(env_config.sim)
    closers.callback(sim.clear_instance)
    folder = Path(closers.enter_context(tempfile.TemporaryDirectory(prefix="stepgauge-assets-")))
    config = InteractiveSceneCfg(num_envs=request.num_instances, env_spacing=2.0 + request.num_bodies)
    for component in request.components:
        setattr(config, component, _asset_config(component, request, folder))
    scene = InteractiveScene(config)
    sim.reset()
    scene.update(env_config.sim.dt)
    return scene


def _asset_config(component: str, request: AssetRequest, folder: Path) -> Any:
    from isaaclab.actuators import ImplicitActuatorCfg
    from isaaclab.assets import ArticulationCfg, RigidObjectCollectionCfg
    from isaaclab.sim import UsdFileCfg

    if component == "rigid_object":
        return _box_config("Box", 1)
    if component == "rigid_object_collection":
        return RigidObjectCollectionCfg(
            rigid_objects={f"box_{n}": _box_config(f"Member_{n}", 2 + n) for n in range(request.num_bodies)}
        )
    links = [_LINK.format(n=n, x=n * _LINK_LENGTH) for n in range(request.num_joints + 1)]
    hinges = [_HINGE.format(n=n + 1, parent=n, length=_LINK_LENGTH) for n in range(request.num_joints)]
    path = folder / "chain.usda"
    path.write_text(_CHAIN.format(parts="".join(links + hinges)), encoding="utf-8")
    return ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/Chain",
        spawn=UsdFileCfg(usd_path=str(path)),
        actuators={"all": ImplicitActuatorCfg(joint_names_expr=[".*"], stiffness=1.0, damping=0.1)},
    )


def _box_config(name: str, height: float) -> Any:
    from isaaclab import sim
    from isaaclab.assets import RigidObjectCfg

    shape = sim.CuboidCfg(
        size=(0.1, 0.1, 0.1),
        rigid_props=sim.RigidBodyPropertiesCfg(),
        mass_props=sim.MassPropertiesCfg(mass=1.0),
        collision_props=sim.CollisionPropertiesCfg(),
    )
    start = RigidObjectCfg.InitialStateCfg(pos=(0.0, 0.0, float(height)))
    return RigidObjectCfg(prim_path=f"{{ENV_REGEX_NS}}/{name}", spawn=shape, init_state=start)
