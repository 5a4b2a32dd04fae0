"""Saving in the background, against the endings that no handler sees: SIGKILL, a crash, a lost node."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stepgauge.base.errors import InputError

MEASUREMENT_DELAY_S = 1.0
SAMPLE_DELAY_S = 4.0

_LONGEST_REST_S = 10.0
_REST_PER_CPU_SECOND = 50  # Saving holds the GIL, so a large result is saved less often.


class Autosave:
    """Calls `save` from a thread of its own, once for any number of changes."""

    def __init__(self, save: Callable[[], object]) -> None:
        self._save = save
        self._due = math.inf
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="stepgauge-autosave", daemon=True).start()

    def save_within(self, seconds: float) -> None:
        """Say that something changed."""
        self._due = min(self._due, time.monotonic() + seconds)

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        rest = MEASUREMENT_DELAY_S
        while not self._stopped.wait(rest):
            started = time.thread_time()
            if self._due <= time.monotonic() + MEASUREMENT_DELAY_S:
                self._due = math.inf
                with suppress(InputError):  # The disk may have room by the end. If not, `finalize` says so.
                    self._save()
            rest = min(max(MEASUREMENT_DELAY_S, (time.thread_time() - started) * _REST_PER_CPU_SECOND), _LONGEST_REST_S)
