"""Benchmark a loop of your own, with a recorder and a back end of your own.

python examples/benchmark_library.py [OUTPUT_FOLDER]
"""

import csv
import gc
import sys
import time
from pathlib import Path

import numpy as np

from stepgauge import (
    Benchmark,
    BenchmarkMonitor,
    MeasurementData,
    MeasurementDataRecorder,
    SingleMeasurement,
    StatisticalMeasurement,
)

NUM_ENVS, STEPS = 4096, 500


class GarbageRecorder(MeasurementDataRecorder):
    """Counts the runs of Python's garbage collector, a common cause of one slow step."""

    def __init__(self):
        self.before = self.now = self.count()

    def count(self):
        return sum(generation["collections"] for generation in gc.get_stats())

    def update(self):
        self.now = self.count()

    def get_data(self):
        return MeasurementData([SingleMeasurement("Garbage Collections", self.now - self.before, "count")])


def table(result, stem):
    """A back end: every single value as a row of a CSV file."""
    path = Path(f"{stem}.csv")
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            (phase.phase_name, item.name, item.value, item.unit)
            for phase in result.phases
            for item in phase.measurements
            if isinstance(item, SingleMeasurement)
        )
    return [path]


def main(output_path="results"):
    angle, speed = np.linspace(-1, 1, NUM_ENVS), np.zeros(NUM_ENVS)
    facts = {"task": "Pendulums", "num_envs": NUM_ENVS}
    with Benchmark("Swing", ["summary", table], output_path, workflow_metadata=facts) as benchmark:
        benchmark.add_recorder(GarbageRecorder())
        ticks = [time.perf_counter()]
        with BenchmarkMonitor(benchmark, interval=1.0):
            for _ in range(STEPS):
                speed -= 0.01 * 9.81 * np.sin(angle)
                angle += 0.01 * speed
                ticks.append(time.perf_counter())
        step_ms = 1000 * np.diff(ticks)
        benchmark.add_samples("step_ms", step_ms)
        benchmark.add_measurement(
            "runtime",
            [
                SingleMeasurement("Mean Total FPS", NUM_ENVS * STEPS / (ticks[-1] - ticks[0]), "FPS"),
                StatisticalMeasurement("Step Time", step_ms.mean(), step_ms.std(ddof=1), STEPS, "ms"),
            ],
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
