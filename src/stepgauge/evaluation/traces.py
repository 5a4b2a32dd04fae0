"""Recording a live env for `export`: the policy's own episode, and episodes in which the robot is shaken."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import Refusal
from stepgauge.deploy.pipeline import ALL_TARGETS, EPISODE_START, Columns, Floats
from stepgauge.evaluation.evaluator import Evaluator
from stepgauge.evaluation.rollout import as_tensors
from stepgauge.protocols import Step
from stepgauge.results.contract import derived_seed
from stepgauge.sims.handover import Handover, on_host

TARGETS_OF = "targets of "
"""Before an action term's name, the column of what the simulator says that the term asked of its joints."""

_GENTLE, _ROUGH = (64, 160, 0.3, 0.3), (10, 80, 0.3, 10.0)
"""An episode's steps, the rows wanted, and the range of the noise's spread. Long episodes show delays and clocks, and
large actions show bounds."""
_MOST_ENVS, _MOST_RESETS = 8, 12
_COMMAND_SIZES = (0.02, 1.5)
_DIVERGED_SPEED = 1e3

_Change = Callable[[Floats, NDArray[np.bool_], int], Floats]
"""From the policy's actions, the envs that are still in their episode and the step, to the actions to take."""


class TraceRecorder:
    """Each episode is from a seeded reset, and lacks the step that ends it and resets the env.

    Attributes:
        all_terminated: Whether the task ended every episode of the last recording, and none by its time limit.
    """

    def __init__(self, evaluator: Evaluator, handover: Handover, policy: LoadedPolicy) -> None:
        self._evaluator, self._env, self._handover, self._policy = evaluator, evaluator.env, handover, policy
        self._described = [term for term, joints in handover.actions() if joints]
        self._random = np.random.default_rng(derived_seed("export", evaluator.spec.seed, 0))
        self._resets = 0
        self.all_terminated = False

    def reference(self, steps: int) -> tuple[dict[str, Floats], int]:
        """The policy's own episode in the env where it lasts longest, and that env's index."""
        policy, clip = self._policy, self._policy.clip_actions

        def unchanged(actions: Floats, going: NDArray[np.bool_], step: int) -> Floats:
            if not np.isfinite(actions[going]).all():
                raise Refusal(f"{policy.origin.path} gives NaN actions at step {step}.", "Export another checkpoint.")
            return actions if clip is None else actions.clip(-clip, clip)

        longest = self._play(self._evaluator.spec.seed, steps, "Recording the reference trace", unchanged, 1)
        env, episode = longest.popitem()
        if not (length := len(episode["actions"])):
            raise Refusal("Every episode ended on its first step, so there is no trace to record.", "Check the task.")
        times: dict[str, Floats] = (
            {"time": self._env.step_dt * np.arange(length, dtype=float)[:, None]} if self._env.step_dt else {}
        )
        return times | episode, env

    def shaken(self) -> dict[str, Floats]:
        """New episodes, with noise on the actions and other commands in every step. Record the reference first."""
        episodes = []
        for steps, rows, *spreads in (_GENTLE, _ROUGH):
            for _ in range(_MOST_RESETS):
                self._resets += 1
                seed = derived_seed("export", self._evaluator.spec.seed, self._resets)
                played = self._play(
                    seed, steps, "Working out the undescribed terms", self._shaking(spreads), _MOST_ENVS
                )
                episodes += (kept := [_before_diverging(episode) for episode in played.values()])
                if (rows := rows - sum(len(episode["actions"]) for episode in kept)) <= 0:
                    break
        return joined(episodes)

    def _shaking(self, spreads: Sequence[float]) -> _Change:
        def shake(actions: Floats, going: NDArray[np.bool_], step: int) -> Floats:
            directions = self._random.standard_normal((len(actions), 3))
            sizes = self._between(_COMMAND_SIZES) * (self._random.random((len(actions), 1)) > 0.05)
            self._handover.vary_commands(sizes * directions / np.linalg.norm(directions, axis=1, keepdims=True))
            noise = self._between(spreads) * self._random.standard_normal(actions.shape)
            shaken: Floats = np.nan_to_num(actions, posinf=0, neginf=0) + noise
            return shaken

        return shake

    def _between(self, ends: Sequence[float]) -> Floats:
        """(N, 1), evenly on a log scale."""
        drawn: Floats = np.exp(self._random.uniform(np.log(ends[0]), np.log(ends[1]), (self._env.num_envs, 1)))
        return drawn

    def _play(self, seed: int, steps: int, label: str, change: _Change, count: int) -> dict[int, dict[str, Floats]]:
        """The `count` longest of the envs' first episodes, by env."""
        env, handover, policy = self._env, self._handover, self._policy
        self._step(np.zeros((env.num_envs, env.action_space.size), np.float32))  # Not every reset clears the action.
        observations, rows = env.reset(seed), list[dict[str, Floats]]()
        lengths, going = np.zeros(env.num_envs, dtype=int), np.ones(env.num_envs, dtype=bool)
        is_terminated = np.zeros(env.num_envs, dtype=bool)
        policy.reset()
        while going.any() and len(rows) < steps:
            self._evaluator.context.progress(label, len(rows), steps)
            inputs = as_tensors(observations)
            values = {**handover.state(), "observations": policy.origin.features(inputs, None)}
            row = {name: on_host(value).reshape(env.num_envs, -1) for name, value in values.items()}
            actions = change(on_host(policy(inputs)), going, len(rows)).astype(np.float32)
            step = self._step(actions)
            row |= {"actions": actions.astype(float)}
            row |= {TARGETS_OF + term.name: on_host(handover.targets(term)) for term in self._described}
            rows.append(row | {ALL_TARGETS[kind]: on_host(value) for kind, value in handover.all_targets().items()})
            is_terminated |= going & (on_host(step.terminated) != 0)
            going &= (on_host(step.terminated) + on_host(step.truncated)) == 0
            if "motion_frame" in row:  # At its motion's end, the robot is reset although its episode goes on.
                going &= on_host(handover.state()["motion_frame"]) == row["motion_frame"][:, 0] + 1
            lengths += going
            observations = step.observations
        self.all_terminated = bool(is_terminated.all())
        return {
            at: {name: np.array([row[name][at] for row in rows])[: lengths[at]] for name in rows[0]}
            for at in np.argsort(-lengths, kind="stable")[:count].tolist()
        }

    def _step(self, actions: NDArray[np.float32]) -> Step:
        env, given = self._env, torch.tensor(actions)
        return env.step(env.native(given.argmax(dim=-1) if env.action_space.discrete else given))


def joined(traces: Sequence[Columns]) -> dict[str, Floats]:
    """Traces one after another, with `episode_start` and without `time`."""
    starts = [trace.get(EPISODE_START, np.arange(len(trace["actions"]))[:, None] == 0) for trace in traces]
    names = [name for name in traces[0] if name not in ("time", EPISODE_START)]
    columns = {name: np.concatenate([trace[name] for trace in traces]) for name in names}
    return columns | {EPISODE_START: np.concatenate(starts, dtype=float)}


def _before_diverging(episode: Columns) -> dict[str, Floats]:
    is_sound = np.all([np.isfinite(values).all(axis=1) for values in episode.values()], axis=0)
    is_sound &= (np.abs(episode["joint_vel"]) < _DIVERGED_SPEED).all(axis=1)
    length = int(np.cumprod(is_sound).sum())
    return {name: values[:length] for name, values in episode.items()}
