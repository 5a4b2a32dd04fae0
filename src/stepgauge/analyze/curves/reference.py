"""What a run's curves and configs say that each of its checkpoints should do when it is played."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.analyze.curves.progress import Progress, TagSeries, saved_configs, training_progress
from stepgauge.base.trees import lookup
from stepgauge.runs import libraries, tags
from stepgauge.runs.folder import Run, checkpoint_iteration

WINDOW = 5
"""How many points of a curve, up to a checkpoint's own, stand for that checkpoint."""

_SHORTEST_ROLLOUT = 16
"""The steps an env takes in an iteration, for a run that does not say. Too few only make the curves count for less."""
_EPISODES_TO_SETTLE = 3
"""Only short episodes can have ended soon after a start. After this many lengths the logged means are fair."""
_EPISODES_AVERAGED = 100
"""Every library logs the mean of its last so many episodes."""
_FLAT = 0.1
"""A return that rose by less than this share of its size does not tell trained checkpoints from others."""
_LATE = 0.75
"""The share of a run after which a curriculum that logged nothing is taken to be at its last stage."""
_SAME_STAGE = 0.1
"""How far, as a share of its size, a curriculum's curve may be from its last value."""


class TrainingCurves:
    """The latest attempt of a run, read once for all of its checkpoints. A place `x` is on the axis of `progress`.

    Attributes:
        progress: Its curves. There are none in it if the run has no readable log.
        steps_per_x: The steps that each env takes in one unit of the axis. None if the run does not say.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.configs = run, saved_configs(run)
        self.progress = training_progress(run) or Progress("step")
        self.steps_per_x = self._steps_per_x()

    def place(self, number: int) -> float:
        """Where the checkpoint with this number in its name lies."""
        return number / self.progress.steps_per_unit

    def lag(self, length: float) -> int:
        """How long it is until the curves show only episodes of this length that began after a checkpoint."""
        return math.ceil(2 * length / self.steps_per_x) if self.steps_per_x else 0

    @cached_property
    def end(self) -> float | None:
        """The place of the run's last checkpoint or last logged point, whichever is later."""
        numbers = [number for file in self.run.checkpoints if (number := checkpoint_iteration(file)) is not None]
        places = [self.place(number) for number in numbers]
        for series in filter(None, (self.progress.reward, self.progress.length)):
            places += series.x[-1:].tolist()
        return max(places, default=self.run.iterations)

    def _steps_per_x(self) -> float | None:
        is_in_iterations = self.progress.unit == tags.ITERATION
        if self.run.library == "sb3" and not is_in_iterations:
            envs = [libraries.saved_counters(file).get("n_envs") for file in self.run.checkpoints[-1:]]
            return 1 / envs[0] if envs and envs[0] else None
        if self.run.library == "skrl" and not is_in_iterations:
            return 1.0
        return libraries.rollout_length(self.run.library, self.configs.get("agent", {}))


class Reference:
    """A run's curves, as far as they are a fair measure of its checkpoints.

    Args:
        curves: The run's.
        step_dt: The seconds of a step in the task that is played.
        time_limit: That task's, in steps.

    Attributes:
        time_limit: Training's, in steps. It is the played task's if the run does not say.
        outcomes: The ways to end whose shares were logged.
        length, reward: The curves, without the points after each start at which only short episodes had ended.
    """

    def __init__(self, curves: TrainingCurves, step_dt: float | None, time_limit: int | None) -> None:
        self._curves, self._env = curves, curves.configs.get("env", {})
        self._steps_per_x = curves.steps_per_x or _SHORTEST_ROLLOUT
        self._logged_length, self._logged_reward = map(_finite, (curves.progress.length, curves.progress.reward))
        self.outcomes = set(curves.progress.shares)
        self.time_limit = self._trained_limit(step_dt, time_limit)
        self.length, self.reward = map(self._settled, (self._logged_length, self._logged_reward))

    def place_of(self, checkpoint: Path, number: int | None) -> float | None:
        """Where a checkpoint lies on the curves. One that has no number may be named as the best or the last."""
        if number is not None:
            return self._curves.place(number)
        if checkpoint.stem.startswith("best") and self.reward:
            return float(self.reward.x[self.reward.y.argmax()])
        return self._curves.end if any(word in checkpoint.stem for word in ("final", "last")) else None

    def level(self, series: TagSeries | None, x: float, length: float) -> float | None:
        """The lowest that a curve goes around a checkpoint whose episodes last this long. None if it is not there.

        A curve lags, so it shows a checkpoint that has just collapsed only some episodes later. With a `length` of 0,
        only the points up to the checkpoint count.
        """
        if series is None:
            return None
        envs = lookup(self._env, "scene.num_envs")
        turnover = _EPISODES_AVERAGED / envs if isinstance(envs, int) and envs > 0 else 1
        later = x + (2 + turnover) * length / self._steps_per_x
        own, last = np.searchsorted(series.x, [x, later], side="right")
        spacing = float(series.x[-1] - series.x[0]) / max(1, len(series.x) - 1)
        if not own or x - series.x[own - 1] > WINDOW * max(spacing, 1):
            return None
        return float(series.y[max(0, own - WINDOW) : last + WINDOW if length else own].min())

    def outcome_share(self, outcome: str, x: float, length: float) -> float | None:
        """The highest share of episodes that ended in this way around a checkpoint. See `level`."""
        series = self._settled(_finite(self._curves.progress.shares.get(outcome)))
        lowest = self.level(series and series._replace(y=-series.y), x, length)
        return None if lowest is None else abs(lowest)

    def is_trained(self, x: float, length: float) -> bool | None:
        """Whether training did at least half as well at a checkpoint as it ever did. None if the curves do not say."""
        logged_return, logged_length = self.level(self.reward, x, length), self.level(self.length, x, length)
        if logged_return is not None and self.gain > _FLAT * abs(self._best_return):
            # A curriculum may have lowered the return since, which leaves the episodes as long as they had become.
            has_kept_length = (
                self._first_best <= x
                and logged_length is not None
                and logged_length >= max(2 * self.untrained_length, 0.75 * (self.time_limit or 0))
            )
            return logged_return >= self._best_return - self.gain / 2 or has_kept_length
        if logged_length is not None and self.time_limit:
            return logged_length >= self.time_limit / 2
        return None

    def has_settled(self, x: float) -> bool:
        """Whether training had run for long enough by a checkpoint to have seen several whole episodes."""
        return (x + 1) * self._steps_per_x >= _EPISODES_TO_SETTLE * (self.time_limit or 0)

    def share_of_run(self, x: float) -> float:
        """How far through its run a checkpoint is, from 0 to 1."""
        return min(1.0, x / self._curves.end) if self._curves.end else 1.0

    @cached_property
    def gain(self) -> float:
        """How much higher the run's return came to be than that of an untrained policy."""
        if self.reward is None:
            return 0.0
        if not self._logs_start:
            return abs(self._best_return)
        untrained = float(np.median(self.reward.y[:3]))
        reward, length, limit = self._logged_reward, self._logged_length, self.time_limit
        if reward and length and limit and self.untrained_length > limit / 2:
            # Where nothing fails, much is learnt before the curves settle. The reward a step was fair from the start.
            first = reward.x * self._steps_per_x <= limit
            rates = reward.y[first] / np.interp(reward.x[first], length.x, length.y).clip(min=1)
            untrained = min(untrained, float(np.median(rates)) * limit) if first.any() else untrained
        return max(0.0, self._best_return - untrained)

    @cached_property
    def untrained_length(self) -> float:
        """How long the episodes lasted at the start of the log."""
        return float(np.median(self.length.y[:3])) if self.length else math.inf

    @cached_property
    def reward_terms(self) -> dict[str, TagSeries]:
        """Each term's sum over an episode. There are none unless they add up to the logged return.

        Isaac Lab, mjlab and the built-in tasks log those sums per second of the time limit, and others as they are.
        """
        settled = {name: self._settled(_finite(series)) for name, series in self._curves.progress.reward_terms.items()}
        terms = {name: series for name, series in settled.items() if series}
        if not terms or self.reward is None:
            return {}
        table = np.array([np.interp(self.reward.x, series.x, series.y) for series in terms.values()])
        for factor in (self._env.get("episode_length_s"), 1):
            if isinstance(factor, (int, float)):
                error = np.abs(factor * table.sum(axis=0) - self.reward.y)
                if np.mean(error < factor * np.abs(table).sum(axis=0) / 4) >= 0.5:
                    return {name: series._replace(y=factor * series.y) for name, series in terms.items()}
        return {}

    def is_at_last_stage(self, x: float) -> bool:
        """Whether a checkpoint had been training at the curriculum's last stage, at which it is played."""
        logged = {name: series for name, series in self._curriculum.items() if "terrain" not in name}
        for series in logged.values():
            since = x - 2 * (self.time_limit or 0) / self._steps_per_x
            recent = np.interp(np.linspace(since, x, WINDOW), series.x, series.y)
            if np.abs(recent - series.y[-1]).mean() > _SAME_STAGE * np.abs(series.y).max():
                return False
        configured = self._env.get("curriculum")
        terms = {name for name, term in configured.items() if term} if isinstance(configured, Mapping) else set()
        unlogged = terms - {name.partition("/")[0] for name in self._curriculum}
        return not unlogged or self.share_of_run(x) >= _LATE

    def terrain_share(self, x: float) -> float:
        """The share of the terrain's levels that training had reached at a checkpoint. It is played on all of them."""
        levels = lookup(self._env, "scene.terrain.terrain_generator.num_rows")
        for name, series in self._curriculum.items():
            term, _, part = name.partition("/")
            if "terrain" in term and part in ("", "mean") and isinstance(levels, int) and levels > 0:
                return float(np.clip((np.interp(x, series.x, series.y) + 1) / levels, 0, 1))
        return 1.0

    @cached_property
    def _curriculum(self) -> dict[str, TagSeries]:
        return {
            name: finite for name, series in self._curves.progress.curriculum.items() if (finite := _finite(series))
        }

    @cached_property
    def _best_return(self) -> float:
        return float(np.quantile(self.reward.y, 0.95)) if self.reward else 0.0

    @cached_property
    def _first_best(self) -> float:
        return float(self.reward.x[np.argmax(self.reward.y >= self._best_return)]) if self.reward else math.inf

    @cached_property
    def _logs_start(self) -> bool:
        """It does not if the run was resumed, and the log of what came before is missing."""
        series = self._logged_reward or self._logged_length
        return series is not None and series.x[0] * self._steps_per_x <= 2 * (self.time_limit or math.inf)

    def _trained_limit(self, step_dt: float | None, played: int | None) -> int | None:
        seconds, steps = self._env.get("episode_length_s"), self._env.get("max_episode_steps")
        if isinstance(seconds, (int, float)) and 0 < seconds < math.inf and step_dt:
            return math.ceil(round(seconds / step_dt, 6))
        if isinstance(steps, int) and steps > 0:
            return steps
        longest = int(self._logged_length.y.max()) if self._logged_length else 0
        return max(longest, played or 0) or None

    def _settled(self, series: TagSeries | None) -> TagSeries | None:
        if series is None:
            return None
        kept = np.zeros(len(series.x), dtype=bool)
        for first, stop in self._fair_spans:
            kept |= (series.x >= first) & (series.x < stop)
        return _where(series, kept)

    @cached_property
    def _fair_spans(self) -> list[tuple[float, float]]:
        """From where the logged means are fair after each start of the training, up to the next start."""
        series = self._logged_length or self._logged_reward
        if series is None:
            return []
        limit = self.time_limit or math.inf
        lengths = series.y if self._logged_length else np.full(len(series.x), limit)
        starts = [0.0 if self._logs_start else float(series.x[0]), *self._curves.progress.resumes]
        spans = []
        for start, stop in zip(starts, [*starts[1:], math.inf], strict=True):
            elapsed = (series.x - start + 1) * self._steps_per_x
            is_fair = elapsed >= _EPISODES_TO_SETTLE * lengths
            if self._logged_length:
                is_fair |= lengths >= 0.9 * limit
            # The first few episodes, which start at random points of the time limit, may be very short by luck.
            last_unfair = series.x[~is_fair & (elapsed <= limit)].max(initial=start)
            fair = series.x[is_fair & (series.x >= last_unfair) & (series.x < stop)]
            spans += [(float(first), stop) for first in fair[:1]]
        return spans


def _finite(series: TagSeries | None) -> TagSeries | None:
    return series and _where(series, np.isfinite(series.y))


def _where(series: TagSeries, kept: NDArray[Any]) -> TagSeries | None:
    return TagSeries(series.x[kept], series.y[kept], series.tag) if kept.any() else None
