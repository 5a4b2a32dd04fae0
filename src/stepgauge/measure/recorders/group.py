"""A benchmark's recorders together, such that one which fails or hangs harms no other."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepgauge.measure.recorders.base import MeasurementData
from stepgauge.measure.values import stored_measurements, stored_metadata, stored_value

_PATIENCE_S = 3.0


class RecorderGroup:
    """Recorders by name, each with the phases that its measurements and its metadata go into."""

    def __init__(self) -> None:
        self.recorders: dict[str, Any] = {}
        self.updates = 0
        self._phases: dict[str, str] = {}
        self._failures: dict[str, str] = {}
        self._lock = threading.RLock()

    def add(self, name: str, recorder: object, phase: str | None = None) -> None:
        while name in self.recorders:
            name += "'"
        self.recorders[name] = recorder
        if phase is not None:
            self._phases[name] = phase

    def update(self) -> None:
        with self._in_turn():
            self.updates += 1
            for name, recorder in list(self.recorders.items()):
                with self._surviving(name):
                    recorder.update()

    def stop(self, only: str | None = None) -> None:
        """Tell those that have a `stop` method, or only the one of that name, that the benchmark is over."""
        for name, recorder in list(self.recorders.items()):
            if hasattr(recorder, "stop") and only in (None, name):
                with self._surviving(name):
                    recorder.stop()

    def collect(self) -> list[tuple[str, str, MeasurementData]]:
        """Each recorder's data, checked, after the phase for its measurements and the phase for its metadata."""
        collected = []
        with self._in_turn():
            for name, recorder in list(self.recorders.items()):
                phase = self._phases.get(name)
                with self._surviving(name):
                    collected.append((phase or "runtime", phase or "hardware_info", _checked(name, recorder)))
        return collected

    def warnings(self) -> list[str]:
        """One for each recorder that ever failed."""
        return [f"The recorder {name} failed with {why}" for name, why in list(self._failures.items())]

    @contextmanager
    def _surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failures.setdefault(name, f"{type(error).__name__}: {error}")

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """One thread at a time, unless the other seems stuck: a dying process cannot wait for it."""
        locked = self._lock.acquire(timeout=_PATIENCE_S)
        try:
            yield
        finally:
            if locked:
                self._lock.release()


def _checked(name: str, recorder: Any) -> MeasurementData:
    """Isaac Lab's and Isaac Sim's own `MeasurementData` have only the first three fields."""
    data = recorder.get_data()
    samples = getattr(data, "samples", {})
    is_ours = type(recorder).__module__.startswith(f"{__package__}.")  # Their long series need no check.
    return MeasurementData(
        stored_measurements(data.measurements),
        stored_metadata(data.metadata),
        stored_value(name, getattr(data, "artefacts", ())),
        samples if is_ours else {str(key): stored_value(key, list(values)) for key, values in samples.items()},
        stored_value(name, dict(getattr(data, "unavailable", {}))),
        [str(warning) for warning in getattr(data, "warnings", ())],
    )
