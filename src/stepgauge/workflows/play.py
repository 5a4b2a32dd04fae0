"""Watching a checkpoint act, afresh or as it did in a saved evaluation."""

from __future__ import annotations

import os
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import StrPath, absolute_path, timestamp, unique_token
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.folders import evaluation_folder
from stepgauge.evaluation.play.record import Ending, Playback
from stepgauge.evaluation.play.replay import config_of, find_episode
from stepgauge.evaluation.play.video import check_video_path
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import run_job
from stepgauge.protocols import SILENT, JobContext, Listener
from stepgauge.results.contract import Contract
from stepgauge.runs.folder import run_of
from stepgauge.sims.viewing import View, has_display
from stepgauge.workflows.evaluate import checkpoint_at

SIDES = (16, 4096)
SPEEDS = (0.05, 20)


def play(
    checkpoint: StrPath,
    *,
    video: StrPath | None = None,
    steps: int | None = None,
    env_index: int = 0,
    size: tuple[int, int] = (640, 480),
    speed: float = 1.0,
    timeout: float | None = None,
    listener: Listener = SILENT,
    **flags: Any,
) -> Playback:
    """Show a checkpoint in a window, or film it, as `stepgauge play` does.

    Args:
        checkpoint: A checkpoint or an exported policy. A run folder stands for its latest checkpoint.
        video: An .mp4 or .gif file. None opens a window or, with no display, writes an MP4 beside the checkpoint.
        steps: How many to show. None is one episode for a video, and no end for a window.
        env_index: The env to watch.
        size: A frame's width and height.
        speed: Simulated seconds for each second of viewing.
        timeout: The limit on the simulator's wall time, in seconds.
        listener: Receives progress and notes. By default nothing is shown.
        **flags: The fields of `EvalConfig`: `task`, `num_envs` (here 1 by default), `seed`, `overrides`, ...

    Raises:
        InputError: Among other things, there is no renderer, or no encoder for the video.
    """
    notes: list[str] = []
    path = checkpoint_at(checkpoint, notes)
    require_positive(steps=steps)
    config = EvalConfig(**{"num_envs": 1, "benchmark_steps": steps, **flags}).with_task_of([run_of(path)])
    if not 0 <= env_index < config.num_envs:
        raise InputError(
            f"There is no env {env_index} among {config.num_envs}.", "Raise --num_envs; envs count from 0."
        )
    showing = _showing(path, video, steps, env_index, size, speed)
    playback = _launch(path, Path(checkpoint).is_file(), config, showing, timeout, listener)
    return replace(playback, warnings=notes + playback.warnings)


def replay(
    evaluation: StrPath,
    episode: str = "worst",
    *,
    checkpoint: StrPath | None = None,
    video: StrPath | None = None,
    steps: int | None = None,
    size: tuple[int, int] = (640, 480),
    speed: float = 1.0,
    timeout: float | None = None,
    listener: Listener = SILENT,
    **flags: Any,
) -> Playback:
    """Run a saved evaluation again with all its envs, show one episode, and check that it ends as it did.

    Args:
        evaluation: Its `.result` file or its folder, or the `.result` file of a robustness sweep.
        episode: "worst", "best", an outcome's name, a condition such as "push=2", "ENV" or "ENV:EPISODE".
        checkpoint: Where the checkpoint is now, if it has moved.
        video, steps, size, speed, timeout, listener: As for `play`.
        **flags: `device`, and any `task`, `imports` or `overrides` that the evaluation needs you to confirm.
    """
    require_positive(steps=steps)
    saved, recorded = find_episode(evaluation, episode, None if checkpoint is None else checkpoint_at(checkpoint))
    config = config_of(saved, flags)
    if checkpoint is None and not os.path.isfile(saved.subject.checkpoint):
        raise InputError(f"{saved.subject.checkpoint} is no longer there.", "Say where it is now with --checkpoint.")
    path = checkpoint_at(checkpoint or saved.subject.checkpoint)
    showing = _showing(path, video, steps, recorded.env, size, speed)
    showing.update(episode=recorded.episode, weights_hash=saved.subject.weights_hash)
    playback = _launch(path, checkpoint is not None and Path(checkpoint).is_file(), config, showing, timeout, listener)
    changes = [
        f"The evaluation's {field} was {was}, and the replay's is {now}."
        for field, was, now in saved.contract.differences(playback.contract)
    ]
    return replace(playback, recorded=recorded, warnings=playback.warnings + changes)


def _showing(
    checkpoint: Path, video: StrPath | None, steps: int | None, env_index: int, size: tuple[int, int], speed: float
) -> dict[str, Any]:
    """The arguments of `work` that say what to show, and where."""
    if not all(SIDES[0] <= side <= SIDES[1] for side in size):
        raise InputError(f"The size is {size[0]}x{size[1]}.", f"Give each side {SIDES[0]} to {SIDES[1]} pixels.")
    if not SPEEDS[0] <= speed <= SPEEDS[1]:
        raise InputError(f"The speed is {speed:g}.", f"Give --speed a value from {SPEEDS[0]} to {SPEEDS[1]}.")
    if video is None and not has_display():
        video = evaluation_folder(checkpoint) / f"{timestamp()}_{unique_token()}.mp4"
    if video is not None:
        video = str(absolute_path(video))
        check_video_path(Path(video))
    return {"video": video, "steps": steps, "speed": speed, "view": asdict(View(env_index, video is None, *size))}


def _launch(
    checkpoint: Path,
    named: bool,
    config: EvalConfig,
    showing: dict[str, Any],
    timeout: float | None,
    listener: Listener,
) -> Playback:
    arguments = {"checkpoint": str(checkpoint), "named": named, "config": config.to_json(), **showing}
    log = Path(tempfile.gettempdir(), f"stepgauge-play-{unique_token()}.log")
    try:
        shown = run_job(Job(f"{__name__}:work", arguments, str(log), timeout), listener)
    except InputError:  # The message says it all.
        log.unlink(missing_ok=True)
        raise
    return Playback(
        checkpoint,
        Contract.from_json(shown["contract"]),
        Path(showing["video"]) if showing["video"] else None,
        shown["steps"],
        [Ending.from_json(ending) for ending in shown["episodes"]],
        shown["warnings"],
    )


def work(
    context: JobContext,
    checkpoint: str,
    named: bool,
    config: dict[str, Any],
    view: dict[str, Any],
    video: str | None,
    steps: int | None,
    speed: float,
    episode: int | None = None,
    weights_hash: str | None = None,
) -> dict[str, Any]:
    """The worker's side of `play` and, given the `episode` and the weights that played it, of `replay`."""
    plugins.require("torch", "rl", "Running a policy")
    from stepgauge.evaluation.play.player import Player

    path, asked, file = Path(checkpoint), EvalConfig(**config), Path(video) if video else None
    player = Player(context, asked, path, named, View(**view), weights_hash)
    endings = player.play(file, steps, speed) if episode is None else [player.replay(episode, file, steps, speed)]
    return {
        "contract": player.evaluator.contract.to_json(),
        "steps": player.shown,
        "episodes": [ending.to_json() for ending in endings],
        "warnings": player.checkpoint.notes + player.evaluator.warnings,
    }
