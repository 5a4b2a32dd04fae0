"""The events of a Chrome trace, parsed a block at a time, so that size and a missing end do not matter."""

from __future__ import annotations

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.base.files import encoding_of

_BLOCK = 2**20
_LONGEST_VALUE = 2**26
_SEPARATORS = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder(strict=False).raw_decode  # PyTorch leaves control characters in some names.


class _Cut(Exception):
    """The text ends, or stops being JSON."""


class EventStream:
    """Iterating gives each event.

    Attributes:
        header: The document's other keys. Those after the events are there only once iteration ends.
        complete: Whether the document reached its end.
    """

    def __init__(self, path: Path, compressed: bool) -> None:
        self.header: dict[str, Any] = {}
        self.complete = False
        self._path = path
        self._blocks = self._read(compressed)
        self._text = ""
        self._at = 0
        self._found_events = False

    def __iter__(self) -> Iterator[Any]:
        with suppress(_Cut):
            if self._take("{"):
                while not self._take("}"):
                    key = self._value()
                    if key == "traceEvents" and self._take("["):
                        yield from self._events()
                    else:
                        self.header[str(key)] = self._value()
            elif self._take("["):
                yield from self._events()
            self.complete = True
        if not self._found_events:
            raise InputError(
                f"{self._path} is not a profile, or is cut off before its first event.",
                "Give a trace from `stepgauge profile run` or PyTorch, or an .nsys-rep or .sqlite of Nsight Systems.",
            )

    def _events(self) -> Iterator[Any]:
        self._found_events = True
        tried = None
        while not self._take("]"):
            if tried is not self._text:
                tried = self._text
                yield from self._whole_lines()
            else:
                yield self._value()

    def _whole_lines(self) -> list[Any]:
        """Parse most of a block in one call, which is twice as fast. Its last line break must follow an event."""
        end = self._text.rfind("},\n", self._at) + 1
        try:
            events: list[Any] = json.loads(f"[{self._text[self._at : end]}]")
        except (ValueError, RecursionError):
            return []
        self._at = max(self._at, end)
        return events

    def _take(self, character: str) -> bool:
        self._skip()
        found = self._text[self._at] == character
        self._at += found
        return found

    def _skip(self) -> None:
        while True:
            separators = _SEPARATORS.match(self._text, self._at)
            assert separators is not None
            self._at = separators.end()
            if self._at < len(self._text):
                return
            self._extend()

    def _value(self) -> Any:
        self._skip()
        while True:
            with suppress(ValueError, RecursionError):
                value, end = _decode(self._text, self._at)
                if end < len(self._text) or isinstance(value, dict):  # A number may go on in the next block.
                    self._at = end
                    return value
            self._extend()

    def _extend(self) -> None:
        block = next(self._blocks, None)
        if block is None or len(self._text) - self._at > _LONGEST_VALUE:
            raise _Cut
        self._text, self._at = self._text[self._at :] + block, 0

    def _read(self, compressed: bool) -> Iterator[str]:
        decoder = None
        with (gzip.open if compressed else open)(self._path, "rb") as stream:
            for block in _blocks(stream):
                if decoder is None:
                    decoder = codecs.getincrementaldecoder(encoding_of(block))("replace")
                yield decoder.decode(block)


def _blocks(stream: Any) -> Iterator[bytes]:
    """`read` would throw away what it had inflated on meeting a cut; `read1` hands over each piece first."""
    block = bytearray()
    with suppress(EOFError, zlib.error, gzip.BadGzipFile):
        while piece := stream.read1(_BLOCK):
            block += piece
            if len(block) >= _BLOCK:
                yield bytes(block)
                block.clear()
    yield bytes(block)
