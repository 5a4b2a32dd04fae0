"""Training curves: list a run's tags, or write figures and their CSVs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepgauge.analyze.curves.chart import Chart, CurveSource, core_chart, custom_chart
from stepgauge.analyze.curves.evaluations import saved_scores, unlike_marks
from stepgauge.analyze.curves.selection import choose_tags, compile_pattern
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, safe_name, writable_folder
from stepgauge.base.plugins import require
from stepgauge.report.plots.figure import MAX_PANELS, write_png
from stepgauge.report.plots.table import write_csv
from stepgauge.results.contract import fingerprint
from stepgauge.results.ranking import Ranking
from stepgauge.runs import tags as tag_names
from stepgauge.runs.folder import Run
from stepgauge.runs.logs import TagFilter
from stepgauge.runs.scalars import History, NoLogs
from stepgauge.runs.sources import Source, location, open_source, read_history, short_names

DEFAULT_FOLDER = "outputs/analysis/training_curves"
DEFAULT_SMOOTHING = 0.02

_OWNER_FILE = ".plotted"


@dataclass
class Curves:
    """What was read, and the files that were written."""

    recordings: list[CurveSource]
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def tags(self) -> list[str]:
        return sorted({tag for recording in self.recordings for tag in recording.history.tags})

    def to_json(self) -> dict[str, Any]:
        runs = [
            {
                "name": recording.name,
                "source": location(recording.source),
                "attempts": [attempt.to_json() for attempt in recording.history.attempts],
                "evaluations": len(recording.scores),
            }
            for recording in self.recordings
        ]
        return {"tags": self.tags, "files": self.files, "runs": runs, "notes": self.notes, "warnings": self.warnings}


def list_tags(runs: Sequence[StrPath], follow_resumes: bool = True) -> Curves:
    """Read only which tags there are, and the steps that each covers."""
    return read_curves([open_source(run) for run in runs], lambda tag: False, follow_resumes)


def plot_curves(
    runs: Sequence[StrPath],
    out_dir: StrPath | None = None,
    *,
    core: bool = True,
    tags: Sequence[str] = (),
    patterns: Sequence[str] = (),
    title: str | None = None,
    smoothing: float = DEFAULT_SMOOTHING,
    follow_resumes: bool = True,
) -> Curves:
    """Write `core_progression` and, for `tags` and `patterns`, `custom_progression`, each as a PNG and a CSV.

    Args:
        runs: Run folders or names, event files, or W&B addresses. Several are overlaid.
        out_dir: Where to write. If it holds other runs' figures, a subfolder is used. The default always uses one.
        core: Whether to draw the core figure.
        tags: Tags to draw, each possibly a comma list.
        patterns: Regular expressions, searched for in the tags.
        title: By default the runs' names.
        smoothing: The moving average's width as a share of each curve; 0 draws only the raw line.
        follow_resumes: Whether to put the curves of the folder that a run resumed from before its own.
    """
    if not 0 <= smoothing <= 1:
        raise InputError(f"The smoothing is {smoothing}.", "Give --smoothing a share of the curve, from 0 to 1.")
    compiled = [compile_pattern(pattern) for pattern in patterns]
    meanings = {tag_names.meaning(name) for tag in tags for name in (tag, *tag.split(","))}
    require("matplotlib", "plots", "Plotting")

    def wanted(tag: str) -> bool:
        return tag_names.is_core(tag) or tag_names.meaning(tag) in meanings or any(p.search(tag) for p in compiled)

    curves = read_curves([open_source(run) for run in runs], wanted, follow_resumes)
    if not curves.tags:
        raise InputError(" ".join(["There is nothing to plot.", *curves.warnings]), "Copy the run's logs again.")
    charts = [custom_chart(curves.recordings, choose_tags(curves.tags, tags, compiled))] if tags or patterns else []
    if core:
        charts.insert(0, core_chart([_with_scores(curves, index) for index in range(len(curves.recordings))]))
        curves.warnings += unlike_marks([score for one in curves.recordings for score in one.scores])
    if not charts or not charts[0].panels:
        problem = "No tag holds a reward, an episode length or outcomes, so there is no core figure."
        if len(charts) < 2:
            raise InputError(problem, f"Choose tags with --tags or --regex, such as {curves.tags[0]!r}.")
        curves.warnings.append(problem)
    folder = _claim_folder(out_dir, curves.recordings)
    for chart in (chart for chart in charts if chart.panels):
        curves.files += _write(chart, folder, title or ", ".join(one.name for one in curves.recordings), smoothing)
        curves.warnings += chart.warnings
        if len(chart.panels) > MAX_PANELS:
            curves.warnings.append(f"The figure shows {MAX_PANELS} of {len(chart.panels)} tags; the CSV has them all.")
    return curves


def plot_ranking(runs: Sequence[Run], ranking: Ranking, folder: Path) -> Path:
    """Write the core figure with a ranking's scores over it into `folder`, and return the PNG's path."""
    curves = read_curves(list(runs), tag_names.is_core)
    chart = core_chart([_with_scores(curves, index, ranking) for index in range(len(curves.recordings))])
    return _write(chart, folder, "Evaluations over the training curves", DEFAULT_SMOOTHING)[0]


def read_curves(sources: Sequence[Source], wanted: TagFilter, follow_resumes: bool = True) -> Curves:
    """Read each source. Among several, one that was copied without its logs is only a warning."""
    distinct = list(dict.fromkeys(sources))
    if not distinct:
        raise InputError("No run was given.", "Give --run-dir or --event-file.")
    curves = Curves([])
    for name, source in zip(short_names(distinct), distinct, strict=True):
        try:
            history = read_history(source, wanted, follow_resumes)
        except NoLogs as error:
            if len(distinct) == 1:
                raise
            history = History(warnings=[str(error)])
        curves.recordings.append(CurveSource(name, source, history))
        (curves.notes if history.attempts else curves.warnings).extend(history.notes)
        curves.warnings += history.warnings
        if len(history.attempts) > 1:
            curves.notes.append(
                f"{name} was restarted: it holds {len(history.attempts)} attempts, which are kept apart."
            )
        for resume in (resume for attempt in history.attempts for resume in attempt.resumes):
            curves.notes.append(f"{name} was resumed at step {resume.step:,}, in {resume.source}.")
    return curves


def _with_scores(curves: Curves, index: int, ranking: Ranking | None = None) -> CurveSource:
    recording = curves.recordings[index]
    if isinstance(recording.source, Run):
        scores, unreadable = saved_scores(recording.source, ranking)
        curves.recordings[index] = replace(recording, scores=scores)
        curves.warnings += unreadable
    return curves.recordings[index]


def _claim_folder(out_dir: StrPath | None, recordings: Sequence[CurveSource]) -> Path:
    """The first candidate that holds no figures, or those of these very runs."""
    owner = fingerprint(sorted(location(recording.source) for recording in recordings))
    name = safe_name(recordings[0].name + (f"_and_{len(recordings) - 1}_more" if len(recordings) > 1 else ""))
    root = writable_folder(out_dir or DEFAULT_FOLDER)
    for folder in [root, root / name] if out_dir else [root / name]:
        marker = writable_folder(folder) / _OWNER_FILE
        if not any(folder.glob("*_progression.*")):
            with suppress(FileExistsError), open(marker, "x") as stream:  # Of two commands at once, one gets it.
                stream.write(owner)
        if marker.is_file() and marker.read_bytes() == owner.encode():
            return folder
    return root / f"{name}-{owner[:8]}"


def _write(chart: Chart, folder: Path, title: str, smoothing: float) -> list[Path]:
    stem = f"{chart.kind}_progression"
    return [write_png(chart, folder / f"{stem}.png", title, smoothing), write_csv(chart, folder / f"{stem}.csv")]
