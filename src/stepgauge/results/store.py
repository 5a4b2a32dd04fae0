"""Saving, finding and opening results."""

from __future__ import annotations

from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, atomic_open, refuse_placeholder
from stepgauge.results import codec
from stepgauge.results.result import Result

SUFFIX = ".result"
"""Not `.json`, so that steps which upload `*.json` to a dashboard pass results by."""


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
            result = codec.decode((line.decode("utf-8-sig") for line in stream), with_samples)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except codec.NewerFormat as error:
        raise InputError(f"Cannot read {path}: {error}.", "Upgrade stepgauge.") from error
    except codec.FormatError as error:
        raise InputError(f"Cannot read {path}: {error}.", "If it was being copied, copy it again.") from error
    result.path = Path(path)
    return result


def find_results(folder: StrPath) -> list[Path]:
    """Every saved result at or below a folder, in name order."""
    return sorted(path for path in Path(folder).rglob(f"*{SUFFIX}") if path.is_file())
