"""A change to a controller or a model, as the overrides that make it. Both lists of repairs are built from these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stepgauge.deploy.manifest import Manifest, ObservationTerm
from stepgauge.sims.mujoco.config import controller_settings
from stepgauge.sims.overrides import override_word

PHYSICAL = ("gains", "joint_sign", "armature", "torque_limit", "mass", "friction", "timestep")
"""The kinds that change where one step with given targets leads."""

_GAINS = ("stiffness", "damping")
_PER_JOINT = (*_GAINS, "default_joint_pos", "action_offset", "action_scale", "action_clip", "target_clip")


@dataclass(frozen=True)
class Change:
    """A repair that is still to be tried. `text` is in the imperative: "double the gains"."""

    kind: str
    text: str
    overrides: tuple[str, ...]


def of_controller(kind: str, text: str, old: Manifest, new: Manifest) -> Change:
    """The change from one controller to another, in as few settings as it takes."""
    before, after = controller_settings(old), controller_settings(new)
    settings = {key: value for key, value in after.items() if value != before[key]}
    if [term.name for term in old.observations] == [term.name for term in new.observations]:
        settings.pop("observations", None)
        for index, (was, now) in enumerate(zip(before["observations"], after["observations"], strict=True)):
            settings |= {f"observations.{index}.{key}": value for key, value in now.items() if value != was[key]}
    else:
        settings["observations"] = [term.to_json() for term in new.observations]
    return Change(kind, text, tuple(override_word(f"controller.{key}", value) for key, value in settings.items()))


def of_model(kind: str, text: str, key: str, value: object) -> Change:
    return Change(kind, text, (override_word(key, value),))


def with_terms(manifest: Manifest, change: Callable[[ObservationTerm], ObservationTerm]) -> Manifest:
    return replace(manifest, observations=list(map(change, manifest.observations)))


def with_term(manifest: Manifest, term: ObservationTerm, **changes: Any) -> Manifest:
    return with_terms(manifest, lambda other: replace(other, **changes) if other is term else other)


def scaled(values: Sequence[Any], factor: float) -> list[Any]:
    return [float(f"{value * factor:.6g}") for value in values]


def in_joint_order(manifest: Manifest, names: Sequence[str]) -> list[Manifest]:
    """The controller with its actions and inputs wired to the joints in another order, in each way that may be meant.

    A list of a config may be in the policy's order, and then stays as it is, or in the motors', and then stays with
    its joints. Usually none, only the gains, or all of them are in the motors' order.
    """
    old = [manifest.joint_names.index(name) for name in names]
    rewired = dict(zip(manifest.joint_names, names, strict=True))

    def rewire(term: ObservationTerm, with_offsets: bool) -> ObservationTerm:
        if not term.joints:
            return term
        joints = [rewired.get(name, name) for name in term.joints]
        if with_offsets and term.offset and len(term.offset) == len(joints) and set(joints) == set(term.joints):
            term = replace(term, offset=[term.offset[term.joints.index(name)] for name in joints])
        return replace(term, joints=joints)

    variants: list[Manifest] = []
    for following in ((), _GAINS, _PER_JOINT):
        lists: dict[str, Any] = {key: [vars(manifest)[key][at] for at in old] for key in following}
        terms = [rewire(term, following == _PER_JOINT) for term in manifest.observations]
        if (variant := replace(manifest, joint_names=list(names), observations=terms, **lists)) not in variants:
            variants.append(variant)
    return variants
