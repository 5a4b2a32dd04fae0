"""Lines and tables for the terminal. Text is never read as markup, and cannot carry escape codes."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WIDTH_OFF_TERMINAL = 160


def as_text(value: object, style: str = "") -> Text:
    """Any value as literal text, with control characters spelled out."""
    return Text(_CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(value)), style=style)


class Screen:
    """Standard output, or another stream, with colour only on a terminal."""

    def __init__(self, stream: TextIO | None = None) -> None:
        stream = stream or sys.stdout
        width = None if stream.isatty() else _WIDTH_OFF_TERMINAL
        self.console = Console(file=stream, width=width, markup=False, highlight=False, emoji=False)

    def line(self, text: str = "", style: str = "") -> None:
        """One line, left unwrapped so that paths and commands can be copied."""
        self.console.print(as_text(text, style), soft_wrap=True)

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def fields(self, pairs: Iterable[tuple[str, object]]) -> None:
        """Aligned `label  value` lines."""
        rows = list(pairs)
        width = max((len(label) for label, _ in rows), default=0)
        for label, value in rows:
            self.console.print(as_text(f"  {label:<{width}}  ", "dim") + as_text(value), soft_wrap=True)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]], styles: Iterable[str] = ()) -> None:
        """A table. A column whose title starts with ">" is aligned right; `styles` gives one style a row."""
        table = Table(
            *(
                Column(
                    as_text(title.removeprefix(">")), justify="right" if title[:1] == ">" else "left", overflow="fold"
                )
                for title in columns
            ),
            box=box.SIMPLE_HEAD,
            show_edge=False,
        )
        row_styles = iter(styles)
        for row in rows:
            table.add_row(*(as_text(cell) for cell in row), style=next(row_styles, None))
        self.console.print(table)


def _tell(label: str, style: str, text: str) -> None:
    Screen(sys.stderr).console.print(as_text(f"{label}: ", style) + as_text(text), soft_wrap=True)


def note(text: str) -> None:
    """Tell the user something on standard error."""
    _tell("note", "cyan", text)


def warn(text: str) -> None:
    """Show a warning on standard error."""
    _tell("warning", "yellow", text)


def show_error(problem: str, fix: str) -> None:
    """Say what went wrong, and under it what to do."""
    _tell("error", "bold red", f"{problem}\n{fix}".rstrip())
