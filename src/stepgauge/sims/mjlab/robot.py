"""An mjlab task's robot."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgauge.protocols import Env
from stepgauge.sims.managed.robot import ManagedRobot, drawn_friction
from stepgauge.sims.managed.terms import term_configs
from stepgauge.sims.mujoco_joints import ActuatedJoints, can_touch, force_at_full_control, servo_actuators
from stepgauge.sims.robot import NO_CONTACT, NO_GAINS, PhysicalParameter, Robot, Unavailable

_FOLLOW_MASS = (
    *("body_subtreemass", "body_invweight0", "dof_invweight0"),
    *("tendon_length0", "tendon_invweight0", "actuator_acc0"),
)
"""What MuJoCo derives from the masses."""


def open_robot(env: Env) -> Robot:
    return MjlabRobot(env.raw)


class MjlabRobot(ManagedRobot):
    """It reads the state as the task's own reward and metric terms do, one physics step behind the joints."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, {name: one for name, one in env.scene.entities.items() if one.is_actuated})
        self._sim = env.sim
        self._tensor = partial(torch.as_tensor, device=env.device)

    def torque_unit(self) -> str:
        return self._joints.unit

    def joint_names(self) -> Sequence[str]:
        return self._joints.names

    def foot_names(self) -> Sequence[str]:
        return list(self._feet[0].primary_names)

    @cached_property
    def _joints(self) -> ActuatedJoints:
        return ActuatedJoints(self._sim.mj_model, self._robot.indexing.ctrl_ids.tolist())

    @cached_property
    def _dofs(self) -> Tensor:
        return self._tensor(self._joints.dofs)

    @cached_property
    def _positions(self) -> Tensor:
        return self._tensor(self._joints.positions)

    def joint_torque(self) -> Tensor:
        return self._columns("qfrc_actuator", self._dofs)

    def joint_velocity(self) -> Tensor:
        return self._columns("qvel", self._dofs)

    def joint_position(self) -> Tensor:
        return self._columns("qpos", self._positions)

    def base_velocity(self) -> Tensor:
        data = self._floating.data
        return torch.cat([data.root_link_lin_vel_b[:, :2], data.root_link_ang_vel_b[:, 2:]], dim=1)

    def ground_velocity(self) -> Tensor:
        return self._columns("qvel", self._floating.indexing.free_joint_v_adr[:2])

    def feet(self) -> tuple[Tensor, Tensor]:
        sensor, field, ids = self._feet
        touching = sensor.data.found.reshape(self._env.num_envs, len(ids), -1).gt(0).any(dim=2)
        return getattr(self._robot.data, field)[:, ids, :2], touching

    @cached_property
    def _feet(self) -> tuple[Any, str, Tensor]:
        """The feet's contact sensor, and where to read their velocities: at the sites that the task's own terms use."""
        sensors = [
            (name, one)
            for name, one in self._env.scene.sensors.items()
            if re.search("foot|feet", name) and "found" in getattr(one.cfg, "fields", ())
        ]
        if not sensors:
            raise Unavailable("the task has no contact sensor named for its feet")
        name, sensor = sensors[0]
        feet = sensor.primary_names
        self._refuse_wheels(feet)
        for term in term_configs(self._env.reward_manager).values():
            sites = getattr(term.params.get("asset_cfg"), "site_ids", None)
            if term.params.get("sensor_name") == name and isinstance(sites, list) and len(sites) == len(feet):
                return sensor, "site_lin_vel_w", self._tensor(sites)
        kind, field = (
            ("geom", "geom_lin_vel_w") if sensor.cfg.primary.mode == "geom" else ("body", "body_link_lin_vel_w")
        )
        if not set(feet) <= set(names := getattr(self._robot, f"{kind}_names")):
            raise Unavailable(f"the sensor {name} does not watch the robot")
        return sensor, field, self._tensor([names.index(foot) for foot in feet])

    def torque_limits(self) -> Tensor:
        """From each env's own model and actuators, since a task may draw the limits at random."""
        model, joints = self._sim.mj_model, self._joints
        forces = self._largest("actuator_forcerange", model.actuator_forcelimited).minimum(self._forces_at_full_control)
        for actuator in self._robot.actuators:
            if hasattr(actuator, "set_effort_limit"):  # A law that runs in torch clips its own output.
                ids = actuator.global_ctrl_ids
                forces[:, ids] = forces[:, ids].minimum(actuator.force_limit)
        actuators, places, gears = self._transmissions
        limits = forces.new_zeros(len(forces), len(joints.ids)).index_add_(1, places, forces[:, actuators] * gears)
        return limits.minimum(self._largest("jnt_actfrcrange", model.jnt_actfrclimited)[:, joints.ids])

    def _largest(self, name: str, is_limited: Any) -> Tensor:
        """(N, ...) the larger end of each range in a field of the model, and infinity where it is switched off."""
        return self._field(name).abs().amax(dim=2).masked_fill(self._tensor(is_limited == 0), torch.inf)

    @cached_property
    def _forces_at_full_control(self) -> Tensor:
        model = self._sim.mj_model
        return self._tensor([force_at_full_control(model, actuator) for actuator in range(model.nu)])

    @cached_property
    def _transmissions(self) -> tuple[Tensor, Tensor, Tensor]:
        """The actuators that drive the joints, the place of each one's joint among those, and its gear."""
        actuators, joints = list(self._joints.of_actuator), self._joints.of_actuator.values()
        gears = self._tensor(np.abs(self._sim.mj_model.actuator_gear[actuators, 0]), dtype=torch.float32)
        return self._tensor(actuators), self._tensor(list(map(self._joints.ids.index, joints))), gears

    def joint_limits(self) -> Tensor:
        own = self._robot.indexing.joint_ids.tolist()
        limits: Tensor = self._robot.data.soft_joint_pos_limits[:, [own.index(joint) for joint in self._joints.ids]]
        unlimited = self._tensor(np.isinf(self._joints.ranges))
        return torch.where(unlimited, self._tensor(self._joints.ranges, dtype=limits.dtype), limits)

    def mass(self) -> Tensor:
        return self._field("body_mass")[:, self._robot.indexing.body_ids].sum(dim=1)

    def friction(self) -> Tensor:
        self._require_contacts()
        return drawn_friction(self._field("geom_friction")[:, self._solid_geoms, 0])

    @cached_property
    def _solid_geoms(self) -> Tensor:
        model = self._sim.mj_model
        own = self._robot.indexing.geom_ids.tolist()
        return self._tensor([geom for geom in own if model.geom_contype[geom] or model.geom_conaffinity[geom]] or own)

    def pusher(self) -> Callable[[Tensor], object]:
        dofs = self._floating.indexing.free_joint_v_adr[:2]

        def push(velocity: Tensor) -> None:
            self._sim.data.qvel[:, dofs] += velocity

        return push

    def contact_friction(self) -> Sequence[PhysicalParameter]:
        # A contact takes the larger of its two geoms' coefficients, so the ground's has to change too.
        self._require_contacts()
        pairs = [self._parameter("pair_friction", slice(None), slice(2))] if self._sim.mj_model.npair else []
        return [self._parameter("geom_friction", slice(None), 0), *pairs]

    def base_mass(self) -> PhysicalParameter:
        from mjlab.managers.event_manager import RecomputeLevel

        mass = self._parameter("body_mass", self._floating.indexing.root_body_id)
        derived = [self._parameter(name) for name in _FOLLOW_MASS]
        first_mass, first_derived = mass.read(), [one.read() for one in derived]

        def write(values: Tensor) -> None:
            mass.write(values)
            self._sim.recompute_constants(RecomputeLevel.set_const)
            unchanged = values == first_mass  # Worked out anew, their constants would differ in the last digit.
            for one, first in zip(derived, first_derived, strict=True):
                one.write(torch.where(unchanged.reshape(-1, *[1] * (first.ndim - 1)), first, one.read()))
            self._sim.forward()

        def write_some(values: Tensor, envs: Tensor) -> None:
            # MuJoCo Warp works out the constants of all envs at once, which only a mass that was drawn anew needs.
            (write if is_redrawn else mass.write)(values)

        events = term_configs(self._env.event_manager).values()
        later = [event.func for event in events if event.mode != "startup"]
        is_redrawn = any("body_mass" in getattr(function, "model_fields", ()) for function in later)
        return PhysicalParameter(mass.read, write, write_some)

    def gains(self) -> Sequence[PhysicalParameter]:
        found = []
        if servos := servo_actuators(self._sim.mj_model, self._robot.indexing.ctrl_ids.tolist()):
            found += [self._parameter("actuator_gainprm", servos, 0), self._parameter("actuator_biasprm", servos)]
        for actuator in self._robot.actuators:
            if hasattr(actuator, "set_gains") and not hasattr(actuator, "network"):  # A PD law that runs in torch.
                found += [
                    PhysicalParameter.within(partial(getattr, actuator, name)) for name in ("stiffness", "damping")
                ]
            elif not set(actuator.global_ctrl_ids.tolist()) <= set(servos) and found:
                raise Unavailable(f"the gains of a {type(actuator).__name__} cannot be scaled")
        if not found:
            raise Unavailable(NO_GAINS)
        return found

    def _require_contacts(self) -> None:
        if not can_touch(self._sim.mj_model):
            raise Unavailable(NO_CONTACT)

    def _columns(self, field: str, index: Tensor) -> Tensor:
        values: Tensor = getattr(self._sim.data, field)[:, index]
        return values

    def _field(self, name: str) -> Tensor:
        """A field of the model as (N, ...), whether or not each env has a copy of its own."""
        values: Tensor = getattr(self._sim.model, name)[:]
        return values.expand(self._env.num_envs, *values.shape[1:])

    def _parameter(self, name: str, *index: Any) -> PhysicalParameter:
        if name not in self._sim.expanded_fields:
            self._sim.expand_model_fields((name,))
        return PhysicalParameter.within(partial(self._field, name), *index)
