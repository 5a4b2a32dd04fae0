"""The first stage of a log: from the robot's state to the observations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.findings import Mistake, Verification, listed, spans
from stepgauge.deploy.fitting import Explanation, Measured, Rule, explain, propagated
from stepgauge.deploy.manifest import Manifest, ObservationTerm
from stepgauge.deploy.pipeline import Columns, Floats, Indices, rotate
from stepgauge.deploy.recording import Recording

_BEAM = 24
_QUATERNION = Mistake("quaternion_order", "the quaternion's w, x, y, z and x, y, z, w orders are mixed up")
_NORMALIZED = Mistake("normalizer", "the normaliser has already been applied, and the graph applies it again")
_NEWEST_FIRST = Mistake(
    "history_order", "the history has its newest frame first, and the bundle's has its oldest first"
)


@dataclass(frozen=True)
class _Reading:
    """One way to read the logged observations: where each term is, and what is wrong with it there."""

    mistakes: list[Mistake]
    places: list[Indices]
    terms: list[Explanation]

    @property
    def cost(self) -> float:
        return len(self.mistakes) + sum(one.cost for one in self.terms)


def check_observations(recording: Recording, found: Verification) -> None:
    """Compare the logged observations with those that the logged state gives, and name what differs."""
    manifest, got = recording.manifest, recording.measured("observations")
    terms, places = manifest.observations, pipeline.layout(manifest.observations)
    right = recording.right_observations
    blind = [
        term for term, place in zip(terms, places, strict=True) if np.isnan(right.values[:, place]).all(axis=0).any()
    ]
    if lacking := [term for term in blind if term.source in pipeline.SOURCES]:
        absent = dict.fromkeys(
            name for term in lacking for name in pipeline.needs(term) if name not in recording.columns
        )
        why = f"the log has no {listed(list(absent))}" if absent else "the log has too few rows or joints"
        found.unchecked.append(f"The observations {listed([term.name for term in lacking])}: {why}.")
    if undescribed := [term.name for term in blind if term not in lacking]:
        found.unchecked.append(f"The observations {listed(undescribed)}: the bundle does not describe them.")
    if len(blind) < len(terms):
        found.checked.append(f"State to observation, for {len(terms) - len(blind)} of {len(terms)} terms.")
    wrong = got.differs(right)
    if not wrong.any():
        return
    rows = recording.telling_rows(wrong)
    expected = [list(_expectations(recording, term, place, rows)) for term, place in zip(terms, places, strict=True)]
    best = min(_readings(manifest, got[rows], expected), key=lambda reading: reading.cost)
    found.add("observation", "the observations", *best.mistakes)
    for term, place, explanation in zip(terms, best.places, best.terms, strict=True):
        found.add("observation", f"the observation {term.name}", *explanation.mistakes)
        if explanation.unexplained:
            columns = sorted(place[:, explanation.unexplained].ravel().tolist())
            recording.report(found, "observation", f"the observation {term.name}", "observations", right, columns)


def _expectations(
    recording: Recording, term: ObservationTerm, place: Indices, rows: Indices
) -> Iterator[tuple[Mistake | None, Measured]]:
    """The term's (rows, history, width) right values, and those that each known slip in reading the state gives."""
    yield None, recording.right_observations[rows][:, place]
    if recording.on_reference:  # A controller may feed back the reference's last action, or its own.
        yield None, recording.measured_reference("observations")[rows][:, place]
    if term.source not in pipeline.SOURCES or "base_quat" not in recording.columns:
        return
    velocity = (
        term.source if term.source in ("base_lin_vel", "base_ang_vel") and term.source in recording.columns else None
    )

    def misread(columns: Columns, shift: int) -> Columns:
        true, read = columns["base_quat"], np.roll(columns["base_quat"], shift, axis=1)
        turned = {velocity: rotate(read, rotate(true, columns[velocity]), inverse=True)} if velocity else {}
        return {**columns, "base_quat": read, **turned}

    def built(as_term: ObservationTerm = term, shift: int = 0, turn: int = 0) -> Measured:
        def build(columns: Columns) -> Floats:
            if turn and velocity:
                columns = {**columns, velocity: rotate(columns["base_quat"], columns[velocity], inverse=turn < 0)}
            return pipeline.build_term(recording.manifest, as_term, misread(columns, shift) if shift else columns)

        return propagated(build, recording.columns, recording.rounding)[rows]

    if velocity or "base_quat" in pipeline.needs(term):
        yield from ((_QUATERNION, built(shift=shift)) for shift in (1, -1))
    for mounted in dict.fromkeys([True, not term.mount_pos]) if velocity else ():
        as_term = term if mounted else replace(term, mount_pos=None, mount_quat=None)
        yield Mistake("velocity_frame", "the velocity is turned into the base's frame twice"), built(as_term, turn=-1)
        yield Mistake("velocity_frame", "the velocity is in the world's frame, not the base's"), built(as_term, turn=1)
        if not mounted:
            yield Mistake("velocity_frame", "the velocity is the base's, and the bundle's is the IMU's"), built(as_term)


def _readings(
    manifest: Manifest, logged: Measured, expected: Sequence[Sequence[tuple[Mistake | None, Measured]]]
) -> Iterator[_Reading]:
    """The bundle's own layout first, and then each other that the known mistakes lead to."""
    terms, views = manifest.observations, [(logged, list[Mistake]())]
    if manifest.normalizer:
        mean, divisor = np.array(manifest.normalizer.mean), np.array(manifest.normalizer.divisor)
        views.append((Measured(logged.values * divisor + mean, logged.slack * (divisor + 1e-2)), [_NORMALIZED]))
    depth, own = max(term.history for term in terms), terms[0].interleaved
    is_uniform = len({(term.history, term.interleaved, term.group) for term in terms}) == 1
    for got, assumed in views:
        for interleaved in [own, not own] if is_uniform and depth > 1 else [None]:
            for step in (1, -1) if depth > 1 else (1,):
                ways = ("term by term", "frame by frame")
                laid_out = Mistake(
                    "history_order", f"the history is laid out {ways[not own]}, and the bundle's {ways[own]}"
                )
                mistakes = [*assumed, *[laid_out] * (interleaved == (not own)), *[_NEWEST_FIRST] * (step < 0)]
                as_terms = [term if interleaved is None else replace(term, interleaved=interleaved) for term in terms]
                for reading in _orders(as_terms, got, expected, step):
                    yield replace(reading, mistakes=mistakes + reading.mistakes)
                    if not mistakes and not any(one.mistakes or one.unexplained for one in reading.terms):
                        return


def _orders(
    terms: Sequence[ObservationTerm],
    got: Measured,
    expected: Sequence[Sequence[tuple[Mistake | None, Measured]]],
    step: int,
) -> Iterator[_Reading]:
    """The terms in their own order, and in the order that explains the most, found by a beam search."""

    def judge(index: int, place: Indices, give_up: bool) -> Explanation:
        options = (
            _explain_term(terms[index], got[:, place[::step]], one, give_up).given(slip)
            for slip, one in expected[index]
        )
        first = next(options)
        return min([first, *options], key=lambda one: one.cost) if first.cost else first

    def reading(order: Sequence[int]) -> _Reading:
        by_term = dict(zip(order, pipeline.layout([terms[index] for index in order]), strict=True))
        places = [by_term[index] for index in range(len(terms))]
        moved = [
            f"{term.name} is in columns {spans(place[0])} and belongs in {spans(home[0])}"
            for term, place, home, (first, *_) in zip(terms, places, homes, expected, strict=True)
            if place[0, 0] != home[0, 0] and not np.isnan(first[1].values).all()
        ]
        mistakes = [Mistake("observation_order", f"the terms are in another order: {'; '.join(moved)}")] * bool(moved)
        return _Reading(mistakes, places, [judge(index, place, False) for index, place in enumerate(places)])

    homes = pipeline.layout(terms)
    yield (in_place := reading(range(len(terms))))
    is_interleaved = any(term.interleaved for term in terms)
    if not in_place.cost or (is_interleaved and len({(term.interleaved, term.group) for term in terms}) > 1):
        return

    @cache
    def cost(index: int, start: int) -> float:
        place = homes[index] - homes[index][0, 0] + start
        return min(10, judge(index, place, True).cost) + 0.01 * (start != homes[index][0, 0])

    beam: list[tuple[float, int, tuple[int, ...]]] = [(0, 0, ())]
    for _ in terms:
        grown = sorted(
            (so_far + cost(index, start), start + (term.width if is_interleaved else term.size), (*order, index))
            for so_far, start, order in beam
            for index, term in enumerate(terms)
            if index not in order
        )
        beam = sorted({frozenset(one[2]): one for one in reversed(grown)}.values())[:_BEAM]
    yield reading(beam[0][2])


def _explain_term(term: ObservationTerm, got: Measured, right: Measured, give_up: bool) -> Explanation:
    scale, offset = np.broadcast_to(term.scale or 1.0, term.width).copy(), np.array(term.offset or [0.0] * term.width)
    divisor, has_joints = np.where(scale == 0, 1, scale), bool(term.joints) or term.source.startswith("last_")
    rule = Rule(
        names=term.joints or [f"element {at}" for at in range(term.width)],
        order_kind="joint_order"
        if has_joints
        else "quaternion_order"
        if term.quaternion_order
        else "observation_order",
        noun="joints" if has_joints else "elements",
        scale_kind="observation_scale",
        scale_name="the scale",
        scale=scale,
        pose=offset if term.source == "joint_pos" else None,
        subtracts=True,
    )
    raw = right.values / divisor + (0 if rule.pose is None else offset), right.slack / np.abs(divisor)
    frames = [Measured(*(part.reshape(-1, term.width) for part in pair)) for pair in ((got.values, got.slack), raw)]
    return explain(frames[0], frames[1], rule, give_up)
