"""Watching one env of a built-in task, or of plain MuJoCo."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import mujoco

from stepgauge.protocols import Array, Env, Task
from stepgauge.sims.builtin.canvas import Canvas, terrain
from stepgauge.sims.viewing import View, Viewer, mujoco_window


def open_viewer(task: Task, view: View) -> Viewer:
    return BuiltinViewer(view)


class BuiltinViewer:
    """Poses its own copy of the model like the env, so that nothing done in the window reaches the simulation."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._closers = ExitStack()

    def attach(self, env: Env) -> None:
        self._env = env.raw
        self._model = self._env.drawn_model()
        self._data = mujoco.MjData(self._model)
        self._pose()
        if self._view.live:
            self._closers.enter_context(mujoco_window(self._launch, lambda: self._window.close()))
            self._camera = self._window.cam
        else:
            self._canvas = Canvas(self._model, self._view.width, self._view.height)
            self._closers.callback(self._canvas.close)
            self._camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(self._model, self._camera)
        if self._env.followed_body:
            self._camera.type = mujoco.mjtCamera.mjCAMERA_TRACKING
            self._camera.trackbodyid = self._model.body(self._env.followed_body).id

    def frame(self) -> Array:
        self._pose()
        self._canvas.reload_terrain()
        return self._canvas.draw(self._data, self._camera).copy()

    def show(self) -> bool:
        with self._window.lock():
            self._pose()
        self._window.sync()
        for field, texture in terrain(self._model):
            if self._window.is_running():  # An upload waits for the window's thread.
                self._window.update_hfield(field)
                self._window.update_texture(texture)
        return bool(self._window.is_running())

    def close(self) -> None:
        self._closers.close()

    def _pose(self) -> None:
        self._data.qpos[:] = self._env.qpos[self._view.env_index]
        self._env.dress(self._model, self._data, self._view.env_index)
        mujoco.mj_fwdPosition(self._model, self._data)

    def _launch(self) -> None:
        from mujoco.viewer import launch_passive

        self._window: Any = launch_passive(self._model, self._data, show_left_ui=False, show_right_ui=False)
