"""Telling a resume from a restart. A resume overrides what came before from its first step; a restart is apart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from stepgauge.runs import tags
from stepgauge.runs.logs import Curve, Log, Span


@dataclass(frozen=True)
class Resume:
    """Training went on from `step`, and wrote to `source`."""

    step: int
    source: str


@dataclass
class Attempt:
    """One training from its start, with its resumes merged in.

    Attributes:
        spans: Of every tag, also those whose curves were not asked for.
    """

    curves: dict[str, Curve]
    spans: dict[str, Span]
    sources: list[str]
    resumes: list[Resume] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"sources": self.sources, "steps": self.steps, "resumes": [vars(resume) for resume in self.resumes]}

    @property
    def steps(self) -> tuple[int, int]:
        """The first and last step, in iterations where its tags count in several units."""
        family = tags.family_of(self.spans)
        clocks = [tag for tag in self.spans if not _counts_seconds(tag)] or list(self.spans)
        if family and family.library == "rl_games":
            clocks = [tag for tag in clocks if tag.endswith("/iter")] or clocks
        return min(self.spans[tag].first for tag in clocks), max(self.spans[tag].last for tag in clocks)

    def absorb(self, later: Attempt) -> bool:
        """Merge in what was logged later, unless it started afresh."""
        shared = [tag for tag in later.spans if tag in self.spans and not _counts_seconds(tag)]
        # A setting that every process logs once, at step 0, says nothing of where training began.
        shared = [tag for tag in shared if {*self.spans[tag][:2], *later.spans[tag][:2]} != {0}] or shared
        if shared:  # With no tag in common it is a second writer of the same training, and replaces nothing.
            step = min(later.spans[tag].first for tag in shared)
            clocks = [self.spans[tag] for tag in shared if later.spans[tag].first == step]
            if _is_at_start(step, min(clocks)):
                return False
            self._drop_replaced(later, step, max(span.last for span in clocks))
            self.resumes = [resume for resume in self.resumes if resume.step < step] + [Resume(step, later.sources[0])]
        for tag, curve in later.curves.items():
            self.curves[tag] = self.curves[tag].then(curve) if tag in self.curves else curve
        for tag, span in later.spans.items():
            before = self.spans.get(tag, span._replace(points=0))
            self.spans[tag] = Span(before.first, span.last, before.points + span.points)
        self.sources += later.sources
        self.resumes += later.resumes
        return True

    def _drop_replaced(self, later: Attempt, step: int, reached: int) -> None:
        for tag, span in list(self.spans.items()):
            # rl_games counts some tags in iterations and others in frames, so `step` only cuts those of its scale.
            same_scale = span.last <= reached + 1 and not _counts_seconds(tag)
            cut = step if same_scale else later.spans.get(tag, span).first
            if same_scale or cut > span.first:
                self.spans[tag] = span._replace(last=max(span.first, min(span.last, cut - 1)))
                if tag in self.curves:
                    self.curves[tag] = self.curves[tag].where(self.curves[tag].step < cut)


def merge(logs: Iterable[Log]) -> list[Attempt]:
    """The attempts that these logs make up, oldest first. File names and dates do not survive copying; times do."""
    attempts: list[Attempt] = []
    for log in sorted((log for log in logs if log.spans), key=lambda log: log.started):
        attempt = Attempt(log.curves(), dict(log.spans), [log.source])
        if not attempts or not attempts[-1].absorb(attempt):
            attempts.append(attempt)
    return attempts


def _counts_seconds(tag: str) -> bool:
    """Such a tag's step is the time since the process started, so even a resume takes it back to zero."""
    return tag.endswith("/time")


def _is_at_start(step: int, span: Span) -> bool:
    """Whether a log that begins at `step` begins where this one did. One that logs by episode never does exactly."""
    spacing = (span.last - span.first) / (span.points - 1) if span.points > 2 else 0
    return step <= span.first or step < span.first + min(spacing, span.first)
