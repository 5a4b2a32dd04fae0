"""Whether a run is still training, as far as its folder and this machine's process table can tell."""

from __future__ import annotations

import itertools
import re
import socket
import time
from contextlib import suppress
from pathlib import Path

from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.runs import layout
from stepgauge.runs.folder import Run, checkpoint_iteration

SHORTEST_IDLE_S = 600.0
_FLUSH_S, _RSL_RL_FLUSH_S = 120.0, 10.0
"""How long TensorBoard's writer may hold points back: by default, and as rsl_rl sets it."""

_WRITER = re.compile(r"tfevents\.(\d+)\.(.+)\.(\d+)\.\d+$")
"""TensorBoard names an event file after the time, the host and the process that opened it."""


class TrainingMonitor:
    """Looks at a run from outside. It only reads.

    Args:
        run: The run.
        idle_s: How long the run may write nothing before it counts as ended. None takes `SHORTEST_IDLE_S`, or three
            times the longest pause between its checkpoints if that is more.
    """

    def __init__(self, run: Run, idle_s: float | None = None) -> None:
        self._run, self._idle_s = run, idle_s
        self._saw_its_process = False

    def ending(self) -> str | None:
        """How training is known to have ended, in a sentence. None while it may be going on."""
        checkpoints, events = self._run.checkpoints, layout.files_of(self._run.path, layout.EVENT_FILE)
        is_running = any(map(_has_live_writer, events))
        self._saw_its_process |= is_running
        # A process that was never seen may be in another container, so its absence proves nothing.
        if self._saw_its_process and not is_running:
            return "The training process ended."
        if self._has_last_checkpoint(checkpoints):
            return "Training saved its last checkpoint."
        saved = sorted(map(_modified, checkpoints))
        pause = max((later - earlier for earlier, later in itertools.pairwise(saved)), default=0.0)
        quiet = time.time() - max(map(_modified, [self._run.path / "params", *events, *checkpoints]))
        if quiet > (self._idle_s or max(SHORTEST_IDLE_S, 3 * pause)) and (self._idle_s or not is_running):
            return f"Training had written nothing for {units.duration(quiet)}."
        return None

    def _has_last_checkpoint(self, checkpoints: list[Path]) -> bool:
        numbers = [number for file in checkpoints if (number := checkpoint_iteration(file)) is not None]
        with suppress(InputError):  # The config may be half written.
            agent = self._run.agent_config() or {}
            if numbers and isinstance(planned := agent.get("max_iterations"), int):
                # A resumed run trains for that many more, from at or before its first checkpoint.
                return max(numbers) >= planned - 1 + (min(numbers) if agent.get("resume") else 0)
        return False


def may_be_training(run: Run | None, last_point: float | None, longest_pause: float) -> bool:
    """Whether a training may be going on, from one look at it.

    Args:
        run: Its folder, if it has one here.
        last_point: The wall time of its log's last point, if any. Unlike a file's time, that survives a copy.
        longest_pause: The most seconds between two of its log's points.
    """
    events = layout.files_of(run.path, layout.EVENT_FILE) if run else []
    if any(map(_has_live_writer, events)):
        return True
    times = [] if last_point is None else [last_point]
    idle = max(SHORTEST_IDLE_S, 3 * longest_pause)
    if run and events:
        newest = max(events, key=_modified)
        times.append(_modified(newest))
        if name := _WRITER.search(newest.name):
            if last_point is None:
                times.append(int(name[1]))
            if name[2] == socket.gethostname():  # Its process is gone, or else in a container and about to write.
                idle = (_RSL_RL_FLUSH_S if run.library == "rsl_rl" else _FLUSH_S) + 3 * longest_pause
    return bool(times) and time.time() - min(times) < idle


def _has_live_writer(event_file: Path) -> bool:
    import psutil

    name = _WRITER.search(event_file.name)
    if name is None or name[2] != socket.gethostname():
        return False
    with suppress(psutil.Error, OverflowError):
        process = psutil.Process(int(name[3]))
        # One that started after the file was opened has only been given the same number.
        return bool(process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= int(name[1]) + 2)
    return False


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0.0
