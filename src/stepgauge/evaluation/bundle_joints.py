"""Checking, by name, that an env gives a bundle's policy its joints in the order that it was exported with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepgauge.base.errors import InputError
from stepgauge.deploy.manifest import Manifest
from stepgauge.sims.handover import Handover


def require_same_joints(bundle: str, manifest: Manifest, env: Handover) -> None:
    """Refuse an env that would read or drive other joints than a bundle's manifest names, or in another order."""
    for what, wanted, given in _joint_lists(manifest, env):
        if wanted and given and list(wanted) != list(given):
            raise InputError(
                f"{bundle} needs {what} to be {', '.join(wanted)}, and this env has {', '.join(given)}.",
                "Test it on the robot and the task that it was exported from. Only Isaac Lab 3 can reorder joints.",
            )


def _joint_lists(manifest: Manifest, env: Handover) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """What each list of joints is of, the bundle's list and the env's. One that is not known is empty."""
    lists, drives = [], {term.name: joints for term, joints in env.actions()}
    for term, driven in manifest.drives:
        wanted, given = ([joint.name for joint in joints] for joints in (driven, drives.get(term.name, ())))
        lists.append((f"the joints of the action {term.name}", wanted, given))
    for group in dict.fromkeys(term.group for term in manifest.observations):
        offered = {term.name: term.joints or [] for term in env.observations(group)}
        for observed in manifest.observations:
            if observed.group == group and observed.joints:
                lists.append(
                    (f"the joints of the observation {observed.name}", observed.joints, offered.get(observed.name, []))
                )
    yield from lists
    # A term of which the env does not say what it reads may go through all the robot's joints.
    if manifest.undescribed or any(wanted and not given for _, wanted, given in lists):
        yield "the robot's joints", manifest.robot.joint_names, env.robot().joint_names
