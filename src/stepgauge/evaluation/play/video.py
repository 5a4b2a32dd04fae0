"""Frames into an MP4 or a GIF. The file appears only once it is whole."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, WorkloadError
from stepgauge.base.files import atomic_open, writable_folder

AddFrame = Callable[[Any], None]

MAX_GIF_FRAMES = 2000
_ENCODERS = {".mp4": "imageio_ffmpeg", ".gif": "PIL.Image"}
_SHORTEST_GIF_DELAY = 2  # Hundredths of a second. Browsers slow down a GIF that asks for less.


def check_video_path(path: Path) -> None:
    """Refuse a video that could not be written, before a simulator is started for it."""
    if path.suffix.lower() not in _ENCODERS or path.is_dir():
        raise InputError(f"Cannot write a video as {path}.", "Name a file that ends in .mp4 or .gif.")
    plugins.require(_ENCODERS[path.suffix.lower()], "video", "Writing a video")
    writable_folder(path.parent)


@contextmanager
def recording(path: Path, fps: float, frames: int = 0) -> Iterator[AddFrame]:
    """Gives a function that takes each (height, width, 3) frame. An exception leaves `path` as it was.

    `frames` is how many will come, where that is known.
    """
    if path.suffix.lower() == ".gif" and frames / math.ceil(fps * _SHORTEST_GIF_DELAY / 100) > MAX_GIF_FRAMES:
        raise _gif_too_long()
    with tempfile.TemporaryDirectory(prefix="stepgauge-video-") as scratch:
        draft = Path(scratch, f"video{path.suffix.lower()}")
        with (_gif if draft.suffix == ".gif" else _mp4)(draft, fps) as add:
            yield add
        if not draft.exists() or draft.stat().st_size == 0:
            raise WorkloadError(f"Nothing was encoded for {path}.", "See the encoder's message in the log.")
        with open(draft, "rb") as source, atomic_open(path) as target:
            shutil.copyfileobj(source, target)


@contextmanager
def _mp4(path: Path, fps: float) -> Iterator[AddFrame]:
    import imageio_ffmpeg

    encoder = None

    def add(frame: Any) -> None:
        nonlocal encoder
        # Players want 4:2:0 colour, which takes even sides.
        frame = np.pad(frame, ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), mode="edge")
        if encoder is None:
            size = frame.shape[1], frame.shape[0]
            encoder = imageio_ffmpeg.write_frames(str(path), size, fps=fps, quality=7, macro_block_size=2)
            encoder.send(None)
        encoder.send(np.ascontiguousarray(frame))

    try:
        yield add
    finally:
        if encoder is not None:
            encoder.close()


@contextmanager
def _gif(path: Path, fps: float) -> Iterator[AddFrame]:
    from PIL import Image

    pictures: dict[int, Image.Image] = {}  # By when they appear, in the GIF's hundredths of a second.
    given = 0

    def add(frame: Any) -> None:
        nonlocal given
        now = round(100 * given / fps)
        given += 1
        if pictures and now - next(reversed(pictures)) < _SHORTEST_GIF_DELAY:
            return
        if len(pictures) == MAX_GIF_FRAMES:
            raise _gif_too_long()
        pictures[now] = Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)

    yield add
    if pictures:
        first, *rest = pictures.values()
        delays = np.maximum(np.diff([*pictures, round(100 * given / fps)]), _SHORTEST_GIF_DELAY)
        durations = (10 * delays).tolist()
        first.save(path, save_all=True, append_images=rest, duration=durations if rest else durations[0], loop=0)


def _gif_too_long() -> InputError:
    """A GIF is put together in memory."""
    return InputError(f"A GIF is limited to {MAX_GIF_FRAMES} frames.", "Film an MP4, or fewer --steps.")
