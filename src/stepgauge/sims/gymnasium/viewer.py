"""Watching one Gymnasium env, through the frames that it renders itself."""

from __future__ import annotations

import importlib
from functools import partial
from typing import cast

from gymnasium.error import DependencyNotInstalled

from stepgauge.base.errors import InputError
from stepgauge.protocols import Array, Env, Task
from stepgauge.sims.gymnasium.env import GymnasiumEnv
from stepgauge.sims.viewing import View, Viewer, no_window


def open_viewer(task: Task, view: View) -> Viewer:
    return GymnasiumViewer(task.name, view)


class GymnasiumViewer:
    """Frames have the size that the env gives them. The window is pygame's, as in Gymnasium's own wrapper."""

    def __init__(self, name: str, view: View) -> None:
        self._name, self._view = name, view

    def attach(self, env: Env) -> None:
        self._render = partial(cast(GymnasiumEnv, env).render, self._view.env_index)
        if self._view.live:
            try:
                self._pygame = importlib.import_module("pygame")
            except ModuleNotFoundError as error:
                raise no_window("it needs pygame (pip install pygame-ce)") from error

    def frame(self) -> Array:
        try:
            frame = self._render()
        except DependencyNotInstalled as error:
            raise InputError(f"{self._name} cannot be drawn: {error}") from error
        except NotImplementedError:
            frame = None
        if frame is None:
            raise InputError(f"{self._name} renders no frames.", 'Give it a render() for render_mode="rgb_array".')
        return frame

    def show(self) -> bool:
        pygame = self._pygame
        picture = pygame.surfarray.make_surface(self.frame().swapaxes(0, 1))
        if pygame.display.get_surface() is None:
            try:
                pygame.display.set_mode(picture.get_size())
            except pygame.error as error:
                raise no_window(error) from error
            pygame.display.set_caption(self._name)
        pygame.display.get_surface().blit(picture, (0, 0))
        pygame.display.flip()
        return all(event.type != pygame.QUIT for event in pygame.event.get())

    def close(self) -> None:
        if self._view.live:
            self._pygame.display.quit()
