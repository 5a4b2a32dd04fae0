"""A task's success rate while it trains, and when that has converged."""

from __future__ import annotations

import operator
import re
import statistics
from collections.abc import Sequence
from functools import reduce
from typing import Any

from stepgauge.protocols import Env, Step

_LOGGED_SUCCESS = re.compile(r"(Episode/)?Metrics/success_rate|Metrics/\w+/episode_success")
"""Isaac Lab's tag, and mjlab's."""


class SuccessTracker:
    """One rate for each iteration that had any. The sums stay on the device until an iteration ends.

    A rate that the task logs is averaged over the iteration's steps, as Isaac Lab does. Otherwise it is the fraction of
    the episodes that ended in the iteration which a success term ended.

    Args:
        reads_log: Whether to look for a logged rate.
    """

    def __init__(self, env: Env, threshold: float, window: int, reads_log: bool) -> None:
        self.curve: list[float] = []
        self.converged_at: int | None = None
        self._env, self._threshold, self._window, self._reads_log = env, threshold, window, reads_log
        self._terms: Sequence[str] = env.success_terms
        self._tag: str | None = None
        self._successes: Any = 0
        self._trials: Any = 0

    @property
    def rate(self) -> float | None:
        """The mean over the last window."""
        return statistics.fmean(self.curve[-self._window :]) if self.curve else None

    @property
    def has_converged(self) -> bool:
        """Whether the rate has been at least the threshold throughout the last window."""
        return len(self.curve) >= self._window and min(self.curve[-self._window :]) >= self._threshold

    def add_step(self, step: Step) -> None:
        log = self._env.training_log() if self._reads_log else {}
        if self._tag is None and (tag := next(filter(_LOGGED_SUCCESS.fullmatch, log), None)):
            self._tag, self._terms, self._successes, self._trials = tag, (), 0, 0
        if self._tag is not None and self._tag in log:
            self._successes, self._trials = self._successes + log[self._tag], self._trials + 1
        elif self._terms:
            done, fired = step.terminated | step.truncated, self._env.fired_terms()
            succeeded = reduce(operator.or_, (fired[name] for name in self._terms)) & done
            self._successes, self._trials = self._successes + succeeded.sum(), self._trials + done.sum()

    def end_iteration(self, number: int) -> None:
        """`number` counts the iterations done so far."""
        if trials := float(self._trials):
            self.curve.append(float(self._successes) / trials)
        self._successes = self._trials = 0
        self.converged_at = (self.converged_at or number) if self.has_converged else None
