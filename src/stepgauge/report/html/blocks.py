"""What a report is made of. All text in a block is plain text: only the templates write markup.

A `tone` is the name of a colour in page.css: "good", "bad", "warn", "muted", or "c0" to "c9" for series.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stepgauge.report.html.charts import Charts
from stepgauge.report.html.tables import Cell, Slice, Table

SERIES_COLOURS = 10


def series_tone(index: int) -> str:
    return f"c{index % SERIES_COLOURS}"


@dataclass(frozen=True)
class Heading:
    text: str
    note: str = ""


@dataclass(frozen=True)
class Text:
    """A paragraph. With a tone, it stands out as a warning. `more` is the rest of a list, which opens on request."""

    text: str
    tone: str = ""
    more: Sequence[str] = ()


@dataclass(frozen=True)
class Command:
    """A command line to copy."""

    label: str
    text: str


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str | Cell]]


@dataclass(frozen=True)
class Legend:
    """What each colour of the bars below stands for. With `bar`, it is the legend of a bar of its own."""

    slices: Sequence[Slice]
    bar: bool = False


@dataclass(frozen=True)
class Filter:
    """A search box for the rows of every table in its section or fold."""

    label: str


@dataclass(frozen=True)
class RunSettings:
    """The settings that vary, as JSON for settings.js. With `chooser`, the reader can compare any two runs."""

    document: dict[str, Any]
    chooser: bool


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


Block = Heading | Text | Command | Facts | Table | Legend | Filter | RunSettings | Charts | Flame | Video | Fold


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
