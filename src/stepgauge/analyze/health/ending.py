"""How far a training got, against how far it was meant to go, and whether it is still going."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.agents.saved_agent import saved_agent
from stepgauge.analyze.health.signals import Signals, signals_of
from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.runs import libraries, tags
from stepgauge.runs.attempts import Attempt
from stepgauge.runs.folder import Run, checkpoint_iteration
from stepgauge.runs.liveness import may_be_training
from stepgauge.runs.sources import Source


@dataclass(frozen=True)
class Extent:
    """The steps of a training, as its log and its checkpoints' names count them.

    Attributes:
        logged: The log's last step. `reached` is that, or the last checkpoint's if it is later.
        interval: The usual number of steps between two of the log's points.
        planned: How many steps its config asks for, with those before a resume. None if that is not known.
        done: How many of those it did.
    """

    first: int
    logged: int
    reached: int
    interval: float
    planned: int | None
    done: int
    is_short: bool

    @property
    def is_complete(self) -> bool:
        return self.planned is not None and not self.is_short


def planning_agent(run: Run) -> Mapping[str, Any]:
    """The config that says how long a run with no `params/agent.yaml` was to train: its script's, or its model's."""

    def plan(part: Mapping[str, Any]) -> Mapping[str, Any]:
        planned = _planned(libraries.library_of_config(part), part)
        # IsaacGymEnvs writes its config again whenever it plays a checkpoint.
        return {"planned": planned} if planned and not lookup(part, "params.load_checkpoint") else {}

    with suppress(InputError):
        if agent := saved_agent(run, {}, plan):
            return agent
    counters = libraries.saved_counters(run.checkpoints[-1]) if run.checkpoints else {}
    if "_total_timesteps" in counters:
        return {"n_steps": counters.get("n_steps"), "n_timesteps": counters["_total_timesteps"]}
    return {}


def checkpoints_of(source: Source, attempts: Sequence[Attempt], configs: Mapping[str, Any]) -> list[Path]:
    """The checkpoints that the last attempt may have saved. An earlier one that got further leaves its own behind."""
    if not isinstance(source, Run):
        return []
    if len(attempts) < 2:
        return source.checkpoints
    *earlier, last = (extent_of([], attempt, signals_of(attempt, configs), {}) for attempt in attempts)
    left_behind = range(last.logged + int(2 * last.interval) + 1, max(extent.logged for extent in earlier) + 2)
    return [file for file in source.checkpoints if (checkpoint_iteration(file) or 0) not in left_behind]


def extent_of(checkpoints: Sequence[Path], attempt: Attempt, signals: Signals, agent: Mapping[str, Any]) -> Extent:
    """Measure an attempt, which saved these checkpoints, against the length of training in its agent config."""
    first, logged = attempt.steps
    gaps = np.array([max(1, first)])
    # A tag of the task's own may count anything, so the library's say how far it got.
    if clocks := [series.x for series in (signals.value_loss, signals.logged_reward) if series and len(series.x) > 1]:
        first, logged = min(int(steps[0]) for steps in clocks), max(int(steps[-1]) for steps in clocks)
        gaps = np.diff(max(clocks, key=len))
    saved = map(checkpoint_iteration, checkpoints)
    reached = max([logged, *(number for number in saved if number is not None)])
    library = libraries.library_of_config(agent)
    planned = _planned(library, agent)
    done, slack = reached, 0.0
    if library == "rsl_rl":
        done = reached + 1  # It counts from 0.
        resumed_at = attempt.resumes[-1].step if attempt.resumes else first
        if (
            planned and (attempt.resumes or agent.get("resume") is True) and done != planned
        ):  # A resume trains for that many more.
            planned += resumed_at
        slack = 1
    elif library:  # These log only now and then, and may save nothing at the end.
        slack = max(float(gaps.max()), 0.01 * (planned or 0))
    is_short = planned is not None and done + slack < planned and not _met_its_own_end(agent, attempt, signals)
    return Extent(first, logged, reached, max(1.0, float(np.median(gaps))), planned, done, is_short)


def is_going_on(source: Source, attempt: Attempt | None) -> bool:
    """Whether a training may still be writing to its log."""
    if attempt is None:
        return isinstance(source, Run) and may_be_training(source, None, 0.0)
    log = max((link.log for link in attempt.links), key=lambda log: log.ended)
    clock = log.clock()
    pause = float(np.diff(clock.wall_time).max(initial=0)) if clock else 0.0
    ended = log.ended if math.isfinite(log.ended) else time.time()
    return may_be_training(source if isinstance(source, Run) else None, ended, pause)


def _planned(library: str | None, agent: Mapping[str, Any]) -> int | None:
    duration = lookup(agent, libraries.DURATION_KEYS[library]) if library else None
    return int(duration) if isinstance(duration, (int, float)) and 0 < duration < 2**62 else None


def _met_its_own_end(agent: Mapping[str, Any], attempt: Attempt, signals: Signals) -> bool:
    """rl_games also stops at `score_to_win` and at `max_frames`."""
    score, frames = lookup(agent, "params.config.score_to_win"), lookup(agent, "params.config.max_frames")
    if isinstance(score, (int, float)) and signals.reward and signals.reward.y[-1] > score:
        return True
    span = attempt.spans.get(tags.RL_GAMES_EPOCHS)
    return isinstance(frames, (int, float)) and span is not None and 0 < frames <= span.last * (1 + 2 / span.points)
