"""Where a child process prints: into a log of bounded size, or on to a reader who may go away."""

from __future__ import annotations

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from stepgauge.base import units
from stepgauge.base.errors import InputError

LOG_LIMIT_BYTES = 64 * 2**20
"""A log that passes this size is cut down to its first and last quarter."""

FLOOD_BYTES = 2**30
FLOOD_S = 60.0
"""A process that prints `FLOOD_BYTES` within this time is stuck in a loop."""

_DRAIN_S = 2.0  # A daemon that the child left behind may hold the pipe open for good.


class BoundedLog:
    """A log file that keeps its start and its end. Make one with `bounded_log`, and give it to `Popen` as `stdout`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("a+b", buffering=0)
        self._pipe = -1
        self._flooded = False
        self._since, self._recent_bytes = time.monotonic(), 0

    def fileno(self) -> int:
        return self._pipe

    def refuse_flood(self) -> None:
        """Raise if the process has printed at a rate that no real workload does."""
        if self._flooded:
            raise InputError(
                f"The workload printed more than {units.size(FLOOD_BYTES)} within {units.duration(FLOOD_S)}, "
                "which is the limit, and was stopped.",
                f"Remove the print that repeats. The start and the end of its output are in {self.path}",
            )

    def _write(self, block: bytes) -> None:
        if time.monotonic() - self._since > FLOOD_S:
            self._since, self._recent_bytes = time.monotonic(), 0
        self._recent_bytes += len(block)
        self._flooded |= self._recent_bytes > FLOOD_BYTES
        self._file.write(block)
        if self._file.tell() > LOG_LIMIT_BYTES:
            kept = LOG_LIMIT_BYTES // 4
            self._file.seek(-kept, os.SEEK_END)
            end = self._file.read(kept)
            self._file.truncate(kept)
            cut = f"\n[stepgauge] Output is left out here, to keep this log under {units.size(LOG_LIMIT_BYTES)}.\n"
            self._file.write(cut.encode() + end)


@contextmanager
def bounded_log(path: Path) -> Iterator[BoundedLog]:
    """Append a child's output to a file of at most `LOG_LIMIT_BYTES`. The file is whole once the block is left."""
    log = BoundedLog(path)
    with log._file, _pipe_into(log._write) as log._pipe:
        yield log


@contextmanager
def relayed_output() -> Iterator[None]:
    """Within the block, child processes can go on printing although the reader of our output has left.

    A terminal or a regular file stays as it is, so that colours and progress bars work.
    """
    with ExitStack() as stack:
        relays: dict[tuple[int, int], int] = {}  # After `2>&1` the two share one, which keeps their order.
        for descriptor in (1, 2):
            with suppress(OSError):  # It may be closed.
                status = os.fstat(descriptor)
                if os.isatty(descriptor) or stat.S_ISREG(status.st_mode):
                    continue
                original = os.dup(descriptor)
                stack.callback(os.close, original)
                if (target := (status.st_dev, status.st_ino)) not in relays:
                    relays[target] = stack.enter_context(_pipe_into(partial(_write_all, original)))
                os.dup2(relays[target], descriptor)
                stack.callback(os.dup2, original, descriptor)
        yield


def _write_all(descriptor: int, block: bytes) -> None:
    while block:
        block = block[os.write(descriptor, block) :]


@contextmanager
def _pipe_into(write: Callable[[bytes], None]) -> Iterator[int]:
    """The writing end of a pipe that a thread empties into `write`. What `write` cannot take is dropped."""
    reading, writing = os.pipe()
    is_writing = threading.Event()

    def pump() -> None:
        with open(reading, "rb", buffering=0) as source:
            while block := source.read(2**20):
                is_writing.set()
                with suppress(OSError, ValueError):
                    write(block)
                is_writing.clear()

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    try:
        yield writing
    finally:
        os.close(writing)
        thread.join(_DRAIN_S)
        while is_writing.is_set():  # A slow reader, such as a pager, still gets everything.
            thread.join(0.05)
