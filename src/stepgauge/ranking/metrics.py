"""The figures that checkpoints can be ranked or gated on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.results.episodes import NAN, UNFINISHED, Episodes, Terms
from stepgauge.stats.clusters import clustered_mean, clustered_rate
from stepgauge.stats.intervals import Estimate

_MEANS = {"mean_return": "return", "mean_length": "length"}


@dataclass(frozen=True)
class RankMetric:
    """`success_rate`, `mean_return`, `mean_length`, the share of an outcome, or one of the task's episode metrics."""

    name: str
    is_rate: bool

    @classmethod
    def named(cls, name: str, terms: Terms, offered: Sequence[str] | None) -> RankMetric:
        """Look a name up.

        Args:
            name: As the user typed it.
            terms: The task's termination terms.
            offered: The task's episode metrics. None while no episode has shown them, and then any name may be one.
        """
        if name == "success_rate" and not terms.success:
            raise InputError(
                "The task does not say which endings are a success, so it has no success rate.",
                f"Choose them with --success, from: {', '.join(terms.names)}. Or use --metric mean_return.",
            )
        rates = ["success_rate", *terms.names, UNFINISHED, NAN]
        if name not in (known := [*rates, *_MEANS, *(offered or ())]) and offered is not None:
            raise InputError(
                f"There is no metric {name!r}.", did_you_mean(name, known, f"Use one of: {', '.join(known)}.")
            )
        return cls(name, name in rates)

    def values(self, episodes: Episodes) -> NDArray[np.float64]:
        """One value an episode, and NaN where there is none.

        Nobody knows how an episode would have ended had it not met a NaN or the end of the budget, so it must not
        pass for one that did not fail.
        """
        if self.name in (UNFINISHED, NAN):
            hits: NDArray[Any] = episodes.outcome == self.name
            return hits.astype(np.float64)
        if not self.is_rate:
            absent = np.full(len(episodes), np.nan)
            column = episodes[_MEANS[self.name]] if self.name in _MEANS else episodes.metrics.get(self.name, absent)
            return np.where(episodes["nan"] | episodes.unstarted | ~np.isfinite(column), np.nan, column)
        if self.name == "success_rate":
            hits = episodes.succeeded
        elif self.name in episodes.terms.failures:  # It counts even when another failure names the outcome.
            hits = episodes.fired(self.name)
        else:
            hits = episodes.outcome == self.name
        return np.where(episodes["finished"], hits, np.nan)

    def filled(self, samples: Sequence[NDArray[np.float64]], high_is_good: bool) -> list[NDArray[np.float64]]:
        """Samples of `values`, with each gap taking the worst value that any of them has, or that a rate can.

        Otherwise a policy that turns to NaN on its first step would beat all those whose returns are negative.
        """
        known = np.array([0.0, 1.0]) if self.is_rate else np.concatenate([one[~np.isnan(one)] for one in samples])
        worst = 0.0 if known.size == 0 else known.min() if high_is_good else known.max()
        return [np.nan_to_num(one, nan=worst) for one in samples]

    def estimate(self, values: NDArray[np.float64], episodes: Episodes, confidence: float = 0.95) -> Estimate | None:
        """The rate or mean of these episodes' `filled` values."""
        return (clustered_rate if self.is_rate else clustered_mean)(values, episodes.cluster, confidence)
