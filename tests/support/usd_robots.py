"""Small robots for Isaac Lab, written as USD with the joint and body names that its stock tasks look for.

The stock assets lie on a remote server. These have the same layout and roughly the same size, and other masses.
"""

import tempfile
from functools import cache
from pathlib import Path

GO2 = {
    "legs": ("FL", "FR", "RL", "RR"),
    "bodies": ("hip", "thigh", "calf", "foot"),
    "joints": ("hip_joint", "thigh_joint", "calf_joint"),
}
ANYMAL = {
    "legs": ("LF", "RF", "LH", "RH"),
    "bodies": ("HIP", "THIGH", "SHANK", "FOOT"),
    "joints": ("HAA", "HFE", "KFE"),
}
BASE_KG, LINK_KG, FOOT_KG = 7.0, 0.6, 0.1
QUADRUPED_KG = BASE_KG + 4 * (3 * LINK_KG + FOOT_KG)


def quadruped(naming):
    parts = [_body("base", BASE_KG, (0, 0, 0), (0.03, 0.1, 0.11), "Cube", "size = 0.14")]
    for leg, (x, y) in zip(naming["legs"], ((0.19, 0.12), (0.19, -0.12), (-0.19, 0.12), (-0.19, -0.12)), strict=True):
        hip, thigh, calf, foot = (f"{leg}_{name}" for name in naming["bodies"])
        roll, pitch, knee = (f"{leg}_{name}" for name in naming["joints"])
        parts += [
            _body(hip, LINK_KG, (x, y, 0), (0.002,) * 3),
            _body(thigh, LINK_KG, (x, y, 0), (0.005,) * 3, "Sphere", "radius = 0.03"),
            _body(calf, LINK_KG, (x, y, -0.21), (0.005,) * 3),
            _body(foot, FOOT_KG, (x, y, -0.42), (0.0001,) * 3, "Sphere", "radius = 0.025"),
            _joint("Revolute", roll, "base", hip, (x, y, 0), "X", 60),
            _joint("Revolute", pitch, hip, thigh, (0, 0, 0), "Y", 170),
            _joint("Revolute", knee, thigh, calf, (0, 0, -0.21), "Y", 160),
            _joint("Fixed", f"{foot}_fixed", calf, foot, (0, 0, -0.21)),
        ]
    return _saved(naming["legs"][0], parts)


def cart_double_pendulum(geared=False):
    """If `geared`, the second joint turns by half as much as the first, the other way."""
    parts = [
        _body("slider", 1, (0, 0, 0), (1, 1, 1)),
        _body("cart", 1, (0, 0, 0), (0.01,) * 3, "Cube", "size = 0.2"),
        _body("pole", 1, (0, 0, 0), (0.08,) * 3),
        _body("pendulum", 1, (0, 0, 1), (0.08,) * 3),
        'def PhysicsFixedJoint "root_joint" {\nrel physics:body1 = </robot/slider>\n}',
        _joint("Prismatic", "slider_to_cart", "slider", "cart", (0, 0, 0), "Y", 4),
        _joint("Revolute", "cart_to_pole", "cart", "pole", (0, 0, 0), "X"),
        _joint("Revolute", "pole_to_pendulum", "pole", "pendulum", (0, 0, 1), "X"),
    ]
    if geared:
        gear = "rel newton:mimicJoint = </robot/cart_to_pole>\nfloat newton:mimicCoef1 = -0.5"
        parts[-1] = parts[-1].replace(" {", f' (prepend apiSchemas = ["NewtonMimicAPI"]) {{\n{gear}', 1)
    return _saved("geared" if geared else "pendulum", parts)


def _body(name, kg, position, inertia, shape=None, size=""):
    collider = f'def {shape} "shape" (prepend apiSchemas = ["PhysicsCollisionAPI"]) {{\ndouble {size}\n}}'
    return f"""def Xform "{name}" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"]) {{
        float physics:mass = {kg}
        point3f physics:centerOfMass = (0, 0, 0)
        float3 physics:diagonalInertia = {inertia}
        double3 xformOp:translate = {position}
        uniform token[] xformOpOrder = ["xformOp:translate"]
        {collider if shape else ""}
    }}"""


def _joint(kind, name, parent, child, position, axis=None, limit=None):
    lines = [f"rel physics:body0 = </robot/{parent}>", f"rel physics:body1 = </robot/{child}>"]
    lines += [f"point3f physics:localPos0 = {position}", "point3f physics:localPos1 = (0, 0, 0)"]
    lines += [f'uniform token physics:axis = "{axis}"'] if axis else []
    lines += [f"float physics:lowerLimit = {-limit}", f"float physics:upperLimit = {limit}"] if limit else []
    return "\n".join([f'def Physics{kind}Joint "{name}" {{', *lines, "}"])


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="stepgauge-robots-")


def _saved(name, parts):
    """The last three parts of the path are the same in every process, as they are for an asset under any root."""
    path = Path(_folder().name, "Robots", name, "robot.usda")
    path.parent.mkdir(parents=True, exist_ok=True)
    header = '#usda 1.0\n(\ndefaultPrim = "robot"\nmetersPerUnit = 1\nupAxis = "Z"\n)\n'
    root = 'def Xform "robot" (prepend apiSchemas = ["PhysicsArticulationRootAPI"]) {'
    path.write_text("\n".join([header, root, *parts, "}\n"]))
    return str(path)
