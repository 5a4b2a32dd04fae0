"""What `verify` found, and the words for each mistake. Configs and logs share them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stepgauge.base.jsontext import JsonRecord
from stepgauge.deploy.manifest import Manifest, ObservationTerm

UNEXPLAINED = "unexplained"
_MOST_LISTED = 6

RATE = "control rate"
NETWORK = "network"
JOINT_ORDER = "joint order"
ACTION_SCALE = "action scale"
ACTION_OFFSET = "action offset"
STIFFNESS = "stiffness"
DAMPING = "damping"
UNDESCRIBED_ACTIONS = "undescribed actions"


def observation_part(term: ObservationTerm) -> str:
    """The name of an observation term as a part of its bundle."""
    return f"observation {term.name}" if term.group == "policy" else f"observation {term.group}/{term.name}"


def bundle_parts(manifest: Manifest) -> list[str]:
    """All that a controller has to get right, which is what the coverage of a check is counted in."""
    parts = [RATE] if manifest.control_dt else []
    parts += [*map(observation_part, manifest.observations), NETWORK]
    if manifest.joint_names:
        parts += [JOINT_ORDER, ACTION_SCALE, ACTION_OFFSET]
    if len(manifest.joint_names) < manifest.num_actions:
        parts.append(UNDESCRIBED_ACTIONS)
    return parts + [
        part for part, gains in ((STIFFNESS, manifest.stiffness), (DAMPING, manifest.damping)) if any(gains)
    ]


class Mistake(NamedTuple):
    """A kind of finding, and its cause as a clause such as "joints 0-5 and 6-11 are swapped"."""

    kind: str
    cause: str


NEWEST_FIRST = Mistake("history_order", "the history has its newest frame first, and the bundle's has its oldest first")
QUATERNION_ORDER = Mistake("quaternion_order", "the quaternion's w, x, y, z and x, y, z, w orders are mixed up")


@dataclass(frozen=True)
class Finding(JsonRecord):
    """One mistake, wherever it shows.

    Attributes:
        stage: Where it first shows: "config", "timing", "observation", "action", "target" or "torque".
        columns: For what is unexplained, the log's columns that differ.
    """

    kind: str
    message: str
    stage: str
    columns: list[str] = field(default_factory=list)


@dataclass
class Verification:
    """What `verify` found. Its JSON form is what `--json` prints.

    Attributes:
        checked: What was compared.
        unchecked: What could not be, each with the reason. A match says nothing about these.
        not_understood: Input that looks like a setting or a signal, and could not be understood or compared. Each entry
            starts with its name. With any entry there is no match.
        parts: The parts of the bundle that a controller has to get right.
    """

    bundle: Path
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    _covered: set[str] = field(default_factory=set, repr=False)
    _seen: dict[Mistake, list[tuple[str, str, Sequence[str]]]] = field(default_factory=dict, repr=False)

    @property
    def verdict(self) -> str:
        """One of "match", "mismatch" and "inconclusive". A match needs all input understood, and a part compared."""
        if self._seen:
            return "mismatch"
        return "inconclusive" if self.not_understood or not self.compared else "match"

    @property
    def compared(self) -> list[str]:
        """The parts of the bundle that were compared."""
        return [part for part in self.parts if part in self._covered]

    @property
    def not_compared(self) -> list[str]:
        """The parts of the bundle about which the verdict says nothing."""
        return [part for part in self.parts if part not in self._covered]

    def cover(self, *parts: str) -> None:
        """Note that parts of the bundle were compared, whatever came of it. One that the bundle lacks is ignored."""
        self._covered.update(parts)

    @property
    def findings(self) -> list[Finding]:
        """In the order of the stages, so the first is where the controller first departs from the bundle."""
        return [
            Finding(
                kind,
                f"In {listed(list(dict.fromkeys(place for _, place, _ in sightings)))}, {cause}.",
                sightings[0][0],
                [column for *_, columns in sightings for column in columns],
            )
            for (kind, cause), sightings in self._seen.items()
        ]

    def add(self, stage: str, place: str, *mistakes: Mistake, columns: Sequence[str] = ()) -> None:
        """Note mistakes. One that has already shown in another place stays a single finding."""
        for mistake in mistakes:
            self._seen.setdefault(mistake, []).append((stage, place, columns))

    def qualify(self, kind: str, stage: str, sentence: str) -> None:
        """Add a sentence, without its full stop, to each finding of a kind that first shows at a stage."""
        self._seen = {
            Mistake(kind, f"{mistake.cause}. {sentence}")
            if (mistake.kind, seen[0][0]) == (kind, stage)
            else mistake: seen
            for mistake, seen in self._seen.items()
        }

    def to_json(self) -> dict[str, Any]:
        lists = {"unchecked": self.unchecked, "checked": self.checked, "warnings": self.warnings}
        return {
            "verdict": self.verdict,
            "findings": self.findings,
            "not_understood": self.not_understood,
            "coverage": {"compared": self.compared, "not_compared": self.not_compared},
            **lists,
            "bundle": self.bundle,
        }


def listed(items: Sequence[str]) -> str:
    """ "a, b and c", cut short if it is long."""
    shown = [*items[:_MOST_LISTED], f"{len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED + 1 else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def spans(indices: Sequence[int]) -> str:
    """ "0-5, 9"."""
    runs = np.split(np.array(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def order_text(sources: Sequence[int], noun: str = "joints") -> str:
    """How places are mixed up, given for each the place whose value it has."""
    if any(sources[source] != place for place, source in enumerate(sources)):
        return f"the {noun} are in the order {spans(sources)}"
    runs: list[list[int]] = []
    for place in (place for place, source in enumerate(sources) if place < source):
        if runs and runs[-1][-1] == place - 1 and sources[place - 1] == sources[place] - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    pairs = [f"{spans(run)} and {spans([sources[place] for place in run])}" for run in runs]
    return f"{noun} {pairs[0]} are swapped" + "".join(f", as are {pair}" for pair in pairs[1:])


def factor_text(what: str, names: Sequence[str], given: Any, right: Any, wrong: Sequence[int]) -> str:
    """A scale or a gain that is off at the `wrong` places, as one factor or one value if that says it all."""
    given, right = np.asarray(given, dtype=float)[list(wrong)], np.asarray(right, dtype=float)[list(wrong)]
    where = "" if len(wrong) == len(names) else f" for {listed([names[at] for at in wrong])}"
    if right.all() and np.allclose(given / right, factor := np.median(given / right), rtol=0.02, atol=1e-4):
        return f"{what} is {_short(factor)} {'of' if 0 < factor < 1 else 'times'} the bundle's{where}"
    if len(wrong) > 1 and np.allclose(given, given[0], rtol=1e-3):
        ends = dict.fromkeys([_short(right.min()), _short(right.max())])
        return f"{what} is {_short(given[0])}{where}, and the bundle's is {' to '.join(ends)}"
    return _each_text(what, [names[at] for at in wrong], given, right)


def pose_text(names: Sequence[str], given: Any, right: Any, wrong: Sequence[int]) -> str:
    """A default pose that is off at the `wrong` places."""
    given, right = np.asarray(given, dtype=float), np.asarray(right, dtype=float)
    if np.abs(given).max() < 1e-3:
        return "the default pose is left out"
    return _each_text("the default pose", [names[at] for at in wrong], given[list(wrong)].round(4), right[list(wrong)])


def rate_mistake(given: float, right: float) -> Mistake:
    """From the two periods, in seconds."""
    return Mistake("control_rate", f"the control rate is {1 / given:.4g} Hz, and the bundle's is {1 / right:.4g} Hz")


def layout_mistake(interleaved: bool) -> Mistake:
    """A history that is laid out the other way than the bundle's, which is `interleaved` or not."""
    own, other = ("frame by frame", "term by term")[:: 1 if interleaved else -1]
    return Mistake("history_order", f"the history is laid out {other}, and the bundle's {own}")


def quaternion_sign_mistake(positive_w: bool) -> Mistake:
    """A quaternion whose sign is chosen the other way than the bundle's, which has `positive_w` or not."""
    if positive_w:
        cause = "the quaternion keeps its sign, and the bundle's is turned from q to -q wherever w is negative"
    else:
        cause = (
            "the quaternion is turned from q to -q wherever w is negative, and the bundle's keeps its sign. If the "
            "task does the same, give the bundle's term `positive_w: true`"
        )
    return Mistake("quaternion_sign", cause)


def _each_text(what: str, names: Sequence[str], given: Any, right: Any) -> str:
    each = [f"{name} ({_short(a)} against {_short(b)})" for name, a, b in zip(names, given, right, strict=True)]
    return f"{what} differs from the bundle's for {listed(each)}"


def _short(value: float) -> str:
    return f"{round(float(value), 6) + 0.0:.3g}"
