"""The repairs that need no reference: each undoes a mistake that people often make."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from stepgauge.deploy.manifest import Manifest, ObservationTerm
from stepgauge.evaluation.sim2sim.changes import (
    Change,
    in_joint_order,
    of_controller,
    of_model,
    scaled,
    with_term,
    with_terms,
)
from stepgauge.sims.mujoco.env import MujocoEnv
from stepgauge.sims.mujoco.world import World

_FACTORS = {2.0: "double", 0.5: "halve", 4.0: "quadruple", 0.25: "quarter"}
_USUAL_ARMATURE, _USUAL_TIMESTEP, _NO_LIMIT = 0.01, 0.002, 1e6
_NAMED_JOINTS = 4
_USUAL_SCALES: dict[str, list[list[float]]] = {
    "base_ang_vel": [[1.0], [0.25], [0.2]],
    "base_lin_vel": [[1.0], [2.0]],
    "joint_vel": [[1.0], [0.05]],
    "joint_pos": [[1.0]],
    "projected_gravity": [[1.0], [-1.0]],
    "command": [[1.0], [2.0, 2.0, 0.25]],
}
"""Those of Isaac Lab, legged_gym and unitree_rl_lab. Some controllers' gravity points up."""
_OTHER_FRAME = {"base_ang_vel": "world_ang_vel", "base_lin_vel": "world_lin_vel"}
_OTHER_FRAME |= {world: base for base, world in _OTHER_FRAME.items()}
_SIDES = (
    {"left": "right", "Left": "Right", "LEFT": "RIGHT"},
    {"FL": "FR", "RL": "RR", "HL": "HR", "LF": "RF", "LH": "RH"},
)


def model_repairs(env: MujocoEnv) -> Iterator[Change]:
    world, model = env.world, env.world.model
    armatures = dict(zip(env.manifest.robot.joint_names, model.dof_armature[world.dofs].tolist(), strict=True))
    if low := {name: _USUAL_ARMATURE for name in world.servos if armatures[name] < _USUAL_ARMATURE / 2}:
        text = f"give an armature of {_USUAL_ARMATURE} to each joint that has next to none"
        yield of_model("armature", text, "model.armature", _USUAL_ARMATURE if len(low) == len(armatures) else low)
    if max(armatures.values()) > 10 * _USUAL_ARMATURE:
        yield of_model("armature", f"set every armature to {_USUAL_ARMATURE}", "model.armature", _USUAL_ARMATURE)
    substeps = max(round(env.step_dt / _USUAL_TIMESTEP), 2 * round(env.step_dt / model.opt.timestep))
    timestep = float(f"{env.step_dt / substeps:.6g}")
    yield of_model("timestep", f"shorten the timestep to {1000 * timestep:.3g} ms", "physics.dt", timestep)
    if np.isfinite(world.torque_limits).any():
        yield of_model("torque_limit", "remove the torque limits", "model.torque_limit", _NO_LIMIT)
    mass = float(model.body_mass[world.bodies].sum())
    for lighter in scaled([0.75, 0.5, 0.33], mass):
        yield of_model("mass", f"lighten the robot from {mass:.3g} to {lighter:.3g} kg", "model.mass", lighter)
    if world.base is not None and not 0.7 <= (friction := world.contact_friction()) <= 1.5:
        yield of_model("friction", f"change the friction from {friction:.2g} to 1", "model.friction", 1.0)
    for name in env.manifest.joint_names:
        flipped = sorted({*env.config.model.flipped} ^ {name})
        yield of_model("joint_sign", f"turn round the axis of {name}", "model.flipped", flipped)


def controller_repairs(env: MujocoEnv) -> Iterator[Change]:
    old = env.manifest
    for kind, text, new in (*_joint_orders(env), *_factors(old), *_poses(env), *_inputs(old), *_histories(old)):
        if new != old:
            yield of_controller(kind, text, old, new)


_Edit = tuple[str, str, Manifest]
"""A kind, a text, and the controller afterwards."""


def _factors(old: Manifest) -> Iterator[_Edit]:
    for factor, verb in _FACTORS.items():
        stiffness, damping = scaled(old.stiffness, factor), scaled(old.damping, factor)
        yield "gains", f"{verb} the stiffness and the damping", replace(old, stiffness=stiffness, damping=damping)
        yield "gains", f"{verb} the stiffness", replace(old, stiffness=stiffness)
        yield "gains", f"{verb} the damping", replace(old, damping=damping)
        yield "action_scale", f"{verb} the action scale", replace(old, action_scale=scaled(old.action_scale, factor))
        period = (old.control_dt or 0) / factor
        yield "control_rate", f"{verb} the control rate, to {1 / period:.4g} Hz", replace(old, control_dt=period)


def _joint_orders(env: MujocoEnv) -> Iterator[_Edit]:
    old, world = env.manifest, env.world
    names = old.joint_names
    dofs = dict(zip(old.robot.joint_names, world.dofs.tolist(), strict=True))
    by_limb = sorted(names, key=dofs.__getitem__)
    own_names = {env.config.model.joint_names.get(name, name): name for name in names}
    motors = [own_names[name] for name in world.file.motors if name in own_names]
    orders = {
        "limb by limb, as the model has them": by_limb,
        "in the order of the model's actuators": motors if len(motors) == len(names) else by_limb,
        "level by level from the base, as PhysX has them": sorted(by_limb, key=lambda name: _depth(world, dofs[name])),
        "level by level, and by name within a level": sorted(names, key=lambda name: (_depth(world, dofs[name]), name)),
        "with left and right swapped": _mirrored(names),
    }
    seen = [names]
    for text, order in orders.items():
        if order not in seen:
            seen.append(order)
            for new in in_joint_order(old, order):
                yield "joint_order", f"wire the joints {text} ({', '.join(order[:_NAMED_JOINTS])}, ...)", new


def _depth(world: World, dof: int) -> int:
    return 0 if dof < 0 else 1 + _depth(world, int(world.model.dof_parentid[dof]))


def _mirrored(names: list[str]) -> list[str]:
    """Each joint's counterpart on the other side, or the joint itself."""
    for sides in _SIDES:
        other = sides | {right: left for left, right in sides.items()}
        swapped = [re.sub("|".join(other), lambda match: other[match[0]], name) for name in names]  # noqa: B023
        if swapped != names and sorted(swapped) == sorted(names):
            return swapped
    return names


def _poses(env: MujocoEnv) -> Iterator[_Edit]:
    old, file = env.manifest, env.world.file
    own = dict(zip(old.joint_names, old.default_joint_pos, strict=True))
    yield "default_pose", "use the default pose for both the inputs and the targets", with_pose(old, own)
    in_file = {name: file.joints[env.config.model.joint_names.get(name, name)] for name in old.joint_names}
    for key in range(file.model.nkey):
        pose = {name: float(file.model.key_qpos[key, file.model.jnt_qposadr[joint]]) for name, joint in in_file.items()}
        text = f"take the default pose from the model's keyframe {file.model.key(key).name or key}"
        yield "default_pose", text, with_pose(old, pose)


def with_pose(old: Manifest, pose: dict[str, float]) -> Manifest:
    """The controller with these default positions in the inputs, the targets and the start."""

    def around_pose(term: ObservationTerm) -> ObservationTerm:
        if term.source != "joint_pos" or not term.joints or not set(term.joints) <= set(pose):
            return term
        return replace(term, offset=[pose[name] for name in term.joints])

    offsets = zip(old.joint_names, old.controls, old.action_offset, strict=True)
    return replace(
        with_terms(old, around_pose),
        default_joint_pos=[pose[name] for name in old.joint_names],
        action_offset=[pose[name] if control == "position" else offset for name, control, offset in offsets],
    )


def _inputs(old: Manifest) -> Iterator[_Edit]:
    terms = old.observations
    for term in terms:
        for scale in _USUAL_SCALES.get(term.source, ()):
            if len(scale) in (1, term.width) and not np.allclose(term.scale or 1.0, scale):
                text = f"scale the observation {term.name} by {', '.join(f'{factor:g}' for factor in scale)}"
                yield "observation_scale", text, with_term(old, term, scale=scale * (term.width // len(scale)))
        if term.source == "command":
            for axis, name in enumerate(("forward", "sideways", "yaw")[: term.width]):
                flipped = np.resize(term.scale or 1.0, term.width) * np.where(np.arange(term.width) == axis, -1, 1)
                text = f"change the sign of the {name} command"
                yield "observation_scale", text, with_term(old, term, scale=flipped.tolist())
        if source := _OTHER_FRAME.get(term.source):
            text = f"give the observation {term.name} in the {source.partition('_')[0]}'s frame"
            yield "velocity_frame", text, with_term(old, term, source=source)
        if term.source == "base_quat":
            axes = "wxyz" if term.quaternion_order == "xyzw" else "xyzw"
            text = f"give the observation {term.name} in the order {', '.join(axes)}"
            yield "quaternion_order", text, with_term(old, term, quaternion_order=axes)
    if any(term.mount_quat and not np.allclose(np.abs(term.mount_quat), [1, 0, 0, 0], atol=0.01) for term in terms):
        yield (
            "imu_mounting",
            "align the IMU with the base",
            with_terms(old, lambda term: replace(term, mount_quat=None)),
        )
    for sources in (("base_ang_vel", "projected_gravity", "command"), ("joint_pos", "joint_vel")):
        places = [at for at, term in enumerate(terms) if term.source in sources][:3]
        for order in permutations(places):
            moved = dict(zip(places, order, strict=True))
            text = f"put the observations in the order {', '.join(terms[at].name for at in order)}"
            yield (
                "observation_order",
                text,
                replace(old, observations=[terms[moved.get(at, at)] for at in range(len(terms))]),
            )


def _histories(old: Manifest) -> Iterator[_Edit]:
    if len({term.history for term in old.observations}) > 1 or old.observations[0].history == 1:
        return

    def reverse(term: ObservationTerm) -> ObservationTerm:
        return replace(term, lags=term.ages[::-1])

    by_frame = not old.observations[0].interleaved
    laid_out = with_terms(old, lambda term: replace(term, interleaved=by_frame))
    layout = f"lay the history out {'frame by frame' if by_frame else 'term by term'}"
    yield "history_order", "reverse the order of the history's frames", with_terms(old, reverse)
    yield "history_order", layout, laid_out
    yield "history_order", f"{layout}, in reverse order", with_terms(laid_out, reverse)
