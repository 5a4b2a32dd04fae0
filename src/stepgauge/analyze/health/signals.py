"""The curves that a training is judged by, all against the steps that also number its checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.analyze.curves.progress import TagSeries, joined, named_curves, progress_of
from stepgauge.base.trees import lookup
from stepgauge.runs import tags
from stepgauge.runs.attempts import Attempt


@dataclass(frozen=True)
class Signals:
    """One attempt's curves. Each is None, or left out, where the log lacks it.

    Attributes:
        unit: What the steps count.
        reward, length: Their finite points only. `logged_reward` has them all.
        outcomes: The fraction of episodes with each outcome.
        time_limit: The steps in an episode that runs to its end, where the env config says.
    """

    unit: str
    logged_reward: TagSeries | None
    reward: TagSeries | None
    length: TagSeries | None
    value_loss: TagSeries | None
    std: TagSeries | None
    learning_rate: TagSeries | None
    terms: Mapping[str, TagSeries]
    curriculum: Mapping[str, TagSeries]
    outcomes: Mapping[str, TagSeries]
    time_limit: float | None


def signals_of(attempt: Attempt, configs: Mapping[str, Any]) -> Signals:
    """Pick the signals out of an attempt that was read with at least the tags of `tags.is_health`."""
    progress = progress_of(attempt, {"env": configs.get("env")})  # With no agent config, the steps stay as logged.
    return Signals(
        unit=progress.unit,
        logged_reward=progress.reward,
        reward=finite(progress.reward),
        length=finite(progress.length),
        value_loss=_series(attempt, tags.is_value_loss),
        std=_series(attempt, tags.is_std),
        learning_rate=_series(attempt, tags.is_learning_rate),
        terms=progress.reward_terms or named_curves(attempt, tags.legged_gym_term_of),
        curriculum=progress.curriculum or named_curves(attempt, tags.legged_gym_curriculum_of),
        outcomes=progress.shares,
        time_limit=_time_limit(configs),
    )


def finite(series: TagSeries | None) -> TagSeries | None:
    """The finite points of a series, or None if it has none."""
    if series is None or not (is_finite := np.isfinite(series.y)).any():
        return None
    return TagSeries(series.x[is_finite], series.y[is_finite], series.tag)


def level(series: TagSeries | None, first: float, last: float) -> float | None:
    """The median of a series between two steps, or None if it has no finite point there."""
    if series is None:
        return None
    values = series.y[(series.x >= first) & (series.x <= last) & np.isfinite(series.y)]
    return float(np.median(values)) if len(values) else None


def last_tenth(series: TagSeries) -> NDArray[np.float64]:
    return series.y[-max(1, len(series.y) // 10) :]


def _series(attempt: Attempt, is_wanted: Callable[[str], bool]) -> TagSeries | None:
    spellings = [tag for tag, curve in attempt.curves.items() if is_wanted(tag) and len(curve)]
    if not spellings:
        return None
    curve = joined([attempt.curves[tag] for tag in spellings])
    steps = curve.step
    family = tags.family_of(attempt.spans)
    if family and family.library == "rl_games":  # It logs its losses by env step, and its rewards by epoch.
        epochs = joined([attempt.curves[tags.RL_GAMES_EPOCHS]]) if tags.RL_GAMES_EPOCHS in attempt.curves else None
        if not epochs or not np.isfinite(epochs.value).all():
            return None
        steps = np.interp(steps, epochs.step, epochs.value).round().astype(np.int64)
    return TagSeries(steps, curve.value, spellings[0])


def _time_limit(configs: Mapping[str, Any]) -> float | None:
    seconds, decimation = lookup(configs, "env.episode_length_s"), lookup(configs, "env.decimation")
    physics_dt = lookup(configs, "env.sim.dt", lookup(configs, "env.sim.mujoco.timestep"))
    if all(isinstance(factor, (int, float)) and 1e-9 < factor < 1e6 for factor in (seconds, decimation, physics_dt)):
        return float(seconds / (decimation * physics_dt))
    return None
