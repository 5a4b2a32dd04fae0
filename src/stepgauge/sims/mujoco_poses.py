"""The names of a MuJoCo model's `qpos`, for the `Poses` of every simulator that runs on one."""

from __future__ import annotations

from typing import Any

import mujoco

from stepgauge.sims.poses import FREE_BODY


def qpos_names(model: Any) -> list[str]:
    """A free joint goes by its body's name, and any other by its own."""
    names = []
    for joint in range(model.njnt):
        name = model.joint(joint).name or f"joint {joint}"
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            names += [f"{body_name(model, model.jnt_bodyid[joint])}/{part}" for part in FREE_BODY]
        elif model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_BALL:
            names += [f"{name}/{part}" for part in FREE_BODY[3:]]
        else:
            names.append(name)
    return names


def body_name(model: Any, body: int) -> str:
    return str(model.body(int(body)).name or f"body {body}")
