"""Where the candidates stand after the search, and the search that gives each a whole batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stepgauge.ranking.config import ALPHA, Criteria
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.stats.contests import beats_paired


@dataclass(frozen=True)
class CandidateEpisodes:
    """A checkpoint with its episodes by scenario, and the files that they are saved in. No scenario is ""."""

    subject: CheckpointInfo
    sample: dict[str, Episodes]
    results: list[str] = field(default_factory=list)

    @cached_property
    def episodes(self) -> Episodes:
        return Episodes.across(list(self.sample.values()))

    @cached_property
    def mean_return(self) -> float:
        """What breaks a tie."""
        returns = self.episodes["return"][~self.episodes["nan"]]
        return float(returns.mean()) if returns.size else -np.inf


@dataclass(frozen=True)
class Standings:
    """The outcome of a search.

    Attributes:
        entries: The candidates.
        group: Indices of those that pass the gates and that no such rival beat, the pick first. Empty if none passes.
        paired: Whether all the entries met the same starts, env by env.
        ending: Why a race stopped.
    """

    entries: Sequence[CandidateEpisodes]
    group: list[int]
    paired: bool
    ending: str = ""

    @property
    def finalists(self) -> list[Episodes]:
        """The episodes of each in the group."""
        return [self.entries[index].episodes for index in self.group]


def compare_whole_batches(entries: Sequence[CandidateEpisodes], criteria: Criteria) -> Standings:
    """The standings of candidates that each played a whole batch from one seed, compared env by env."""
    merits = criteria.merits([entry.episodes for entry in entries])
    eligible = [index for index, entry in enumerate(entries) if criteria.objection(entry.sample) is None]
    if len(eligible) > 1:
        samples = [merits[index] for index in eligible]
        wins = beats_paired(np.array(samples), criteria.extremes(samples), ALPHA / (len(eligible) - 1))
        eligible = [index for place, index in enumerate(eligible) if not wins[:, place].any()]
    group = sorted(eligible, key=lambda index: (merits[index].mean(), entries[index].mean_return, index), reverse=True)
    return Standings(entries, group, paired=True)
