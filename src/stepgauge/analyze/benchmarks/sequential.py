"""When to stop adding launches.

Testing after every launch, and stopping at the first significant result, would multiply the false alarms. So
the data is looked at only a few times, fixed beforehand, and the looks share one allowance between them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from stepgauge.analyze.benchmarks.launches import SavedLaunch
from stepgauge.analyze.benchmarks.regression import ALPHA, judge
from stepgauge.results.comparison import Comparison, MetricVerdict

_GROWTH = 1.5
_SUSPECT = 0.25


class SequentialJudge:
    """Judges two growing lists of launches at `looks`, the numbers of rounds at which that is allowed."""

    def __init__(self, first: int, last: int, threshold: float, vary: Collection[str] = ()) -> None:
        self.looks = [min(first, last)]
        while self.looks[-1] < last:
            self.looks.append(min(last, math.ceil(self.looks[-1] * _GROWTH)))
        self._threshold, self._vary = threshold, vary
        self._spent = 0.0

    def check(self, a: Sequence[SavedLaunch], b: Sequence[SavedLaunch]) -> Comparison | None:
        """The comparison if it is `broken`, which is no matter of chance, and so costs nothing to ask."""
        comparison = self._judge(a, b, 0.0)
        return comparison if comparison.verdict == "broken" else None

    def look(self, a: Sequence[SavedLaunch], b: Sequence[SavedLaunch]) -> Comparison | None:
        """The comparison if it is already clear: a regression, or every interval within the threshold."""
        share = ALPHA / len(self.looks)
        self._spent += share
        comparison = self._judge(a, b, share)
        is_clear = all(map(self._is_clear, comparison.metrics))
        return comparison if comparison.failed or (is_clear and comparison.verdict == "pass") else None

    def conclude(self, a: Sequence[SavedLaunch], b: Sequence[SavedLaunch]) -> Comparison:
        """The last look, with all that is left of the allowance."""
        return self._judge(a, b, ALPHA - self._spent)

    def _is_clear(self, row: MetricVerdict) -> bool:
        if row.headline:
            return row.slowdown_bound() <= self._threshold
        return row.verdict == "pass" or (row.p_value or 1) > _SUSPECT  # Mere noise in these keeps nobody waiting.

    def _judge(self, a: Sequence[SavedLaunch], b: Sequence[SavedLaunch], alpha: float) -> Comparison:
        comparison = Comparison("a", "b", self._threshold, alpha)
        return judge(comparison, a, b, self._vary, advice="raise --max_launches or --max_time")
