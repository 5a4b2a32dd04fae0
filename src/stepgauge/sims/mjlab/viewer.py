"""Watching an mjlab env through mjlab's own offscreen renderer and native viewer."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import mujoco

from stepgauge.protocols import Array, Env
from stepgauge.sims.viewing import View, Viewer, mujoco_window, no_renderer


def open_viewer(task: Any, view: View) -> Viewer:
    settings = task.raw.viewer
    settings.env_idx, settings.width, settings.height = view.env_index, view.width, view.height
    settings.max_extra_envs = 0  # Neighbouring robots would walk through the picture.
    try:  # The env makes a renderer as it is built, where a failure would look like the task's.
        context = mujoco.GLContext(1, 1)
        context.make_current()
        context.free()
    except Exception as error:
        raise no_renderer(error) from error
    return MjlabViewer(view.live)


class MjlabViewer:
    """The window only looks on. Its pushes, pauses and resets would change the episode that is being judged."""

    def __init__(self, live: bool) -> None:
        self._live = live
        self._closers = ExitStack()

    def attach(self, env: Env) -> None:
        self._env = env.raw
        if self._live:
            from mjlab.viewer import NativeMujocoViewer

            self._window = NativeMujocoViewer(self._env, policy=None, enable_perturbations=False)
            self._closers.enter_context(mujoco_window(self._window.setup, self._window.close))

    def frame(self) -> Array:
        return self._env.render()

    def show(self) -> bool:
        self._window.sync_env_to_viewer()
        return bool(self._window.is_running())

    def close(self) -> None:
        self._closers.close()
