"""The x axis of curves: from the steps in a log to iterations, env steps or seconds of training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.analyze.curves.progress import axis_unit, in_order, saved_configs
from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.runs import tags
from stepgauge.runs.attempts import Attempt
from stepgauge.runs.folder import Run, run_of
from stepgauge.runs.libraries import saved_counters
from stepgauge.runs.lineage import Link, clock_tags
from stepgauge.runs.logs import Log

AXES = {"iterations": tags.ITERATION, "env_steps": tags.ENV_STEP, "time": tags.SECOND}
"""The choices of `--x`, and what each counts."""

BY_ITERATION = "so by iteration a larger batch looks better than it is."

_NUM_ENVS = ("env.scene.num_envs", "env.num_envs", "env.env.num_envs", "agent.params.config.num_actors", "num_envs")
_ROLLOUT = (
    *("agent.num_steps_per_env", "agent.runner.num_steps_per_env", "agent.params.config.horizon_length"),
    *("train.params.config.horizon_length", "agent.agent.rollouts", "agent.n_steps"),
)
_TIMINGS = (
    ("perf/total_fps", "perf/collection_time", "perf/learning_time"),
    ("performance/steps_per_second", "performance/collection_time", "performance/learning_time"),
)
"""rsl_rl's rate, and the two times that it divides an iteration's env steps by."""
_TIMING_ERROR = 0.2
"""How far that may be from the batch, since the rate is cut to a whole number."""


def is_timing(tag: str) -> bool:
    """Whether this tag helps to tell how many env steps an iteration has."""
    return any(tags.spelling(tag) in names for names in _TIMINGS)


@dataclass(frozen=True)
class Batch:
    """The size of an iteration, in envs over all GPUs and in steps of each env. None stands for what is not known.

    Attributes:
        contradicted: The env steps that the config gives an iteration, if the run's data shows another number.
    """

    num_envs: int | None
    rollout: int | None
    contradicted: int | None = None

    @property
    def env_steps(self) -> int | None:
        return self.num_envs * self.rollout if self.num_envs and self.rollout else None


@dataclass
class Ruler:
    """Places one attempt's steps on an axis.

    Attributes:
        configs: The run's settings. A log from the folder of an earlier run is measured with that run's.
    """

    attempt: Attempt
    configs: Mapping[str, Any]
    _own_log: str = ""
    _batches: dict[str, Batch] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._own_log = self._own_log or self.attempt.sources[-1]
        self.family = tags.family_of(self.attempt.spans)
        self.clocks = clock_tags(self.attempt.spans)
        self.own_unit = self.family.step if self.family else "step"

    def on(self, attempt: Attempt) -> Ruler:
        """The ruler for points that this attempt's resumes replaced."""
        return Ruler(attempt, self.configs, self._own_log, self._batches)

    @property
    def batches(self) -> list[Batch]:
        """The batch of each of the attempt's logs, since a resume may change it."""
        links = {link.log.source: link for link in self.attempt.links}
        parts = self.attempt.parts
        return [self._batch(links[part.source]) for part in parts if part is parts[0] or part.step is not None]

    def can_count(self, unit: str) -> bool:
        return self.place(np.zeros(1), unit) is not None

    def unit_of(self, tag: str) -> str:
        """What a tag's step counts. One that runs far past the training's own steps counts something unknown."""
        unit, spans = tags.step_unit(tag, self.attempt.spans), self.attempt.spans
        reach = max((spans[clock].last for clock in self.clocks), default=spans[tag].last)
        return "step" if unit == self.own_unit and spans[tag].last > 2 * reach + 2 else unit

    def place(self, steps: NDArray[Any], unit: str, tag: str | None = None) -> NDArray[Any] | None:
        """Steps of a tag, or by default of the training itself, in another unit. None if that cannot be known."""
        own = self.unit_of(tag) if tag else self.own_unit
        if own == unit:
            return steps
        if unit == tags.SECOND:
            return self._seconds(steps, tag)
        if own == "timestep" and unit == tags.ENV_STEP:
            return self._accumulated(steps, [batch.num_envs for batch in self.batches])
        if own == tags.ITERATION and unit == tags.ENV_STEP:
            first = int(self.family is not None and self.family.library == "rsl_rl")  # Its first iteration is 0.
            return self._accumulated(steps + first, [batch.env_steps for batch in self.batches])
        if unit == tags.ITERATION and own in ("timestep", tags.ENV_STEP):
            sizes = [batch.rollout if own == "timestep" else batch.env_steps for batch in self.batches]
            if own == self.own_unit or len(set(sizes)) == 1:  # A resume's step is in the training's own unit.
                return self._accumulated(steps, [size and 1 / size for size in sizes], rounded=True)
        return None

    def _accumulated(
        self, steps: NDArray[Any], rates: Sequence[float | None], rounded: bool = False
    ) -> NDArray[Any] | None:
        """The sum of what each step adds, which is at the rate of the log that it is in."""
        if not all(rates):
            return None
        known = np.array(rates, float)
        starts = np.array([0, *(resume.step for resume in self.attempt.resumes)], float)
        if len(set(rates)) == 1:
            placed: NDArray[Any] = steps * known[0]
        else:
            part = np.maximum(np.searchsorted(starts, steps, side="left") - 1, 0)
            placed = np.append(0, np.cumsum(np.diff(starts) * known[:-1]))[part] + (steps - starts[part]) * known[part]
        if rounded:
            return placed.round(6)
        return placed.astype(np.int64) if np.abs(placed).max(initial=0) < 2**53 else placed

    def _seconds(self, steps: NDArray[Any], tag: str | None) -> NDArray[np.float64] | None:
        """By the tag's own points if they span the steps, and otherwise by those of the training's clock."""
        curves = self.attempt.curves
        known = [name for name in (tag, *self.clocks) if name in curves and len(curves[name])]
        if tag in known and self.unit_of(str(tag)) != self.own_unit:
            known = known[:1]
        if not known or not all(curves[name].wall_time.min() > 0 for name in known):
            return None

        def misses(name: Any) -> int:
            return int(((steps < curves[name].step.min()) | (steps > curves[name].step.max())).sum())

        name = str(min(known, key=misses))
        order = in_order(curves[name].step)
        seconds = np.maximum.accumulate(self.attempt.elapsed(name)[order])  # A machine's clock may be set back.
        return np.asarray(np.interp(steps, curves[name].step[order], seconds).round(3))

    def _batch(self, link: Link) -> Batch:
        source = link.log.source
        if source not in self._batches:
            configs = self.configs
            if source != self._own_log and (run := run_of(source)) != run_of(self._own_log):
                configs = saved_configs(run)
            stated = Batch(_first_count(configs, _NUM_ENVS), _first_count(configs, _ROLLOUT))
            if self.family and self.family.library == "Stable-Baselines3":
                self._batches[source] = _saved_batch(stated, run_of(source))
            else:
                self._batches[source] = _measured_batch(stated, link.log)
        return self._batches[source]


def _first_count(configs: Mapping[str, Any], keys: Sequence[str]) -> int | None:
    values = (lookup(configs, key) for key in keys)
    return next((value for value in values if type(value) is int and 0 < value < 2**31), None)


def _measured_batch(stated: Batch, log: Log) -> Batch:
    """The config's batch where the log bears it out, and otherwise the log's. A later run may rewrite a config."""
    logged, is_exact = _logged_batch(log), "rewards/step" in log.spans
    if logged is None or not 1 <= logged < 2**53:
        return stated
    if stated.num_envs and stated.env_steps:
        gpus = logged / stated.env_steps  # A config gives the envs of one GPU, and not how many GPUs.
        if round(gpus) >= 1 and abs(gpus - round(gpus)) < 0.05:
            return Batch(stated.num_envs * round(gpus), stated.rollout)
        if not is_exact and abs(gpus - 1) < _TIMING_ERROR:
            return stated
    elif not is_exact:
        return stated
    if stated.rollout and abs(round(logged / stated.rollout) * stated.rollout / logged - 1) < 0.02:
        return Batch(round(logged / stated.rollout), stated.rollout, stated.env_steps)
    return Batch(round(logged), 1, stated.env_steps)


def _saved_batch(stated: Batch, run: Run) -> Batch:
    """The batch that Stable-Baselines3's on-policy algorithms record in their checkpoints, or else the config's."""
    if stated.env_steps:
        for counters in map(saved_counters, run.checkpoints[-1:]):
            saved = Batch(counters.get("n_envs"), counters.get("n_steps"), stated.env_steps)
            if saved.env_steps and saved.env_steps != stated.env_steps and "buffer_size" not in counters:
                return saved
    return stated


def _logged_batch(log: Log) -> float | None:
    """The env steps of an iteration over all GPUs, as the logs of rl_games and rsl_rl show them."""
    frames, epochs = log.spans.get("rewards/step"), log.spans.get("rewards/iter")
    if frames and epochs and epochs.last > epochs.first and frames.last > frames.first:
        return (frames.last - frames.first) / (epochs.last - epochs.first)
    curves = {tags.spelling(tag): curve.value for tag, curve in log.curves().items()}
    for names in _TIMINGS:
        with suppress(KeyError, ValueError), np.errstate(all="ignore"):
            rate, collection, learning = (curves[name] for name in names)
            return float(np.median(rate * (collection + learning)))
    return None


def unlike_batches(sizes: Mapping[str, Sequence[int | None]]) -> str:
    """The start of a sentence if runs differ in their env steps per iteration, given those of each run's logs."""
    known = {tuple(size for size in dict.fromkeys(own) if size): name for name, own in reversed([*sizes.items()])}
    listed = [f"{name}: {' then '.join(f'{size:,}' for size in own)}" for own, name in sorted(known.items()) if own]
    return f"These runs differ in their env steps per iteration ({'; '.join(listed)})" if len(listed) > 1 else ""


def choose_axis(rulers: Mapping[str, Ruler], asked: str | None) -> tuple[str | None, list[str], list[str]]:
    """The unit of the x axis, or None to leave each run in its own, with the notes and the warnings that go with it.

    Raises:
        InputError: Some run cannot be drawn against what was asked for.
    """
    unit, notes, warnings = _common_axis(rulers, asked)
    for name, ruler in rulers.items():
        notes += [
            f"The config of {name} gives {batch.contradicted:,} env steps per iteration, but its training took "
            f"{batch.env_steps:,}, which is used. A later run may have rewritten the config."
            for batch in dict.fromkeys(ruler.batches)
            if batch.contradicted
        ]
    return unit, notes, warnings


def _common_axis(rulers: Mapping[str, Ruler], asked: str | None) -> tuple[str | None, list[str], list[str]]:
    unlike = unlike_batches({name: [one.env_steps for one in ruler.batches] for name, ruler in rulers.items()})
    is_unlike, by_iteration = bool(unlike), f"{unlike}, {BY_ITERATION}"
    unit = AXES[asked or "env_steps"]
    lacking = [name for name, ruler in rulers.items() if not ruler.can_count(unit)]
    if asked and lacking:
        reason = "its log has no wall times" if asked == "time" else "its configs do not give the size of an iteration"
        fix = "Choose another --x" + ("." if asked == "time" else ", or copy its params/env.yaml and agent.yaml too.")
        raise InputError(f"{lacking[0]} cannot be drawn against {asked.replace('_', ' ')}: {reason}.", fix)
    if asked:
        return unit, [], [f"{by_iteration} Use --x env_steps."] * (is_unlike and asked == "iterations")
    if lacking:
        return None, [], [f"{by_iteration} The configs of {lacking[0]} do not give its own."] * is_unlike
    if is_unlike:
        return unit, [f"{unlike}, so the x axis counts env steps. --x iterations changes that."], []
    for ruler in rulers.values():  # Its iterations would otherwise be counted by the config.
        if ruler.own_unit == tags.ENV_STEP and any(batch.contradicted for batch in ruler.batches):
            return unit, [], []
    own_units = {axis_unit(ruler.family, ruler.configs)[0] for ruler in rulers.values()}
    return (unit if len(own_units) > 1 else None), [], []
