"""One curve as it is drawn: placed on its axis, broken at each resume, and with what the resumes replaced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from stepgauge.analyze.curves.axis import Ruler
from stepgauge.analyze.curves.progress import TagSeries, joined, rollbacks
from stepgauge.runs.attempts import Attempt
from stepgauge.runs.logs import Curve


@dataclass(frozen=True)
class Line:
    """One run's curve of one quantity, or the mean of a group's.

    Attributes:
        remark: How it differs in kind from the others in its panel.
        resumes: The index of the first point after each resume.
        breaks: Those, and any other point to which no line and no smoothing may lead.
        replaced: The stretches that resumes went back over.
        band: For a group, its lowest and its highest run.
    """

    run: str
    name: str
    series: TagSeries
    unit: str
    remark: str = ""
    resumes: Sequence[int] = ()
    breaks: Sequence[int] = ()
    replaced: Sequence[TagSeries] = ()
    band: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None

    @property
    def pieces(self) -> list[slice]:
        """The stretches between its breaks."""
        return [slice(*ends) for ends in pairwise([0, *self.breaks, len(self.series.x)])]


def line_of(
    run: str,
    name: str,
    series: TagSeries,
    ruler: Ruler,
    replaced: Sequence[tuple[Ruler, TagSeries]],
    units: Sequence[str],
) -> Line:
    """A series against its log's steps, as a line in the first of `units` that is possible, or else as logged."""
    tag, attempt = series.tag, ruler.attempt
    unit = next(one for one in (*units, ruler.unit_of(tag)) if ruler.place(series.x[:1], one, tag) is not None)
    logged = attempt.curves[tag].step
    starts = rollbacks(logged)
    if ruler.unit_of(tag) == ruler.own_unit:
        found = np.searchsorted(series.x, [*(resume.step for resume in attempt.resumes), *logged[starts]]).tolist()
    else:  # Its step says nothing of where a resume began, and may be the same on both sides of one.
        found = (
            np.searchsorted(series.x, logged[[*starts, *attempt.starts(tag)]]).tolist()
            if starts
            else attempt.starts(tag)
        )
    resumes = sorted({at for at in found if 0 < at < len(series.x)})

    def placed(by: Ruler, one: TagSeries) -> TagSeries | None:
        return None if (x := by.place(one.x, unit, one.tag)) is None else one._replace(x=x)

    lost = [one for by, stretch in replaced if len(stretch.x) and (one := placed(by, stretch))]
    return Line(run, name, placed(ruler, series) or series, unit, resumes=resumes, breaks=resumes, replaced=lost)


def series_of(curve: Curve, tag: str) -> TagSeries:
    """The points of a curve that stand, by step."""
    ordered = joined([curve])
    return TagSeries(ordered.step, ordered.value, tag)


def rolled_back(attempt: Attempt, tag: str) -> Iterator[TagSeries]:
    """The stretches of a tag that its own log went back over."""
    curve = attempt.curves[tag]
    stands = np.ones(len(curve), bool)
    for start in rollbacks(curve.step):
        lost = stands & (np.arange(len(curve)) < start) & (curve.step >= curve.step[start])
        stands &= ~lost
        yield series_of(curve.where(lost), tag)
