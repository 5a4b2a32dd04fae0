"""The processor, and how much of it the process tree uses."""

from __future__ import annotations

import time
from typing import Any

from stepgauge.measure import host
from stepgauge.measure.recorders.base import MeasurementData, MeasurementDataRecorder, summarize
from stepgauge.measure.tree import ProcessTree
from stepgauge.results.measurements import as_metadata
from stepgauge.results.series import SampleSeries

_NAME = "CPU Utilization"


class CPUInfoRecorder(MeasurementDataRecorder):
    """100% is one busy core. Each sample covers the time since the last, the first since construction.

    Samples weigh by the time that they cover, so the mean is CPU time over wall time however uneven they are.

    Args:
        tree: The processes to count. The default is this one and its descendants.
    """

    def __init__(self, tree: ProcessTree | None = None) -> None:
        facts = {
            "name": host.cpu_name(),
            "physical_cores": host.physical_cores(),
            "logical_cores": host.logical_cores(),
            "usable_cores": host.usable_cores(),
        }
        self._facts = {name: fact for name, fact in facts.items() if fact is not None}
        self._tree = tree or ProcessTree()
        self._use = SampleSeries()
        self._cpu_s = self._tree.cpu_seconds()
        self._started = self._sampled = time.perf_counter()

    def update(self) -> None:
        # Never backwards: a child can be missed in the instant between its exit and its parent's reading.
        cpu_s, now = max(self._cpu_s, self._tree.cpu_seconds()), time.perf_counter()
        if (elapsed := now - self._sampled) > 0:
            self._use.add(now - self._started, 100 * (cpu_s - self._cpu_s) / elapsed, weight=elapsed)
            self._cpu_s, self._sampled = cpu_s, now

    def saw_earlier(self, cpu_seconds: float, wall_seconds: float) -> None:
        """Take in a stretch of work from before this recorder existed."""
        self._use.add(0.0, 100 * cpu_seconds / wall_seconds, weight=wall_seconds)

    def get_initial_data(self) -> dict[str, Any]:
        return {"cpu_metadata": dict(self._facts)}

    def get_runtime_data(self) -> dict[str, Any]:
        use = self._use
        return {"cpu_utilization": {"mean": use.mean, "std": use.std, "n": use.n} if use.n else {}}

    def get_data(self) -> MeasurementData:
        unavailable = {} if self._use.n else {_NAME: "no sample was taken"}
        if "physical_cores" not in self._facts:
            unavailable["physical_cores"] = "the system does not say"
        return MeasurementData(
            summarize(_NAME, self._use, "%", peak=False),
            [as_metadata("cpu_name" if name == "name" else name, fact) for name, fact in self._facts.items()],
            samples=self._use.to_samples(_NAME) if self._use.n else {},
            unavailable=unavailable,
        )
