"""A live env as a manifest: what its simulator says of each term, and what traces show of the rest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.infer_actions import infer_actions
from stepgauge.deploy.infer_observations import MOST_COLUMNS, infer_observations
from stepgauge.deploy.manifest import UNDESCRIBED, Drive, Manifest, ObservationTerm
from stepgauge.deploy.pipeline import ALL_TARGETS, Columns, Floats
from stepgauge.deploy.reproduction import wrong_actions, wrong_observations
from stepgauge.evaluation.traces import TARGETS_OF, TraceRecorder, joined
from stepgauge.sims.handover import Handover

_ATTEMPTS = 3
"""A second trace may reach a bound that the first did not. Both are then fitted, and a third decides."""
_MOST_REFERENCE_ROWS = 500


def describe(stated: Manifest, handover: Handover, recorder: TraceRecorder, reference: Columns) -> Manifest:
    """The manifest in which every description reproduces the traces.

    What the simulator states has to reproduce the reference trace. If any term is left, traces in which the robot is
    shaken are recorded. A description that is worked out from those has to reproduce one that it was not fitted to.
    """
    manifest = _confirmed(stated, reference)
    searched = [term for term in manifest.observations if term.source == UNDESCRIBED and term.size <= MOST_COLUMNS]
    has_unknown_actions = len(manifest.joint_names) < manifest.num_actions
    if not (searched or has_unknown_actions) or not manifest.robot.joint_names:
        return manifest
    fitted = joined([{name: values[:_MOST_REFERENCE_ROWS] for name, values in reference.items()}, recorder.shaken()])
    for _ in range(_ATTEMPTS):
        known = _confirmed(manifest, fitted)
        proposed = _inferred(known, handover, fitted)
        if proposed == known:
            return _with_held_joints(known, fitted)
        fitted = joined([fitted, recorder.shaken()])
        confirmed = _confirmed(proposed, joined([reference, fitted]))
        if confirmed == proposed:
            break
    return _with_held_joints(confirmed, fitted)


def with_targets(manifest: Manifest, recorded: Columns) -> dict[str, Floats]:
    """A recording as a bundle's trace. It keeps the targets of all the joints only if some action is undescribed."""
    parts = [recorded["actions"][:, :0]]
    for term, joints in manifest.drives:
        if ALL_TARGETS.get(term.control) in recorded:
            names = [joint.name for joint in joints]
            parts.append(pipeline.of_joints(manifest, recorded[ALL_TARGETS[term.control]], names))
        elif joints:
            parts.append(recorded[TARGETS_OF + term.name])
    unwanted = ALL_TARGETS.values() if len(manifest.joint_names) == manifest.num_actions else ()
    kept = [name for name in recorded if not name.startswith(TARGETS_OF) and name not in unwanted]
    return {name: recorded[name] for name in kept} | {"joint_targets": np.hstack(parts)}


def _inferred(manifest: Manifest, handover: Handover, recorded: Columns) -> Manifest:
    if not manifest.discrete:
        manifest = manifest.with_drives(infer_actions(manifest.drives, manifest.robot, recorded))
    may_be_constant = [term.name for term in manifest.observations if handover.may_be_constant(term)]
    terms = infer_observations(manifest, with_targets(manifest, recorded), handover.is_ground_level, may_be_constant)
    return replace(manifest, observations=terms)


def _confirmed(manifest: Manifest, recorded: Columns) -> Manifest:
    """The manifest with every term that does not reproduce a recording marked as undescribed."""
    if wrong := [term for term, _ in wrong_actions(manifest, with_targets(manifest, recorded))]:
        drives: list[Drive] = [
            (replace(term, control=UNDESCRIBED), []) if term in wrong else (term, joints)
            for term, joints in manifest.drives
        ]
        manifest = manifest.with_drives(drives)
    missed = [term for term, _ in wrong_observations(manifest, with_targets(manifest, recorded))]
    return replace(manifest, observations=[_bare(term) if term in missed else term for term in manifest.observations])


def _bare(term: ObservationTerm) -> ObservationTerm:
    bare = ObservationTerm(term.name, term.size, UNDESCRIBED, term.group, term.history, term.interleaved)
    return replace(bare, function=term.function)


def _with_held_joints(manifest: Manifest, recorded: Columns) -> Manifest:
    """A joint whose position target moved while the robot was shaken is not held, whatever it was before."""
    if (targets := recorded.get(ALL_TARGETS["position"])) is None:
        return manifest
    robot = manifest.robot
    held = [
        None if name in manifest.joint_names or np.ptp(column) else target
        for name, target, column in zip(robot.joint_names, robot.held_joint_pos, targets.T, strict=True)
    ]
    return replace(manifest, robot=replace(robot, held_joint_pos=held))
