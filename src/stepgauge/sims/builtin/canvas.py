"""Drawing a MuJoCo model into arrays, with no window."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from stepgauge.sims.viewing import has_display, no_renderer, offscreen_backend

_MAX_GEOMS = 1000


class Canvas:
    """An offscreen buffer. `mujoco.Renderer` fixes its back end at import, and cannot reload a height field."""

    def __init__(self, model: Any, width: int, height: int) -> None:
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        try:
            self._gl = _context_type()(width, height)
            self._gl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # A missing driver shows as anything from an AttributeError to a GLError.
            raise no_renderer(error) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._model = model
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._scene, self._options = mujoco.MjvScene(model, model.ngeom + _MAX_GEOMS), mujoco.MjvOption()
        self._colour = np.empty((height, width, 3), dtype=np.uint8)
        self._depth = np.empty((height, width), dtype=np.float32)

    def reload_terrain(self) -> None:
        """Take up changes to the model's height fields and to the textures of the same names."""
        self._gl.make_current()
        for field, texture in terrain(self._model):
            mujoco.mjr_uploadHField(self._model, self._context, field)
            mujoco.mjr_uploadTexture(self._model, self._context, texture)

    def draw(self, data: Any, camera: Any, with_depth: bool = False) -> NDArray[np.uint8]:
        """The (height, width, 3) image, top row first. The next call overwrites it."""
        self._gl.make_current()
        mujoco.mjv_updateScene(self._model, data, self._options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        mujoco.mjr_readPixels(self._colour, self._depth if with_depth else None, self._viewport, self._context)
        return self._colour[::-1]

    def depth(self) -> NDArray[np.float32]:
        """Metres along the camera's axis, for the last image that was drawn `with_depth`."""
        near, far = self._scene.camera[0].frustum_near, self._scene.camera[0].frustum_far
        metres: NDArray[np.float32] = near / (1 - self._depth[::-1] * (1 - near / far))
        return metres

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()


def terrain(model: Any) -> list[tuple[int, int]]:
    """The ids of each height field and of the texture with its name. A field with no such texture never changes."""
    textures = {model.texture(texture).name: texture for texture in range(model.ntex)}
    names = [model.hfield(field).name for field in range(model.nhfield)]
    return [(field, textures[name]) for field, name in enumerate(names) if name in textures]


def _context_type() -> Any:
    backend = offscreen_backend()
    if backend in ("egl", "osmesa"):
        return importlib.import_module(f"mujoco.{backend}").GLContext
    if not hasattr(mujoco, "GLContext"):
        raise LookupError(f"MUJOCO_GL is {backend}")
    if sys.platform == "linux" and not has_display():
        raise LookupError(f"{backend} needs a display" if backend else "neither EGL nor OSMesa is installed")
    return mujoco.GLContext
