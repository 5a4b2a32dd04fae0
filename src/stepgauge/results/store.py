"""Saving, finding and opening results."""

from __future__ import annotations

import os
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, atomic_open, encoding_of, files_below, refuse_placeholder
from stepgauge.results import codec
from stepgauge.results.result import Result

SUFFIX = ".result"
"""Not `.json`, so that steps which upload `*.json` to a dashboard pass results by."""

MAX_BYTES = 2**30
MAX_LINE_BYTES = 2**28
"""A line is the header or one list of samples, so a list may hold about 13 million numbers."""


def save_result(result: Result, path: StrPath) -> Path:
    """Write a result atomically: a reader sees the old file or the new one, never a mix."""
    with atomic_open(path) as stream:
        for line in codec.encode(result):
            stream.write(line.encode() + b"\n")
    result.path = Path(path)
    return result.path


def load_result(path: StrPath, with_samples: bool = True) -> Result:
    """Open a saved result. Leaving out the samples reads only the file's first line."""
    try:
        with open(path, "rb") as stream:
            refuse_placeholder(path, stream.peek(64))
            result = codec.decode(_lines(stream, path), with_samples)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except codec.TooLarge as error:
        raise InputError(f"Cannot read {path}: {error}.", "Check that it is the right file.") from error
    except codec.NewerFormat as error:
        raise InputError(f"Cannot read {path}: {error}.", "Upgrade stepgauge.") from error
    except codec.FormatError as error:
        raise InputError(f"Cannot read {path}: {error}.", "If it was being copied, copy it again.") from error
    result.path = Path(path)
    return result


def _lines(stream: BufferedReader, path: StrPath) -> Iterator[str]:
    """Counted as they come, since a pipe or a device does not tell its size."""
    size, read = os.fstat(stream.fileno()).st_size, 0
    with TextIOWrapper(stream, encoding_of(stream.peek(4))) as text:
        while max(size, read) <= MAX_BYTES:
            if not (line := text.readline(MAX_LINE_BYTES + 1)):
                return
            if len(line) > MAX_LINE_BYTES:
                raise codec.TooLarge(f"one of its lines is over the limit of {units.size(MAX_LINE_BYTES)}")
            read += len(line)
            yield line
    raise codec.TooLarge(f"it is over the limit of {units.size(MAX_BYTES)} for a result")


def find_results(folder: StrPath) -> list[Path]:
    """Every saved result at or below a folder, in name order."""
    return sorted(files_below(folder, SUFFIX, hidden=True))
