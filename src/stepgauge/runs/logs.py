"""What is read from one log, be it an event file or a W&B history."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError
from stepgauge.base.files import refuse_placeholder
from stepgauge.runs import tags
from stepgauge.runs.scan_python import POINT

TagFilter = Callable[[str], object]
"""Says whether a tag's points are wanted."""

_POINTS = np.dtype([("step", "=i8"), ("value", "=f8"), ("wall_time", "=f8")])


@dataclass(frozen=True, eq=False)
class Curve:
    """One tag's points, in the order in which they were logged."""

    step: NDArray[np.int64]
    value: NDArray[np.float64]
    wall_time: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.step)

    def where(self, keep: NDArray[np.bool_] | NDArray[np.intp] | slice) -> Curve:
        return Curve(self.step[keep], self.value[keep], self.wall_time[keep])

    def then(self, later: Curve) -> Curve:
        return Curve(*map(np.append, vars(self).values(), vars(later).values()))


class Span(NamedTuple):
    """A tag's first and last step, and its number of points."""

    first: int
    last: int
    points: int


@dataclass
class Log:
    """A log's scalars, collected as it is read.

    Attributes:
        source: The file or W&B run.
        spans: Of every tag, wanted or not.
        started, ended: The wall times of its first and last point.
        notes: What is unusual but harmless, such as an end that is cut off.
        warnings: Where points were lost.
    """

    source: str
    wanted: TagFilter | None = None
    spans: dict[str, Span] = field(default_factory=dict)
    started: float = 0.0
    ended: float = 0.0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _buffers: dict[str, memoryview] = field(default_factory=dict)

    def add(self, tag: str, points: bytes) -> None:
        """Append one or more packed `POINT`s."""
        if tag not in self.spans:
            first, _, wall_time = POINT.unpack_from(points)
            self.started = self.started if self.spans else wall_time
            self.spans[tag] = Span(first, first, 0)
            if self._is_wanted(tag) or tags.is_reward(tag):
                self._buffers[tag] = memoryview(b"")
        first, _, count = self.spans[tag]
        last, _, wall_time = POINT.unpack_from(points, -POINT.size)
        self.spans[tag] = Span(first, last, count + len(points) // POINT.size)
        self.ended = max(self.ended, wall_time)
        if tag in self._buffers:
            start, end = count * POINT.size, count * POINT.size + len(points)
            if end > len(self._buffers[tag]):
                self._move(tag, _allocate(end + start // 2), start)
            self._buffers[tag][start:end] = points

    def reserve(self, factor: float) -> None:
        """Make room for `factor` times the points so far, in one block.

        NumPy asks for huge pages for a large block. Filling small pages takes nearly as long as parsing does.
        """
        sizes = {tag: (int(self.spans[tag].points * factor) + 1) * POINT.size for tag in self._buffers}
        block = _allocate(sum(sizes.values()))
        for tag, size in sizes.items():
            self._move(tag, block[:size], self.spans[tag].points * POINT.size)
            block = block[size:]

    def _move(self, tag: str, buffer: memoryview, filled: int) -> None:
        buffer[:filled] = self._buffers[tag][:filled]
        self._buffers[tag] = buffer

    def curves(self) -> dict[str, Curve]:
        """The wanted tags' curves, as views of what was read and not copies."""
        return {tag: self._curve(tag) for tag in self._buffers if self._is_wanted(tag)}

    def clock(self) -> Curve | None:
        """A curve that tells when each step was logged. The reward's is always kept, to serve as that."""
        rewards = [tag for tag in self._buffers if tags.is_reward(tag)]
        by_step = rewards or [tag for tag in self._buffers if not tags.counts_seconds(tag)]
        return self._curve(max(by_step, key=lambda tag: self.spans[tag].points)) if by_step else None

    def _curve(self, tag: str) -> Curve:
        table = np.frombuffer(self._buffers[tag], _POINTS, self.spans[tag].points)
        return Curve(table["step"], table["value"], table["wall_time"])

    def _is_wanted(self, tag: str) -> bool:
        return self.wanted is None or bool(self.wanted(tag))

    def note_cut(self, position: int) -> None:
        self.notes.append(
            f"{self.source} is cut off inside a record, after byte {position:,}: it is still being written, "
            "or its run or copy was interrupted. Everything before that was read."
        )

    def warn_damage(self, places: list[int]) -> None:
        if places:
            more = f" and at {len(places) - 1:,} more places" if len(places) > 1 else ""
            self.warnings.append(
                f"{self.source} is damaged at byte {places[0]:,}{more}: a checksum is wrong. "
                "The points there are lost, and the good records were kept."
            )


def _allocate(size: int) -> memoryview:
    return np.empty(size, np.uint8).data


@contextmanager
def open_log(path: Path) -> Iterator[BinaryIO]:
    """Open a log's file, unless something else stands in its place."""
    try:
        with open(path, "rb") as stream:
            head = stream.read(64)
            refuse_placeholder(path, head)
            if head.startswith((b"\x1f\x8b\x08", b"\xfd7zXZ", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")):
                raise InputError(f"{path} is compressed.", "Unpack it first.")
            stream.seek(0)
            yield stream
    except OSError as error:
        reason = "it is a link to a file that is not there" if path.is_symlink() and not path.exists() else None
        raise InputError(f"Cannot read {path}: {reason or error.strerror}.", "Check the path.") from error
