"""The verdict on a candidate's benchmarks, as plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from stepgauge.base.jsontext import plain
from stepgauge.results.result import Result

KIND = "comparison"

Verdict = Literal["pass", "regression", "inconclusive", "broken"]


@dataclass(frozen=True)
class Cause:
    """A phase or function that took longer, in seconds on each side."""

    kind: Literal["phase", "function"]
    name: str
    baseline_s: float
    candidate_s: float


@dataclass
class MetricKey:
    """One metric of one cell. `cell` and `label` name the two for people."""

    cell: str
    workflow: str
    task: str | None
    num_envs: int | None
    phase: str
    name: str
    label: str
    unit: str
    higher_is_better: bool


@dataclass
class MetricVerdict(MetricKey):
    """How one metric of one cell fared.

    Attributes:
        headline: Whether the benchmark exists to measure it. Mere noise in another leaves no gate open.
        baseline: One value a launch, and so is `candidate`.
        ratio: Candidate over baseline, of geometric means. `low` and `high` are its 95% interval.
        p_value: For the claim that it got worse, adjusted for the number of metrics.
        improved: Whether it got better, by the same test that finds a regression.
        reason: Why it is broken or inconclusive, or how a count rose.
        exact: It is a count, on which each side's launches agree. It then has no interval.
        sites: For a count that rose, the lines at which it did, each with the count `added`.
        suspect: It is inconclusive, but looks so much worse that even a secondary metric keeps the gate from passing.
        floor: In `unit`, the smallest change that counts, where that is why a row past the threshold passes.
        paired: The two sides' launches took turns, and were tested pair by pair.
    """

    headline: bool
    baseline: list[float]
    candidate: list[float]
    verdict: Verdict = "inconclusive"
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    improved: bool = False
    reason: str = ""
    causes: list[Cause] = field(default_factory=list)
    exact: bool = False
    sites: list[dict[str, Any]] = field(default_factory=list)
    suspect: bool = False
    floor: float | None = None
    paired: bool = False

    @property
    def decides(self) -> bool:
        """Whether its verdict counts towards the comparison's."""
        return self.headline or self.suspect or self.verdict != "inconclusive"

    def slowdown_bound(self) -> float:
        """The worst that the interval allows, as a share: 0.08 for a rate that may have fallen by 8%."""
        if self.exact and self.ratio is not None:
            return self.ratio - 1
        if self.low is None or self.high is None:
            return math.inf
        return 1 - self.low if self.higher_is_better else self.high - 1


@dataclass(frozen=True)
class TaskCheck:
    """Whether the two sides gave the same observations, rewards and episode ends for the same seed and actions.

    Attributes:
        steps: How many steps were compared.
        first_step: The step at which the sides first differ, counted from 1.
        signals: What differs at that step.
        difference: The largest relative difference there between the two sums of absolute values.
        reason: Why it is unknown.
    """

    cell: str
    verdict: Literal["unchanged", "changed", "unknown"]
    steps: int = 0
    first_step: int | None = None
    signals: list[str] = field(default_factory=list)
    difference: float | None = None
    reason: str = ""


@dataclass
class Comparison:
    """Every judged metric, and what they come to.

    Attributes:
        baseline: Where that side's launches came from, and so does `candidate`.
        alpha: The most that the chance of any false regression can be.
        strict: Whether `inconclusive` fails the gate.
        differences: Hardware, versions and permitted settings that differ, each with `name`, `baseline`, `candidate`.
        functions: The functions that slowed most in the attached profiles.
        skipped: Files that were passed over, and why.
        path: Where it was saved, if it was.
        tasks: For each cell whose launches took turns, whether the task itself is unchanged.
    """

    baseline: str
    candidate: str
    threshold: float
    alpha: float
    strict: bool = False
    metrics: list[MetricVerdict] = field(default_factory=list)
    differences: list[dict[str, str]] = field(default_factory=list)
    functions: list[Cause] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    path: Path | None = None
    tasks: list[TaskCheck] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        """The worst of the metrics' verdicts."""
        found = {row.verdict for row in self.metrics if row.decides}
        order: tuple[Verdict, ...] = ("broken", "regression", "inconclusive", "pass")
        return next((verdict for verdict in order if verdict in found), "inconclusive")

    @property
    def failed(self) -> bool:
        """Whether a gate should stop the change."""
        return self.verdict in ("broken", "regression") or (self.strict and self.verdict == "inconclusive")

    def fails_on(self, row: MetricVerdict) -> bool:
        """Whether this metric alone would stop the change."""
        return row.verdict in ("broken", "regression") or (self.strict and row.decides and row.verdict != "pass")

    def to_json(self) -> dict[str, Any]:
        document = asdict(self)
        document["result"] = document.pop("path")
        return {"verdict": self.verdict, **plain(document)}

    def to_result(self) -> Result:
        data = {key: value for key, value in self.to_json().items() if key not in ("result", "warnings")}
        settings = {"threshold": self.threshold, "alpha": self.alpha, "strict": self.strict}
        return Result(KIND, f"{self.candidate} against {self.baseline}", settings, data=data, warnings=self.warnings)

    @classmethod
    def from_result(cls, result: Result) -> Comparison:
        def build(kind: Any, document: Mapping[str, Any]) -> Any:
            return kind(**{slot.name: document[slot.name] for slot in fields(kind) if slot.name in document})

        comparison: Comparison = build(cls, {**result.data, "warnings": result.warnings, "path": result.path})
        comparison.functions = [build(Cause, cause) for cause in result.data["functions"]]
        comparison.tasks = [build(TaskCheck, check) for check in result.data.get("tasks", ())]
        comparison.metrics = [
            build(MetricVerdict, {**row, "causes": [build(Cause, cause) for cause in row["causes"]]})
            for row in result.data["metrics"]
        ]
        return comparison
