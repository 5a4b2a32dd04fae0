"""What a report is made of. All text in a block is plain text: only the templates write markup.

A `tone` is the name of a colour in page.css: "good", "bad", "warn", "muted", or "c0" to "c9" for series.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stepgauge.report.html.charts import Charts
from stepgauge.stats.intervals import Estimate

SERIES_COLOURS = 10


def series_tone(index: int) -> str:
    return f"c{index % SERIES_COLOURS}"


@dataclass(frozen=True)
class Whisker:
    """An estimate's place in its cell, in percent of the width. `band` is what it is measured against."""

    low: float
    value: float
    high: float
    band: tuple[float, float] | None = None


@dataclass(frozen=True)
class Axis:
    """The scale of a column of whiskers, which stands in for that column's title."""

    low: float
    high: float
    ends: tuple[str, str] = ("", "")

    @classmethod
    def over(cls, estimates: Iterable[Estimate | None]) -> Axis:
        numbers = [n for one in estimates if one for n in (one.low, one.value, one.high) if math.isfinite(n)]
        return cls(min(numbers, default=0), max(numbers, default=0))

    def whisker(self, estimate: Estimate | None, against: Estimate | None = None) -> Whisker | None:
        if estimate is None:
            return None
        band = (self._place(against.low), self._place(against.high)) if against else None
        return Whisker(self._place(estimate.low), self._place(estimate.value), self._place(estimate.high), band)

    def _place(self, number: float) -> float:
        fraction = (number - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(100 * min(1, max(0, fraction)), 2)


@dataclass(frozen=True)
class Slice:
    """A part of a stacked bar. `text` is its amount in words."""

    label: str
    fraction: float
    tone: str
    text: str = ""


@dataclass(frozen=True)
class Cell:
    """A cell of a table that is more than its text.

    Attributes:
        note: Follows the text, in smaller type.
        order: What the cell sorts by, if not its text.
        badge: Whether the text is a verdict, to be shown in its tone.
    """

    text: str = ""
    note: str = ""
    order: float | None = None
    tone: str = ""
    badge: bool = False
    whisker: Whisker | None = None
    slices: Sequence[Slice] = ()


@dataclass(frozen=True)
class Table:
    """A column whose title starts with ">" holds numbers, and one with "~" bars. A row's first cell names it."""

    label: str
    columns: Sequence[str | Axis]
    rows: Sequence[Sequence[str | Cell]]


@dataclass(frozen=True)
class Heading:
    text: str
    note: str = ""


@dataclass(frozen=True)
class Text:
    """A paragraph. With a tone, it stands out as a caution."""

    text: str
    tone: str = ""


@dataclass(frozen=True)
class Command:
    """A command line to copy."""

    label: str
    text: str


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Legend:
    """What each colour of the bars below stands for. With `bar`, it is the legend of a bar of its own."""

    slices: Sequence[Slice]
    bar: bool = False


@dataclass(frozen=True)
class Filter:
    """A search box for the rows of every table in its section."""

    label: str


@dataclass(frozen=True)
class Frame:
    """A box of a flame graph. `start` and `width` are fractions of the whole."""

    name: str
    depth: int
    start: float
    width: float
    tone: str
    text: str


@dataclass(frozen=True)
class Flame:
    """Frames in drawing order: each is followed by its descendants."""

    frames: Sequence[Frame]


@dataclass(frozen=True)
class Video:
    caption: str
    media_type: str
    base64: str


@dataclass(frozen=True)
class Fold:
    """Detail that stays closed until it is asked for."""

    summary: str
    blocks: Sequence[Block]


Block = Heading | Text | Command | Facts | Table | Legend | Filter | Charts | Flame | Video | Fold


@dataclass(frozen=True)
class Card:
    """One answer, at the top of the report. `link` is the id of the section that has its evidence."""

    label: str
    title: str
    link: str
    tone: str = ""
    figure: str = ""
    note: str = ""
    blocks: Sequence[Block] = field(default_factory=list)


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[Block]
