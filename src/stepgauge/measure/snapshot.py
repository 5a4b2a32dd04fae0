"""A running benchmark as a `Result`: what the program added, joined with what the recorders have."""

from __future__ import annotations

from dataclasses import replace

from stepgauge.base.errors import InputError
from stepgauge.measure.recorders.group import RecorderGroup
from stepgauge.measure.values import stored_value
from stepgauge.results.measurements import DictMetadata, StringMetadata, TestPhase
from stepgauge.results.result import Result


def new_phase(phase_name: str, benchmark_name: str) -> TestPhase:
    """An empty phase, with the two fields by which dashboards place it."""
    return TestPhase(
        phase_name, [], [StringMetadata("phase", phase_name), StringMetadata("workflow_name", benchmark_name)]
    )


def snapshot(so_far: Result, recorders: RecorderGroup, stopped_because: str | None) -> Result:
    """A copy that later additions leave alone. Other threads may be adding, so each container is copied in one go."""
    phases = {old.phase_name: TestPhase(old.phase_name, old.measurements[:], old.metadata[:]) for old in so_far.phases}
    samples = {name: values[:] for name, values in dict(so_far.samples).items()}
    result = replace(so_far, samples=samples, data={}, warnings=so_far.warnings[:], complete=stopped_because is None)
    for key, value in dict(so_far.data).items():
        try:
            result.data[str(key)] = stored_value(key, value)
        except InputError as error:
            result.warnings.append(error.problem)

    def phase(name: str) -> TestPhase:
        return phases.setdefault(name, new_phase(name, result.name))

    unavailable = result.data.pop("unavailable", {})
    for measurements_phase, metadata_phase, data in recorders.collect():
        if data.measurements:
            phase(measurements_phase).measurements += data.measurements
        if data.metadata:
            phase(metadata_phase).metadata += data.metadata
        if data.artefacts:
            result.data.setdefault("artefacts", []).extend(data.artefacts)
        unavailable |= data.unavailable
        result.samples |= data.samples
        result.warnings += data.warnings
    result.warnings += recorders.warnings()
    if unavailable:
        result.data["unavailable"] = unavailable
        phase("hardware_info").metadata.append(DictMetadata("unavailable", unavailable))

    if stopped_because is None:
        phase("benchmark_info").metadata.append(StringMetadata("benchmark_status", "complete"))
    else:
        for each in phases.values():  # In all of them, because osmo's files are read one at a time.
            each.metadata.append(StringMetadata("benchmark_status", "incomplete"))
        phase("benchmark_info").metadata.append(StringMetadata("incomplete_reason", stopped_because))
        result.warnings.insert(0, f"The benchmark is incomplete: {stopped_because}.")
    # The recorders' phases come last and in a fixed order, as in Isaac Lab's files.
    result.phases = sorted(
        phases.values(), key=lambda each: {"hardware_info": 1, "version_info": 2}.get(each.phase_name, 0)
    )
    return result
