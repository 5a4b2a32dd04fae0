"""What a recorder is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgauge.results.measurements import Measurement, MetadataBase, SingleMeasurement
from stepgauge.results.series import SampleSeries

PER_GB = 2.0**-30


@dataclass
class MeasurementData:
    """All that a recorder has so far.

    Attributes:
        measurements: Go into the `runtime` phase, unless the recorder was added with another.
        metadata: Go into `hardware_info`, likewise.
        artefacts: Files that the recorder wrote, each with a label.
        samples: Flat lists by name, kept in the saved result.
        unavailable: What could not be measured, each with the reason.
        warnings: What a reader should know before trusting the benchmark's figures.
    """

    measurements: Sequence[Measurement] = field(default_factory=list)
    metadata: Sequence[MetadataBase] = field(default_factory=list)
    artefacts: Sequence[tuple[Path, str]] = field(default_factory=list)
    samples: Mapping[str, list[Any]] = field(default_factory=dict)
    unavailable: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = field(default_factory=list)


class MeasurementDataRecorder:
    """The base of recorders. Any object with `update` and `get_data` will do."""

    def update(self) -> None:
        """Take one sample. It may be called from the monitor's thread."""

    def get_initial_data(self) -> dict[str, Any]:
        """What was known before any sample."""
        return {}

    def get_runtime_data(self) -> dict[str, Any]:
        """Statistics of the samples so far."""
        return {}

    def get_data(self) -> MeasurementData:
        """Everything, for the benchmark's files. It is called at each save, so it must change nothing."""
        return MeasurementData()


def summarize(name: str, series: SampleSeries, unit: str, scale: float = 1.0, peak: bool = True) -> list[Measurement]:
    """`<name>`, `<name> std`, `<name> peak` and `<name> n`, or nothing at all without a sample."""
    if series.n == 0:
        return []
    figures = {name: series.mean, f"{name} std": series.std} | ({f"{name} peak": series.peak} if peak else {})
    return [
        *(SingleMeasurement(label, round(value * scale, 4), unit) for label, value in figures.items()),
        SingleMeasurement(f"{name} n", series.n, ""),
    ]
