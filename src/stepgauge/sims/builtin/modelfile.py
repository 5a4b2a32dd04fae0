"""One MJCF file gives two models: a lean one to step, and a whole one to draw."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mujoco

_MODELS = Path(__file__).with_name("models")
_FOR_SHOW = 2  # The group of tendons that only draw a ram or a cable.


def model_to_draw(name: str) -> Any:
    """The `MjModel` as the file has it."""
    return _spec(name).compile()


def model_to_step(name: str) -> Any:
    """The same `MjModel` without what only a camera would notice, which would cost time in every step."""
    spec = _spec(name)
    spec.compiler.discardvisual = True
    for tendon in list(spec.tendons):
        if tendon.group == _FOR_SHOW:
            spec.delete(tendon)
    return spec.compile()


def model_text(name: str) -> str:
    """The MJCF, which refers to no other file."""
    return (_MODELS / name).read_text("utf-8")


def _spec(name: str) -> Any:
    return mujoco.MjSpec.from_string(model_text(name))
