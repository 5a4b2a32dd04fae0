"""Latencies that a program measures itself, telling a call's return from the end of its work on the device."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath
from stepgauge.measure.backends.registry import BackendChoice
from stepgauge.measure.benchmark import Benchmark
from stepgauge.results.measurements import SingleMeasurement, StatisticalMeasurement


@dataclass(frozen=True)
class LatencySample:
    """Seconds until a call returned, and until the device had done its work."""

    submission_s: float
    synchronized_s: float


@dataclass(frozen=True)
class LatencyStatistics:
    """Of `n` latencies, in seconds."""

    mean_s: float
    std_s: float
    p50_s: float
    p95_s: float
    n: int


def measure_latency(
    operation: Callable[[], object], synchronize: Callable[[], object], *, clock_ns: Callable[[], int] | None = None
) -> LatencySample:
    """Time one call, starting from an idle device."""
    clock = clock_ns or time.perf_counter_ns
    synchronize()
    ticks = [clock()]
    for stage in (operation, synchronize):
        stage()
        ticks.append(clock())
    return LatencySample(*((tick - ticks[0]) / 1e9 for tick in ticks[1:]))


def summarize_latency(samples_s: Sequence[float]) -> LatencyStatistics:
    """The statistics of at least one latency."""
    import numpy as np

    n = len(samples_s)
    if n == 0:
        raise InputError("There is no latency to summarize.", "Give at least one sample.")
    p50, p95 = np.percentile(samples_s, [50, 95]).tolist()
    return LatencyStatistics(float(np.mean(samples_s)), float(np.std(samples_s, ddof=min(1, n - 1))), p50, p95, n)


def add_latency_measurements(
    benchmark: Benchmark, phase_name: str, name: str, samples_s: Sequence[float]
) -> LatencyStatistics:
    """Add `<name>`, `<name> p50` and `<name> p95` to a phase, in milliseconds."""
    found = summarize_latency(samples_s)
    benchmark.add_measurement(
        phase_name, StatisticalMeasurement(name, 1e3 * found.mean_s, 1e3 * found.std_s, found.n, "ms")
    )
    for label, seconds in (("p50", found.p50_s), ("p95", found.p95_s)):
        benchmark.add_measurement(phase_name, SingleMeasurement(f"{name} {label}", 1e3 * seconds, "ms"))
    return found


class LatencyBenchmarkRunner(Benchmark):
    """A `Benchmark` whose files are named after it, with `metadata` in its `benchmark_info` phase."""

    def __init__(
        self,
        benchmark_name: str,
        formatter_type: BackendChoice = "json",
        output_path: StrPath = ".",
        metadata: Mapping[str, Any] | None = None,
        use_recorders: bool = True,
    ) -> None:
        super().__init__(benchmark_name, formatter_type, output_path, use_recorders, benchmark_name, metadata)

    def add_latency_samples(self, phase_name: str, samples: Sequence[LatencySample]) -> LatencyStatistics:
        """Add "Synchronized Completion", whose statistics are returned, and "Host Submission"."""
        done = self.add_synchronized_samples(phase_name, "Synchronized Completion", [s.synchronized_s for s in samples])
        add_latency_measurements(self, phase_name, "Host Submission", [s.submission_s for s in samples])
        return done

    def add_synchronized_samples(self, phase_name: str, name: str, samples_s: Sequence[float]) -> LatencyStatistics:
        """Add one series of latencies under a name of your own."""
        return add_latency_measurements(self, phase_name, name, samples_s)
