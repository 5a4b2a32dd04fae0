"""Checking a log stage by stage. Each stage starts from the log's own inputs, so one mistake does not hide the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.deploy import pipeline
from stepgauge.deploy.check_observations import check_observations
from stepgauge.deploy.findings import Mistake, Verification, factor_text, listed, rate_mistake
from stepgauge.deploy.fitting import Explanation, Measured, Rule, explain, propagated
from stepgauge.deploy.manifest import limits
from stepgauge.deploy.pipeline import Columns, Floats
from stepgauge.deploy.recording import Recording
from stepgauge.deploy.values import compare_values

RATE_TOLERANCE = 0.02
GAIN_TOLERANCE = 0.02
_ASSUMED = "the log has no inputs, so those of the reference trace were assumed"


def check_log(recording: Recording, found: Verification) -> None:
    """Add to `found` all that the log shows, and all that it cannot."""
    logged, before = recording.logged, len(found.checked)
    inputs = "the reference inputs" if recording.on_reference else "the controller's own run"
    found.checked.append(f"The log has {len(recording.age):,} steps of {inputs}.")
    _check_rate(recording, found)
    with np.errstate(all="ignore"):  # A controller that has diverged logs infinities.
        for name, stage, check in (
            ("observations", "State to observation", check_observations),
            ("actions", "Observation to action", _check_actions),
            ("joint_targets", "Action to joint target", _check_targets),
        ):
            if name in logged:
                check(recording, found)
            elif recording.reference[name].shape[1]:
                found.unchecked.append(f"{stage}: the log has no {name}.")
            else:
                found.unchecked.append(f"{stage}: the bundle does not describe the actions.")
        if not any(" to " in line for line in found.checked[before:]):
            raise InputError(
                f"Nothing in the log can be checked. {' '.join(found.unchecked)}",
                "Log each stage together with its inputs: the state, observations, actions and joint_targets.",
            )
        _check_gains(recording, found)


def _check_rate(recording: Recording, found: Verification) -> None:
    right = recording.manifest.control_dt
    gaps = np.diff(recording.logged.get("time", np.zeros((1, 1)))[:, 0])
    gaps = gaps[gaps >= 0]
    if not (right and len(gaps) and (usual := np.median(gaps))):
        why = "the log has no time that advances with each row" if right else "the task has none"
        found.unchecked.append(f"The control rate: {why}.")
        return
    if usual > 200 * right:
        raise InputError(
            f"The log's rows are {usual:g} apart in time, which cannot be in seconds for a period of {right:g} s.",
            "Log the time in seconds, or call the column time_ms, time_us or time_ns.",
        )
    period = float(gaps[np.abs(gaps / usual - 1) < 0.6].mean())  # Rounding and jitter average out, and pauses do not.
    found.checked.append("The control rate.")
    if abs(period / right - 1) > RATE_TOLERANCE:
        found.add("timing", "the log", rate_mistake(period, right))


def _check_actions(recording: Recording, found: Verification) -> None:
    manifest, got = recording.manifest, recording.measured("actions")
    is_assumed = not recording.has_inputs and not recording.on_reference and recording.fits_reference
    if "observations" in recording.logged:
        inputs = Measured(recording.logged["observations"], recording.rounding["observations"])
    elif recording.fits_reference and not recording.has_inputs:
        inputs = recording.measured_reference("observations")
    else:
        inputs = recording.right_observations
    unknown = np.isnan(inputs.values).any(axis=1)
    if unknown.all() or (manifest.recurrent_state and unknown.any() and "observations" not in recording.logged):
        found.unchecked.append("Observation to action: the log has no observations, nor all that they are built from.")
        return
    names = manifest.joint_names if len(manifest.joint_names) == manifest.num_actions else None
    labels, ones = names or [f"action {at}" for at in range(manifest.num_actions)], np.ones(manifest.num_actions)
    rule = Rule(labels, "joint_order", "joints", "action_scale", "the action scale", ones)
    options = _ways_to_act(recording, inputs)
    right = next(options)[1]
    best = Explanation()
    if (wrong := got.differs(right)).any():
        rows = recording.telling_rows(wrong)
        tried = (explain(got[rows], one[rows], rule).given(slip) for slip, one in [(None, right), *options])
        best = min(tried, key=lambda one: one.cost)
    if is_assumed and best.unexplained and "joint_targets" in recording.logged:
        found.unchecked.append("Observation to action: the log has no observations, and is not of the reference trace.")
        return
    found.checked.append("Observation to action.")
    found.add("action", "the actions", *best.mistakes)
    if best.unexplained:
        hint = "a recurrent policy's log must begin at a reset" if manifest.recurrent_state else ""
        recording.report(
            found, "action", "the actions", "actions", right, best.unexplained, _ASSUMED if is_assumed else hint
        )


def _ways_to_act(recording: Recording, inputs: Measured) -> Iterator[tuple[Mistake | None, Measured]]:
    """The graph's actions, and then those that each known slip in running it gives."""
    manifest, age = recording.manifest, recording.age

    def act(change: Callable[[Floats], Floats], steps: pipeline.Indices = age) -> Measured:
        def run(columns: Columns) -> Floats:
            actions = recording.bundle.act(change(columns["obs"]), steps)
            return np.where(np.isnan(columns["obs"]).any(axis=1, keepdims=True), np.nan, actions)

        return propagated(run, {"obs": inputs.values}, {"obs": inputs.slack + 1e-7 * np.abs(inputs.values)})

    yield None, act(np.asarray)
    if recording.on_reference:  # The network may have been fed the reference's observations, whatever was logged.
        yield None, recording.measured_reference("actions")
    if manifest.normalizer:
        mean, divisor = np.array(manifest.normalizer.mean), np.array(manifest.normalizer.divisor)
        yield Mistake("normalizer", "the network is run without its normaliser"), act(lambda x: x * divisor + mean)
        twice = "the normaliser is applied twice: it is already inside the graph"
        yield Mistake("normalizer", twice), act(lambda x: (x - mean) / divisor)
    if manifest.recurrent_state:
        yield (
            Mistake("recurrent_state", "the recurrent state is not fed back, and stays zero"),
            act(np.asarray, 0 * age),
        )
        yield (
            Mistake("recurrent_state", "the recurrent state is not zeroed at a reset"),
            act(np.asarray, np.arange(len(age))),
        )


def _check_targets(recording: Recording, found: Verification) -> None:
    manifest, logged = recording.manifest, recording.measured("joint_targets")
    is_assumed = "actions" not in recording.columns
    if is_assumed and (recording.has_inputs or not recording.fits_reference):
        found.unchecked.append("Action to joint target: the log has no actions.")
        return
    found.checked.append("Action to joint target.")
    actions = (recording.reference if is_assumed else recording.columns)["actions"]
    # Actions that the controller worked out for itself are as far from the reference's as any other's may be.
    exact = "actions" in recording.logged
    slack = recording.rounding["actions"] if exact else recording.tolerance * np.maximum(1, np.abs(actions))
    raw = Measured(
        pipeline.driving_actions(manifest, actions), (slack + 2e-7 * np.abs(actions))[:, manifest.driving_actions]
    )
    kept, scale = np.array(manifest.action_smoothing), np.array(manifest.action_scale)
    got = Measured(pipeline.unsmoothed_targets(manifest, recording.logged), logged.slack * (1 + 3 * kept) / (1 - kept))
    known = ~((kept > 0) & (recording.age[:, None] == 0))
    right = Measured(np.where(known, pipeline.build_targets(manifest, actions), np.nan), np.abs(scale) * raw.slack)
    if not (wrong := got.differs(right)).any() or recording.repeats_reference("joint_targets"):
        return
    rows = np.intersect1d(recording.telling_rows(wrong), np.flatnonzero(known.all(axis=1)))
    rule = Rule(manifest.joint_names, "joint_order", "joints", "action_scale", "the action scale", scale)
    rule = replace(rule, pose=np.array(manifest.action_offset))
    # A target that rests on its bound says nothing about the scale or the pose.
    rests = np.any([np.abs(got.values - end) <= got.slack for end in limits(manifest.target_clip)], axis=0)
    options = [
        (None, replace(got, slack=np.where(rests & (wrong.mean(axis=0) < 1), np.inf, got.slack)), raw),
        (
            Mistake("clipping", "the bundle's action_clip is not applied"),
            got,
            replace(raw, values=actions[:, manifest.driving_actions]),
        ),
        (Mistake("action_smoothing", "the bundle's action_smoothing is not applied"), logged, raw),
    ]
    best = min((explain(a[rows], b[rows], rule).given(slip) for slip, a, b in options), key=lambda one: one.cost)
    if not best.cost:  # They are right only as they stand, or wherever they do not rest on a bound.
        is_unclipped = not explain(got[rows], raw[rows], rule).cost
        slip = Mistake("clipping", "the bundle's target_clip is not applied")
        best = Explanation([slip]) if is_unclipped else Explanation([], np.flatnonzero(wrong.any(axis=0)).tolist())
    found.add("target", "the joint targets", *best.mistakes)
    if best.unexplained:
        smoothed = Measured(logged.values + (1 - kept) * (right.values - got.values), right.slack)
        hint = _ASSUMED if is_assumed else ""
        recording.report(found, "target", "the joint targets", "joint_targets", smoothed, best.unexplained, hint)


def _check_gains(recording: Recording, found: Verification) -> None:
    """From the gains themselves if they were logged, and otherwise from the torques that they gave."""
    manifest, columns = recording.manifest, recording.columns
    right = np.array([manifest.stiffness, manifest.damping], dtype=float)
    if not np.nan_to_num(right).any():
        return
    if stated := [(at, name) for at, name in enumerate(("stiffness", "damping")) if name in columns]:
        found.checked.append(f"The {listed([name for _, name in stated])}.")
        for at, name in stated:
            given = np.median(columns[name], axis=0).astype(np.float32)
            found.add("torque", "the log", *compare_values(name, manifest.joint_names, given, right[at]))
        return
    if missing := [
        name for name in ("joint_torques", "joint_targets", "joint_pos", "joint_vel") if name not in columns
    ]:
        found.unchecked.append(f"The gains: the log has no stiffness or damping, and no {listed(missing)}.")
        return
    fits = np.array([_fitted_gains(recording, at) for at in range(len(manifest.joint_names))])
    gains, errors = fits[:, 0].T, fits[:, 1].T
    is_clear = errors < 0.25 * np.maximum(right, np.abs(gains))
    if unclear := [name for at, name in enumerate(manifest.joint_names) if not is_clear[right[:, at] > 0, at].all()]:
        found.unchecked.append(f"The gains of {listed(unclear)}: the logged torques are not enough to estimate them.")
    if is_clear.any():
        found.checked.append("The gains, from the torques.")
    for at, what in enumerate(("the stiffness", "the damping")):
        is_off = is_clear[at] & (np.abs(gains[at] - right[at]) > errors[at] + GAIN_TOLERANCE * right[at])
        if wrong := np.flatnonzero(is_off).tolist():
            cause = factor_text(what, manifest.joint_names, gains[at], right[at], wrong)
            found.add("torque", "the torques", Mistake("gains", cause))


def _fitted_gains(recording: Recording, at: int) -> Floats:
    """A joint's stiffness and damping by least squares, and under them how far off each may be.

    The error does not shrink with more rows, since a motor departs from its PD law in ways that do not average out.
    """
    manifest, columns = recording.manifest, recording.columns
    joint, control = manifest.robot.joint_names.index(manifest.joint_names[at]), manifest.controls[at]
    target, torque = columns["joint_targets"][:, at], columns["joint_torques"][:, at]
    position, speed = columns["joint_pos"][:, joint], columns["joint_vel"][:, joint]
    lag = {"position": target - position, "relative_position": target}.get(control, 0 * target)
    errors = np.column_stack([lag, (target if control == "velocity" else 0) - speed])
    free = np.isfinite(errors).all(axis=1) & (np.abs(torque) < 0.999 * np.nanmax(np.abs(torque)))  # Not saturated.
    if control == "effort" or free.sum() < 20:
        return np.full((2, 2), np.nan)
    inverse = np.linalg.pinv(errors[free])
    gains = inverse @ torque[free]
    misfit = np.linalg.norm(errors[free] @ gains - torque[free]) + 1e-6 * np.linalg.norm(torque[free])
    spread = np.linalg.norm(inverse, axis=1)
    return np.array([gains, np.where(spread > 0, 3 * misfit * spread, np.nan)])
