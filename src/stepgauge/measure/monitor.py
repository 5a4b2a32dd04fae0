"""Sampling a benchmark's recorders while the program is busy."""

from __future__ import annotations

import math
import sys
import threading
from typing import TYPE_CHECKING

from stepgauge.base.errors import InputError

if TYPE_CHECKING:
    from stepgauge.measure.benchmark import Benchmark

_STOP_LIMIT_S = 15.0


class BenchmarkMonitor:
    """Updates the recorders from a background thread: on starting, every `interval` seconds, and on stopping."""

    def __init__(self, benchmark: Benchmark, interval: float = 1.0) -> None:
        if not 0 < interval < math.inf:
            raise InputError(f"The monitor's interval is {interval}.", "Give it a number of seconds above zero.")
        self._benchmark = benchmark
        self._interval = interval
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._exception: Exception | None = None

    def start(self) -> None:
        """Begin sampling, unless it already has."""
        if self._thread is None:
            self._stopping = threading.Event()
            self._thread = threading.Thread(
                target=self._run, args=(self._stopping,), name="stepgauge-monitor", daemon=True
            )
            self._thread.start()

    def stop(self) -> None:
        """Take a last sample and end the thread. A recorder that hangs is left behind."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self._stopping.set()
            thread.join(_STOP_LIMIT_S)

    def __enter__(self) -> BenchmarkMonitor:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _run(self, stopping: threading.Event) -> None:
        self._sample()
        while not stopping.wait(self._interval):
            self._sample()
        self._sample()

    def _sample(self) -> None:
        try:
            self._benchmark.update_manual_recorders()
        except Exception as error:  # A subclass's own update: a failing recorder never gets this far.
            if self._exception is None:
                print(f"warning: The monitor could not take a sample, and keeps trying: {error}", file=sys.stderr)
            self._exception = error
