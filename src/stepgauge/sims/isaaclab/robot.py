"""An Isaac Lab task's robot, on 2.x and on each of 3.x's physics engines."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgauge.base import plugins
from stepgauge.protocols import Env
from stepgauge.sims.managed.robot import ManagedRobot, drawn_friction
from stepgauge.sims.managed.terms import term_configs
from stepgauge.sims.robot import NO_CONTACT, NO_GAINS, PhysicalParameter, Robot, Unavailable, torque_unit

_CONTACT_FORCE = 1.0
"""In newtons. It is the threshold of Isaac Lab's own terms."""
NO_LIMIT = 1e8
"""Isaac Lab and its physics engines write a limit of 1e9 or more where there is none."""


def open_robot(env: Env) -> Robot:
    return IsaacLabRobot(env.raw, env.raw.scene.articulations)


def _tensor(array: Any) -> Tensor:
    """3.x wraps its arrays, and 2.x gives tensors."""
    tensor: Tensor = getattr(array, "torch", array)
    return tensor


def _env_ids(on_host: Tensor, envs: Tensor | None) -> Tensor:
    """The rows of one of PhysX's (N, ...) host arrays that an (N,) mask marks, or all of them."""
    ids = torch.arange(len(on_host), dtype=torch.int32, device=on_host.device)
    return ids if envs is None else ids[envs.to(ids.device)]


class IsaacLabRobot(ManagedRobot):
    """Where the physics engine runs a joint's PD law, the torque is Isaac Lab's own estimate of it."""

    @cached_property
    def _groups(self) -> dict[str, list[int]]:
        """Each actuator group's joints."""
        robot = self._robot
        groups = {name: robot.find_joints(one.joint_names_expr)[0] for name, one in robot.cfg.actuators.items()}
        if not groups:
            raise Unavailable("the robot has no actuators")
        return {name: [int(joint) for joint in _tensor(joints)] for name, joints in groups.items()}

    @cached_property
    def _joints(self) -> Tensor:
        return torch.tensor(sorted({j for joints in self._groups.values() for j in joints}), device=self._env.device)

    def torque_unit(self) -> str:
        stage = getattr(self._env.scene, "stage", None)
        first = stage.GetPrimAtPath(self._env.scene.env_prim_paths[0]) if stage else None
        if not first:
            return "N m or N"
        prims = plugins.load("pxr.Usd:PrimRange")(first, plugins.load("pxr.Usd:TraverseInstanceProxies")())
        sliders = {prim.GetName() for prim in prims if prim.GetTypeName() == "PhysicsPrismaticJoint"}
        return torque_unit([name in sliders for name in self.joint_names()])

    def joint_names(self) -> Sequence[str]:
        return [self._robot.joint_names[joint] for joint in self._joints.tolist()]

    def foot_names(self) -> Sequence[str]:
        return [self._robot.body_names[body] for body in self._feet[3].tolist()]

    def keep_physics_steps(self, keep: bool) -> None:
        if self._is_3x and self._env._physics_handles_decimation and self._env.cfg.decimation > 1:
            raise Unavailable("Newton runs all the physics steps of a control step in one call")
        super().keep_physics_steps(keep)

    def joint_torque(self) -> Tensor:
        applied = getattr(self._robot.actuators, "applied_effort", None)
        return _tensor(self._robot.data.applied_torque if applied is None else applied)[:, self._joints]

    def joint_velocity(self) -> Tensor:
        return _tensor(self._robot.data.joint_vel)[:, self._joints]

    def joint_position(self) -> Tensor:
        return _tensor(self._robot.data.joint_pos)[:, self._joints]

    def base_velocity(self) -> Tensor:
        data = self._floating.data
        return torch.cat([_tensor(data.root_lin_vel_b)[:, :2], _tensor(data.root_ang_vel_b)[:, 2:]], dim=1)

    def ground_velocity(self) -> Tensor:
        return _tensor(self._floating.data.root_lin_vel_w)[:, :2]

    def feet(self) -> tuple[Tensor, Tensor]:
        sensor, field, watched, bodies = self._feet
        touching = _tensor(getattr(sensor.data, field))[:, watched].norm(dim=2) > _CONTACT_FORCE
        return _tensor(self._robot.data.body_lin_vel_w)[:, bodies, :2], touching

    @cached_property
    def _feet(self) -> tuple[Any, str, Tensor, Tensor]:
        """The bodies that the task's own air-time and slide rewards watch, or else those with "foot" in their name."""
        bodies = self._floating.body_names
        terms = term_configs(getattr(self._env, "reward_manager", None))
        named = [
            term.params.get("sensor_cfg") for name, term in terms.items() if re.search("air_time|slide|slip", name)
        ]
        for name, sensor in self._env.scene.sensors.items():
            if hasattr(sensor, "compute_first_contact"):
                watched = list(getattr(sensor, "sensor_names", None) or sensor.body_names)
                picks = [
                    one.body_ids for one in named if one and one.name == name and not isinstance(one.body_ids, slice)
                ]
                ids = (
                    [int(at) for at in picks[0]]
                    if picks
                    else [at for at, b in enumerate(watched) if "foot" in b.lower()]
                )
                if ids and all(watched[at] in bodies for at in ids):
                    self._refuse_wheels([watched[at] for at in ids])
                    field = (
                        "net_normal_forces_w" if hasattr(type(sensor.data), "net_normal_forces_w") else "net_forces_w"
                    )
                    index = partial(torch.tensor, device=self._env.device)
                    return sensor, field, index(ids), index([bodies.index(watched[at]) for at in ids])
        raise Unavailable("the task has no contact sensor on the robot's feet")

    def torque_limits(self) -> Tensor:
        limits = _tensor(self._robot.data.joint_effort_limits)
        limits = limits.masked_fill(limits == 0, torch.inf)  # That is how PhysX's own drive is switched off.
        for name, joints in self._groups.items():  # A model that runs outside the engine clips at a limit of its own.
            actuator = self._robot.actuators[name]
            own = getattr(actuator, "actuator_effort_limit" if self._is_3x else "effort_limit", None)
            if own is None:
                own = self._configured_limits(self._robot.cfg.actuators[name], joints)
            limits[:, joints] = torch.minimum(limits[:, joints], own)
        return limits[:, self._joints].masked_fill(limits[:, self._joints] > NO_LIMIT, torch.inf)

    def _configured_limits(self, config: Any, joints: list[int]) -> Tensor:
        """For a group that Newton runs itself. A config gives one limit, or limits by patterns of joint names."""
        given = config.actuator_effort_limit
        by_pattern = given if isinstance(given, dict) else {".*": np.inf if given is None else given}
        names = [self._robot.joint_names[joint] for joint in joints]
        limits = [next((v for key, v in by_pattern.items() if re.fullmatch(key, name)), np.inf) for name in names]
        return torch.tensor(limits, dtype=torch.float32, device=self._env.device)

    def joint_limits(self) -> Tensor:
        limits = _tensor(self._robot.data.soft_joint_pos_limits)[:, self._joints]
        return torch.where(limits.abs() < NO_LIMIT, limits, limits.new_tensor([-np.inf, np.inf]))

    def mass(self) -> Tensor:
        return self._masses().sum(dim=1)

    def _masses(self) -> Tensor:
        """(N, bodies). 2.x keeps them on the host."""
        masses = self._robot.data.body_mass if self._is_3x else self._robot.root_physx_view.get_masses()
        return _tensor(masses).to(self._env.device)

    def friction(self) -> Tensor:
        self._require_contacts()
        if self._newton:
            shapes = self._robot.root_view.get_attribute("shape_material_mu", self._newton.get_model())
            return drawn_friction(plugins.load("warp:to_torch")(shapes)[:, 0])
        return drawn_friction(self._materials().read()[..., 1])

    def _column_types(self, generator: Any) -> Sequence[int]:
        fractions = np.cumsum([one.proportion for one in generator.sub_terrains.values()])
        middles = np.arange(generator.num_cols) / generator.num_cols + 0.001  # Isaac Lab's margin against rounding.
        return [int(kind) for kind in np.searchsorted(fractions / fractions[-1], middles, side="right")]

    def pusher(self) -> Callable[[Tensor], object]:
        robot, to_warp = self._floating, plugins.load("warp:from_torch")

        def push(velocity: Tensor) -> None:
            changed = _tensor(robot.data.root_com_vel_w) + torch.nn.functional.pad(velocity, (0, 4))
            if self._is_3x:
                pushed = to_warp(velocity.ne(0).any(dim=1))
                robot.write_root_velocity_to_sim_mask(root_velocity=changed, env_mask=pushed)
            else:  # It takes no mask, and finding the pushed envs would wait for the device.
                robot.write_root_velocity_to_sim(changed)

        return push

    def contact_friction(self) -> Sequence[PhysicalParameter]:
        self._require_contacts()
        if self._newton:
            return [self._solver_friction()]
        # PhysX has one ground for all envs, so the robot's own coefficient has to decide.
        ground = getattr(getattr(self._env.scene.terrain, "cfg", None), "physics_material", None)
        if not ground or (ground.friction_combine_mode, ground.static_friction, ground.dynamic_friction) != (
            "multiply",
            1,
            1,
        ):
            raise Unavailable("on PhysX the terrain's material must have a friction of 1, and combine by multiplying")
        return [self._materials()]

    def _solver_friction(self) -> PhysicalParameter:
        """MuJoCo takes the larger of two shapes' coefficients, and only its own model has a ground for each env."""
        manager, shapes_changed = self._newton, plugins.load("newton:ModelFlags").SHAPE_PROPERTIES
        if getattr(manager._solver, "mjw_model", None) is None:
            raise Unavailable("of Newton's solvers, only MuJoCo's has a coefficient for each env's ground")

        def coefficients() -> Tensor:
            if shapes_changed in manager._model_changes:  # A reset's draw is still waiting, and would overwrite ours.
                manager._solver.notify_model_changed(shapes_changed)
                manager._model_changes.discard(shapes_changed)
            values: Tensor = plugins.load("warp:to_torch")(manager._solver.mjw_model.geom_friction)
            return values

        return PhysicalParameter.within(coefficients, slice(None), 0)

    def _materials(self) -> PhysicalParameter:
        """PhysX's (N, shapes, 2) static and dynamic friction."""
        robot, warp = self._robot, plugins.load("warp") if self._is_3x else None
        view = robot.root_view if warp else robot.root_physx_view
        if hasattr(view, "get_material_properties"):
            get, put = view.get_material_properties, view.set_material_properties
        else:  # PhysX without Kit.
            kind = plugins.load("isaaclab_ov.tensor_types:SHAPE_FRICTION_AND_RESTITUTION")
            get, put = (
                partial(view.get_attribute, kind),
                lambda values, ids: view.set_attribute(kind, values, indices=ids),
            )

        def read() -> Tensor:
            materials: Tensor = warp.to_torch(get()) if warp else get()
            return materials

        def write(values: Tensor, envs: Tensor | None = None) -> None:
            materials = read().clone()
            materials[..., :2] = values
            ids = _env_ids(materials, envs)
            put(*(map(warp.from_torch, (materials, ids)) if warp else (materials, ids)))

        return PhysicalParameter(lambda: read()[..., :2].to(self._env.device, copy=True), write, write)

    def base_mass(self) -> PhysicalParameter:
        robot = self._floating
        base = robot.body_names.index(robot.backend_body_names[0]) if self._is_3x else 0  # A pinned order may move it.

        def write(values: Tensor, envs: Tensor | None = None) -> None:
            if not self._is_3x:
                masses = robot.root_physx_view.get_masses()
                masses[:, 0] = values.cpu()
                robot.root_physx_view.set_masses(masses, _env_ids(masses, envs))
            elif envs is None:
                robot.set_masses_index(masses=values[:, None].contiguous(), body_ids=[base])
            else:
                masses = self._masses().clone()
                masses[:, base] = values
                robot.set_masses_mask(masses=masses, env_mask=plugins.load("warp:from_torch")(envs))

        return PhysicalParameter(lambda: self._masses()[:, base].clone(), write, write)

    def gains(self) -> Sequence[PhysicalParameter]:
        robot = self._robot
        found = [self._engine_gain(name) for name in ("stiffness", "damping")]  # Zero for the joints of other models.
        for name, actuator in robot.actuators.items():
            if "Net" in type(robot.cfg.actuators[name]).__name__:
                raise Unavailable(f"the actuator group {name} is a learnt model, which has no gains")
            if name in getattr(robot.actuators, "_native_group_names", ()):
                found += [self._newton_gain(name, gain) for gain in ("kp", "kd")]
            elif not (self._is_3x and actuator.is_implicit_model):  # 2.x estimates an implicit torque from a copy.
                found += [
                    PhysicalParameter.within(partial(getattr, actuator, gain)) for gain in ("stiffness", "damping")
                ]
        if not any(parameter.read().any() for parameter in found):
            raise Unavailable(NO_GAINS)
        return found

    def servo_settings(self) -> tuple[Tensor, Tensor, Tensor]:
        """The (N, all joints) stiffness, damping and effort limit. A learnt actuator's gains are NaN."""
        robot = self._robot
        stiffness, damping = _tensor(robot.data.joint_stiffness).clone(), _tensor(robot.data.joint_damping).clone()
        limits = torch.full_like(stiffness, torch.inf)
        for name, joints in self._groups.items() if robot.cfg.actuators else ():
            for gains, own, newton in ((stiffness, "stiffness", "kp"), (damping, "damping", "kd")):
                if "Net" in type(robot.cfg.actuators[name]).__name__:
                    gains[:, joints] = torch.nan
                elif name in getattr(robot.actuators, "_native_group_names", ()):
                    gains[:, joints] = self._newton_gain(name, newton).read()
                elif not robot.actuators[name].is_implicit_model:
                    gains[:, joints] = getattr(robot.actuators[name], own)
            limits[:, self._joints] = self.torque_limits()
        return stiffness, damping, limits

    def _engine_gain(self, name: str) -> PhysicalParameter:
        write = getattr(self._robot, f"write_joint_{name}_to_sim{'_index' if self._is_3x else ''}")

        def write_some(values: Tensor, envs: Tensor) -> None:
            if self._is_3x:
                mask = plugins.load("warp:from_torch")(envs)
                getattr(self._robot, f"write_joint_{name}_to_sim_mask")(**{name: values}, env_mask=mask)
            else:  # It copies them to the host in any case.
                ids = envs.nonzero().flatten()
                write(**{name: values[ids]}, env_ids=ids)

        return PhysicalParameter(
            lambda: _tensor(getattr(self._robot.data, f"joint_{name}")).clone(),
            lambda values: write(**{name: values}),
            write_some,
        )

    def _newton_gain(self, group: str, name: str) -> PhysicalParameter:
        module, key = plugins.load("isaaclab.actuators.newton"), (self._robot.actuators, group, "controller", name)
        return PhysicalParameter(
            lambda: module.read_group_parameter(*key).clone(),
            lambda values: module.write_group_parameter(*key, values=values),
        )

    @property
    def _is_3x(self) -> bool:
        return hasattr(self._robot, "set_masses_index")

    @property
    def _newton(self) -> Any:
        """Newton's physics manager, or None on PhysX."""
        manager = getattr(self._env.sim, "physics_manager", None)
        return manager if hasattr(manager, "add_model_change") else None

    def _require_contacts(self) -> None:
        if self._robot.is_fixed_base and not self._env.scene.rigid_objects:
            raise Unavailable(NO_CONTACT)
