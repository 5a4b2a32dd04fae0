"""What a figure of training curves shows, as data that a PNG, a CSV or a page can be made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from stepgauge.analyze.curves.evaluations import Scored
from stepgauge.analyze.curves.progress import Progress, TagSeries, joined, progress_of, saved_configs
from stepgauge.runs import tags
from stepgauge.runs.attempts import Attempt
from stepgauge.runs.logs import Curve
from stepgauge.runs.scalars import History
from stepgauge.runs.sources import Source
from stepgauge.stats.intervals import Estimate

REWARD, LENGTH = "reward", "episode length"


@dataclass(frozen=True)
class CurveSource:
    """One source's history and evaluations, under the name by which a figure calls it."""

    name: str
    source: Source
    history: History
    scores: Sequence[Scored] = ()

    def attempts(self) -> list[tuple[str, Attempt]]:
        """Each attempt with its label."""
        found = self.history.attempts
        suffix = " (attempt {})" if len(found) > 1 else ""
        return [(self.name + suffix.format(number), attempt) for number, attempt in enumerate(found, 1)]


@dataclass(frozen=True)
class Line:
    """One run's curve of one quantity. `remark` says how it differs in kind from the others in its panel."""

    run: str
    name: str
    series: TagSeries
    unit: str
    remark: str = ""


@dataclass(frozen=True)
class Mark:
    """An evaluation of one checkpoint, with its 95% interval."""

    run: str
    name: str
    test: str
    iteration: int
    estimate: Estimate


@dataclass
class Panel:
    """Lines and marks over one x axis. Those named `second_axis` have a y axis of their own."""

    key: str
    title: str
    lines: list[Line] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    resumes: list[tuple[str, float]] = field(default_factory=list)
    is_share: bool = False
    second_axis: str | None = None

    @property
    def unit(self) -> str:
        return " or ".join(dict.fromkeys(line.unit for line in self.lines)) or tags.ITERATION


@dataclass
class Chart:
    """The "core" figure, or a "custom" one with a panel for each tag."""

    kind: str
    panels: list[Panel]
    warnings: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[str]:
        shown: list[Line | Mark] = [line for panel in self.panels for line in panel.lines]
        return list(dict.fromkeys(item.run for item in shown + [mark for panel in self.panels for mark in panel.marks]))


def core_chart(recordings: Sequence[CurveSource]) -> Chart:
    """Outcome shares, outcome counts, and reward with episode length: those of the three that have anything."""
    shares = Panel("shares", "Outcome shares", is_share=True)
    counts = Panel("counts", "Outcome counts, as logged")
    training = Panel("training", "Reward and episode length", second_axis=LENGTH)
    panels = [shares, counts, training]
    warnings = []
    found: dict[str, Progress] = {}
    for recording in recordings:
        configs = saved_configs(recording.source)
        found |= {label: progress_of(attempt, configs) for label, attempt in recording.attempts()}
        label = recording.attempts()[-1][0] if recording.history.attempts else recording.name
        if label not in found or found[label].unit == tags.ITERATION:  # The checkpoints are the last attempt's.
            _add_marks(recording.scores, label, shares, training)
    kinds = {label: progress.logged_as for label, progress in found.items() if progress.logged_as}
    mixed = len(set(kinds.values())) > 1
    for label, progress in found.items():
        remark = f"logged as {progress.logged_as}" if mixed else ""
        shares.lines += [Line(label, name, one, progress.unit, remark) for name, one in progress.shares.items()]
        counts.lines += [Line(label, name, one, progress.unit) for name, one in progress.counts.items()]
        for name, series in ((REWARD, progress.reward), (LENGTH, progress.length)):
            training.lines += [Line(label, name, series, progress.unit)] if series else []
        for panel in panels:
            panel.resumes += [(label, x) for x in progress.resumes]
    if mixed:
        listed = "; ".join(f"{label} logs {kind}" for label, kind in kinds.items())
        warnings.append(
            f"These runs log outcomes differently ({listed}). Counts were turned into shares, and labelled."
        )
    elif kinds:
        shares.title += ", from the logged counts" if counts.lines else ", as logged"
    return _finished("core", panels, warnings)


def custom_chart(recordings: Sequence[CurveSource], chosen: Sequence[str]) -> Chart:
    """A panel for each chosen tag, which other runs' spellings of the same quantity share."""
    panels: dict[str, Panel] = {}
    warnings = []
    for tag in chosen:
        panels.setdefault(tags.meaning(tag), Panel(tag, tag))
    for recording in recordings:
        configs = saved_configs(recording.source)
        for label, attempt in recording.attempts():
            logged_as = progress_of(attempt, configs).logged_as if len(recordings) > 1 else ""
            spellings: dict[str, list[str]] = {}
            for tag in attempt.curves:
                spellings.setdefault(tags.meaning(tag), []).append(tag)
            for meaning, spelt in spellings.items():
                if panel := panels.get(meaning):
                    remark = f"logged as {logged_as}" if logged_as and tags.outcome_of(spelt[0]) else ""
                    unit = tags.step_unit(spelt[0], attempt.spans)
                    for name, series in _without_loss(panel.key, {tag: attempt.curves[tag] for tag in spelt}).items():
                        panel.lines.append(Line(label, name, series, unit, remark))
                    panel.resumes += [(label, resume.step) for resume in attempt.resumes if unit == tags.ITERATION]
    for panel in panels.values():
        if len({line.remark for line in panel.lines}) > 1:
            warnings.append(f"{panel.key} holds counts in some of these runs and shares in others; each is labelled.")
    return _finished("custom", list(panels.values()), warnings)


def _without_loss(name: str, curves: dict[str, Curve]) -> dict[str, TagSeries]:
    """Spellings that follow one another are one line. Those that were logged side by side stay apart."""
    whole = joined(list(curves.values()))
    if len(whole) == sum(map(len, curves.values())):
        return {name: TagSeries(whole.step, whole.value, next(iter(curves)))}
    return {tag: TagSeries(curve.step, curve.value, tag) for tag, curve in curves.items()}


def _add_marks(scores: Sequence[Scored], run: str, shares: Panel, training: Panel) -> None:
    for score in scores:
        shares.marks += [Mark(run, name, score.test, score.iteration, rate) for name, rate in score.shares.items()]
        for name, estimate in ((REWARD, score.reward), (LENGTH, score.length)):
            training.marks += [Mark(run, name, score.test, score.iteration, estimate)] if estimate else []


def _finished(kind: str, panels: list[Panel], warnings: list[str]) -> Chart:
    for unit in dict.fromkeys(panel.unit for panel in panels if " or " in panel.unit):
        warnings.append(f"These runs count their steps differently ({unit}), so their x axes do not line up.")
    return Chart(kind, [panel for panel in panels if panel.lines or panel.marks], warnings)
