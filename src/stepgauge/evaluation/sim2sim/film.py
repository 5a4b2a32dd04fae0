"""One episode before and after a repair, side by side."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import cast

import numpy as np

from stepgauge.base import plugins
from stepgauge.deploy.pipeline import Floats
from stepgauge.evaluation.play.video import recording
from stepgauge.protocols import Env, Listener
from stepgauge.sims.builtin.viewer import BuiltinViewer
from stepgauge.sims.mujoco.env import MujocoEnv
from stepgauge.sims.viewing import View

_FPS, _SIDE = 25, 400
_AFTER_THE_FALL_S = 4.0


def film(video: Path, takes: Mapping[str, tuple[MujocoEnv, Floats]], listener: Listener) -> None:
    """Draw each take's (steps, nq) poses under its title. One that has ended stays in its last pose."""
    images, drawing = (plugins.require(f"PIL.{name}", "video", "Writing a video") for name in ("Image", "ImageDraw"))
    lengths = [(len(poses) - 1) * env.step_dt for env, poses in takes.values()]
    frames = round(_FPS * min(max(lengths), lengths[0] + _AFTER_THE_FALL_S)) + 1
    with ExitStack() as stack:
        viewers = [stack.enter_context(closing(BuiltinViewer(View(0, False, _SIDE, _SIDE)))) for _ in takes]
        for viewer, (env, _) in zip(viewers, takes.values(), strict=True):
            viewer.attach(cast(Env, env))
        add = stack.enter_context(recording(video, _FPS, frames))
        for frame in range(frames):
            listener.progress("Filming", frame, frames)
            panels = []
            for viewer, length, (title, (env, poses)) in zip(viewers, lengths, takes.items(), strict=True):
                seconds = min(frame / _FPS, length)
                env.qpos[0] = poses[round(seconds / env.step_dt)]
                has_failed = seconds == length and len(poses) <= env.max_episode_length
                caption = [
                    *textwrap.wrap(title, 48)[:3],
                    f"failed at {length:.1f} s" if has_failed else f"{seconds:.1f} s",
                ]
                panel = images.fromarray(viewer.frame())
                drawing.Draw(panel).text(
                    (8, 8), "\n".join(caption), "white", font_size=15, stroke_width=1, stroke_fill="black"
                )
                panels.append(np.asarray(panel))
            add(np.hstack(panels))
