"""The machine's memory, and how much of it the process tree holds."""

from __future__ import annotations

import time
from typing import Any

import psutil

from stepgauge.measure import host
from stepgauge.measure.recorders.base import PER_GB, MeasurementData, MeasurementDataRecorder, summarize
from stepgauge.measure.tree import ProcessTree, read_each
from stepgauge.results.measurements import FloatMetadata
from stepgauge.results.series import SampleSeries

# Reading USS walks the page tables, which takes milliseconds a gigabyte. So it gets an allowance of CPU time.
_USS_FIRST_ALLOWANCE_S = 0.005
_USS_SHARE_OF_A_CORE = 0.0005
_USS_GROWTH = 1.1


class MemoryInfoRecorder(MeasurementDataRecorder):
    """Sums over the process tree. RSS counts a page once for each process that maps it; USS only private pages.

    Args:
        tree: The processes to count. The default is this one and its descendants.
    """

    def __init__(self, tree: ProcessTree | None = None) -> None:
        self._facts = {
            "total_ram_gb": round(host.total_memory() * PER_GB, 2),
            "usable_ram_gb": round(host.usable_memory() * PER_GB, 2),
        }
        self._tree = tree or ProcessTree()
        self._series = {"rss": SampleSeries(), "vms": SampleSeries(), "uss": SampleSeries()}
        self._started = time.perf_counter()
        self._uss_cost_s = 0.0
        self._rss_at_uss = 0

    def update(self) -> None:
        now = time.perf_counter() - self._started
        members = self._tree.members()
        sizes = list(read_each(members, psutil.Process.memory_info))
        rss = sum(size.rss for size in sizes)
        if rss == 0:  # They have all exited.
            return
        self._series["rss"].add(now, rss)
        self._series["vms"].add(now, sum(size.vms for size in sizes))
        affordable = self._uss_cost_s <= _USS_FIRST_ALLOWANCE_S + _USS_SHARE_OF_A_CORE * now
        if affordable or rss > _USS_GROWTH * self._rss_at_uss:
            before = time.thread_time()
            if uss := sum(read_each(members, lambda member: getattr(member.memory_full_info(), "uss", 0))):
                self._series["uss"].add(now, uss)
            self._uss_cost_s += time.thread_time() - before
            self._rss_at_uss = max(self._rss_at_uss, rss)

    def saw_peak(self, rss: int) -> None:
        """Take in a peak that the kernel saw between samples."""
        self._series["rss"].peak = max(self._series["rss"].peak, rss)

    def get_initial_data(self) -> dict[str, Any]:
        return {"memory_metadata": dict(self._facts)}

    def get_runtime_data(self) -> dict[str, Any]:
        """In bytes."""
        return {
            "memory_utilization": {
                f"{kind}_{statistic}": getattr(series, statistic)
                for kind, series in self._series.items()
                for statistic in ("mean", "std", "n", "peak")
                if series.n
            }
        }

    def get_data(self) -> MeasurementData:
        named = {f"System Memory {kind.upper()}": series for kind, series in self._series.items()}
        rss = self._series["rss"]
        reason = "the system does not say" if rss.n else "no sample was taken"
        return MeasurementData(
            [item for name, series in named.items() for item in summarize(name, series, "GB", PER_GB)],
            [FloatMetadata(name, size) for name, size in self._facts.items()],
            samples=rss.to_samples("System Memory RSS", PER_GB) if rss.n else {},
            unavailable={name: reason for name, series in named.items() if not series.n},
        )
