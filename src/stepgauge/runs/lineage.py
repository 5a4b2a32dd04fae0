"""Which log goes on from which. A resume joins the newest log that had got that far; a restart joins none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stepgauge.runs import tags
from stepgauge.runs.logs import Log, Span


@dataclass(frozen=True, eq=False)
class Link:
    """A log, and the place in an earlier one from which it goes on.

    Attributes:
        parent: None if the log starts a training, or if what it resumed from is not here.
        step: The step at which it took over.
        reached: The last step of its parent, in the same unit.
        is_joined: False if the parent ends well before `step`, so that a log between the two is missing.
    """

    log: Log
    parent: Link | None = None
    step: int = 0
    reached: int = 0
    is_joined: bool = True

    @property
    def chain(self) -> list[Link]:
        """Its ancestors and itself, oldest first."""
        links = [self]
        while links[-1].parent is not None:
            links.append(links[-1].parent)
        return links[::-1]


def trainings(logs: Iterable[Log]) -> list[list[Link]]:
    """The logs by training, with the one that was written to last at the end.

    They are ordered by the time of their first point, since file names and dates do not survive copying.
    """
    links: list[Link] = []
    groups: list[list[Link]] = []
    for log in sorted((log for log in logs if log.spans), key=lambda log: log.started):
        link = link_to(links, log)
        if link.parent:
            groups.sort(key=lambda group: link.parent in group)
        elif not groups or any(log.spans.keys() & other.log.spans.keys() for other in groups[-1]):
            groups.append([])  # With no tag in common, it is a second writer of the latest training.
        groups[-1].append(link)
        links.append(link)
    return groups


def link_to(earlier: Sequence[Link], log: Log) -> Link:
    """Join a log to the newest of the earlier ones that had reached its first step, or else to the nearest."""
    short = []
    for parent in reversed(earlier):
        before = parent.log.spans
        if not (shared := clock_tags({tag: span for tag, span in log.spans.items() if tag in before})):
            continue
        step = min(log.spans[tag].first for tag in shared)
        first = min(before[tag] for tag in shared if log.spans[tag].first == step)
        if is_at_start(step, first):
            continue
        reached = max(before[tag].last for tag in shared)
        if step <= reached + 2 * max(1, spacing(first)):
            return Link(log, parent, step, reached)
        short.append(Link(log, parent, step, reached, is_joined=False))
    return max(short, key=lambda link: link.reached, default=Link(log))


def clock_tags(spans: Mapping[str, Span]) -> list[str]:
    """The tags whose step is the training's own counter, which shows in that they end together.

    The others count seconds, frames or something of their own, or are settings that were logged once.
    """
    counting = {tag: span for tag, span in spans.items() if not tags.counts_seconds(tag)}
    if not counting:
        return []
    ends = Counter(span.last for span in counting.values() if span.last)
    rewards = tags.own_names(counting, tags.family_of(counting), "reward")
    anchor = counting[
        max(rewards or counting, key=lambda tag: (ends[counting[tag].last], counting[tag].points, -counting[tag].last))
    ]
    return [
        tag
        for tag, span in counting.items()
        if abs(span.last - anchor.last) <= max(1, spacing(anchor if span.last > anchor.last else span))
        and (span.last or not anchor.last)
    ]


def is_at_start(step: int, span: Span) -> bool:
    """Whether a log that begins at `step` begins where this one did. One that logs by episode never does exactly."""
    return step <= span.first or step < span.first + min(spacing(span) if span.points > 2 else 0, span.first)


def spacing(span: Span) -> float:
    """The mean number of steps between a tag's points."""
    return (span.last - span.first) / max(1, span.points - 1)
