"""How a robot and a controller differ from a bundle's own, with the repair that removes each difference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from stepgauge.deploy.bundle import Bundle
from stepgauge.deploy.findings import factor_text, listed, order_text, pose_text, rate_mistake
from stepgauge.deploy.manifest import Manifest, ObservationTerm
from stepgauge.deploy.pipeline import Floats, build_targets
from stepgauge.evaluation.sim2sim.changes import Change, in_joint_order, of_controller, of_model, with_term
from stepgauge.sims.mujoco.env import MujocoEnv
from stepgauge.sims.mujoco.world import World
from stepgauge.sims.one_step import one_step_errors
from stepgauge.sims.robot import Unavailable

_TERM_SETTINGS = {
    "observation_scale": ("scale", ("scale",)),
    "observation_order": ("order of columns", ("components",)),
    "velocity_frame": ("frame", ("source",)),
    "imu_mounting": ("IMU pose", ("mount_quat", "mount_pos")),
    "quaternion_order": ("quaternion order", ("quaternion_order",)),
    "quaternion_sign": ("quaternion sign", ("positive_w",)),
    "clock": ("period or phase", ("period", "phase", "wave", "stops_below")),
    "history_order": ("history", ("size", "history", "lags", "interleaved")),
    "history_start": ("history after a reset", ("history_start",)),
}
"""By kind, what a message calls some settings of a term, and their keys."""
_PREDICTED_STEPS, _DIVERGED = 100, 1e6
_UNSTATED: dict[str, Any] = {
    "positive_w": False,
    "scale": 1.0,
    "offset": 0.0,
    "mount_quat": [1, 0, 0, 0],
    "mount_pos": 0.0,
}


class Unlike(NamedTuple):
    """A difference in words. `repair` is None where no repair on the list removes it."""

    kind: str
    message: str
    repair: Change | None


class _Edit(NamedTuple):
    kind: str
    message: str
    text: str
    apply: Callable[[Manifest], Manifest]


def controller_differences(given: Manifest, bundle: Bundle) -> Iterator[Unlike]:
    """Joints are paired by name, or by their place in the action if the two name them otherwise."""
    right = bundle.manifest
    if len(given.joint_names) != len(right.joint_names) or right.num_observations != given.num_observations:
        return
    wired = given
    if given.joint_names != right.joint_names and set(given.joint_names) == set(right.joint_names):
        wired = min(in_joint_order(given, right.joint_names), key=lambda variant: len(list(_edits(variant, bundle))))
        order = order_text([right.joint_names.index(name) for name in given.joint_names])
        repair = of_controller("joint_order", "wire the joints in the bundle's order", given, wired)
        yield Unlike("joint_order", f"{order} against the bundle's", repair)
    for edit in _edits(wired, bundle):
        yield Unlike(edit.kind, edit.message, of_controller(edit.kind, edit.text, wired, edit.apply(wired)))


def _edits(given: Manifest, bundle: Bundle) -> Iterator[_Edit]:
    right, names = bundle.manifest, given.joint_names

    def taken(*keys: str) -> Callable[[Manifest], Manifest]:
        return lambda manifest: replace(manifest, **{key: vars(right)[key] for key in keys})

    for kind, keys in {"gains": ("stiffness", "damping"), "action_scale": ("action_scale",)}.items():
        pairs = {key.replace("_", " "): (vars(given)[key], vars(right)[key]) for key in keys}
        texts = [
            factor_text(f"the {name}", names, *pair, wrong) for name, pair in pairs.items() if (wrong := _off(*pair))
        ]
        if texts:
            yield _Edit(kind, ", and ".join(texts), f"take the bundle's {kind.replace('_', ' ')}", taken(*keys))
    if _off([given.control_dt], [right.control_dt], 0) and given.control_dt and right.control_dt:
        message = rate_mistake(given.control_dt, right.control_dt).cause
        yield _Edit("control_rate", message, f"run the policy at {1 / right.control_dt:.4g} Hz", taken("control_dt"))
    if given.controls != right.controls:
        yield _Edit("control_mode", "the kinds of target differ", "take the bundle's kinds of target", taken("actions"))
    if _off(given.action_smoothing, right.action_smoothing):
        text = "smooth the targets as the bundle does"
        yield _Edit("action_smoothing", "the smoothing of the targets differs", text, taken("action_smoothing"))
    actions, clips = bundle.reference["actions"], taken("action_clip", "target_clip")
    if not np.allclose(build_targets(given, actions), build_targets(clips(given), actions), atol=0.01):
        yield _Edit("clipping", "the actions are clipped otherwise", "take the bundle's bounds", clips)
    yield from _term_edits(given, right)


def _term_edits(given: Manifest, right: Manifest) -> Iterator[_Edit]:
    own, theirs = ([_reads(term) for term in manifest.observations] for manifest in (given, right))
    counterparts: dict[str, ObservationTerm] = {}
    if sorted(own) == sorted(theirs) and len(set(own)) == len(own):
        counterparts = dict(zip(theirs, right.observations, strict=True))
    if own != theirs:

        def reorder(manifest: Manifest) -> Manifest:
            if counterparts:
                return replace(manifest, observations=[manifest.observations[own.index(name)] for name in theirs])
            return replace(manifest, observations=right.observations)

        message = f"the observations are {', '.join(own)}, and the bundle's are {', '.join(theirs)}"
        yield _Edit("observation_order", message, "lay the observations out as the bundle does", reorder)

    def unlike(keys: Sequence[str]) -> list[ObservationTerm]:
        paired = [term for term in given.observations if _reads(term) in counterparts]
        return [term for term in paired if any(_differs(term, counterparts[_reads(term)], key) for key in keys)]

    def taken(keys: Sequence[str], of_joints: Sequence[str] = ()) -> Callable[[Manifest], Manifest]:
        def apply(manifest: Manifest) -> Manifest:
            for term in unlike(keys):
                manifest = with_term(manifest, term, **{key: vars(counterparts[_reads(term)])[key] for key in keys})
            return replace(manifest, **{key: vars(right)[key] for key in of_joints})

        return apply

    for kind, (what, keys) in _TERM_SETTINGS.items():
        if terms := listed([term.name for term in unlike(keys)]):
            message = f"the {what} of the observation {terms} is not the bundle's"
            yield _Edit(kind, message, f"take the bundle's {what} for {terms}", taken(keys))
    if (wrong := _off(given.action_offset, right.action_offset)) or unlike(["offset"]):
        message = "the inputs are offset otherwise than the bundle's"
        if wrong:
            message = pose_text(given.joint_names, given.action_offset, right.action_offset, wrong)
        pose = taken(["offset"], ["default_joint_pos", "action_offset"])
        yield _Edit("default_pose", message, "take the bundle's default pose", pose)


def model_differences(given: MujocoEnv, right: MujocoEnv) -> Iterator[Unlike]:
    """Joints and bodies are paired by name."""
    ours, theirs = _joint_values(given), _joint_values(right)
    names = [name for name in ours["armature"] if name in theirs["armature"]]
    for kind, least in {"armature": 1e-3, "torque_limit": 0.1, "joint_damping": 0.01, "joint_friction": 0.01}.items():
        own, other = ([values[kind].get(name, 0.0) for name in names] for values in (ours, theirs))
        if wrong := _off(own, other, least):
            what, values = kind.replace("_", " "), {names[at]: float(f"{other[at]:.6g}") for at in wrong}
            repair = None
            if kind in ("armature", "torque_limit"):
                repair = of_model(kind, f"take the bundle's {what} for each joint", f"model.{kind}", values)
            yield Unlike(kind, factor_text(f"the {what}", names, own, other, wrong), repair)
    own_axes, other_axes = _axes(given), _axes(right)
    if flipped := [name for name in names if own_axes[name] @ other_axes[name] < -0.5]:
        words = sorted({*given.config.model.flipped} ^ {*flipped})
        repair = of_model("joint_sign", f"turn round the axis of {listed(flipped)}", "model.flipped", words)
        yield Unlike("joint_sign", f"the axis of {listed(flipped)} points the other way", repair)
    yield from _mass_difference(given.world, right.world)
    if given.world.base is not None and right.world.base is not None:
        own_friction, friction = given.world.contact_friction(), right.world.contact_friction()
        if _off([own_friction], [friction]):
            repair = of_model("friction", f"set the friction to {friction:.3g}", "model.friction", round(friction, 4))
            yield Unlike("friction", f"the friction is {own_friction:.3g}, and the bundle's {friction:.3g}", repair)
    own_step, timestep = given.config.physics.dt, right.config.physics.dt
    if _off([own_step], [timestep], 0):
        repair = of_model("timestep", f"set the timestep to {1000 * timestep:.3g} ms", "physics.dt", timestep)
        yield Unlike(
            "timestep", f"the timestep is {1000 * own_step:.3g} ms, and the bundle's {1000 * timestep:.3g}", repair
        )


def one_step_error(env: MujocoEnv, bundle: Bundle) -> float:
    """The median of `one_step_errors` on a bundle's trace, for an env's model, gains and torque limits.

    Raises:
        Unavailable: The two do not have the same joints.
    """
    right, given, world = bundle.manifest, env.manifest, env.world
    if set(given.joint_names) != set(right.joint_names):
        raise Unavailable("the controller drives other joints")
    order = [given.joint_names.index(name) for name in right.joint_names]
    limits = dict(zip(world.servos, world.torque_limits.tolist(), strict=True))
    driven = replace(
        right,
        stiffness=[given.stiffness[at] for at in order],
        damping=[given.damping[at] for at in order],
        robot=replace(right.robot, effort_limit=list(map(limits.get, right.robot.joint_names))),
    )
    trace = {name: column[:_PREDICTED_STEPS] for name, column in bundle.reference.items()}
    errors = one_step_errors(world.model, driven, trace, world.file.prefix, env.config.physics.pd == "implicit")
    return min(float(np.median(errors)), _DIVERGED)


def _mass_difference(given: World, right: World) -> Iterator[Unlike]:
    ours, theirs = _masses(given), _masses(right)
    own_total, total = sum(ours.values()), sum(theirs.values())
    if not _off([own_total], [total]):
        return
    message = f"the robot weighs {own_total:.4g} kg, and the bundle's {total:.4g}"
    if ours.keys() == theirs.keys():
        masses = {name: float(f"{mass:.6g}") for name, mass in theirs.items() if _off([ours[name]], [mass], 0)}
        yield Unlike("mass", message, of_model("mass", "take the bundle's mass for each body", "model.mass", masses))
    else:
        yield Unlike(
            "mass", message, of_model("mass", f"scale the robot to {total:.4g} kg", "model.mass", round(total, 4))
        )


def _masses(world: World) -> dict[str, float]:
    bodies = [world.model.body(body) for body in world.bodies]
    return {body.name.removeprefix(world.file.prefix): float(body.mass[0]) for body in bodies if body.mass[0]}


def _joint_values(env: MujocoEnv) -> dict[str, Mapping[str, float]]:
    world, model, names = env.world, env.world.model, env.manifest.robot.joint_names
    fields = {
        "armature": model.dof_armature,
        "joint_damping": model.dof_damping,
        "joint_friction": model.dof_frictionloss,
    }
    values: dict[str, Mapping[str, float]] = {
        kind: dict(zip(names, field[world.dofs].tolist(), strict=True)) for kind, field in fields.items()
    }
    return values | {"torque_limit": dict(zip(world.servos, world.torque_limits.clip(max=1e6).tolist(), strict=True))}


def _axes(env: MujocoEnv) -> dict[str, Floats]:
    """Each joint's axis in the world, with the robot upright and every joint at zero."""
    model, data = env.world.model, mujoco.MjData(env.world.model)
    data.qpos[env.world.positions] = 0.0
    mujoco.mj_kinematics(model, data)
    return dict(zip(env.manifest.robot.joint_names, data.xaxis[model.dof_jntid[env.world.dofs]].copy(), strict=True))


def _reads(term: ObservationTerm) -> str:
    """What a term is a reading of, in whichever frame."""
    return term.source.replace("world_", "base_")


def _differs(given: ObservationTerm, right: ObservationTerm, key: str) -> bool:
    if key == "lags":
        return given.ages != right.ages
    if key == "components":
        return (given.components or list(range(given.width))) != (right.components or list(range(right.width)))
    if key in ("interleaved", "history_start") and right.history == 1:
        return False
    own, other = (_UNSTATED.get(key) if vars(term)[key] is None else vars(term)[key] for term in (given, right))
    if isinstance(own, str) or isinstance(other, str) or own is None or other is None:
        return bool(own != other)
    return len({np.size(own), np.size(other)} - {1}) > 1 or bool(_off(own, other))


def _off(given: Any, right: Any, least: float = 0.006) -> list[int]:
    """The places at which two lists differ by more than a config's rounding. What is not known does not differ."""
    given, right = np.asarray(given, dtype=float), np.asarray(right, dtype=float)
    places: list[int] = np.flatnonzero(np.abs(given - right) > least + 0.02 * np.abs(right)).tolist()
    return places
