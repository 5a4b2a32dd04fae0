"""Showing one env's ground and load, which MuJoCo's state does not hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepgauge.sims.builtin.arrays import Floats

_UNDUG, _DUG = np.array([196, 168, 122]), np.array([112, 78, 50])


def dress(model: Any, data: Any, bearing: float, heights: Floats, fill: float) -> None:
    """Turn the site to its bearing, shape and colour its ground, and heap the bucket."""
    data.mocap_quat[model.body("site").mocapid[0]] = [np.cos(bearing / 2), 0, 0, np.sin(bearing / 2)]

    # Two vertices across each column keep the trench's walls steep. The rim stays level with the land around it.
    surface = np.pad(np.repeat(heights.T, 2, axis=0)[1:-1, 1:-1], 1)
    field = model.hfield("ground")
    field.data[:] = np.clip((surface - model.geom("ground").pos[2]) / field.size[2], 0, 1)
    disturbed = np.minimum(np.abs(surface[::-1, :, None]) / 0.04, 1)
    model.texture("ground").data[:] = _UNDUG + (_DUG - _UNDUG) * disturbed

    load = model.geom("load")
    load.rgba[3] = fill > 0.02
    load.size[1:] = 0.56, 0.12 + 0.36 * fill
