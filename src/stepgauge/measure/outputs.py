"""Naming and writing a benchmark's files."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from stepgauge.base.files import unique_token
from stepgauge.measure.backends.files import file_part
from stepgauge.measure.backends.registry import Backend
from stepgauge.results.result import Result
from stepgauge.results.store import save_result

COPY_VARIABLE = "STEPGAUGE_COPY_RESULTS_TO"
"""Names a folder that also gets each result. That is how `ab` finds what an arbitrary command measured."""


def get_default_output_filename(prefix: str = "benchmark") -> str:
    """`<prefix>_<timestamp>_<unique>`, a stem that no other process will choose."""
    return f"{file_part(prefix)}_{datetime.now():%Y-%m-%d_%H-%M-%S-%f}_{unique_token()}"


def write_files(
    result: Result, result_path: Path, backends: Mapping[str, Backend], stem_of: Callable[[str], Path]
) -> tuple[Path, ...]:
    """The result first, then every back end. The first error is raised once all have been tried."""
    if folder := os.environ.get(COPY_VARIABLE):
        save_result(result, Path(folder, result_path.name))
    save_result(result, result_path)
    paths: list[Path] = []
    errors = []
    for name, backend in backends.items():
        try:
            written = backend(result, stem_of(name)) or ()
            paths += map(Path, [written] if isinstance(written, (str, os.PathLike)) else written)
        except Exception as error:
            errors.append(error)
    with suppress(OSError):  # The terminal may have gone.
        for line in [*(f"warning: {text}" for text in result.warnings), *(f"Wrote {path}" for path in paths)]:
            print(line, file=sys.stderr)
    if errors:
        raise errors[0]
    return tuple(paths)
