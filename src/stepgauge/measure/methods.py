"""Timing the methods and properties of any object, for each form that their input can take."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from stepgauge.base.errors import InputError, WorkloadError, did_you_mean
from stepgauge.base.files import StrPath
from stepgauge.measure.backends.registry import BackendChoice
from stepgauge.measure.benchmark import Benchmark
from stepgauge.measure.gpus.driver import GpuError
from stepgauge.measure.gpus.visible import open_driver, visible_gpus
from stepgauge.measure.timer import Prepare, in_microseconds, time_calls, timer_overhead_us
from stepgauge.measure.versions import torch_cuda_version
from stepgauge.results.measurements import FloatMetadata

_MISSING = object()


def _default_device() -> str:
    with suppress(GpuError):
        if torch_cuda_version() and visible_gpus(open_driver().devices()):
            return "cuda:0"
    return "cpu"


@dataclass
class MethodBenchmarkRunnerConfig:
    """How often to call, and the sizes that the input generators read.

    Attributes:
        device: Waited for around each call. The default is "cuda:0" where torch can use a GPU, else "cpu".
        mode: "all", or the input modes to run.
    """

    num_iterations: int = 1000
    warmup_steps: int = 10
    num_instances: int = 4096
    num_bodies: int = 12
    num_joints: int = 11
    device: str = field(default_factory=_default_device)
    mode: str | Sequence[str] = "all"

    def __post_init__(self) -> None:
        floors = {"num_iterations": 1, "warmup_steps": 0, "num_instances": 1, "num_bodies": 1, "num_joints": 0}
        for name, least in floors.items():
            if not getattr(self, name) >= least:
                raise InputError(f"{name} is {getattr(self, name)}.", f"Give it {least} or more.")


@dataclass
class MethodBenchmarkDefinition:
    """One method to time.

    Attributes:
        name: The measurement's name.
        method_name: The method of the target.
        input_generators: By input mode, a function from the config to the call's keyword arguments.
        category: A label of your own. The phase is the input mode, as in Isaac Lab.
        prepare_target: Given the target before each call, untimed.
    """

    name: str
    method_name: str
    input_generators: Mapping[str, Callable[[MethodBenchmarkRunnerConfig], Mapping[str, Any]]]
    category: str = "default"
    prepare_target: Callable[[Any], object] | None = None


class MethodBenchmarkRunner(Benchmark):
    """A `Benchmark` that times calls in microseconds. Inputs are made afresh for each call, outside its time."""

    def __init__(
        self,
        benchmark_name: str,
        config: MethodBenchmarkRunnerConfig,
        backend_type: BackendChoice = "json",
        output_path: StrPath = ".",
        use_recorders: bool = True,
        physics_variant: str | None = None,
    ) -> None:
        self.config = config
        facts = {slot.name: getattr(config, slot.name) for slot in fields(MethodBenchmarkRunnerConfig)}
        del facts["mode"]
        facts |= {"device": str(config.device), **({"physics_variant": physics_variant} if physics_variant else {})}
        super().__init__(
            benchmark_name, backend_type, output_path, use_recorders, benchmark_name, facts, settings=facts
        )
        overhead = FloatMetadata("timer_overhead_us", timer_overhead_us(self._synchronize))
        self.add_measurement("benchmark_info", metadata=overhead)

    def run_benchmarks(
        self,
        definitions: Iterable[MethodBenchmarkDefinition] = (),
        target: object = None,
        *,
        benchmarks: Iterable[MethodBenchmarkDefinition] = (),
        target_object: object = None,
    ) -> None:
        """Time each definition in each chosen mode. Isaac Lab's keywords `benchmarks` and `target_object` work too."""
        definitions, target = [*definitions, *benchmarks], target_object if target is None else target
        wanted = [self.config.mode] if isinstance(self.config.mode, str) else list(self.config.mode)
        offered = dict.fromkeys(mode for definition in definitions for mode in definition.input_generators)
        if offered and not {"all", *offered}.intersection(wanted):
            self.warn(f"No definition has the mode {' or '.join(wanted)}. They have: {', '.join(offered)}.")
        for definition in definitions:
            for mode in definition.input_generators:
                if mode in wanted or "all" in wanted:
                    prepare = partial(self._prepare_call, definition, mode, target)
                    self._run(definition.name, mode, prepare, target, definition.method_name)

    def run_property_benchmarks(
        self,
        target_data: object,
        properties: Iterable[str],
        gen_mock_data: Callable[[MethodBenchmarkRunnerConfig], object],
        dependencies: Mapping[str, Iterable[str]] | None = None,
        category: str = "property",
    ) -> None:
        """Time reading each property, into the phase `category`.

        `gen_mock_data` runs before each read, to make cached values stale. A property's `dependencies` are read
        next, so that only its own work is timed.
        """

        def prepare(name: str) -> Callable[[], object]:
            gen_mock_data(self.config)
            for dependency in (dependencies or {}).get(name, ()):
                getattr(target_data, dependency)
            return partial(getattr, target_data, name)

        for name in properties:
            self._run(name, category, partial(prepare, name), target_data, name)

    def _prepare_call(self, definition: MethodBenchmarkDefinition, mode: str, target: object) -> Callable[[], object]:
        if definition.prepare_target is not None:
            definition.prepare_target(target)
        return partial(getattr(target, definition.method_name), **definition.input_generators[mode](self.config))

    def _run(self, name: str, phase: str, prepare: Prepare, target: object, attribute: str) -> None:
        self.update_manual_recorders()
        try:
            if inspect.getattr_static(target, attribute, _MISSING) is _MISSING and not hasattr(target, attribute):
                raise NotImplementedError(f"the target has no {attribute}. {did_you_mean(attribute, dir(target))}")
            with self.undisturbed():  # The first call may compile, so it is never timed, even without a warm-up.
                times = time_calls(prepare, self.config.num_iterations, 1 + self.config.warmup_steps, self._synchronize)
        except NotImplementedError as error:
            self.warn(f"Skipped {name} ({phase}): {str(error).strip() or 'it is not implemented'}")
            return
        except Exception as error:
            raise WorkloadError(f"{name} ({phase}) failed with {type(error).__name__}: {error}") from error
        measurement = in_microseconds(name, times)
        self.add_measurement(phase, measurement)
        print(f"{name} [{phase}]: {measurement.mean:.2f} +/- {measurement.std:.2f} us")

    def _synchronize(self) -> None:
        """Only a library that is already loaded can have queued work."""
        if (device := str(self.config.device)).startswith("cuda"):
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.synchronize(device)
            if warp := sys.modules.get("warp"):
                warp.synchronize_device(device)
