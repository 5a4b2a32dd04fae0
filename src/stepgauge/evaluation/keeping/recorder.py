"""Recording every env's latest steps on its device, so that those of an episode that fails can be kept."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.evaluation.keeping.channels import Channels
from stepgauge.evaluation.keeping.selection import Moment, Selection, Window
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.evaluation.rollout import TIME_OUT, Horizon
from stepgauge.protocols import Env, Step
from stepgauge.results.contract import derived_seed
from stepgauge.results.episodes import TERM, Episodes, Terms
from stepgauge.results.kept import EVENTS, KeptEpisode, KeptEpisodes
from stepgauge.results.scores import failed_as
from stepgauge.sims.abilities import ResetsLate, ShowsLastStep

MOST_ENVS = 4096
WINDOW_NUMBERS = 8192
"""The frames of one env hold no more, so those of all take 128 MiB at most."""
MOST_FRAMES = 250
LEAST_SECONDS = 3.0
"""Frames are taken less often than every step only if they would otherwise cover less than this."""
_SMALLEST_JUMP = 0.05
"""In m/s. A velocity or a command that changes by more between two steps was pushed, or drawn anew."""


class Recorder(Perturbation):
    """A hook that changes nothing, and keeps episodes. It must come after the perturbations, to see their pushes.

    It never waits for the device. What the host needs is sent off in `stepped`, and has arrived once the rollout has
    waited. Call `prepare` before each rollout that it is a hook of, and `kept` after.
    """

    def __init__(self, env: Env, terms: Terms, horizon: Horizon) -> None:
        self._env, self._terms, self._horizon = env, terms, horizon
        self._every = math.ceil(env.num_envs / MOST_ENVS)
        self._envs = np.arange(env.num_envs)[:: self._every]
        self._resets_late = isinstance(env, ResetsLate) and env.resets_late
        self._is_on = False
        if isinstance(env, ShowsLastStep):
            env.before_reset(lambda: self._record() if self._is_on else None)

    def prepare(self, channels: Channels, seed: int, levels: Mapping[str, NDArray[np.float64]]) -> None:
        """Make room for one rollout, in which the envs have these levels of perturbations."""
        env, count = self._env, len(self._envs)
        self._channels, self._selection = channels, Selection(derived_seed("kept", seed))
        longest = min(self._horizon.steps, env.max_episode_length or self._horizon.steps)
        frames = max(2, min(longest, MOST_FRAMES, WINDOW_NUMBERS // max(1, channels.width)))
        self._stride = math.ceil(min(longest, round(LEAST_SECONDS / (env.step_dt or math.inf))) / frames) or 1
        self._ring = torch.empty(frames, count, channels.width, device=env.device)
        self._written_at = np.zeros(frames, dtype=np.int64)
        dealt = np.column_stack([np.zeros(env.num_envs), *levels.values()])[self._envs]
        self._groups = np.unique(np.nan_to_num(dealt, nan=-np.inf), axis=0, return_inverse=True)[1].ravel()
        self._now = 0
        self._episode, self._started_at = np.zeros((2, count), dtype=np.int64)
        self._returns, self._events_at = np.zeros(count), np.full((count, len(EVENTS)), np.nan)
        self._news: Tensor | None = None
        self._before: dict[str, Tensor] = {}
        self._events = dict.fromkeys(EVENTS, torch.zeros(env.num_envs, device=env.device))

    def start(self) -> None:
        self._is_on = True

    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        self._read_news()
        if self._now and (inputs := self._channels.inputs(observations)):  # They are of the last step's state.
            self._frame()[:, self._channels.measured :] = torch.cat(inputs, dim=1)[:: self._every]
        return observations

    def act(self, actions: Tensor) -> Tensor:
        """Whoever pushes a robot writes its velocity between two steps, so no push needs to announce itself."""
        if self._channels.motion and "push" in self._before:
            self._events["push"] = (self._channels.motion() - self._before["push"]).abs().amax(dim=1)
        if self._channels.command:  # Its yaw rate may follow the heading, and so the fall itself.
            command = self._channels.command()[:, :2].clone()
            before, self._before["command_change"] = self._before.get("command_change", command), command
            self._events["command_change"] = (command - before).abs().amax(dim=1)
        self._now += 1
        return actions

    def stepped(self, step: Step, done: Tensor) -> None:
        if not isinstance(self._env, ShowsLastStep):
            self._record()
        fired = self._env.fired_terms()
        rows = [done, step.reward, *self._events.values(), *(fired[name] for name in self._env.terms)]
        news = torch.stack([torch.as_tensor(row, device=self._env.device).reshape(-1) for row in rows])
        self._news = news[:, :: self._every].to("cpu", non_blocking=True)

    def stop(self) -> None:
        self._is_on = False

    def kept(self, episodes: Episodes) -> KeptEpisodes:
        """What is kept of the rollout that gave this table."""
        self._read_news()
        if self._horizon.fixed:
            self._end_at_the_horizon()
        del self._ring
        kept = []
        for failure, is_sampled, success in self._selection.chosen(episodes.survived):
            row = failure.window.row
            if episodes["nan"][row] or not len(failure.window.steps):  # After a NaN the policy no longer acted.
                continue
            kept.append(replace(self._on_host(failure.window), event_lags=failure.event_lags, is_sampled=is_sampled))
            if success:
                beside = self._on_host(success)
                kept.append(replace(beside, poses=beside.poses[:, :0], beside=row))
        del self._selection
        return KeptEpisodes.of(self._channels.layout, kept)

    def _frame(self) -> Tensor:
        """Steps that share a frame overwrite each other, so the newest frame is always of the latest step."""
        slot = (self._now - 1) // self._stride % len(self._ring)
        self._written_at[slot] = self._now
        return self._ring[slot]

    def _record(self) -> None:
        frame, channels = self._frame(), self._channels
        if parts := channels.read():
            frame[:, : channels.measured] = torch.cat(parts, dim=1)[:: self._every]
        if channels.motion:
            self._before["push"] = channels.motion().clone()

    def _read_news(self) -> None:
        if self._news is None:
            return
        news, self._news = self._news.numpy(), None
        done, reward, jumps, fired = news[0] != 0, news[1], news[2 : 2 + len(EVENTS)].T, news[2 + len(EVENTS) :] != 0
        age = self._now - self._started_at
        self._returns += np.where(age > 0, reward, 0)
        self._events_at[(jumps > _SMALLEST_JUMP) & (age > 1)[:, None]] = self._now - 1  # A reset is no event.
        if done.any():
            self._select(done, dict(zip(self._env.terms, fired, strict=True)))
            self._episode += done
            self._started_at[done] = self._now + self._resets_late
            self._returns[done], self._events_at[done] = 0, np.nan

    def _end_at_the_horizon(self) -> None:
        """An env that cannot be told to end its episodes leaves that to the table, which ends them as time-outs."""
        if (going := self._episode == 0).any():
            self._select(going, {next(iter(self._env.time_out_terms), TIME_OUT): going})

    def _select(self, done: NDArray[np.bool_], fired: Mapping[str, NDArray[np.bool_]]) -> None:
        per_env = self._horizon.episodes_per_env
        if not len(ended := np.flatnonzero(done & (self._episode < per_env))):
            return
        flags = {TERM + name: values[ended] for name, values in fired.items()}
        table = Episodes({"env": ended, "finished": done[ended], "nan": ~done[ended], **flags}, self._terms)
        kinds = np.full(len(done), "", dtype=object)
        succeeded, timed_out = np.zeros((2, len(done)), dtype=bool)
        kinds[ended], succeeded[ended] = failed_as(table), table.survived
        timed_out[ended] = table.any_fired([*self._env.time_out_terms, TIME_OUT])
        rows, lags = self._envs * per_env + self._episode, (self._now - self._events_at).astype(np.float32)

        def window(index: int) -> Window:
            return self._window(index, int(rows[index]))

        is_first = self._episode == 0
        self._selection.add(
            Moment(rows, is_first, kinds, succeeded, timed_out, self._returns, self._groups, lags, window)
        )

    def _window(self, index: int, row: int) -> Window:
        order = np.argsort(self._written_at)
        steps = self._written_at[order] - self._started_at[index]
        frames = self._ring[:, index].roll(-int(order[-1]) - 1, dims=0)[len(steps) - int((steps > 0).sum()) :]
        return Window(row, steps[steps > 0], frames)

    def _on_host(self, window: Window) -> KeptEpisode:
        frames = window.frames.cpu().numpy()
        # A finished env's observations are of its next episode, and so is all else unless it shows its last step.
        is_seen = isinstance(self._env, ShowsLastStep) or self._resets_late
        frames[-1, self._channels.measured if is_seen else 0 :] = np.nan
        signals, poses = self._channels.split(frames, window.row // self._horizon.episodes_per_env)
        return KeptEpisode(window.row, window.steps, signals, poses, np.zeros((0, len(EVENTS)), np.float32))
