"""The last seconds of some failed episodes, and the same steps of successful ones, as a result stores them.

Each is one text in the episode table's column `kept`: float32 numbers, split into byte planes, deflated, in base64.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import JsonRecord
from stepgauge.results.episodes import Episodes

COLUMN = "kept"
EVENTS = ("push", "command_change")
POSITION, SATURATION, SLIP, CONTACT = "position/", "saturation/", "slip/", "contact/"
"""Start the names of a joint's and a foot's signals. A saturation is 1 while the joint is at its torque limit."""
SPEED = "commanded_speed"

MOST_KEPT = 256
MOST_NUMBERS = 2**15
"""In one kept episode. A recording stays far below it, and a file that claims more is damaged."""

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class KeptEpisode:
    """T frames of one episode. Each is the state after a step, before any reset.

    Attributes:
        row: Its row in the evaluation's `episodes`.
        steps: (T,) how many steps the episode had taken at each frame.
        signals: (T, S), to 4 significant digits, in the order of `signal_names`. NaN where one was not seen.
        poses: (T, P), in the order of `pose_names`. Only a failure has them, and P is 0 otherwise.
        event_lags: (1 + others, 2): the steps since the last push and change of command, or NaN if there was none.
            The first row is of this episode's end, and the rest are of other episodes at the same step.
        is_sampled: Whether it is a failure that was drawn at random. The others are kept for being the worst.
        beside: For a success, the row of the failure that it is set beside.
    """

    row: int
    steps: NDArray[np.int64]
    signals: Floats
    poses: Floats
    event_lags: Floats
    is_sampled: bool = False
    beside: int | None = None


@dataclass(frozen=True)
class _Entry(JsonRecord):
    """What the header says of one kept episode."""

    row: int
    frames: int
    poses: int
    lags: int
    is_sampled: bool
    beside: int | None


@dataclass(frozen=True)
class KeptLayout(JsonRecord):
    """What the columns of all kept episodes are.

    Attributes:
        signals: Each signal's unit, by its name.
        events: Those of `EVENTS` that the task lets one see.
        ranges: The task's own range of each command and condition that it tells one for.
        absent: Why each other kind of thing was not recorded.
    """

    signals: dict[str, str] = field(default_factory=dict)
    poses: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)


class KeptEpisodes:
    """The `KeptEpisode`s of an evaluation. Iterating gives them, and the first use unpacks them."""

    def __init__(self, layout: KeptLayout, entries: Sequence[_Entry], texts: Mapping[int, str]) -> None:
        self.layout, self._entries, self._texts = layout, entries, texts

    @classmethod
    def of(cls, layout: KeptLayout, episodes: Sequence[KeptEpisode]) -> KeptEpisodes:
        entries = [
            _Entry(kept.row, len(kept.steps), kept.poses.shape[1], len(kept.event_lags), kept.is_sampled, kept.beside)
            for kept in episodes
        ]
        return cls(layout, entries, {kept.row: _pack(kept) for kept in episodes})

    @classmethod
    def from_stored(cls, header: Mapping[str, Sequence[Mapping[str, object]]], column: Sequence[str]) -> KeptEpisodes:
        """The inverse of `header` and `column`. It raises `ValueError` or the like if they do not fit together."""
        layout, entries = KeptLayout.from_json(header), [_Entry.from_json(entry) for entry in header["episodes"]]
        for entry in entries:
            rows = (entry.row, entry.beside or 0)
            counts = (entry.frames - 1, entry.poses, entry.lags, *rows)
            is_whole = all(type(count) is int and count >= 0 for count in counts) and max(rows) < len(column)
            if not is_whole or entry.poses not in (0, len(layout.poses)) or sum(_sizes(entry, layout)) > MOST_NUMBERS:
                raise ValueError("a kept episode has an impossible size")
        texts = [*layout.signals, *layout.signals.values(), *layout.poses, *layout.absent.values()]
        is_typed = all(type(text) is str for text in texts) and set(layout.events) <= set(EVENTS)
        is_typed &= all(type(low) is type(high) is float for low, high in layout.ranges.values())
        if len(entries) > MOST_KEPT or not is_typed:
            raise ValueError("the kept episodes have an impossible layout")
        return cls(layout, entries, {entry.row: column[entry.row] for entry in entries})

    def header(self) -> dict[str, object]:
        return {**self.layout.to_json(), "episodes": [entry.to_json() for entry in self._entries]}

    def column(self, rows: int) -> list[str]:
        return [self._texts.get(row, "") for row in range(rows)]

    @property
    def signal_names(self) -> list[str]:
        return list(self.layout.signals)

    @property
    def pose_names(self) -> list[str]:
        return self.layout.poses

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[KeptEpisode]:
        return iter(self.by_row.values())

    @cached_property
    def by_row(self) -> dict[int, KeptEpisode]:
        try:
            return {entry.row: _unpack(self._texts[entry.row], entry, self.layout) for entry in self._entries}
        except (ValueError, TypeError, zlib.error) as error:
            raise InputError("The result's kept episodes are damaged.", "Copy it again, or evaluate again.") from error

    def pairs(self, episodes: Episodes, failed: NDArray[np.bool_]) -> list[tuple[KeptEpisode, KeptEpisode]]:
        """Each kept failure among the rows `failed`, with the success that is set beside it."""
        survived = episodes.survived
        return [
            (self.by_row[kept.beside], kept)
            for kept in self
            if kept.beside is not None and kept.beside in self.by_row and failed[kept.beside] and survived[kept.row]
        ]


def _sizes(entry: _Entry, layout: KeptLayout) -> list[int]:
    return [entry.frames, entry.frames * len(layout.signals), entry.frames * entry.poses, entry.lags * len(EVENTS)]


def _pack(kept: KeptEpisode) -> str:
    """A signal's frames lie together and its last 11 bits are rounded away, so that it deflates to half."""
    bits = np.ascontiguousarray(kept.signals.T, dtype="<f4").view("<u4")
    rounded = np.where(np.isfinite(kept.signals.T), (bits + 0x400) & 0xFFFFF800, bits).astype("<u4").view("<f4")
    parts = (kept.steps, rounded, kept.poses.T, kept.event_lags)
    numbers = np.concatenate([part.ravel() for part in parts]).astype("<f4")
    return base64.b64encode(zlib.compress(numbers.view(np.uint8).reshape(-1, 4).T.tobytes(), 1)).decode()


def _unpack(text: str, entry: _Entry, layout: KeptLayout) -> KeptEpisode:
    sizes, inflater = _sizes(entry, layout), zlib.decompressobj()
    planes = inflater.decompress(base64.b64decode(text, validate=True), 4 * sum(sizes) + 1)
    if not inflater.eof:
        raise ValueError("it is cut short, or too long")
    numbers = np.frombuffer(planes, np.uint8).reshape(4, sum(sizes)).T.copy().view("<f4").ravel()
    steps, signals, poses, lags = np.split(numbers, np.cumsum(sizes)[:-1])
    if not (np.isfinite(steps).all() and (np.diff(steps) > 0).all()):
        raise ValueError("its steps are out of order")
    return KeptEpisode(
        entry.row,
        steps.astype(np.int64),
        signals.reshape(len(layout.signals), entry.frames).T,
        poses.reshape(entry.poses, entry.frames).T,
        lags.reshape(entry.lags, len(EVENTS)),
        bool(entry.is_sampled),
        entry.beside,
    )
