"""Playing a checkpoint while one env is watched. It runs on an `Evaluator`, so what is seen is what `eval` scores."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from torch import Tensor

from stepgauge.agents.loading import open_policy
from stepgauge.base.errors import InputError
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.evaluator import Evaluator
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.evaluation.play.record import Ending
from stepgauge.evaluation.play.replay import row_of
from stepgauge.evaluation.play.video import recording
from stepgauge.protocols import JobContext, Simulator, Step, Task
from stepgauge.results.episodes import Episodes
from stepgauge.sims.registry import extension
from stepgauge.sims.seeding import MAX_SEED
from stepgauge.sims.viewing import View, Viewer, offscreen_backend

_FPS_WITHOUT_A_TIME_STEP = 30.0


class _Enough(Exception):
    """The window was closed, or the steps asked for have been shown."""


class Player:
    """An evaluator with one checkpoint on it, and a viewer on one of its envs.

    A replay gives the `weights_hash` that the checkpoint must have.
    """

    def __init__(
        self,
        context: JobContext,
        config: EvalConfig,
        checkpoint: Path,
        named: bool,
        view: View,
        weights_hash: str | None = None,
    ) -> None:
        self._context, self._view = context, view
        self._wanted = checkpoint, named, weights_hash, config.activation
        self.shown = 0
        if backend := offscreen_backend():  # MuJoCo reads it once, as it is imported.
            os.environ["MUJOCO_GL"] = backend
        self.evaluator = Evaluator(context, config, [checkpoint], [str(checkpoint)] * named, watch=self._open_viewer)
        self.checkpoint = self.evaluator.load(checkpoint, named)
        self._viewer.attach(self.evaluator.env)
        context.close_later(self._viewer.close)

    def play(self, video: Path | None, steps: int | None, speed: float) -> list[Ending]:
        """Show episode after episode, each from the next seed. Without `steps`, a video holds just one."""
        endings = []
        with self._screen(video, steps, speed, frames=steps or 0) as show, suppress(_Enough):
            for number in count():
                seed = (self.evaluator.contract.episode_seed + number) % (MAX_SEED + 1)
                episodes = self._watch(seed, 0, show)
                endings.append(Ending.of(episodes, row_of(episodes, self._view.env_index, 0)))
                if self.shown == steps or (video and not steps):
                    break
        return endings

    def replay(self, episode: int, video: Path | None, steps: int | None, speed: float) -> Ending:
        """Show the watched env's nth episode. It is played to its end even if the showing stops first."""
        with self._screen(video, steps, speed) as show:

            def show_while_wanted() -> None:
                with suppress(_Enough):
                    show()

            episodes = self._watch(self.evaluator.contract.episode_seed, episode, show_while_wanted)
        return Ending.of(episodes, row_of(episodes, self._view.env_index, episode))

    def _open_viewer(self, simulator: Simulator, task: Task) -> None:
        """The last moment before the env is built, and the first at which a lab's own classes have been imported."""
        path, named, weights_hash, activation = self._wanted
        if weights_hash not in (None, open_policy(path, activation=activation, torchscript=named).weights_hash):
            raise InputError(
                f"{path} does not hold the weights that were evaluated.", "Name their file with --checkpoint."
            )
        open_viewer = extension(simulator, "viewer")
        if open_viewer is None:
            raise InputError(
                f"The simulator {simulator.name} has no viewer.", 'Its plug-in needs a "viewer" extension.'
            )
        self._viewer: Viewer = open_viewer(task, self._view)

    def _watch(self, seed: int, episode: int, show: Callable[[], None]) -> Episodes:
        """One rollout, which shows every state that the watched episode's policy acts on."""
        index, ended = self._view.env_index, 0

        def before_action() -> None:
            if ended == episode:
                show()

        def after_step(taken: int, step: Step) -> None:
            nonlocal ended
            ended += bool(step.terminated[index]) or bool(step.truncated[index])
            self._context.progress("Playing", taken, self.evaluator.contract.benchmark_steps)

        return self.evaluator.play([self.checkpoint.policy], seed, on_step=after_step, hooks=[_Drawn(before_action)])

    @contextmanager
    def _screen(
        self, video: Path | None, steps: int | None, speed: float, frames: int = 0
    ) -> Iterator[Callable[[], None]]:
        """Gives the function that shows the present state, or raises `_Enough`."""
        step_dt = self.evaluator.env.step_dt
        fps = speed * (1 / step_dt if step_dt else _FPS_WITHOUT_A_TIME_STEP)
        is_open, due = True, time.monotonic()

        def to_window() -> bool:
            nonlocal due
            time.sleep(max(due - time.monotonic(), 0))
            due = time.monotonic() + 1 / fps
            return self._viewer.show()

        def show(put: Callable[[], bool | None]) -> None:
            nonlocal is_open
            is_open = is_open and self.shown != steps and put() is not False
            if not is_open:
                raise _Enough
            self.shown += 1

        if video is None:
            yield lambda: show(to_window)
        else:
            with recording(video, fps, frames) as add:
                yield lambda: show(lambda: add(self._viewer.frame()))


class _Drawn(Perturbation):
    """Changes nothing, and calls a function before each step. After the step is too late: a finished env has reset."""

    def __init__(self, draw: Callable[[], None]) -> None:
        self._draw = draw

    def act(self, actions: Tensor) -> Tensor:
        self._draw()
        return actions
