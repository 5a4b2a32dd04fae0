"""The scene that Newton's MuJoCo solver runs, as portable MJCF.

The solver can save itself, but that file has a 2 ms timestep, prim paths for names, the first env's offset, an actuator
for each gain, and the values from before the task set its own. So this one is written from the running solver.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from stepgauge.deploy.pipeline import Floats
from stepgauge.sims.handover import on_host
from stepgauge.sims.isaaclab.robot import NO_LIMIT
from stepgauge.sims.robot import Unavailable

_JOINTS = ("free", "ball", "slide", "hinge")
_GEOMS = {"plane": 3, "hfield": 0, "sphere": 1, "capsule": 2, "ellipsoid": 3, "cylinder": 2, "box": 3, "mesh": 0}
"""MuJoCo's kinds of geom in its own order, and how many sizes each has."""
_OPTIONS = {
    "integrator": ("Euler", "RK4", "implicit", "implicitfast"),
    "cone": ("pyramidal", "elliptic"),
    "solver": ("PGS", "CG", "Newton"),
}
_INERTIAL = ("body_mass", "body_ipos", "body_iquat", "body_inertia")


def scene_xml(env: Any, robot: Any, solver: Any, drawn_in: int | None = None) -> str:
    """One env of an Isaac Lab 3 task at the origin, with no actuators. The robot's joints have their own names.

    Where the envs differ, a body has the mass and the inertia of its asset, and any other value is their mean. A
    terrain becomes a plane.

    Args:
        env: Isaac Lab's own env.
        robot: Its articulation.
        solver: Its `SolverMuJoCo`.
        drawn_in: Take every value from this env instead, as the task drew it there, and the solver's own timestep.

    Raises:
        Unavailable: The scene has something that is not converted.
    """
    return _Scene(env, robot, solver, drawn_in).xml()


def solver_dt(env: Any) -> float:
    """The solver's own timestep. Newton may take several in each of Isaac Lab's physics steps."""
    return float(env.physics_dt / env.cfg.sim.physics.num_substeps)


class _Scene:
    def __init__(self, env: Any, robot: Any, solver: Any, drawn_in: int | None) -> None:
        self._env, self._robot, self._solver, self._drawn_in = env, robot, solver, drawn_in
        self._model, self._origin = solver.mj_model, on_host(env.scene.env_origins)[0]
        self._arrays: dict[str, Floats] = {}
        self._root = Element("mujoco", model="scene")
        self._own_path = re.compile(rf"(?:{robot.cfg.prim_path})(/|$)")
        labels = [solver.model.body_label[body] for body in solver.mjc_body_to_newton.numpy()[0, 1:]]
        self._is_own = [False, *(bool(self._own_path.match(label)) for label in labels)]
        self._bodies = ["world", *self._names(labels)]
        joints = solver.mjc_jnt_to_newton_jnt.numpy()[0]
        self._joints = self._names([self._joint_label(joints, at) for at in range(len(joints))])

    def xml(self) -> str:
        model, root = self._model, self._root
        if model.ntendon or model.nflex or (model.eq_type > mujoco.mjtEq.mjEQ_JOINT.value).any():
            raise Unavailable("tendons and deformable bodies are not converted")
        SubElement(root, "compiler", angle="radian")
        options = {name: words[getattr(model.opt, name)] for name, words in _OPTIONS.items()}
        gravity = self._settled(self._solver.mjw_model.opt.gravity.numpy())
        _add(
            root,
            "option",
            timestep=repr(self._env.physics_dt if self._drawn_in is None else solver_dt(self._env)),
            gravity=gravity,
            impratio=model.opt.impratio,
            **options,
        )
        self._assets = SubElement(root, "asset")
        elements = [SubElement(root, "worldbody")]
        _add(elements[0], "light", pos=[0, 0, 5], dir=[0, 0, -1], diffuse=[0.6] * 3)
        for body in range(model.nbody):
            if body:
                elements.append(self._add_body(elements[model.body_parentid[body]], body))
            for joint in np.flatnonzero(model.jnt_bodyid == body).tolist():
                self._add_joint(elements[body], joint)
            for geom in np.flatnonzero(model.geom_bodyid == body).tolist():
                self._add_geom(elements[body], geom)
        self._add_contacts()
        self._add_equalities()
        indent(root)
        return tostring(root, "unicode") + "\n"

    def _add_body(self, parent: Element, body: int) -> Element:
        model = self._model
        position, turn = model.body_pos[body], model.body_quat[body]
        if not model.body_parentid[body]:
            position = position - self._origin
            if self._is_own[body]:
                pose = on_host(self._robot.data.default_root_pose)[0]
                position, turn = pose[:3], np.roll(pose[3:], 1)
        element = _add(parent, "body", name=self._bodies[body], pos=position, quat=turn)
        if gravity_compensation := self._value("body_gravcomp", body):
            element.set("gravcomp", _text(gravity_compensation))
        live = [self._array(name)[:, body] for name in _INERTIAL]
        if self._drawn_in is None and not all(np.allclose(values, values[0], rtol=1e-6) for values in live):
            mass, centre, axes, inertia = (getattr(model, name)[body] for name in _INERTIAL)
        else:
            mass, centre, axes, inertia = map(self._settled, live)
        if mass > 0:
            _add(element, "inertial", pos=centre, quat=axes, mass=mass, diaginertia=inertia)
        return element

    def _add_joint(self, body: Element, joint: int) -> None:
        model, kind = self._model, _JOINTS[self._model.jnt_type[joint]]
        if kind == "free":
            SubElement(body, "freejoint", name=self._joints[joint])
            return
        dof, at = model.jnt_dofadr[joint], model.jnt_qposadr[joint]
        settings = {name: self._value(f"dof_{name}", dof) for name in ("armature", "damping", "frictionloss")}
        settings |= {name: self._value(f"jnt_{name}", joint) for name in ("pos", "axis", "stiffness")}
        if kind != "ball":
            zero = self._value("qpos0", at)  # Newton measures a joint from the pose that MuJoCo calls its `ref`.
            settings["springref"] = self._value("qpos_spring", at) - zero
            ends = self._value("jnt_range", joint) - zero
            if model.jnt_limited[joint] and np.abs(ends).min() < NO_LIMIT:
                settings["range"] = ends
                settings |= {f"{name}limit": self._value(f"jnt_{name}", joint) for name in ("solref", "solimp")}
        given = {name: value for name, value in settings.items() if np.any(value)}
        _add(body, "joint", name=self._joints[joint], type=kind, **given)

    def _add_geom(self, body: Element, geom: int) -> None:
        model = self._model
        kind, is_static = list(_GEOMS)[model.geom_type[geom]], not model.geom_bodyid[geom]
        settings: dict[str, ArrayLike] = {
            name: self._value(f"geom_{name}", geom) for name in ("friction", "solref", "solimp", "margin")
        }
        settings |= {name: getattr(model, f"geom_{name}")[geom] for name in ("contype", "conaffinity", "condim")}
        settings |= {"priority": model.geom_priority[geom], "pos": model.geom_pos[geom], "quat": model.geom_quat[geom]}
        shape = self._solver.mjc_geom_to_newton_shape.numpy()[0, geom]
        if is_static and self._solver.model.shape_world.numpy()[shape] >= 0:
            settings["pos"] = model.geom_pos[geom] - self._origin
        elif is_static:
            terrain = self._env.scene.terrain
            if terrain is not None and self._solver.model.shape_label[shape].startswith(terrain.cfg.prim_path):
                kind, settings["pos"], settings["quat"] = "plane", [0, 0, 0], [1, 0, 0, 0]
            elif kind == "plane":
                settings["pos"] = [0, 0, model.geom_pos[geom, 2] - self._origin[2]]
            else:
                settings["pos"] = model.geom_pos[geom] - self._origin
        if kind == "hfield":
            raise Unavailable("a height field that is not the terrain is not converted")
        if kind == "mesh":  # MuJoCo collides with a mesh's convex hull, and makes that from the vertices alone.
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            settings["mesh"] = _add(self._assets, "mesh", name=f"mesh_{geom}", vertex=vertices).attrib["name"]
        elif kind == "plane":
            settings |= {"size": [0, 0, 1], "rgba": [0.3, 0.35, 0.4, 1]}
        else:
            settings["size"] = model.geom_size[geom, : _GEOMS[kind]]
        _add(body, "geom", name=f"geom_{geom}", type=kind, **settings)

    def _add_contacts(self) -> None:
        model, contact = self._model, SubElement(self._root, "contact")
        for signature in model.exclude_signature:
            first, second = divmod(int(signature), 2**16)
            if model.body_geomnum[first] and model.body_geomnum[second]:
                SubElement(contact, "exclude", body1=self._bodies[first], body2=self._bodies[second])
        for pair in range(model.npair):
            geoms = {name: f"geom_{getattr(model, f'pair_{name}')[pair]}" for name in ("geom1", "geom2")}
            settings = {name: self._value(f"pair_{name}", pair) for name in ("friction", "solref", "solimp", "margin")}
            _add(contact, "pair", condim=model.pair_dim[pair], **geoms, **settings)

    def _add_equalities(self) -> None:
        model, equality = self._model, SubElement(self._root, "equality")
        for at in np.flatnonzero(model.eq_active0).tolist():
            ends, numbers = (model.eq_obj1id[at], model.eq_obj2id[at]), self._value("eq_data", at)
            settings: dict[str, ArrayLike] = {name: self._value(f"eq_{name}", at) for name in ("solref", "solimp")}
            if model.eq_type[at] == mujoco.mjtEq.mjEQ_JOINT.value:
                settings |= {f"joint{number}": self._joints[end] for number, end in enumerate(ends, 1) if end >= 0}
                _add(equality, "joint", polycoef=numbers[:5], **settings)
            elif model.eq_objtype[at] == mujoco.mjtObj.mjOBJ_BODY.value:
                kind = "connect" if model.eq_type[at] == mujoco.mjtEq.mjEQ_CONNECT.value else "weld"
                settings |= {f"body{number}": self._bodies[end] for number, end in enumerate(ends, 1)}
                _add(equality, kind, anchor=numbers[:3], **settings)
            else:
                raise Unavailable("a constraint between two sites is not converted")

    def _joint_label(self, newton_joints: Sequence[int], at: int) -> str:
        """A joint of Newton's with several axes is several of MuJoCo's, and Isaac Lab numbers them."""
        label = str(self._solver.model.joint_label[newton_joints[at]])
        siblings = [other for other, joint in enumerate(newton_joints) if joint == newton_joints[at]]
        return f"{label}:{siblings.index(at)}" if len(siblings) > 1 else label

    def _names(self, labels: Iterable[str]) -> list[str]:
        """The last part of the robot's prim paths. Anything else keeps its path within the env."""
        names: list[str] = []
        for label in labels:
            name = label.rpartition("/")[2] if self._own_path.match(label) else re.sub(r"^.*?/env_\d+/", "", label)
            names.append(f"{name}_{len(names)}" if name in (*names, "world") else name)
        return names

    def _array(self, name: str) -> Floats:
        """(envs or 1, ...) of a field of the running model, which holds what the task has set since it was built."""
        if name not in self._arrays:
            self._arrays[name] = getattr(self._solver.mjw_model, name).numpy().astype(float)
        return self._arrays[name]

    def _value(self, name: str, index: int) -> Floats:
        return self._settled(self._array(name)[:, index])

    def _settled(self, values: Floats) -> Floats:
        settled: Floats = values.mean(axis=0) if self._drawn_in is None else values[self._drawn_in % len(values)]
        return settled


def _add(parent: Element, tag: str, /, **attributes: ArrayLike) -> Element:
    return SubElement(parent, tag, {name: _text(value) for name, value in attributes.items()})


def _text(value: ArrayLike) -> str:
    if isinstance(value, str):
        return value
    numbers = np.ravel(value)
    return " ".join(map(str, numbers) if numbers.dtype.kind == "i" else (f"{number:.7g}" for number in numbers))
