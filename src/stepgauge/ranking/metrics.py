"""The figures that checkpoints can be ranked or gated on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.results.episodes import NAN, UNFINISHED, Episodes, Terms
from stepgauge.stats.intervals import Estimate, mean_interval, wilson

_MEANS = {"mean_return": "return", "mean_length": "length"}


@dataclass(frozen=True)
class Metric:
    """`success_rate`, `mean_return`, `mean_length`, the share of an outcome, or one of the task's episode metrics."""

    name: str
    is_rate: bool

    @classmethod
    def named(cls, name: str, terms: Terms, offered: Sequence[str] | None) -> Metric:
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
        """One value an episode. NaN where the episode has none, as when it met a NaN itself."""
        if not self.is_rate:
            absent = np.full(len(episodes), np.nan)
            column = episodes[_MEANS[self.name]] if self.name in _MEANS else episodes.metrics.get(self.name, absent)
            return np.where(episodes["nan"] | ~np.isfinite(column), np.nan, column)
        if self.name == "success_rate":
            hits = episodes.succeeded
        elif self.name in episodes.terms.failures:  # It counts even when another failure names the outcome.
            hits = episodes.fired(self.name)
        else:
            hits = episodes.outcome == self.name
        return hits.astype(np.float64)

    def estimate(self, values: NDArray[np.float64], confidence: float = 0.95) -> Estimate | None:
        """The rate or mean of those `values` that exist."""
        present = values[~np.isnan(values)]
        return (
            wilson(int(present.sum()), len(present), confidence) if self.is_rate else mean_interval(present, confidence)
        )
