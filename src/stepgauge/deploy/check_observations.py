"""The first stage of a log: from the robot's state to the observations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.findings import NEWEST_FIRST, Mistake, Verification, layout_mistake, listed
from stepgauge.deploy.fitting import Explanation, Measured, Rule, explain, propagated
from stepgauge.deploy.manifest import Manifest, ObservationTerm
from stepgauge.deploy.pipeline import Columns, Floats, Indices, rotate
from stepgauge.deploy.recording import Recording

_BEAM, _HASTY_ROWS, _UNEXPLAINED_COST = 12, 24, 10
_QUATERNION = Mistake("quaternion_order", "the quaternion's w, x, y, z and x, y, z, w orders are mixed up")
_NORMALIZED = Mistake("normalizer", "the normaliser has already been applied, and the graph applies it again")


_Expected = Sequence[Sequence[tuple[Mistake | None, Measured]]]
"""For each term, its right values, and then those that each known slip gives."""


@dataclass(frozen=True)
class _Layout:
    """One way to read the logged observations.

    Attributes:
        assumed: The mistakes that reading them so implies.
        step: 1 if a history has its oldest frame first, and -1 if its newest.
        order: The terms' indices, as they follow each other in the log.
    """

    got: Measured
    terms: Sequence[ObservationTerm]
    assumed: Sequence[Mistake]
    step: int
    order: Sequence[int]

    @property
    def places(self) -> list[Indices]:
        """Each term's (history, width) columns."""
        by_term = dict(zip(self.order, pipeline.layout([self.terms[at] for at in self.order]), strict=True))
        return [by_term[at] for at in range(len(self.terms))]

    def explain(self, at: int, place: Indices, expected: _Expected, hasty: bool = False) -> Explanation:
        """What is wrong with a term if it is in these columns. `hasty` looks at a few rows, to rule places out."""
        rows = slice(None, None, max(1, len(self.got.values) // _HASTY_ROWS) if hasty else 1)
        best = None
        for slip, right in expected[at]:
            one = _explain_term(self.terms[at], self.got[rows][:, place[:: self.step]], right[rows], hasty).given(slip)
            if (best := min(best or one, one, key=lambda one: one.cost)).cost <= 1:
                break
        return best or Explanation()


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
    best = _likeliest(list(_layouts(manifest, got[rows])), expected)
    moved = [
        f"{term.name} starts at column {place[0, 0]} and not {home[0, 0]}"
        for term, place, home in zip(terms, best.places, pipeline.layout(best.terms), strict=True)
        if place[0, 0] != home[0, 0] and term not in blind
    ]
    order = f"the terms are in the order {', '.join(terms[at].name for at in best.order)}"
    reordered = Mistake("observation_order", f"terms are out of place: {listed(moved)}" if blind else order)
    found.add("observation", "the observations", *best.assumed, *[reordered] * bool(moved))
    for at, (term, place) in enumerate(zip(terms, best.places, strict=True)):
        explanation = best.explain(at, place, expected)
        found.add("observation", f"the {term.name} observation", *explanation.mistakes)
        if explanation.unexplained:
            there = Measured(np.full_like(right.values, np.nan), np.zeros_like(right.values))
            there.values[:, place[:: best.step]] = right.values[:, places[at]]
            columns = sorted(place[:, explanation.unexplained].ravel().tolist())
            recording.report(found, "observation", f"the {term.name} observation", "observations", there, columns)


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


def _layouts(manifest: Manifest, logged: Measured) -> Iterator[_Layout]:
    """The bundle's own layout first, and then each other that the known mistakes lead to."""
    terms, views = manifest.observations, [(logged, list[Mistake]())]
    if manifest.normalizer:
        mean, divisor = np.array(manifest.normalizer.mean), np.array(manifest.normalizer.divisor)
        views.append((Measured(logged.values * divisor + mean, logged.slack * (divisor + 1e-2)), [_NORMALIZED]))
    depth, own = max(term.history for term in terms), terms[0].interleaved
    arrangements = [(terms, list[Mistake]())]
    if depth > 1 and len({(term.history, term.interleaved, term.group) for term in terms}) == 1:
        arrangements.append(([replace(term, interleaved=not own) for term in terms], [layout_mistake(own)]))
    for (got, seen), (as_terms, laid_out), step in product(views, arrangements, (1, -1)[: 1 + (depth > 1)]):
        yield _Layout(got, as_terms, [*seen, *laid_out, *[NEWEST_FIRST] * (step < 0)], step, range(len(terms)))


def _likeliest(layouts: Sequence[_Layout], expected: _Expected) -> _Layout:
    """The first layout that leaves nothing unexplained, or else the one that leaves the least."""
    best = np.inf, layouts[0]
    for reorder, layout in product((False, True), layouts):
        best = min(best, _search(layout, expected, reorder, best[0]), key=lambda one: one[0])
        if best[0] < _UNEXPLAINED_COST:
            break
    return best[1]


def _search(layout: _Layout, expected: _Expected, reorder: bool, bound: float) -> tuple[float, _Layout]:
    """The cost of a layout, with its terms in their own order or in the best that a beam search finds under `bound`."""
    terms, homes = layout.terms, layout.places
    is_interleaved = any(term.interleaved for term in terms)

    @cache
    def cost(at: int, start: int) -> float:
        found = layout.explain(at, homes[at] - homes[at][0, 0] + start, expected, hasty=True)
        return (_UNEXPLAINED_COST if found.unexplained else found.cost / 2) + 0.01 * bool(start != homes[at][0, 0])

    if not reorder or (is_interleaved and len({(term.interleaved, term.group) for term in terms}) > 1):
        return len(layout.assumed) / 2 + sum(cost(at, home[0, 0]) for at, home in enumerate(homes)), layout
    beam: list[tuple[float, int, tuple[int, ...]]] = [((len(layout.assumed) + 1) / 2, 0, ())]
    for _ in terms:
        grown = sorted(
            (so_far + cost(at, start), start + (term.width if is_interleaved else term.size), (*order, at))
            for so_far, start, order in beam
            for at, term in enumerate(terms)
            if at not in order
        )
        beam = sorted({frozenset(one[2]): one for one in reversed(grown) if one[0] < bound}.values())[:_BEAM]
    return (beam[0][0], replace(layout, order=beam[0][2])) if beam else (np.inf, layout)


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
