"""Comparing a config's observation terms with a bundle's, and with the reference trace where the bundle lacks them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from stepgauge.deploy import pipeline
from stepgauge.deploy.bundle import Bundle
from stepgauge.deploy.clocks import fit_clock_term
from stepgauge.deploy.findings import (
    NEWEST_FIRST,
    UNEXPLAINED,
    Mistake,
    Verification,
    layout_mistake,
    observation_part,
    order_text,
    quaternion_sign_mistake,
    spans,
)
from stepgauge.deploy.formats import own as own_format
from stepgauge.deploy.formats.config import ORDER, PHASE_GAPS, ControllerConfig, source_of
from stepgauge.deploy.manifest import UNDESCRIBED, Manifest, ObservationTerm
from stepgauge.deploy.pipeline import Floats, Indices
from stepgauge.deploy.values import Clips, clips_otherwise, compare_values, is_rounding, wrong_places

PLACE = "the config"
_SHARED_KINDS = ("history_order", "history_start", "default_pose")
_MOTION_SOURCES = {
    "motion_command": "motion_joints",
    "motion_anchor_pos_b": "motion_anchor_pos",
    "motion_anchor_ori_b": "motion_anchor_ori",
}
_FEWEST_ROWS = 6
_CLOSE = 1e-4
_CHECKED_APART = {
    *("name", "size", "source", "group", "function", "history", "lags", "interleaved", "history_start", "joints"),
    *("offset", "scale", "clip", "scaled_clip", "mount_pos", "mount_quat", "quaternion_order", "components"),
    *("first_action", "period", "phase", "wave", "stops_below", "positive_w"),
}


@dataclass(frozen=True)
class _Stated:
    """One of the config's terms, and the keys of it that the config states."""

    term: ObservationTerm
    keys: set[str]

    @property
    def is_described(self) -> bool:
        return "source" in self.keys and self.term.source != UNDESCRIBED

    @property
    def source(self) -> str:
        """What it reads, going by its name if the config does not say."""
        return self.term.source if self.is_described else source_of(self.term.name)


def check_terms(bundle: Bundle, config: ControllerConfig, given: Manifest, verification: Verification) -> None:
    """Add to `verification` what the config's terms show. `given` is its manifest with the bundle's joint names."""
    terms, size = bundle.manifest.observations, bundle.manifest.num_observations
    stated = [_Stated(*pair) for pair in zip(given.observations, config.stated_of_terms, strict=True)]
    groups = list(dict.fromkeys(term.group for term in terms))
    if {entry.term.group for entry in stated} == set(groups):  # Groups are inputs of the network, and go by name.
        stated.sort(key=lambda entry: groups.index(entry.term.group))
    if config.num_observations not in (None, size):
        cause = f"there are {config.num_observations} observations, and the bundle has {size}"
        verification.add("config", PLACE, Mistake("observation_order", cause))
    check = _TermCheck(bundle, config, verification)
    partners = _partners(stated, terms)
    if ORDER not in config.stated or config.num_observations not in (None, size):
        check.without_order(stated, partners)
    elif (places := _places(stated, size)) and not _pair_off(stated, partners, terms):
        check.by_columns(stated, partners, places)
    else:
        check.by_terms(stated, partners)


def _partners(stated: Sequence[_Stated], terms: Sequence[ObservationTerm]) -> list[int | None]:
    """The index of the bundle's term for each of the config's: by name, and otherwise by what it reads."""

    def by_name(entry: _Stated, term: ObservationTerm) -> bool:
        name = entry.term.name.rpartition("/")[2]
        return term.name in (entry.term.name, name) or term.source == _MOTION_SOURCES.get(name)

    def by_source(entry: _Stated, term: ObservationTerm) -> bool:
        return entry.source != UNDESCRIBED and entry.source == (
            source_of(term.name) if term.source == UNDESCRIBED else term.source
        )

    partners: list[int | None] = [None] * len(stated)
    for belong_together in (by_name, by_source):
        for place, entry in enumerate(stated):
            free = [index for index, term in enumerate(terms) if index not in partners and belong_together(entry, term)]
            if free and partners[place] is None:
                partners[place] = min(free, key=lambda index: (terms[index].width != entry.term.width, index != place))
    return partners


def _pair_off(stated: Sequence[_Stated], partners: Sequence[int | None], terms: Sequence[ObservationTerm]) -> bool:
    return len(stated) == len(terms) and None not in partners


def _places(stated: Sequence[_Stated], size: int) -> list[Indices] | None:
    """The columns of the config's terms, if their sizes are known and add up to the bundle's."""
    terms = [entry.term for entry in stated]
    if not all(term.size for term in terms) or sum(term.size for term in terms) != size:
        return None
    try:
        return pipeline.layout(terms)
    except ValueError:  # The sizes are not whole frames.
        return None


class _TermCheck:
    """The three ways to line a config's terms up with a bundle's, and what they share."""

    def __init__(self, bundle: Bundle, config: ControllerConfig, verification: Verification) -> None:
        self._bundle, self._config, self._verification = bundle, config, verification
        self._terms = bundle.manifest.observations
        self._homes = pipeline.layout(self._terms)

    def without_order(self, stated: Sequence[_Stated], partners: Sequence[int | None]) -> None:
        """The config has settings for some terms, and does not say where the terms are."""
        for entry, index in zip(stated, partners, strict=True):
            if index is not None:
                self._compare(_Stated(entry.term, entry.keys & {"scale", "offset"}), index)
            elif entry.term.scale:
                self._doubt(f"The scale of {entry.term.name}: the bundle describes no such term.")

    def by_terms(self, stated: Sequence[_Stated], partners: list[int | None]) -> None:
        """The terms pair off, or their columns are not known."""
        terms = self._terms
        is_opaque = any(term.source == UNDESCRIBED and term.name == term.group for term in terms)
        if is_opaque and None in partners and not all(entry.term.size for entry in stated):
            self._doubt("The observations: the bundle does not describe their terms.")
            return
        for place, entry in enumerate(stated):
            is_free = len(stated) == len(terms) and partners[place] is None and place not in partners
            if is_free and UNDESCRIBED in (entry.source, terms[place].source):
                partners[place] = place
                self._doubt(f"{entry.term.name}: nothing shows that it is the bundle's {terms[place].name}.")
        if partners != list(range(len(terms))):
            self._report_order(stated)
        for entry, index in zip(stated, partners, strict=True):
            if index is not None and self._compare(entry, index):
                self._verification.cover(observation_part(terms[index]))

    def by_columns(self, stated: Sequence[_Stated], partners: Sequence[int | None], places: Sequence[Indices]) -> None:
        """The input is cut into other terms than the bundle's, so the reference trace has to show what each holds."""
        pairs = {
            place: index
            for place, index in enumerate(partners)
            if index is not None and self._terms[index].size == stated[place].term.size
        }
        is_in_order = all(places[place].min() == self._homes[index].min() for place, index in pairs.items())
        compared = np.zeros(self._bundle.manifest.num_observations, dtype=bool)
        for place, (entry, columns) in enumerate(zip(stated, places, strict=True)):
            if place in pairs:
                compared[self._homes[pairs[place]]] = self._compare(entry, pairs[place])
            elif is_in_order and entry.is_described:
                compared[columns] = self._compare_with_trace(entry, columns)
            elif is_in_order:
                where = spans(sorted(columns.ravel()))
                self._doubt(f"{entry.term.name}: nothing shows that it is what the bundle has in columns {where}.")
        if not is_in_order:
            self._report_order(stated)
        for term, home in zip(self._terms, self._homes, strict=True):
            if compared[home].all():
                self._verification.cover(observation_part(term))

    def _compare(self, entry: _Stated, index: int) -> bool:
        """Compare a term with its partner. True if that has settled what the term holds."""
        right, home = self._terms[index], self._homes[index]
        is_same_shape = (entry.term.size, entry.term.history) == (right.size, right.history)
        if right.source == UNDESCRIBED and entry.is_described and is_same_shape:
            self._report(entry, _history_mistakes(right, entry, len(self._terms) > 1))
            return self._compare_with_trace(_Stated(entry.term, entry.keys - {"interleaved"}), home)
        mistakes = list(self._mistakes(right, entry, home))
        if not entry.is_described and self._config.format != own_format.NAME and not _has_plain_scale(right):
            if any(mistake.kind == "observation_scale" for mistake in mistakes):
                self._doubt(f"The scale of {entry.term.name}: the bundle's may include what its function does.")
            mistakes = [mistake for mistake in mistakes if mistake.kind != "observation_scale"]
        if right.source == "last_action" and any(finding.kind == "clipping" for finding in self._verification.findings):
            mistakes = [mistake for mistake in mistakes if mistake.kind != "clipping"]  # It follows from the action's.
        self._report(entry, mistakes)
        if right.source == UNDESCRIBED and entry.is_described and not mistakes:
            self._doubt(f"{entry.term.name}: the bundle does not describe it. With its size, the trace could show it.")
        if right.stops_below and "stops_below" not in entry.keys:
            self._verification.unchecked.append(
                f"Whether {entry.term.name} stops at rest: the config does not state it."
            )
        return right.source != UNDESCRIBED and "scale" in entry.keys

    def _compare_with_trace(self, entry: _Stated, columns: Indices) -> bool:
        """Compare a described term with what the reference trace has in the (history, width) `columns`."""
        term, manifest, reference = entry.term, self._bundle.manifest, self._bundle.reference
        recorded = reference["observations"][:, columns]
        try:
            built = pipeline.build_term(manifest, term, reference, from_rest=True)
        except (ValueError, IndexError, TypeError):  # It reads joints or columns that the trace does not have.
            built = np.full_like(recorded, np.nan)
        is_known = not np.isnan(built).any() and len(recorded) >= max(term.ages) + _FEWEST_ROWS
        if is_known and np.allclose(built, recorded, rtol=_CLOSE, atol=_CLOSE):
            return True
        right = None
        if is_known and term.source == "clock":
            right = fit_clock_term(
                self._bundle.manifest, self._bundle.reference, term, recorded[:, int(np.argmin(term.ages))]
            )
        elif is_known:
            right = _recorded_term(self._bundle, term, recorded)
        if right is not None:
            self._report(entry, list(self._mistakes(right, entry, columns)))
        elif is_known and term.source != "clock":
            cause = f"{term.source} is not what the reference trace has in columns {spans(sorted(columns.ravel()))}"
            self._report(entry, [Mistake(UNEXPLAINED, cause)], from_script=True)
        else:
            self._doubt(f"{term.name}: the bundle does not describe it, and its reference trace does not show it.")
            return False
        return True

    def _mistakes(self, right: ObservationTerm, entry: _Stated, columns: Indices) -> Iterator[Mistake]:
        given, keys = entry.term, entry.keys
        yield from _history_mistakes(right, entry, len(self._terms) > 1)
        is_other_size = "size" in keys and (
            given.width != right.width if "history" in keys else given.size != right.size
        )
        if (
            is_other_size
            or len(given.scale or [1]) not in (1, right.width)
            or len(given.offset or ()) not in (0, right.width)
        ):
            yield Mistake("observation_order", f"the term's size is not the bundle's {right.size}")
            return
        names = right.joints or [f"element {column}" for column in range(right.width)]
        scale = np.resize(right.scale or 1.0, right.width)
        if "scale" in keys:
            yield from compare_values("scale", names, np.resize(given.scale or 1.0, right.width), scale)
        if {"clip", "scaled_clip"} & keys:
            own = Clips(right.clip, right.scaled_clip)
            theirs = Clips(*(getattr(given if key in keys else right, key) for key in ("clip", "scaled_clip")))
            results = self._bundle.reference["observations"][:, columns].reshape(-1, right.width)
            if clips_otherwise(theirs, own, scale, 0 * scale, results):
                yield Mistake("clipping", "the bounds are not the bundle's")
        if right.source == UNDESCRIBED:
            return
        if "source" in keys and given.source not in (right.source, UNDESCRIBED):
            kind = "velocity_frame" if given.source[-8:] == right.source[-8:] else UNEXPLAINED
            yield Mistake(kind, f"the source is {given.source}, and the bundle's is {right.source}")
        elif given.source != UNDESCRIBED or "source" not in keys:
            yield from self._joint_mistakes(right, entry, names, scale != 0)
            yield from _reading_mistakes(right, entry)
            if right.source == "clock":
                yield from _clock_mistakes(right, entry)

    def _joint_mistakes(
        self, right: ObservationTerm, entry: _Stated, names: Sequence[str], counts: NDArray[np.bool_]
    ) -> Iterator[Mistake]:
        """Which joints are read, and what is subtracted from the columns that `counts` marks."""
        given, config = entry.term, self._config
        if "joints" in entry.keys and given.joints and given.joints != right.joints:
            if sorted(given.joints) == sorted(right.joints or ()):
                yield Mistake("joint_order", order_text([names.index(name) for name in given.joints]))
                return
            if set(given.joints) <= set(self._bundle.manifest.robot.joint_names) or "joint_names" in config.stated:
                yield Mistake("joint_order", "the joints are not the bundle's")
                return
            self._doubt(f"The joints of {given.name}: the config does not name them as the bundle does.")
        if "offset" not in entry.keys:
            return
        theirs, own = (np.resize(term.offset or 0.0, right.width) for term in (given, right))
        robot = self._bundle.manifest.robot
        pose = dict(zip(robot.joint_names, robot.default_joint_pos, strict=False))
        is_pose = bool(right.joints) and np.allclose(own, [pose.get(name, np.nan) for name in names], atol=_CLOSE)
        # The other formats have one pose for all its uses, which has been compared with the joints' other lists.
        if not (is_pose and given.offset and config.format != own_format.NAME and self._bundle.manifest.joint_names):
            yield from compare_values("default_joint_pos", names, theirs, np.where(counts, own, np.nan))

    def _report(self, entry: _Stated, mistakes: Iterable[Mistake], from_script: bool = False) -> None:
        for mistake in mistakes:
            if self._config.in_script and (from_script or mistake.kind == "clock"):
                self._doubt_script(entry.term.name, mistake.cause)
            else:
                place = PLACE if mistake.kind in _SHARED_KINDS else f"the config's {entry.term.name}"
                self._verification.add("config", place, mistake)

    def _report_order(self, stated: Sequence[_Stated]) -> None:
        theirs, own = ", ".join(entry.term.name for entry in stated), ", ".join(term.name for term in self._terms)
        cause = f"the observations are {theirs}, and the bundle's are {own}"
        if self._config.in_script:
            self._doubt_script("The observations' order", cause)
        else:
            self._verification.add("config", PLACE, Mistake("observation_order", cause))

    def _doubt_script(self, name: str, cause: str) -> None:
        self._doubt(f"{name}: it is set in the script and not in the file. In the stock script, {cause}. Verify a log.")

    def _doubt(self, sentence: str) -> None:
        self._verification.not_understood.append(sentence)


def _has_plain_scale(term: ObservationTerm) -> bool:
    """Whether the term's scale is the task's setting alone. That of a lab's own function was worked out, or lost."""
    if term.source == UNDESCRIBED:
        return term.scale is not None
    function = term.function or "mjlab."
    return function.startswith(("mjlab.", "isaaclab.")) and not function.endswith("_normalized")


def _history_mistakes(right: ObservationTerm, entry: _Stated, has_others: bool) -> Iterator[Mistake]:
    given = entry.term
    if "history" in entry.keys and given.history != right.history:
        yield Mistake("history_order", f"the history's length is {given.history}, and the bundle's is {right.history}")
        return
    if "history" in entry.keys and given.ages != right.ages:
        cause = f"the history's frames have the ages {given.ages}, and the bundle's have {right.ages}"
        is_reversed = given.ages == right.ages[::-1] and right.ages[0] > right.ages[-1]
        yield NEWEST_FIRST if is_reversed else Mistake("history_order", cause)
    if "interleaved" in entry.keys and right.history > 1 and has_others and given.interleaved != right.interleaved:
        yield layout_mistake(right.interleaved)
    # The first frame of the last action is zero, so both ways to start give the same.
    if "history_start" in entry.keys and max(right.ages) > 0 and right.source != "last_action":
        theirs, own = (
            "zeros" if term.history_start == "zeros" else "copies of its first frame" for term in (given, right)
        )
        if theirs != own:
            yield Mistake("history_start", f"the history starts as {theirs}, and the bundle's as {own}")


def _reading_mistakes(right: ObservationTerm, entry: _Stated) -> Iterator[Mistake]:
    """Where and how the term's source is read."""
    given, keys = entry.term, entry.keys
    theirs, own = (term.quaternion_order or "wxyz" for term in (given, right))
    if "quaternion_order" in keys and theirs != own:
        yield Mistake("quaternion_order", f"the order is {theirs}, and the bundle's is {own}")
    if "positive_w" in keys and bool(given.positive_w) != bool(right.positive_w):
        yield quaternion_sign_mistake(bool(right.positive_w))
    if "mount_pos" in keys and wrong_places(given.mount_pos or [0, 0, 0], right.mount_pos or [0, 0, 0], 3):
        yield Mistake("velocity_frame", "the IMU's mount_pos is not the bundle's")
    turns = [np.array(term.mount_quat or [1.0, 0, 0, 0]) for term in (given, right)]
    if "mount_quat" in keys and all(wrong_places(sign * turns[0], turns[1], 3) for sign in (1, -1)):
        yield Mistake("imu_mounting", "the IMU's mount_quat is not the bundle's")
    taken = [
        [(term.first_action or 0) + column for column in term.components or range(right.width)]
        for term in (given, right)
    ]
    if {"components", "first_action"} & keys and taken[0] != taken[1]:
        cause = f"columns {spans(taken[0])} of the source are taken, and the bundle takes {spans(taken[1])}"
        yield Mistake("observation_order", cause)
    for field in fields(ObservationTerm):
        if field.name in keys - _CHECKED_APART and getattr(given, field.name) != getattr(right, field.name):
            yield Mistake(UNEXPLAINED, f"{field.name} is not the bundle's")


def _clock_mistakes(right: ObservationTerm, entry: _Stated) -> Iterator[Mistake]:
    given, keys = entry.term, entry.keys
    if "period" in keys and not _is_same_period(given.period, right.period):
        yield Mistake(
            "clock", f"the clock's period is {given.period or 0:g} s, and the bundle's is {right.period:.4g} s"
        )
    if "wave" in keys and (given.wave or "sine") != (right.wave or "sine"):
        yield Mistake("clock", f"the clock is a {given.wave or 'sine'}, and the bundle's is a {right.wave or 'sine'}")
    elif {"phase", PHASE_GAPS} & keys and given.phase and right.phase:
        gaps = np.resize(given.phase, len(right.phase)) - right.phase
        gaps -= 0 if "phase" in keys else gaps[0]
        if len(given.phase) != len(right.phase) or np.abs((gaps + 0.5) % 1 - 0.5).max() > 0.006:
            theirs, own = (
                ", ".join(f"{round(phase, 3) % 1:g}" for phase in term.phase or ()) for term in (given, right)
            )
            yield Mistake("clock", f"the clock's columns start at {theirs} of a cycle, and the bundle's at {own}")
    if "stops_below" in keys and not np.isclose(given.stops_below or 0, right.stops_below or 0, rtol=0.01):
        yield Mistake("clock", "the clock does not stop for the same commands as the bundle's")


def _is_same_period(given: float | None, right: float | None) -> bool:
    return bool(given and right and is_rounding(given, right, 9))


def _recorded_term(bundle: Bundle, term: ObservationTerm, recorded: Floats) -> ObservationTerm | None:
    """The term with the scale, offset and start that reproduce the (T, history, width) frames, if there are any."""
    bare = replace(term, scale=None, offset=None, clip=None, scaled_clip=None)
    settled = slice(max(term.ages), None)
    raw = pipeline.build_term(bundle.manifest, bare, bundle.reference, from_rest=True)[settled].reshape(-1, term.width)
    values = recorded[settled].reshape(-1, term.width)
    scale, offset = np.resize(term.scale or 1.0, term.width), np.resize(term.offset or 0.0, term.width)
    for column in range(term.width):
        source, result = raw[:, column], values[:, column]
        if np.allclose((source - offset[column]) * scale[column], result, rtol=_CLOSE, atol=_CLOSE):
            continue
        if term.source == "joint_pos" and np.ptp(source) > 1e-3 and np.ptp(result) > 0:
            slope, intercept = np.polyfit(source, result, 1)
            scale[column], offset[column] = round(slope, 5), round(-intercept / slope, 5)
        elif (moved := source - offset[column]).any():
            scale[column] = round(moved @ result / (moved @ moved), 5)
    for start in (term.history_start, None if term.history_start else "zeros"):
        fitted = replace(bare, scale=scale.tolist(), offset=offset.tolist(), history_start=start)
        for candidate in (replace(fitted, clip=term.clip, scaled_clip=term.scaled_clip), fitted):
            built = pipeline.build_term(bundle.manifest, candidate, bundle.reference, from_rest=True)
            if np.allclose(built, recorded, rtol=10 * _CLOSE, atol=10 * _CLOSE):
                return candidate
    return None
