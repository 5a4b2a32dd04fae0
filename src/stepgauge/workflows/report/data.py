"""Reading and analysing the files of a report."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stepgauge.analyze.benchmarks.history import trace_history
from stepgauge.analyze.benchmarks.latest import latest_launches
from stepgauge.base import units
from stepgauge.base.errors import InputError, StepgaugeError
from stepgauge.deploy.bundle import load_bundle
from stepgauge.deploy.layout import MANIFEST
from stepgauge.protocols import Listener
from stepgauge.report.html.data import ExportedBundle, ReportData
from stepgauge.report.html.formatting import near_path
from stepgauge.results import comparison, robustness, sim2sim
from stepgauge.results.store import SUFFIX, load_result
from stepgauge.workflows.profile_show import summarize_profile
from stepgauge.workflows.report.failures import read_failures
from stepgauge.workflows.report.files import Files
from stepgauge.workflows.report.moves import current_sweep, file_warnings
from stepgauge.workflows.report.runs import read_runs
from stepgauge.workflows.report.scores import read_scores
from stepgauge.workflows.report.videos import read_video

MOST_VIDEO_BYTES = 100 * 2**20

_FOUND_VIDEO_BYTES = 20 * 2**20
_FOUND_VIDEOS = 3
_FOUND_PROFILES = 4
_MOST_COMPARISONS = 10
_HISTORY_THRESHOLD = 0.05
_SHORTEST_HISTORY = 4


def read_data(files: Files, listener: Listener) -> ReportData:
    """Everything that can be shown. What is damaged or left out goes into its `warnings`."""
    report_data = ReportData(files.inputs, warnings=list(files.warnings))
    _read_videos(files, report_data)  # First, since it may refuse.
    listener.progress("Reading results")
    names = read_scores(files, report_data)
    read_runs({names[run]: run for run in files.runs}, report_data, listener)
    read_failures(report_data)
    _read_sweeps(files, report_data)
    _read_diagnoses(files, report_data)
    _read_benchmarks(files, report_data)
    _read_bundles(files, report_data)
    _read_comparisons(files, report_data)
    for path in _chosen(files.profiles, files, _FOUND_PROFILES, report_data):
        listener.progress(f"Reading {path.name}")
        with _lenient_unless_named(path, files, report_data):
            report_data.profiles.append(summarize_profile(path))
    report_data.warnings = list(dict.fromkeys(report_data.warnings))
    return report_data


@contextmanager
def _lenient_unless_named(path: Path, files: Files, report_data: ReportData) -> Iterator[None]:
    try:
        yield
    except (StepgaugeError, OSError) as error:
        if path in files.inputs:
            raise
        report_data.warnings.append(getattr(error, "problem", f"Cannot read {path}: {error}"))


def _chosen(paths: list[Path], files: Files, most_found: int, report_data: ReportData) -> list[Path]:
    """The newest of those that were found, oldest first, and then all that were named."""
    found = sorted((path for path in paths if path not in files.inputs), key=lambda path: path.stat().st_mtime)
    if older := found[:-most_found]:
        more = f" and {len(older) - 1} older" if len(older) > 1 else ""
        report_data.warnings.append(
            f"Left out {older[-1]}{more}: only the newest {most_found} go in unless they are named."
        )
    return found[-most_found:] + [path for path in paths if path in files.inputs]


def _read_videos(files: Files, report_data: ReportData) -> None:
    for path in reversed(_chosen(files.videos, files, _FOUND_VIDEOS, report_data)):
        with _lenient_unless_named(path, files, report_data):
            limit = MOST_VIDEO_BYTES if path in files.inputs else _FOUND_VIDEO_BYTES
            if path.stat().st_size + sum(map(len, report_data.videos.values())) > limit:
                raise InputError(
                    f"{path} would take the report's videos past {units.size(limit)}.", "Film fewer steps, or smaller."
                )
            report_data.videos = {path: read_video(path), **report_data.videos}


def _read_sweeps(files: Files, report_data: ReportData) -> None:
    newest: dict[object, robustness.Robustness] = {}
    saved = [result for result in files.results if result.kind == robustness.KIND]
    for result in sorted(saved, key=lambda one: one.created_at, reverse=True):
        with _lenient_unless_named(path := Path(result.path or ""), files, report_data):
            found = current_sweep(result, files.runs)
            gone = [text for one in found.checkpoints for text in file_warnings(one.subject)]
            found = replace(found, warnings=[*gone, *found.warnings])
            weights = frozenset(one.subject.weights_hash for one in found.checkpoints)
            levels = frozenset((one.perturbation, level.label) for one in found.sweeps for level in one.levels)
            if newest.setdefault((weights, levels, found.contract), found) is found:
                report_data.results[path] = result
    report_data.sweeps = list(newest.values())


def _read_diagnoses(files: Files, report_data: ReportData) -> None:
    newest: dict[object, sim2sim.Sim2Sim] = {}
    saved = [result for result in files.results if result.kind == sim2sim.KIND]
    for result in sorted(saved, key=lambda result: result.created_at, reverse=True):
        with _lenient_unless_named(path := Path(result.path or ""), files, report_data):
            diagnosis = sim2sim.load_sim2sim(path)
            if newest.setdefault((diagnosis.checkpoint, diagnosis.spec), diagnosis) is diagnosis:
                report_data.results[path] = result
    report_data.diagnoses = list(newest.values())


def _read_bundles(files: Files, report_data: ReportData) -> None:
    for path in sorted(files.bundles, key=lambda path: -(path / MANIFEST).stat().st_mtime):
        with _lenient_unless_named(path, files, report_data):
            bundle, damage = load_bundle(path), ""
            try:
                bundle.require_graph()
                len(bundle.reference)  # Reading it shows whether it fits the manifest.
            except InputError as error:
                damage = f"{error.problem} {error.fix}"
            report_data.bundles.append(ExportedBundle(path, bundle.manifest, damage))


def _read_comparisons(files: Files, report_data: ReportData) -> None:
    saved = sorted((one for one in files.results if one.kind == comparison.KIND), key=lambda one: one.created_at)
    distinct = {repr(one.data): one for one in saved}  # `ab --save` writes a second copy.
    for result in list(distinct.values())[::-1][:_MOST_COMPARISONS]:
        try:
            report_data.comparisons.append(comparison.Comparison.from_result(result))
        except (KeyError, TypeError, AttributeError):
            report_data.warnings.append(f"{result.path} is a damaged comparison.")
    judged = {Path(str(one.data.get("baseline"))).parent.name for one in saved}
    for folder in dict.fromkeys(filter(None, (_ab_folder(Path(one.source)) for one in files.launches))):
        if folder.name not in judged and not (folder / f"comparison{SUFFIX}").exists():
            words = ["stepgauge", "compare", *(near_path(folder / name) for name in "ab"), "--save"]
            report_data.warnings.append(
                f"{folder} holds the launches of `ab` and no verdict, as when `ab` is stopped early. To get one, run: "
                + shlex.join([*words, near_path(folder / "comparison")])
            )


def _ab_folder(launch: Path) -> Path | None:
    """The folder of the `ab` test that a launch belongs to, if it does."""
    around = (one.parent.parent for one in launch.parents if one.name == "launch_1" and one.parent.name == "b")
    return next((folder for folder in around if (folder / "a" / "launch_1").is_dir()), None)


def _read_benchmarks(files: Files, report_data: ReportData) -> None:
    report_data.warnings += [
        f"{one.source} is incomplete, and was left out." for one in files.launches if not one.complete
    ]
    report_data.benchmarks = latest_launches(files.launches)
    for latest in report_data.benchmarks:
        for launch in latest.cell.launches:
            if (path := Path(launch.source)).suffix == SUFFIX:
                with _lenient_unless_named(path, files, report_data):
                    report_data.results[path] = load_result(path, with_samples=launch is latest.cell.launches[-1])
    # The launches of one sitting are a sample, not a history.
    long_lived = {
        (one.cell.settings["workflow"], one.cell.settings["task"]) for one in report_data.benchmarks if one.older
    }
    if past := [one for one in files.launches if (one.settings["workflow"], one.settings["task"]) in long_lived]:
        history = trace_history(past, _HISTORY_THRESHOLD)
        history.series = [series for series in history.series if len(series.values) >= _SHORTEST_HISTORY]
        report_data.history = history if history.series else None
