"""Playing a batch of episodes.

Every env plays the same number of episodes. Pooling whatever ends within a step budget would favour short episodes,
and can reverse a ranking. The episode table stays on the simulator's device until the rollout is over, so a step
waits for the device only once, to learn whether any episode has ended and whether all have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.evaluation.metrics.base import StepMetric, Totals
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.protocols import Env, Observations, Policy, Step
from stepgauge.results.episodes import METRIC, TERM, Episodes, Terms
from stepgauge.sims.abilities import EchoesActions, EndsOnRequest, ReportsSuccess, ResetsLate, ShowsLastStep, SkipsEnvs

TIME_OUT = "time_out"
"""The term with which a fixed horizon ends an episode, on a task that has no time limit of its own."""

OnStep = Callable[[int, Step], object]


@dataclass(frozen=True)
class Horizon:
    """How long a rollout is.

    Attributes:
        steps: The step budget.
        episodes_per_env: The rollout ends early once every env has played this many.
        fixed: Whether an episode that is still going at the end of the budget ends there as a time-out.
    """

    steps: int
    episodes_per_env: int = 1
    fixed: bool = False


def task_terms(env: Env, fixed_horizon: bool = False) -> Terms:
    """An env's terms, with its own idea of success."""
    success = tuple(env.success_terms)
    added = (TIME_OUT,) if fixed_horizon and not env.time_out_terms else ()
    signals = tuple(env.signal_terms) if isinstance(env, ReportsSuccess) else ()
    return Terms((*env.terms, *added), success, (*success, *env.time_out_terms, *added), signals)


class Rollouts:
    """Plays rollouts in one env, which it is the only one to step."""

    def __init__(self, env: Env, terms: Terms, horizon: Horizon, metrics: Sequence[StepMetric] = ()) -> None:
        self._env, self._terms, self._horizon, self._metrics = env, terms, horizon, metrics
        self._measure: Callable[[], object] = lambda: None
        self._sees_last_step = isinstance(env, ShowsLastStep)
        self._resets_late = isinstance(env, ResetsLate) and env.resets_late
        self._echoes = env if isinstance(env, EchoesActions) and not env.action_space.discrete else None
        self._skips_envs = env if isinstance(env, SkipsEnvs) else None
        if metrics and isinstance(env, ShowsLastStep):
            env.before_reset(lambda: self._measure())

    def play(
        self,
        policy: Policy,
        observations: Observations,
        clip_actions: float | Tensor | None = None,
        perturbations: Sequence[Perturbation] = (),
        on_step: OnStep = lambda taken, step: None,
    ) -> tuple[Episodes, int]:
        """Play until every env has finished its episodes, or the steps run out.

        Args:
            policy: Acts in every env.
            observations: What the reset that has just been done gave.
            clip_actions: A bound on the actions' size: a number, or an (N, 1) tensor.
            perturbations: Applied in this order.
            on_step: Called after each step with the number of steps so far.

        Returns:
            `episodes_per_env` rows for each env, in env order, and the number of steps taken.
        """
        env, horizon = self._env, self._horizon
        table = _EpisodeTable(env, horizon.episodes_per_env)
        totals = Totals(self._metrics, env.num_envs, env.device) if self._metrics else None
        policy.reset()
        taken, is_over = 0, False
        idle: Tensor | None = None  # The envs that spend this step on a late reset.
        with ExitStack() as undo:
            undo.callback(setattr, self, "_measure", lambda: None)
            for perturbation in perturbations:
                undo.callback(perturbation.stop)
                perturbation.start()
            while taken < horizon.steps and not is_over:
                taken += 1
                chosen, applied, sound = _act(policy, observations, clip_actions, perturbations)
                if horizon.fixed and taken == horizon.steps and isinstance(env, EndsOnRequest):
                    env.time_out_next_step()
                step, done = self._step(chosen, applied, totals, idle)
                for perturbation in perturbations:
                    perturbation.stepped(step, done)
                any_done, is_over = table.add_step(sound, step.reward, done, idle)
                if any_done:
                    table.end_episodes(done, totals)
                    if self._skips_envs:
                        self._skips_envs.stop_simulating(table.is_through())
                ended = done if any_done else None
                restarted, idle = (idle, ended) if self._resets_late else (ended, None)
                if restarted is not None:
                    policy.reset(restarted)
                    for perturbation in perturbations:
                        perturbation.reset(restarted)
                observations = step.observations
                on_step(taken, step)
        cut_off_as = next(iter(env.time_out_terms), TIME_OUT) if horizon.fixed else None
        return table.episodes(self._terms, totals, cut_off_as), taken

    def _step(self, chosen: Tensor, applied: Tensor, totals: Totals | None, idle: Tensor | None) -> tuple[Step, Tensor]:
        env = self._env
        if totals:
            self._measure = lambda: totals.add(chosen)
        if self._echoes and applied is not chosen:
            self._echoes.echo_next_step(env.native(chosen))
        step = env.step(env.native(applied.argmax(dim=-1) if env.action_space.discrete else applied))
        done = torch.as_tensor(step.terminated, device=env.device) | torch.as_tensor(step.truncated, device=env.device)
        if totals and self._resets_late:
            totals.add(chosen, skipped=idle)
        elif totals and not self._sees_last_step:  # A finished env already shows the start of its next episode.
            totals.add(chosen, skipped=done)
        return step, done


def as_tensors(observations: Mapping[str, Any]) -> dict[str, Any]:
    """Observation groups as tensors that share the simulator's memory."""
    return {
        name: as_tensors(group) if isinstance(group, Mapping) else torch.as_tensor(group)
        for name, group in observations.items()
    }


def _act(
    policy: Policy, observations: Observations, clip: float | Tensor | None, perturbations: Sequence[Perturbation]
) -> tuple[Tensor, Tensor, Tensor]:
    """The actions that the policy chose, those that the env is to get, and which envs are free of NaN."""
    shown = inputs = as_tensors(observations)
    for perturbation in perturbations:
        shown = perturbation.observe(shown)
    chosen = policy(shown)
    sound = chosen.isfinite().all(dim=1)
    for group in _leaves(inputs):  # A depth image may hold infinities by right.
        faulty = ~group.isfinite() if group.ndim <= 2 else group.isnan()
        sound &= ~faulty.reshape(len(group), -1).any(dim=1)
    # One NaN could poison a simulator's shared solver, and with it the other envs' episodes.
    chosen = torch.where(sound[:, None], chosen, 0.0)
    applied = chosen = chosen if clip is None else chosen.clamp(-clip, clip)  # type: ignore[arg-type]
    for perturbation in perturbations:
        applied = perturbation.act(applied)
    return chosen, applied, sound


def _leaves(groups: Mapping[str, Any]) -> Iterator[Tensor]:
    for group in groups.values():
        yield from _leaves(group) if isinstance(group, Mapping) else [group]


class _EpisodeTable:
    """Each env's running episode, and a slot for each one that it is to play.

    A further slot takes whatever is written for an env that has not just finished, or that is past its last episode,
    so that no write depends on how many envs have.
    """

    def __init__(self, env: Env, episodes_per_env: int) -> None:
        self._env, self._slots = env, episodes_per_env
        self._episode = torch.zeros(env.num_envs, dtype=torch.long, device=env.device)
        self._return = torch.zeros(env.num_envs, dtype=torch.float64, device=env.device)
        self._length = torch.zeros_like(self._return)
        self._nan = torch.zeros_like(self._episode, dtype=torch.bool)
        self._blocks: dict[tuple[str, ...], Tensor] = {}

    def add_step(self, sound: Tensor, reward: Any, done: Tensor, idle: Tensor | None) -> list[bool]:
        """Whether any episode ended with this step, and whether nothing is left to play."""
        reward = torch.as_tensor(reward, device=self._env.device)
        faulty = ~(sound & reward.isfinite())
        self._nan |= faulty if idle is None else faulty & ~idle
        uncounted = self._nan if idle is None else self._nan | idle
        self._return += torch.where(uncounted, 0.0, reward)
        self._length += ~uncounted
        is_through = self._episode + (done | self._nan) >= self._slots
        flags: list[bool] = torch.stack([done.any(), is_through.all()]).tolist()
        return flags

    def end_episodes(self, done: Tensor, totals: Totals | None) -> None:
        # Read only for envs that ended just now: elsewhere a flag may be left over from an earlier episode.
        columns = {TERM + name: fired for name, fired in self._env.fired_terms().items()}
        columns |= {METRIC + name: values for name, values in self._env.episode_metrics().items()}
        self._write(done, {"finished": done, **columns}, totals)
        if totals:
            totals.reset(done)
        self._episode += done
        for running in (self._return, self._length, self._nan):
            running.masked_fill_(done, 0)

    def is_through(self) -> Tensor:
        """(N,): whether each env has played all its episodes."""
        return self._episode >= self._slots

    def episodes(self, terms: Terms, totals: Totals | None, cut_off_as: str | None) -> Episodes:
        """The table, with the episodes that are still going either unfinished or ended by the term `cut_off_as`."""
        started = (self._length > 0) | self._nan
        self._write(started, {"finished": started, TERM + cut_off_as: started} if cut_off_as else {}, totals)
        reduced = dict(_columns(totals.names, self._blocks.pop(totals.names))) if totals else {}
        stored: dict[str, NDArray[np.float64]] = {}
        for name, cells in (column for names, block in self._blocks.items() for column in _columns(names, block)):
            stored[name] = np.where(np.isnan(cells), stored.get(name, cells), cells)
        blank = np.zeros(self._env.num_envs * self._slots)
        clean = stored["nan"] != 1  # After a NaN the policy is no longer the one acting.
        flags = ["finished", *(TERM + name for name in terms.names)]
        measured = {name: cells for name, cells in stored.items() if name.startswith(METRIC)}
        measured = (totals.columns(reduced) if totals else {}) | measured
        env, episode = np.divmod(np.arange(len(blank)), self._slots)
        return Episodes(
            {
                "env": env,
                "episode": episode,
                **{name: np.nan_to_num(stored[name]) for name in ("return", "length", "nan")},
                **{name: (stored.get(name, blank) == 1) & clean for name in flags},
                **{
                    name: np.where(clean | (not name.startswith(METRIC)), one, np.nan) for name, one in measured.items()
                },
            },
            terms,
        )

    def _write(self, where: Tensor, columns: Mapping[str, Any], totals: Totals | None) -> None:
        columns = {"return": self._return, "length": self._length, "nan": self._nan, **columns}
        rows = torch.stack([torch.as_tensor(values, device=where.device).reshape(-1) for values in columns.values()])
        slot = torch.where(where, self._episode.clamp(max=self._slots), self._slots)
        for names, values in ((tuple(columns), rows), *([(totals.names, totals.reduced())] if totals else ())):
            if names not in self._blocks:
                self._blocks[names] = values.new_full((*values.shape, self._slots + 1), torch.nan)
            self._blocks[names].scatter_(2, slot.expand_as(values)[..., None], values[..., None])


def _columns(names: Sequence[str], block: Tensor) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """A block of the table on the host, without its spare slot."""
    return zip(names, block[..., :-1].flatten(1).cpu().numpy(), strict=True)
