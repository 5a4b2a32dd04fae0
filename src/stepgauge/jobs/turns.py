"""Taking turns on a machine, so that the launches of two suites or A/B tests never overlap."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from stepgauge.protocols import Listener

LOCK_VARIABLE = "STEPGAUGE_LOCK"
"""Names the lock file. Empty, it turns the lock off."""


@contextmanager
def machine_turn(listener: Listener) -> Iterator[dict[str, str]]:
    """Wait for the machine, and give the variables that keep our own child processes from waiting for us."""
    path = os.environ.get(LOCK_VARIABLE, os.path.join(tempfile.gettempdir(), "stepgauge-benchmarks.lock"))
    with ExitStack() as stack:
        try:
            if path:
                lock = FileLock(path)
                try:
                    lock.acquire(timeout=0)
                except Timeout:
                    listener.note(f"Taking turns with another benchmark on this machine, which holds {path}.")
                    lock.acquire()
                stack.callback(lock.release)
                os.chmod(path, 0o666)  # For the machine's other users. It fails if one of them made the file.
        except OSError:
            if not lock.is_locked:
                listener.note(f"Cannot lock {path}, so other benchmarks on this machine may overlap with these.")
        yield {LOCK_VARIABLE: ""}
