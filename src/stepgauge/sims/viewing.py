"""The seam for watching an env. A simulator's "viewer" extension is `open_viewer(task, view) -> Viewer`.

It is called before the task's env is made, as some simulators have to be told in their config.
"""

from __future__ import annotations

import ctypes.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from stepgauge.base.errors import InputError
from stepgauge.protocols import Array, Env


@dataclass(frozen=True)
class View:
    """What the user wants to see.

    Attributes:
        env_index: The env to look at.
        live: A window, rather than frames for a video.
        width, height: Of those frames, in pixels. A simulator that cannot choose may ignore them.
    """

    env_index: int = 0
    live: bool = False
    width: int = 640
    height: int = 480


class Viewer(Protocol):
    """Draws an env as it is now, and never changes what will happen in it."""

    def attach(self, env: Env) -> None:
        """Take the env once it exists, and open the window of a live view."""

    def frame(self) -> Array:
        """A (height, width, 3) NumPy array of bytes. Not called in a live view."""

    def show(self) -> bool:
        """Refresh the window, and say whether it is still open. Called only in a live view."""

    def close(self) -> None:
        """Release the window or the renderer."""


def has_display() -> bool:
    """Whether a window could open. MuJoCo's and Isaac Lab's viewers reach Wayland through its X server."""
    if sys.platform == "linux":
        return bool(os.environ.get("DISPLAY"))
    return "SSH_CONNECTION" not in os.environ


def offscreen_backend() -> str | None:
    """The `MUJOCO_GL` with which to draw frames: the user's, or one whose library is here. None is MuJoCo's default."""
    if chosen := os.environ.get("MUJOCO_GL", "").strip().lower():
        return chosen
    if sys.platform == "linux":
        return next((name.lower() for name in ("EGL", "OSMesa") if ctypes.util.find_library(name)), None)
    return None


def no_renderer(reason: object) -> InputError:
    """The error for a machine that cannot draw."""
    return InputError(
        f"There is no working OpenGL renderer: {str(reason).rstrip('.')}.",
        "On Debian or Ubuntu, run `apt install libegl1 libegl-mesa0 libgl1-mesa-dri`; "
        "or install libosmesa6 and set MUJOCO_GL=osmesa.",
    )


def no_window(reason: object) -> InputError:
    """The error for a live view that cannot open."""
    return InputError(f"Cannot open a window: {str(reason).rstrip('.')}.", "Film it instead, with --video FILE.")


@contextmanager
def mujoco_window(launch: Callable[[], object], close: Callable[[], object]) -> Iterator[None]:
    """Keep a passive MuJoCo viewer open, and out of the two ways in which it can kill its process.

    It exits without a word if the display does not answer, and crashes if Python ends while its thread still draws.
    """
    import glfw

    if sys.platform == "linux" and not glfw.init():
        raise no_window(f"the display {os.environ.get('DISPLAY')} does not answer")
    others = set(threading.enumerate())
    try:
        launch()
    except RuntimeError as error:  # On macOS it runs only under mjpython.
        raise no_window(error) from error
    its_threads = set(threading.enumerate()) - others
    try:
        yield
    finally:
        close()
        for thread in its_threads:
            thread.join()
