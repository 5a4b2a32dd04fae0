"""What "best" means in one ranking."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stepgauge.base.errors import InputError, did_you_mean, require_positive
from stepgauge.ranking.gates import Gate, parse_gate
from stepgauge.ranking.metrics import RankMetric
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.stats.contests import Sample

ALPHA = 0.05
"""The chance, at most, that the top group misses the best checkpoint."""

METHODS = ("auto", "full", "race")


@dataclass(frozen=True)
class RankConfig:
    """The flags of `rank` that are not those of `eval`, before any task has given their names a meaning.

    Attributes:
        metric: None takes the success rate where the task has one, and otherwise the mean return.
        minimize: Whether lower is better.
        gates: Bounds on other metrics, such as "full>=0.4".
        method: "full", "race", or "auto" for whichever pays.
        budget: Rollouts in all, confirmation included. None is half as many as there are checkpoints.
        margin: A race stops once no rival can be better by this much. None suits it to the leader's score.
    """

    metric: str | None = None
    minimize: bool = False
    gates: Sequence[str] = ()
    method: str = "auto"
    budget: int | None = None
    margin: float | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"There is no method {self.method!r}.", did_you_mean(self.method, METHODS, "Use auto."))
        require_positive(budget=self.budget)
        if self.margin is not None and not self.margin >= 0:
            raise InputError(f"margin is {self.margin}.", "Give --margin 0 to spend the whole budget, or more.")
        for gate in self.gates:
            parse_gate(gate)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def criteria(self, terms: Terms, offered: Sequence[str] | None) -> Criteria:
        """Look the names up in a task. See `RankMetric.named` for the arguments."""
        name = self.metric or ("success_rate" if terms.success else "mean_return")
        gates = []
        for text in self.gates:
            gated, is_floor, bound = parse_gate(text)
            gates.append(Gate(text.strip(), RankMetric.named(gated, terms, offered), is_floor, bound))
        return Criteria(RankMetric.named(name, terms, offered), self.minimize, tuple(gates))

    def criteria_for(self, episodes: Episodes) -> Criteria:
        """Look the names up in the task that these episodes are from."""
        return self.criteria(episodes.terms, list(episodes.metrics) if episodes["finished"].any() else None)


@dataclass(frozen=True)
class Criteria:
    """The metric to rank on, its direction, and the gates."""

    metric: RankMetric
    minimize: bool = False
    gates: tuple[Gate, ...] = ()

    def values(self, tables: Sequence[Episodes]) -> list[Sample]:
        """The metric for each episode of each table. An episode that has none takes the worst of any table's."""
        return self.metric.filled([self.metric.values(table) for table in tables], not self.minimize)

    def by_env(self, tables: Sequence[Episodes]) -> list[Sample]:
        """The metric's mean in each env of each table, since an env's episodes are not independent."""
        pairs = zip(tables, self.values(tables), strict=True)
        return [values.reshape(table.cluster[-1], -1).mean(axis=1) for table, values in pairs]

    def merits(self, tables: Sequence[Episodes]) -> list[Sample]:
        """What the tests compare: `by_env`, turned so that higher is better."""
        return [-one if self.minimize else one for one in self.by_env(tables)]

    def extremes(self, merits: Sequence[Sample]) -> tuple[float, float]:
        """The worst and the best merit that an env is known to be capable of."""
        if self.metric.is_rate:
            return (-1.0, 0.0) if self.minimize else (0.0, 1.0)
        return float(min(one.min() for one in merits)), float(max(one.max() for one in merits))

    def objection(self, sample: Mapping[str, Episodes], confidence: float = 0.95) -> str | None:
        """Why these episodes, by scenario, do not clear a checkpoint for recommending. None if they do."""
        if all(episodes["nan"].all() for episodes in sample.values()):
            return "met a NaN in every episode"
        found = [one for gate in self.gates for one in gate.objections(sample, confidence)]
        return max(found, key=lambda one: one.is_failure).text if found else None

    def may_pass(self, episodes: Episodes, confidence: float) -> bool:
        """Whether every gate may yet be met. See `Gate.may_hold`."""
        return all(gate.may_hold(episodes, confidence) for gate in self.gates)
