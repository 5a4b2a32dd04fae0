"""Where one iteration's time goes.

No learner has a function that is exactly one iteration, so an iteration runs from one return of a marking range,
such as PPO's update, to the next. What happens between the marker's calls is thereby counted too.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from stepgauge.analyze.profiles.nesting import Intervals, Nesting
from stepgauge.analyze.profiles.tree import call_tree
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.trace.probe.plan import CALL, LOOP, STEP, UPDATE
from stepgauge.trace.profile import Integers, Profile

# For profiles without our journal: plain Nsight Systems on Isaac Lab's trace file, and PyTorch's scheduled steps.
_ROLE_BY_NAME = {
    LOOP: re.compile(r"rsl_rl\..*Runner\.learn"),
    UPDATE: re.compile(r"rsl_rl\.algorithms\..*\.update|ProfilerStep#(\d+|N)"),
    STEP: re.compile(r"(isaaclab|mjlab)\.envs\..*Env\.step"),
}


@dataclass(frozen=True)
class Part:
    """A node of the call tree, as a mean per iteration."""

    name: str
    domain: str
    depth: int
    calls: float
    total_ns: float
    self_ns: float


@dataclass(frozen=True)
class IterationSplit:
    """The mean iteration, on the thread that spent longest in the marker.

    Attributes:
        ends_with: The marker.
        durations_ns: The iterations that the means are taken over.
        warm_up_ns: The program's first iteration, when it was left out of them.
        first_is_whole: False if nothing marks where the first began, so that only its marker was timed.
        parts: In drawing order. Those of depth 0 and `unattributed_ns` add up to `mean_ns`.
        domains: Self time by domain, largest first. These and `unattributed_ns` add up to it as well.
    """

    ends_with: str
    count: int
    mean_ns: float
    durations_ns: list[int]
    warm_up_ns: int | None
    first_is_whole: bool
    unattributed_ns: float
    parts: list[Part]
    domains: dict[str, float]


def split_iteration(profile: Profile, nesting: Nesting, ends_with: str | None = None) -> IterationSplit | None:
    """The split, or None if the profile has no range that marks iterations."""
    ranges = nesting.ranges
    roles = np.array([_role(profile, label.name) for label in profile.labels], dtype=str)
    if ends_with is not None:
        choices = [np.isin(ranges.label, _labels_named(profile, ends_with))]
    else:
        choices = [(roles == role)[ranges.label] for role in (UPDATE, STEP)]
    is_marker = next((choice for choice in choices if (choice & (ranges.kind == CALL)).any()), None)
    if is_marker is None:
        return None
    markers = np.flatnonzero(is_marker & (ranges.kind == CALL) & nesting.outermost(is_marker.astype(np.int64)))
    if not len(markers):
        return None
    threads, which = np.unique(ranges.thread[markers], return_inverse=True)
    thread = threads[np.bincount(which, weights=(ranges.end - ranges.start)[markers]).argmax()]
    markers = markers[ranges.thread[markers] == thread]
    on_thread = ranges.thread == thread
    is_loop = on_thread & (roles == LOOP)[ranges.label] & ~is_marker
    start, end = _starts(profile, nesting, markers, is_loop), ranges.end[markers]

    first = markers[0]
    name = profile.labels[ranges.label[first]].name
    in_loop = (is_loop & (ranges.start <= ranges.start[first]) & (ranges.end >= ranges.end[first])).any()
    skipped = bool(profile.journal.settings.get("skip"))
    is_step = _role(profile, name) == STEP or name.startswith("ProfilerStep#")
    warm_up = None
    if len(markers) > 1 and not skipped:
        warm_up, start, end = int(end[0] - start[0]), start[1:], end[1:]
    window, count = Intervals(start, end), len(start)
    # A range around whole iterations explains nothing about one: its own time is the unattributed rest.
    surrounds = is_loop | ((ranges.start <= start[0]) & (ranges.end >= end[-1]) & ~_at_or_below(nesting, markers))
    inside = window.overlap(ranges.start, ranges.end) > 0
    parts = [
        Part(node.name, node.domain, node.depth, node.calls / count, node.total_ns / count, node.self_ns / count)
        for node in call_tree(nesting, window, on_thread & inside & ~surrounds)
    ]
    domains: dict[str, float] = {}
    for part in parts:
        domains[part.domain] = domains.get(part.domain, 0) + part.self_ns
    return IterationSplit(
        ends_with=name,
        count=count,
        mean_ns=window.total / count,
        durations_ns=(end - start).tolist(),
        warm_up_ns=warm_up,
        first_is_whole=bool(in_loop or skipped or is_step),
        unattributed_ns=max(0.0, window.total / count - sum(part.total_ns for part in parts if part.depth == 0)),
        parts=parts,
        domains=dict(sorted(domains.items(), key=lambda item: -item[1])),
    )


def _role(profile: Profile, name: str) -> str:
    if profile.journal.settings:
        return profile.journal.roles.get(name, "")
    return next((role for role, pattern in _ROLE_BY_NAME.items() if pattern.fullmatch(name)), "")


def is_named(name: str, wanted: str) -> bool:
    """Whether `wanted` is a range's whole name, its last dotted parts, or a pattern with `*` for either."""
    pattern = r"(.*\.)?" + re.escape(wanted.replace(":", ".")).replace(r"\*", ".*")
    return name == wanted or re.fullmatch(pattern, name) is not None


def _labels_named(profile: Profile, wanted: str) -> list[int]:
    names = [label.name for label in profile.labels]
    found = [number for number, name in enumerate(names) if is_named(name, wanted)]
    if not found:
        fix = did_you_mean(wanted, names, "`stepgauge profile show` lists the names.")
        raise InputError(f"{profile.path} has no range called {wanted}.", fix)
    return found


def _starts(profile: Profile, nesting: Nesting, markers: Integers, is_loop: np.ndarray) -> Integers:
    """An iteration starts where the one before ended, and a loop's first where the loop or the capture started."""
    ranges = nesting.ranges
    first = ranges.start[markers[0]]
    starts = np.append(min(first, profile.window[0]) if profile.window else first, ranges.end[markers[:-1]])
    for loop in np.flatnonzero(is_loop & nesting.outermost(is_loop.astype(np.int64))):
        at = np.searchsorted(ranges.start[markers], ranges.start[loop])
        if at < len(markers) and ranges.end[markers[at]] <= ranges.end[loop]:
            starts[at] = max(ranges.start[loop], profile.window[0]) if profile.window else ranges.start[loop]
    return starts


def _at_or_below(nesting: Nesting, markers: Integers) -> np.ndarray:
    found = np.zeros(len(nesting.parent) + 1, dtype=bool)
    found[markers] = True
    for level in nesting.levels():
        found[level] |= found[nesting.parent[level]]
    return found[:-1]
