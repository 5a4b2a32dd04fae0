"""Working out undescribed observation terms from a trace in which the robot moves.

Each column is explained on its own, as a term of one column. Neighbours with one source are then joined into terms, and
terms that repeat with other delays into histories. A column that two signals explain stays undescribed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.clocks import fit_clock
from stepgauge.deploy.copies import fit_copy, in_line_with, telling_rows, varies
from stepgauge.deploy.manifest import COMMAND, UNDESCRIBED, Bounds, Manifest, ObservationTerm, limits
from stepgauge.deploy.pipeline import Columns, Floats

LONGEST_DELAY = 50
"""In control steps."""
MOST_COLUMNS = 4096
"""A larger term, such as a picture, is not searched."""
_SMALL_TERM = 12
"""Up to this width, a simulator's term is one quantity. A part of it that looks like a copy is a coincidence."""
_OF_THE_BASE = ("base_quat", "projected_gravity", "base_lin_vel", "base_ang_vel", "world_lin_vel", "world_ang_vel")
_PER_COLUMN = ("joints", "components", "phase", "scale", "offset")


@dataclass(frozen=True)
class _Part:
    """Some adjacent columns of a term, and what is known of them.

    Attributes:
        term: Their description, with `lags`, `scale` and `offset` spelt out.
        starts: Each `history_start` that fits the trace.
        reach: The lowest and the highest value that they took.
    """

    term: ObservationTerm
    starts: frozenset[str | None] = frozenset((None, "zeros"))
    reach: tuple[float, float] = (0.0, 0.0)


_UNKNOWN = _Part(ObservationTerm("", 1))


def infer_observations(
    manifest: Manifest, trace: Columns, is_ground_level: bool = True, may_be_constant: Collection[str] = ()
) -> list[ObservationTerm]:
    """A manifest's observation terms, with the undescribed ones worked out as far as a trace shows them.

    The result fits this trace. Keep only what also reproduces another.

    Args:
        trace: Episodes from their resets on, with `episode_start`.
        is_ground_level: If not, a height above the ground passes for the base's own wherever the ground is flat.
        may_be_constant: The names of the terms that read nothing but what the trace holds. In any other, a column that
            never varied may be a door that was never opened.
    """
    signals, terms = _Signals(manifest, trace, is_ground_level), list[ObservationTerm]()
    groups, names = Counter(term.group for term in manifest.observations), {term.name for term in manifest.observations}
    for term, place in zip(manifest.observations, pipeline.layout(manifest.observations), strict=True):
        if term.source != UNDESCRIBED or term.size > MOST_COLUMNS:
            terms.append(term)
            continue
        values = trace["observations"][:, place.ravel()]
        columns = _without_repeats([signals.explain(column) for column in values.T])
        if term.name in may_be_constant and signals.all_moved:
            columns = _with_constants(columns, values)
        columns = [_within_own_clip(column, term, at % term.width) for at, column in enumerate(columns)]
        follows_interleaved = bool(terms) and terms[-1].interleaved and terms[-1].group == term.group
        parts = _arranged(columns, term, may_interleave=not follows_interleaved)
        unknown = [part for part in parts if part.term.source == UNDESCRIBED]
        if len(unknown) == len(parts) or (unknown and term.width <= _SMALL_TERM and groups[term.group] > 1):
            terms.append(term)
        else:
            terms += _named(parts, term, signals, names)
    return terms


class _Signals:
    """Every column that a term could read, at every delay."""

    def __init__(self, manifest: Manifest, trace: Columns, is_ground_level: bool) -> None:
        self._manifest, self._trace, self._age = manifest, trace, pipeline.steps_since_reset(trace)
        self.widths: dict[tuple[str, str | None], int] = {}
        self._terms: list[ObservationTerm] = []
        self.all_moved = bool(manifest.robot.joint_names)
        columns = [np.empty((len(self._age), 0))]
        for whole in _sources(manifest, trace, is_ground_level):
            values = pipeline.build_term(manifest, whole, trace, from_rest=True)[:, 0]
            moving = [at for at, column in enumerate(values.T) if varies(column)]
            if whole.source in ("joint_pos", "command") and len(moving) < whole.size:
                self.all_moved = False
            self.widths[whole.source, whole.column] = whole.size
            self._terms += [_one_column(whole, at) for at in moving]
            columns.append(values[:, moving])
        self._values = np.hstack(columns)
        self._lags = np.arange(min(LONGEST_DELAY, self._age.max()) + 1)

    def explain(self, values: Floats) -> _Part:
        """The one description of a column, if it has exactly one."""
        reach = float(values.min()), float(values.max())
        copies = list(self._copies(values))
        # A target is made from its action, so where both fit they are one description in two spellings.
        if any(options[0].source == "last_action" for options in copies):
            copies = [options for options in copies if options[0].source != "last_target"]
        if len(copies) > 1:
            return _UNKNOWN
        options = copies[0] if copies else fit_clock(self._manifest, values, self._trace)
        if not options:
            return _UNKNOWN
        return _Part(replace(options[0], history_start=None), frozenset(term.history_start for term in options), reach)

    def _copies(self, values: Floats) -> Iterator[list[ObservationTerm]]:
        """For each signal and delay of which the values are a copy, its term with each `history_start` that fits."""
        rows = telling_rows(values)
        if not len(rows) or not self._terms:
            return
        delayed = self._values[rows[:, None] - np.minimum(self._lags, self._age[rows, None])]
        for index in in_line_with(values[rows], delayed.reshape(len(rows), -1)):
            lag, at = divmod(int(index), len(self._terms))
            signal = self._values[np.arange(len(values)) - np.minimum(lag, self._age), at]
            term, robot, options = self._terms[at], self._manifest.robot, []
            poses = [robot.default_joint_pos[robot.joint_names.index(name)] for name in term.joints or ()]
            for start, is_copied in ((None, self._age >= 0), ("zeros", self._age >= lag)):
                copy = None if values[~is_copied].any() else fit_copy(values[is_copied], signal[is_copied], poses)
                if copy:
                    numbers = replace(term, scale=[copy.scale], offset=[copy.offset], scaled_clip=copy.bounds)
                    options.append(replace(numbers, lags=[lag], history_start=start))
            if options:
                yield options


def _sources(manifest: Manifest, trace: Columns, is_ground_level: bool) -> Iterator[ObservationTerm]:
    """A term for the whole of each source that a trace holds."""
    joints = manifest.robot.joint_names
    terms = [ObservationTerm("", len(joints), source, joints=joints) for source in ("joint_pos", "joint_vel")]
    for source in (*_OF_THE_BASE, "base_pos") if is_ground_level else _OF_THE_BASE:
        terms.append(ObservationTerm("", 4 if source == "base_quat" else 3, source))
    if "base_quat" in trace and trace["base_quat"][:, 0].min() < 0 < trace["base_quat"][:, 0].max():
        terms.append(ObservationTerm("", 4, "base_quat", positive_w=True))  # With one sign, the two are alike.
    if not manifest.discrete:
        terms.append(ObservationTerm("", manifest.num_actions, "last_action"))
    terms.append(ObservationTerm("", len(manifest.joint_names), "last_target"))
    commands = [name for name in trace if name.partition("_")[0] == COMMAND]
    terms += [ObservationTerm("", trace[name].shape[1], "command", column=name) for name in commands]
    return (term for term in terms if term.size and all(name in trace for name in pipeline.needs(term)))


def _one_column(whole: ObservationTerm, at: int) -> ObservationTerm:
    if whole.joints:
        return replace(whole, size=1, joints=[whole.joints[at]])
    return replace(whole, size=1, components=[at])


def _without_repeats(columns: Sequence[_Part]) -> list[_Part]:
    """Many copies of the base's height are a scan of ground that happened to be flat."""
    heights = Counter(column.term.ages[0] for column in columns if _is_height(column.term))
    return [_UNKNOWN if _is_height(column.term) and heights[column.term.ages[0]] > 1 else column for column in columns]


def _is_height(term: ObservationTerm) -> bool:
    return (term.source, term.components) == ("base_pos", [2])


def _with_constants(columns: Sequence[_Part], values: Floats) -> list[_Part]:
    """Columns that never changed are constants only if all the rest of their term is explained."""
    unknown = [at for at, column in enumerate(columns) if column is _UNKNOWN]
    if not (values[:, unknown] == values[:1, unknown]).all():
        return list(columns)
    explained = list(columns)
    for at in unknown:
        value = float(str(np.float32(values[0, at])))
        constant = ObservationTerm("", 1, "constant", scale=[value], offset=[0.0], lags=[0])
        explained[at] = _Part(constant, reach=(value, value))
    return explained


def _within_own_clip(column: _Part, whole: ObservationTerm, at: int) -> _Part:
    """Add the bounds that the simulator says it applies to a term, which the trace need not have reached."""
    if not whole.clip or column is _UNKNOWN:
        return column
    own = np.sort(np.concatenate(limits(whole.clip)) * (whole.scale[at] if whole.scale else 1.0))
    seen = column.term.scaled_clip or [None, None]
    bounds = [float(end) if bound is None and np.isfinite(end) else bound for bound, end in zip(seen, own, strict=True)]
    return replace(column, term=replace(column.term, scaled_clip=bounds))


def _arranged(columns: Sequence[_Part], whole: ObservationTerm, may_interleave: bool) -> list[_Part]:
    """A term's columns as the fewest terms, with their histories laid out frame by frame or term by term."""
    if whole.interleaved:  # Its columns lie among those of the rest of its group, so its parts must keep its frames.
        return _frame_by_frame(columns, whole.history, True) or [_Part(whole)]
    term_by_term: list[_Part] = []
    for part in _side_by_side(columns):
        if term_by_term and part.term.source != UNDESCRIBED and (longer := _in_sequence(term_by_term[-1], part)):
            term_by_term[-1] = longer
        else:
            term_by_term.append(part)
    depths = [depth for depth in range(2, LONGEST_DELAY + 2) if may_interleave and len(columns) % depth == 0]
    layouts = [term_by_term, *filter(None, (_frame_by_frame(columns, depth, False) for depth in depths))]
    return min(layouts, key=len)


def _frame_by_frame(columns: Sequence[_Part], depth: int, is_interleaved: bool) -> list[_Part]:
    """The terms of `depth` frames that each hold the same columns at another age. Empty if they do not."""
    width = len(columns) // depth
    histories = list(columns[:width])
    for at, column in enumerate(columns[width:]):
        if (longer := _in_sequence(histories[at % width], column)) is None:
            return []
        histories[at % width] = longer
    parts = _side_by_side(histories)
    return [replace(part, term=replace(part.term, interleaved=is_interleaved or len(parts) > 1)) for part in parts]


def _side_by_side(columns: Sequence[_Part]) -> list[_Part]:
    """Join each run of columns that read the same source at the same ages."""
    parts = [columns[0]]
    for column in columns[1:]:
        first, second = parts[-1].term, column.term
        lists = {key: getattr(first, key) + (getattr(second, key) or []) for key in _PER_COLUMN if getattr(first, key)}
        wider = replace(first, size=first.size + second.size, **lists)
        if first.ages == second.ages and (joined := _joined(parts[-1], column, wider)):
            parts[-1] = joined
        else:
            parts.append(column)
    return parts


def _in_sequence(history: _Part, frame: _Part) -> _Part | None:
    """A history with one more frame, if that holds the same columns at another age."""
    first, second = history.term, frame.term
    if (first.width, first.joints, first.components) != (second.width, second.joints, second.components):
        return None
    if not all(_is_close(getattr(first, key), getattr(second, key)) for key in ("phase", "scale", "offset")):
        return None
    is_ageless = first.source in (UNDESCRIBED, "constant")
    if not is_ageless and second.ages[0] in first.ages:
        return None
    lags = None if is_ageless else first.ages + second.ages
    return _joined(history, frame, replace(first, size=first.size + second.size, history=first.history + 1, lags=lags))


def _joined(first: _Part, second: _Part, term: ObservationTerm) -> _Part | None:
    """Two parts as this one term, if they agree in all that a term has only one of."""
    shared = ("source", "column", "wave", "stops_below", "positive_w")
    starts = first.starts & second.starts
    if not starts or any(getattr(first.term, key) != getattr(second.term, key) for key in shared):
        return None
    if not _is_close(first.term.period, second.term.period):
        return None
    reach = min(first.reach[0], second.reach[0]), max(first.reach[1], second.reach[1])
    bounds: Bounds = []
    for end, sign in enumerate((-1, 1)):
        reached = [
            bound for part in (first, second) if (bound := (part.term.scaled_clip or [None] * 2)[end]) is not None
        ]
        if any(sign * (reach[end] - bound) > 0 and not _is_close(bound, reach[end]) for bound in reached):
            return None
        if reached and not _is_close(reached[0], reached[-1]):
            return None
        bounds.append(reached[0] if reached else None)
    return _Part(replace(term, scaled_clip=bounds), starts, reach)


def _is_close(first: Sequence[float] | float | None, second: Sequence[float] | float | None) -> bool:
    if first is None or second is None:
        return first is second
    return bool(np.allclose(first, second, rtol=3e-6, atol=1e-6))


def _named(parts: Sequence[_Part], whole: ObservationTerm, signals: _Signals, taken: set[str]) -> list[ObservationTerm]:
    """The parts as terms of the manifest, without the keys that say nothing. Their names are added to `taken`."""
    # Where a signal starts from zero, both starts give the same, and the rest of the history says which the task uses.
    usual_start = "zeros" if any(part.starts == {"zeros"} for part in parts) else None
    terms = []
    for part in parts:
        term = _simplified(part.term, signals.widths.get((part.term.source, part.term.column), 0))
        start = usual_start if usual_start in part.starts else next(iter(part.starts))
        has_past = term.source not in (UNDESCRIBED, "constant") and max(term.ages) > 0
        name = whole.name
        if len(parts) > 1:
            stem = f"{whole.name}_{'part' if term.source == UNDESCRIBED else term.source}"
            numbered = (stem if number == 1 else f"{stem}_{number}" for number in range(1, len(taken) + 2))
            taken.add(name := next(free for free in numbered if free not in taken))
        start = start if has_past else None
        terms.append(replace(term, name=name, group=whole.group, function=whole.function, history_start=start))
    return terms


def _simplified(term: ObservationTerm, source_width: int) -> ObservationTerm:
    components = term.components or []
    if _is_height(term):
        term = replace(term, source="base_height", components=None)
    elif term.source == "base_quat" and components in ([0, 1, 2, 3], [1, 2, 3, 0]):
        term = replace(term, quaternion_order="".join("wxyz"[axis] for axis in components), components=None)
    elif term.source == "last_action" and components == list(range(components[0], components[-1] + 1)):
        term = replace(term, first_action=components[0], components=None)
    elif components == list(range(source_width)):
        term = replace(term, components=None)
    return replace(
        term,
        offset=term.offset if any(term.offset or ()) else None,
        scale=term.scale if any(scale != 1 for scale in term.scale or ()) else None,
        scaled_clip=None if term.scaled_clip == [None, None] else term.scaled_clip,
        lags=None if term.lags == list(range(term.history))[::-1] else term.lags,
    )
