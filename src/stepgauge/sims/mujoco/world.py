"""One robot in its scene, as it is stepped: the model's file with a floor, a free base, and the controller's PD law."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.deploy.manifest import Manifest
from stepgauge.deploy.pipeline import Floats
from stepgauge.sims.mujoco.config import ByName, MujocoConfig
from stepgauge.sims.mujoco.robot_file import RobotFile
from stepgauge.sims.mujoco_handover import joint_servos

_CLEARANCE = 0.01
"""How far above the ground a robot starts, in metres."""
_FOOT_BAND = 0.2
"""A limb ends in a foot if it reaches this near to the robot's lowest point, as a fraction of the robot's height."""
_COUNT_AND_DEEPEST_POINT = [
    1 << mujoco.mjtConDataField.mjCONDATA_FOUND.value | 1 << mujoco.mjtConDataField.mjCONDATA_POS.value,
    1,
    1,
]
_OWN = "stepgauge/"
_DISABLE, _PLANE = mujoco.mjtDisableBit, mujoco.mjtGeom.mjGEOM_PLANE.value
_FREE = mujoco.mjtJoint.mjJNT_FREE.value


class World:
    """The compiled model, and where the controller's joints are in it.

    Args:
        file: The model's file.
        manifest: The controller.
        config: With the timestep, the PD law, and any changes to the model.
        travels: Whether the controller takes a velocity command, so that a base which is welded down must be freed.

    Attributes:
        positions, dofs: The index in `qpos` and in `qvel` of each of `manifest.robot.joint_names`.
        servos: The names of the joints that have a PD law: the driven ones in action order, then the held ones.
        controls: The index in `ctrl` of each of those.
        torque_limits: Of each of those, and infinite where there is none.
        is_effort: Whether each one's control is a torque.
        base: The id of the robot's root body, if that is free. `base_position` and `base_dof` index its joint.
        feet: The names of the bodies that it stands on.
        pose: `qpos` in the default pose.
    """

    def __init__(self, file: RobotFile, manifest: Manifest, config: MujocoConfig, travels: bool) -> None:
        self.file, self._manifest, self._config = file, manifest, config
        self.spec = spec = file.spec.copy()
        self._ids = self._match_joints()
        self._names = {name: file.model.joint(joint).name for name, joint in self._ids.items()}
        root = file.model.body_rootid[file.model.jnt_bodyid[self._ids[manifest.joint_names[0]]]]
        root_body = spec.body(file.model.body(root).name)
        is_free = any(joint.type == _FREE for joint in root_body.joints)
        if travels and not is_free and not root_body.joints:
            root_body.add_freejoint()
            is_free = True
        for unused in (*spec.keys, *spec.sensors):
            spec.delete(unused)
        self._change_joints()
        self._add_servos()
        spec.option.disableflags &= ~(_DISABLE.mjDSBL_SENSOR.value | _DISABLE.mjDSBL_ACTUATION.value)
        if is_free:
            self._lay_ground(root)
        self.model = file.compile(spec)
        self.base: int | None = self.model.body(root_body.name).id if is_free else None
        self._index()
        foot_bodies = self._add_feet() if is_free else {}
        self.feet = list(foot_bodies)
        self._add_sensors(foot_bodies)
        self.model = file.compile(spec)
        self._change_bodies()
        self.pose = self._default_pose()

    def sensors(self, kind: str, names: Sequence[str]) -> Any:
        """The (names, width) indices in `sensordata` of "torque" or "centre", or of a foot's sensors.

        Those are "place", "speed" and "spin", and "touch", which is the number of its contacts and the point of one.
        """
        sensors = [self.model.sensor(f"{_OWN}{kind}/{name}") for name in names]
        return np.array([sensor.adr[0] + np.arange(sensor.dim[0]) for sensor in sensors], dtype=np.intp)

    @property
    def bodies(self) -> Any:
        """The ids of the robot's bodies."""
        root = self.model.body_rootid[self.model.dof_bodyid[self.dofs[0]]]
        return np.flatnonzero(self.model.body_rootid == root)

    @property
    def wheels(self) -> list[bool]:
        """Whether each foot is on a joint that can go all the way round, or whose speed the policy commands."""
        model, manifest = self.model, self._manifest
        is_wheel = ~model.jnt_limited.astype(bool) | (np.ptp(model.jnt_range, axis=1) > math.tau)
        for name, control in zip(manifest.joint_names, manifest.controls, strict=True):
            is_wheel[model.joint(self._names[name]).id] |= control == "velocity"
        links = [model.body_weldid[model.site(_OWN + foot).bodyid[0]] for foot in self.feet]
        return [link != self.base and is_wheel[model.body_jntadr[link]] for link in links]

    @property
    def is_flat(self) -> bool:
        """Whether the ground is nothing but planes, so that every heading starts at one height."""
        return bool((self.model.geom_type[_ground(self.model, self.base)] == _PLANE).all())

    def settle(self, data: Any) -> None:
        """Move a free base up or down from where `data.qpos` has it, until the robot is just clear of the ground."""
        height = self.base_position + 2
        is_own = self.model.body_rootid[self.model.geom_bodyid] == self.base

        def touches(z: float) -> bool:
            data.qpos[height] = z
            mujoco.mj_kinematics(self.model, data)
            mujoco.mj_collision(self.model, data)
            own = is_own[data.contact.geom]
            return bool(((own[:, 0] != own[:, 1]) & (data.contact.dist < 0)).any())

        start = float(data.qpos[height])
        is_inside, stride = touches(start), 0.04
        directions = [1] if is_inside else [-1, 1]  # A URDF's robot may start below a height field.
        for direction in directions:
            for steps in range(1, 500):
                if touches(start + direction * stride * steps) == is_inside:
                    continue
                low = start + direction * stride * steps
                while touches(low) and steps < 1000:
                    low, steps = low + stride, steps + 1
                low, high = low - stride, low
                for _ in range(8):
                    middle = (low + high) / 2
                    low, high = (middle, high) if touches(middle) else (low, middle)
                data.qpos[height] = high + _CLEARANCE
                return
        raise InputError(
            f"No part of the robot in {self.file.path} can stand on the ground.",
            "Give its feet collision shapes, and start it over the ground.",
        )

    def contact_friction(self) -> float:
        """The coefficient between the robot and the ground as it stands, by MuJoCo's own rules for a pair."""
        data = mujoco.MjData(self.model)
        data.qpos[:] = self.pose
        data.qpos[self.base_position + 2] -= 2 * _CLEARANCE
        mujoco.mj_kinematics(self.model, data)
        mujoco.mj_collision(self.model, data)
        own = (self.model.body_rootid[self.model.geom_bodyid] == self.base)[data.contact.geom]
        return float(np.median(data.contact.friction[own[:, 0] != own[:, 1], 0]))

    def damping_factor(self) -> float:
        """The largest eigenvalue of timestep x damping x inverse inertia. An explicit PD loop is unstable above 2."""
        model, data = self.model, mujoco.MjData(self.model)
        data.qpos[:] = self.pose
        mujoco.mj_forward(model, data)
        inverse = np.empty((model.nv, model.nv))
        mujoco.mj_solveM(model, data, inverse, np.eye(model.nv))
        inertia = np.linalg.inv(inverse) + model.opt.timestep * np.diag(
            model.dof_damping
        )  # Euler takes that implicitly.
        damping = np.zeros(model.nv)
        damping[model.jnt_dofadr[model.actuator_trnid[self.controls, 0]]] = -model.actuator_biasprm[self.controls, 2]
        return float(np.abs(np.linalg.eigvals(np.linalg.solve(inertia, np.diag(model.opt.timestep * damping)))).max())

    def _match_joints(self) -> dict[str, int]:
        """The id in the file's model of each of the controller's joints."""
        offered, renamed = self.file.joints, self._config.model.joint_names
        wanted = {name: str(renamed.get(name, name)) for name in self._manifest.robot.joint_names}
        if missing := [name for name in wanted.values() if name not in offered]:
            others = [name for name in offered if name not in wanted.values()]
            hint = f"Its other joints are {', '.join(others)}." if others else "Give the controller's own robot."
            raise InputError(
                f"{self.file.path} has no joint {', '.join(missing)}.",
                f"{hint} If it only names them otherwise, add 'model.joint_names={{{missing[0]}: NAME}}'.",
            )
        if len(set(wanted.values())) < len(wanted):
            raise InputError("env.model.joint_names gives two joints one name.", "Give each its own.")
        return {name: offered[in_model] for name, in_model in wanted.items()}

    def _change_joints(self) -> None:
        changes = self._config.model
        for name, armature in _by_name(changes.armature, list(self._names)).items():
            self.spec.joint(self._names[name]).armature = armature
        for name in changes.flipped:
            joint = self.spec.joint(self._names[name])
            joint.axis, joint.range = -joint.axis, -joint.range[::-1]
            joint.ref, joint.springref = -joint.ref, -joint.springref

    def _add_servos(self) -> None:
        """Replace the actuators of the controller's joints. Those of any other joint stay, with a control of zero."""
        spec, manifest, robot = self.spec, self._manifest, self._manifest.robot
        for actuator in list(spec.actuators):
            if actuator.trntype == mujoco.mjtTrn.mjTRN_JOINT and actuator.target in self._names.values():
                spec.delete(actuator)
        at = {name: index for index, name in enumerate(robot.joint_names)}
        driven = zip(manifest.controls, manifest.stiffness, manifest.damping, manifest.default_joint_pos, strict=True)
        laws = dict(zip(manifest.joint_names, driven, strict=True))
        for name, index in at.items():
            gains = robot.stiffness[index], robot.damping[index]
            if name not in laws and gains != (0, 0):
                laws[name] = ("held", *gains, robot.held_joint_pos[index] or 0.0)
        self.servos, self.controls = list(laws), len(spec.actuators) + np.arange(len(laws))
        self.is_effort = np.array([control == "effort" for control, *_ in laws.values()])
        in_file = joint_servos(self.file.model, [self._ids[name] for name in laws])[2]
        chosen = _by_name(self._config.model.torque_limit, self.servos)
        self.torque_limits = np.empty(len(laws))
        for index, (name, (control, stiffness, damping, position)) in enumerate(laws.items()):
            if stiffness is None or damping is None:
                raise InputError(
                    f"The controller has no PD gains for {name}, whose actuator was a learnt model.",
                    "Give --controller the robot's own config, or add controller.stiffness=[...] and "
                    "controller.damping=[...].",
                )
            joint = spec.joint(self._names[name])
            of_joint = self.file.model.jnt_actfrcrange[self._ids[name]]
            limits = [in_file[index], robot.effort_limit[at[name]] or math.inf, np.abs(of_joint).max() or math.inf]
            self.torque_limits[index] = limit = chosen.get(name, min(limits))
            # On the actuator, a limit would turn implicit damping off in just those steps in which it is reached.
            joint.actfrclimited = int(math.isfinite(limit))
            joint.actfrcrange = [-limit, limit] if math.isfinite(limit) else [0, 0]
            servo = spec.add_actuator(
                target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrllimited=0, forcelimited=0
            )
            servo.gaintype, servo.biastype = mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_AFFINE
            servo.dyntype, servo.gear, servo.inheritrange = mujoco.mjtDyn.mjDYN_NONE, [1, 0, 0, 0, 0, 0], 0
            servo.gainprm[0], servo.biasprm[:3] = _servo(control, stiffness, damping, position)
        spec.option.timestep = self._config.physics.dt
        if any(damping for _, _, damping, _ in laws.values()):
            integrators = mujoco.mjtIntegrator
            if self._config.physics.pd == "explicit":
                spec.option.integrator = integrators.mjINT_EULER
            elif spec.option.integrator != integrators.mjINT_IMPLICIT:
                spec.option.integrator = integrators.mjINT_IMPLICITFAST

    def _lay_ground(self, root: int) -> None:
        """Add a floor if nothing lies under the robot, or if its terrain is to be taken away."""
        model, data = self.file.model, mujoco.MjData(self.file.model)
        mujoco.mj_kinematics(model, data)
        ground = _ground(model, root)
        if self._config.model.flat_ground:
            fixed = {model.body(body).name for body in model.geom_bodyid[ground]}
            terrain = [geom for geom in self.spec.geoms if geom.parent.name in fixed and geom.type != _PLANE]
            names = {geom.name for geom in terrain}
            for part in [pair for pair in self.spec.pairs if names & {pair.geomname1, pair.geomname2}] + terrain:
                self.spec.delete(part)
            ground = [geom for geom in ground if model.geom_type[geom] == _PLANE]
        aside = np.linalg.norm(data.geom_xpos[ground, :2] - data.xpos[root, :2], axis=1)
        if ((model.geom_type[ground] == _PLANE) | (aside < model.geom_rbound[ground])).any():
            return
        every_kind = 2**31 - 1
        floor = self.spec.worldbody.add_geom(name=f"{_OWN}floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        floor.contype, floor.conaffinity, floor.group, floor.condim = every_kind, every_kind, 0, 3
        floor.friction, floor.priority, floor.pos = [1.0, 0.005, 0.0001], 0, [0, 0, 0]

    def _index(self) -> None:
        model = self.model
        ids = [model.joint(self._names[name]).id for name in self._manifest.robot.joint_names]
        self.positions, self.dofs = model.jnt_qposadr[ids].astype(np.intp), model.jnt_dofadr[ids].astype(np.intp)
        self.joint_ranges: Floats = np.where(model.jnt_limited[ids, None], model.jnt_range[ids], [-np.inf, np.inf])
        joint = 0 if self.base is None else model.body_jntadr[self.base]
        self.base_position, self.base_dof = int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])

    def _default_pose(self) -> Floats:
        manifest, data = self._manifest, mujoco.MjData(self.model)
        pose = dict(zip(manifest.robot.joint_names, manifest.robot.default_joint_pos, strict=True))
        pose |= dict(zip(manifest.joint_names, manifest.default_joint_pos, strict=True))
        data.qpos[self.positions] = list(pose.values())
        if self.base is not None:
            self.settle(data)
        return np.array(data.qpos)

    def _add_feet(self) -> dict[str, str]:
        """Put a site on the lowest shapes of each limb that reaches the ground. Returns each foot's body."""
        model, data = self.model, mujoco.MjData(self.model)
        data.qpos[:] = self._default_pose()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        geoms = [geom for geom in _solid(model) if model.body_rootid[model.geom_bodyid[geom]] == self.base]
        bottoms = {geom: _lowest_point(model, data, geom) for geom in geoms}
        floor = min(bottoms.values())
        band = floor + _FOOT_BAND * (data.subtree_com[self.base, 2] - floor)
        feet: list[int] = []
        for geom in sorted((geom for geom in geoms if bottoms[geom] <= band), key=bottoms.__getitem__):
            body = int(model.geom_bodyid[geom])
            link, limbs = model.body_weldid[body], [_lineage(model, foot) for foot in feet]
            if not any(link in limb or model.body_weldid[limb[0]] in _lineage(model, body) for limb in limbs):
                feet.append(body)
        bodies = {}
        for foot in sorted(feet):
            own = [geom for geom in geoms if model.geom_bodyid[geom] == foot]
            sole = [geom for geom in own if bottoms[geom] <= min(map(bottoms.__getitem__, own)) + 3 * _CLEARANCE]
            body = self.spec.body(model.body(foot).name)
            name = body.name.removeprefix(self.file.prefix)
            bodies[name] = body.name
            earlier = [site for site in body.sites if site.name == _OWN + name]  # In a model that `export` wrote.
            site = earlier[0] if earlier else body.add_site(name=_OWN + name, group=5)
            site.pos = model.geom_pos[sole].mean(axis=0)
        return bodies

    def _add_sensors(self, foot_bodies: Mapping[str, str]) -> None:
        kinds, objects = mujoco.mjtSensor, mujoco.mjtObj

        def add(name: str, kind: Any, of: Any, target: str, **more: Any) -> None:
            self.spec.add_sensor(name=_OWN + name, type=kind, objtype=of, objname=target, **more)

        for name in self.servos:
            add(f"torque/{name}", kinds.mjSENS_JOINTACTFRC, objects.mjOBJ_JOINT, self._names[name])
        if self.base is not None:
            add("centre/robot", kinds.mjSENS_SUBTREECOM, objects.mjOBJ_BODY, self.model.body(self.base).name)
        for foot, body in foot_bodies.items():
            add(f"place/{foot}", kinds.mjSENS_FRAMEPOS, objects.mjOBJ_SITE, _OWN + foot)
            add(f"speed/{foot}", kinds.mjSENS_FRAMELINVEL, objects.mjOBJ_SITE, _OWN + foot)
            add(f"spin/{foot}", kinds.mjSENS_FRAMEANGVEL, objects.mjOBJ_SITE, _OWN + foot)
            add(f"touch/{foot}", kinds.mjSENS_CONTACT, objects.mjOBJ_BODY, body, intprm=_COUNT_AND_DEEPEST_POINT)

    def _change_bodies(self) -> None:
        model, changes = self.model, self._config.model
        if changes.friction is not None:
            set_friction(model, changes.friction)
        if changes.mass is None:
            return
        factors = np.ones(model.nbody)
        if isinstance(changes.mass, Mapping):
            bodies = {model.body(body).name.removeprefix(self.file.prefix): body for body in self.bodies}
            for name, mass in changes.mass.items():
                if name not in bodies or not model.body_mass[bodies[name]]:
                    listing = f"Its bodies are {', '.join(bodies)}."
                    raise InputError(f"The robot has no body {name} with a mass.", did_you_mean(name, bodies, listing))
                factors[bodies[name]] = mass / model.body_mass[bodies[name]]
        else:
            factors[self.bodies] = changes.mass / model.body_mass[self.bodies].sum()
        model.body_mass[:] *= factors
        model.body_inertia[:] *= factors[:, None]
        mujoco.mj_setConst(model, mujoco.MjData(model))


def set_friction(model: Any, coefficient: float) -> None:
    """Give every contact of a model one coefficient of sliding friction."""
    model.geom_friction[:, 0] = coefficient
    model.pair_friction[:, :2] = coefficient


def _servo(control: str, stiffness: float, damping: float, position: float) -> tuple[float, list[float]]:
    """The gain and the bias of an actuator whose control is a target of this kind. Other targets are at `position`."""
    if control == "position":
        return stiffness, [0.0, -stiffness, -damping]
    if control == "relative_position":
        return stiffness, [0.0, 0.0, -damping]
    gain = {"velocity": damping, "effort": 1.0, "held": 0.0}[control]
    return gain, [stiffness * position, -stiffness, -damping]


def _by_name(values: ByName, names: Sequence[str]) -> Mapping[str, float]:
    if isinstance(values, Mapping):
        return values
    return {} if values is None else dict.fromkeys(names, values)


def _solid(model: Any) -> list[int]:
    """The geoms that can touch another."""
    collides = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    return sorted({*collides, *model.pair_geom1.tolist(), *model.pair_geom2.tolist()})


def _ground(model: Any, root: int | None) -> list[int]:
    """The solid geoms that are fixed in the world, and no part of the robot."""
    bodies = model.geom_bodyid
    return [
        geom
        for geom in _solid(model)
        if model.body_weldid[bodies[geom]] == 0 and model.body_rootid[bodies[geom]] != root
    ]


def _lineage(model: Any, body: int) -> list[int]:
    """A body and those that it hangs from."""
    return [body, *_lineage(model, int(model.body_parentid[body]))] if body else []


def _lowest_point(model: Any, data: Any, geom: int) -> float:
    """Exact for a sphere, a capsule, a box and a mesh, and near enough for the other shapes."""
    upward, size, shapes = data.geom_xmat[geom, 6:], model.geom_size[geom], mujoco.mjtGeom
    if model.geom_type[geom] == shapes.mjGEOM_MESH.value:
        mesh = model.mesh(model.geom_dataid[geom])
        reach = -(model.mesh_vert[mesh.vertadr[0] : mesh.vertadr[0] + mesh.vertnum[0]] @ upward).min()
    elif model.geom_type[geom] in (shapes.mjGEOM_BOX.value, shapes.mjGEOM_ELLIPSOID.value):
        reach = np.abs(upward) @ size
    elif model.geom_type[geom] == shapes.mjGEOM_SPHERE.value:
        reach = size[0]
    else:
        reach = size[0] + abs(upward[2]) * size[1]
    return float(data.geom_xpos[geom, 2] - reach)
