"""Reading and analysing the files of a page."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepgauge.analyze.benchmarks.history import trace_history
from stepgauge.analyze.benchmarks.latest import latest_launches
from stepgauge.base import units
from stepgauge.base.errors import InputError, StepgaugeError
from stepgauge.protocols import Listener
from stepgauge.report.html.material import Material
from stepgauge.results import comparison
from stepgauge.results.store import SUFFIX, load_result
from stepgauge.workflows.profile_show import summarize_profile
from stepgauge.workflows.report.files import Files
from stepgauge.workflows.report.runs import read_runs
from stepgauge.workflows.report.scores import read_scores

MOST_VIDEO_BYTES = 100 * 2**20

_FOUND_VIDEO_BYTES = 20 * 2**20
_FOUND_VIDEOS = 3
_FOUND_PROFILES = 4
_MOST_COMPARISONS = 10
_HISTORY_THRESHOLD = 0.05
_SHORTEST_HISTORY = 4


def read_material(files: Files, listener: Listener) -> Material:
    """Everything that can be shown. What is damaged or left out goes into its `warnings`."""
    material = Material(files.inputs, warnings=list(files.warnings))
    _read_videos(files, material)  # First, since it may refuse.
    listener.progress("Reading results")
    names = read_scores(files, material)
    read_runs({names[run]: run for run in files.runs}, material, listener)
    _read_benchmarks(files, material)
    saved = [result for result in files.results if result.kind == comparison.KIND]
    for result in sorted(saved, key=lambda one: one.created_at, reverse=True)[:_MOST_COMPARISONS]:
        try:
            material.comparisons.append(comparison.Comparison.from_result(result))
        except (KeyError, TypeError, AttributeError):
            material.warnings.append(f"{result.path} is a damaged comparison.")
    for path in _chosen(files.profiles, files, _FOUND_PROFILES, material):
        listener.progress(f"Reading {path.name}")
        with _lenient_unless_named(path, files, material):
            material.profiles.append(summarize_profile(path))
    material.warnings = list(dict.fromkeys(material.warnings))
    return material


@contextmanager
def _lenient_unless_named(path: Path, files: Files, material: Material) -> Iterator[None]:
    try:
        yield
    except (StepgaugeError, OSError) as error:
        if path in files.inputs:
            raise
        material.warnings.append(getattr(error, "problem", f"Cannot read {path}: {error}"))


def _chosen(paths: list[Path], files: Files, most_found: int, material: Material) -> list[Path]:
    """The newest of those that were found, oldest first, and then all that were named."""
    found = sorted((path for path in paths if path not in files.inputs), key=lambda path: path.stat().st_mtime)
    if older := found[:-most_found]:
        more = f" and {len(older) - 1} older" if len(older) > 1 else ""
        material.warnings.append(
            f"Left out {older[-1]}{more}: only the newest {most_found} go in unless they are named."
        )
    return found[-most_found:] + [path for path in paths if path in files.inputs]


def _read_videos(files: Files, material: Material) -> None:
    for path in reversed(_chosen(files.videos, files, _FOUND_VIDEOS, material)):
        with _lenient_unless_named(path, files, material):
            limit = MOST_VIDEO_BYTES if path in files.inputs else _FOUND_VIDEO_BYTES
            if path.stat().st_size + sum(map(len, material.videos.values())) > limit:
                raise InputError(
                    f"{path} would take the page's videos past {units.size(limit)}.", "Film fewer steps, or smaller."
                )
            content = path.read_bytes()
            if content[4:8] != b"ftyp" and not content.startswith((b"GIF8", b"\x1a\x45\xdf\xa3")):
                raise InputError(f"{path} is not an MP4, WebM or GIF file.", "If it was being copied, copy it again.")
            material.videos = {path: content, **material.videos}


def _read_benchmarks(files: Files, material: Material) -> None:
    material.warnings += [
        f"{one.source} is incomplete, and was left out." for one in files.launches if not one.complete
    ]
    material.benchmarks = latest_launches(files.launches)
    for latest in material.benchmarks:
        for launch in latest.cell.launches:
            if (path := Path(launch.source)).suffix == SUFFIX:
                with _lenient_unless_named(path, files, material):
                    material.results[path] = load_result(path, with_samples=launch is latest.cell.launches[-1])
    # The launches of one sitting are a sample, not a history.
    long_lived = {
        (one.cell.settings["workflow"], one.cell.settings["task"]) for one in material.benchmarks if one.older
    }
    if past := [one for one in files.launches if (one.settings["workflow"], one.settings["task"]) in long_lived]:
        history = trace_history(past, _HISTORY_THRESHOLD)
        history.series = [series for series in history.series if len(series.values) >= _SHORTEST_HISTORY]
        material.history = history if history.series else None
