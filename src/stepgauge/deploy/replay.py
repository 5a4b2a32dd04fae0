"""Checking a bundle against its own reference trace: its graph, and every description, which a user may have added."""

from __future__ import annotations

import numpy as np

from stepgauge.deploy import findings, pipeline
from stepgauge.deploy.bundle import Bundle
from stepgauge.deploy.findings import Mistake, Verification, listed, observation_part
from stepgauge.deploy.layout import MANIFEST, REFERENCE
from stepgauge.deploy.manifest import UNDESCRIBED
from stepgauge.deploy.pipeline import Indices
from stepgauge.deploy.reproduction import wrong_actions, wrong_observations


def replay(bundle: Bundle, tolerance: float, verification: Verification) -> None:
    """Add to a verification whether the graph and the manifest give what the simulator recorded."""
    trace = bundle.reference
    verification.checked.append(f"The reference trace has {len(trace['actions']):,} steps.")
    _replay_observations(bundle, verification)
    given = bundle.act(trace["observations"], pipeline.steps_since_reset(trace))
    gap = np.abs(given - trace["actions"]).max()
    verification.checked.append("Observation to action.")
    verification.cover(findings.NETWORK)
    if not gap <= tolerance * max(1.0, np.abs(trace["actions"]).max()):
        cause = f"this machine's ONNX Runtime gives other actions than {REFERENCE} has, by up to {gap:.3g}"
        verification.add("action", "the replay", Mistake("network", cause))
    _replay_targets(bundle, verification)


def _replay_observations(bundle: Bundle, verification: Verification) -> None:
    manifest, trace = bundle.manifest, bundle.reference
    compared = 0
    for term, place in zip(manifest.observations, pipeline.layout(manifest.observations), strict=True):
        if term.source == UNDESCRIBED:
            verification.unchecked.append(f"The observation {term.name}: the bundle does not describe it.")
            continue
        is_still = np.ptp(trace["observations"][:, place], axis=(0, 1)) == 0
        if term.source != "constant" and is_still.any():
            verification.unchecked.append(
                f"The observation {term.name}: {is_still.sum()} of its {term.width} columns never change in the "
                "trace, so other descriptions would fit them too."
            )
        else:
            verification.cover(observation_part(term))
        compared += 1
    if compared:
        verification.checked.append(f"State to observation, for {compared} of {len(manifest.observations)} terms.")
    for term, rows in wrong_observations(manifest, trace):
        cause = _departure(f"the observation {term.name}", rows, len(trace["actions"]))
        if absent := [name for name in pipeline.needs(term) if name not in trace]:
            cause = f"the observation {term.name} reads {listed(absent)}, which {REFERENCE} does not hold"
        verification.add("observation", MANIFEST, Mistake("description", cause))


def _replay_targets(bundle: Bundle, verification: Verification) -> None:
    manifest, trace = bundle.manifest, bundle.reference
    for term in manifest.actions:
        if term.control == UNDESCRIBED:
            verification.unchecked.append(f"The action {term.name}: the bundle does not describe it.")
    if not manifest.joint_names:
        return
    verification.checked.append("Action to joint target.")
    if np.ptp(trace["joint_targets"], axis=0).all():
        verification.cover(findings.ACTION_SCALE, findings.ACTION_OFFSET)
    else:
        verification.unchecked.append("The action scale: some targets never change in the trace.")
    for term, rows in wrong_actions(manifest, trace):
        cause = _departure(f"the action {term.name}", rows, len(trace["actions"]))
        verification.add("target", MANIFEST, Mistake("description", cause))


def _departure(what: str, rows: Indices, steps: int) -> str:
    return f"{what} does not give what {REFERENCE} holds in {len(rows):,} of {steps:,} steps, first at step {rows[0]}"
