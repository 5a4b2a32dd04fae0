"""What "best" means in one ranking."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stepgauge.base.errors import InputError, did_you_mean, require_positive
from stepgauge.base.jsontext import JsonRecord
from stepgauge.ranking.gates import Gate, Objection, parse_gate
from stepgauge.ranking.metrics import MOST_MISSING, ROBUSTNESS, SURVIVAL, RankMetric
from stepgauge.results.episodes import LEVEL, Episodes, Terms
from stepgauge.stats.comparisons import Sample, with_imagined
from stepgauge.stats.intervals import t_quantile

ALPHA = 0.05
"""The chance, at most, that the top group misses the best checkpoint."""

METHODS = ("auto", "full", "race")
HELD_OUT_ROLLOUTS = 2
"""One for the search's best, and one for its comparator."""
TIE_ROLLOUTS = 4
"""What a race may spend on showing ties beyond its default budget, if a tiebreak was asked for."""


@dataclass(frozen=True)
class RankConfig(JsonRecord):
    """The settings that `rank` has beyond those of `eval`.

    Attributes:
        metric: None takes the success rate where the task has one. Otherwise it takes the mean return or, under
            perturbations, the survival rate.
        minimize: Whether lower is better.
        gates: Bounds on other metrics, such as "full>=0.4".
        method: "full", "race", or "auto" for a race where there are many checkpoints of one architecture.
        budget: Rollouts in all, those of the held-out evaluation included. None is half the number of checkpoints.
        margin: A difference too small to matter. A race stops once no checkpoint can beat the leader by more, and
            those shown to be this close to the leader take part in a tiebreak. None chooses it from the leader's score.
        tiebreak: "robustness", a metric, or "min:" and a metric. It chooses among those that are tied with the leader.
    """

    metric: str | None = None
    minimize: bool = False
    gates: Sequence[str] = ()
    method: str = "auto"
    budget: int | None = None
    margin: float | None = None
    tiebreak: str | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"There is no method {self.method!r}.", did_you_mean(self.method, METHODS, "Use auto."))
        require_positive(budget=self.budget)
        if self.margin is not None and not self.margin >= 0:
            raise InputError(f"margin is {self.margin}.", "Give --margin 0 to spend the whole budget, or more.")
        if ROBUSTNESS in (self.metric, *(parse_gate(gate)[0] for gate in self.gates)):
            raise InputError(
                "Robustness is not a metric to rank or gate on.",
                "Use --tiebreak robustness, or rank under perturbations with --perturb.",
            )
        if self.tiebreak is not None and self.tiebreak.strip() in ("", "min:", f"min:{ROBUSTNESS}"):
            raise InputError(
                f"{self.tiebreak!r} is not a tiebreak.", "Give robustness, a metric, or min: and a metric (min:power)."
            )

    def criteria(self, terms: Terms, offered: Sequence[str] | None, perturbed: bool = False) -> Criteria:
        """Look the names up in a task. See `RankMetric.named` for the first two arguments."""
        default = "mean_return"
        if terms.success:
            default = "success_rate"
        elif perturbed and terms.failures and terms.harmless:
            default = SURVIVAL
        name = self.metric or default
        gates = []
        for text in self.gates:
            gated, is_floor, bound = parse_gate(text)
            gates.append(Gate(text.strip(), RankMetric.named(gated, terms, offered), is_floor, bound))
        tiebreak = None
        if self.tiebreak is not None:
            by = self.tiebreak.strip().removeprefix("min:").strip()
            known = None if offered is None else [*offered, ROBUSTNESS]
            tiebreak = TiebreakRule(RankMetric.named(by, terms, known), self.tiebreak.strip().startswith("min:"))
        elif self.metric is None and default != "mean_return" and not self.minimize:
            tiebreak = TiebreakRule(RankMetric("mean_return", is_rate=False), is_default=True)
        metric, assumes_survival = RankMetric.named(name, terms, offered), self.metric is None and name == SURVIVAL
        return Criteria(metric, self.minimize, tuple(gates), self.margin, tiebreak, assumes_survival)

    def criteria_for(self, episodes: Episodes) -> Criteria:
        """Look the names up in the task that these episodes are from."""
        offered = list(episodes.metrics) if episodes["finished"].any() else None
        return self.criteria(episodes.terms, offered, any(column.startswith(LEVEL) for column in episodes.columns))


@dataclass(frozen=True)
class TiebreakRule:
    """What chooses among checkpoints that are as good as the best. It `is_default` if the user asked for none."""

    metric: RankMetric
    minimize: bool = False
    is_default: bool = False


@dataclass(frozen=True)
class Criteria:
    """A `RankConfig` with its names looked up. A `sample` is one checkpoint's episodes, by scenario."""

    metric: RankMetric
    minimize: bool = False
    gates: tuple[Gate, ...] = ()
    margin: float | None = None
    tiebreak: TiebreakRule | None = None
    assumes_survival: bool = False

    @property
    def sign(self) -> int:
        """What turns a difference in the metric into one in which higher is better."""
        return -1 if self.minimize else 1

    def merits(self, tables: Sequence[Episodes]) -> list[Sample]:
        return self.metric.merits(tables, self.minimize)

    def extremes(self, merits: Sequence[Sample]) -> tuple[float, float]:
        return self.metric.extremes(merits, self.minimize)

    def margin_at(self, leading_score: float) -> float:
        """The difference that is too small to matter, beside a leader with this score."""
        if self.margin is not None:
            return self.margin
        level = abs(leading_score)
        if self.metric.is_rate:  # Near 100%, a point is the difference between one failure and two.
            return min(0.01, max(0.002, round(min(level, 1 - level) / 10, 3)))
        return 0.005 * level

    def tie_margin(self, merits: Sequence[Sample], batch: int) -> float:
        """How close to the leader, whose merits come first, a checkpoint must be shown to be for the two to be tied.

        By default it is no less than a flawless record over a `batch` of envs can show, or no tie could ever be.
        """
        if self.margin is not None:
            return self.margin
        worst, best = self.extremes(merits)
        margin = max(self.margin_at(float(merits[0].mean())), 3 * (best - worst) / batch)
        is_asked = self.tiebreak is not None and not self.tiebreak.is_default
        return max(margin, 0.01) if is_asked and self.metric.is_rate else margin

    def objection(self, sample: Mapping[str, Episodes], confidence: float = 0.95) -> Objection | None:
        """Why these episodes do not clear a checkpoint for recommending. None if they do."""
        if all(episodes["nan"].all() for episodes in sample.values()):
            return Objection("met a NaN in every episode", is_failure=True)
        found = [one for gate in self.gates for one in gate.objections(sample, confidence)]
        return max(found, key=lambda one: one.is_failure, default=None)

    def may_pass(self, sample: Mapping[str, Episodes], confidence: float) -> bool:
        """Whether every gate may yet be met. See `Gate.may_hold`."""
        return all(gate.may_hold(episodes, confidence) for gate in self.gates for episodes in sample.values())

    def incomplete(self, tables: Sequence[Episodes], alpha: float) -> dict[int, Objection]:
        """The tables in which episodes lack the metric clearly more often than in another, by their index.

        A mean over the episodes that went well, such as a time to the goal, must not win on so few of them.
        """
        if self.metric.is_rate or not any(self.metric.missing(table) > MOST_MISSING for table in tables):
            return {}
        missing = [np.isnan(self.metric.values(one)).reshape(one.cluster[-1], -1).mean(axis=1) for one in tables]
        (low, low_variance), (high, high_variance) = with_imagined(missing, 0.0), with_imagined(missing, 1.0)
        critical = t_quantile(1 - alpha, min(map(len, missing)))
        best = int(np.argmin(high + critical * np.sqrt(high_variance)))
        is_worse = low - high[best] - MOST_MISSING > critical * np.sqrt(low_variance + high_variance[best])
        against = f"against {missing[best].mean():.1%} for another checkpoint"
        return {
            index: Objection(f"{self.metric.missing_text(tables[index])}, {against}", is_failure=True)
            for index in np.flatnonzero(is_worse).tolist()
        }
