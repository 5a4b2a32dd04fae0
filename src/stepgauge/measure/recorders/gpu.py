"""The GPUs that this process can see, and the state of those that it uses."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stepgauge.measure.gpus.driver import THROTTLE_REASONS, Driver, Gpu, GpuError, Reading
from stepgauge.measure.gpus.visible import open_driver, order_is_guessed, visible_gpus
from stepgauge.measure.recorders.base import PER_GB, MeasurementData, MeasurementDataRecorder, summarize
from stepgauge.measure.tree import ProcessTree
from stepgauge.measure.versions import torch_cuda_version
from stepgauge.results.measurements import Measurement, SingleMeasurement, as_metadata
from stepgauge.results.series import SampleSeries

_QUANTITIES = {
    "memory": ("Memory Used", "GB", PER_GB),
    "process_memory": ("Process Memory", "GB", PER_GB),
    "utilization": ("Utilization", "%", 1.0),
    "power": ("Power", "W", 1.0),
    "sm_clock": ("SM Clock", "MHz", 1.0),
    "memory_clock": ("Memory Clock", "MHz", 1.0),
    "temperature": ("Temperature", "C", 1.0),
    "throttle": ("Throttled", "%", 1.0),
}
_KEPT_OVER_TIME = ("memory", "utilization", "power", "sm_clock")
_THROTTLED_PERCENT = 5


@dataclass
class _History:
    """One device's samples, and why any quantity has none."""

    series: dict[str, SampleSeries] = field(default_factory=lambda: defaultdict(SampleSeries))
    reasons: dict[str, str] = field(default_factory=dict)
    throttled_by: set[str] = field(default_factory=set)
    used_by_us: bool = False

    def add(self, now: float, reading: Reading) -> None:
        for quantity, value in reading.items():
            if isinstance(value, str):
                self.reasons[quantity] = value
                continue
            if quantity == "throttle":
                causes = {cause for bit, cause in THROTTLE_REASONS.items() if int(value) & bit}
                self.throttled_by |= causes
                value = 100.0 * bool(causes)
            self.series[quantity].add(now, value)


class GPUInfoRecorder(MeasurementDataRecorder):
    """Devices are numbered as CUDA numbers them, and followed by UUID. It never starts CUDA.

    Args:
        tree: The processes to count. The default is this one and its descendants.
    """

    def __init__(self, tree: ProcessTree | None = None) -> None:
        self._tree = tree or ProcessTree()
        self._histories: dict[str, _History] = defaultdict(_History)
        self._started = time.perf_counter()
        self._driver: Driver | None = None
        self._devices: list[Gpu] = []
        try:
            self._driver = open_driver()
            self._devices = self._driver.devices()
            self._why_none = "CUDA_VISIBLE_DEVICES names none of the GPUs" if self._devices else "there is no GPU"
        except GpuError as error:
            self._why_none = str(error)
        self._cuda_version = torch_cuda_version() if self._devices else None

    def update(self) -> None:
        gpus = visible_gpus(self._devices)
        if self._driver is None or not gpus:
            return
        now = time.perf_counter() - self._started
        try:
            readings = self._driver.read(gpus)
        except GpuError as error:
            readings = [dict.fromkeys(_QUANTITIES, str(error)) for _ in gpus]
        held_by_gpu: list[dict[int, int | None]] = [{} for _ in gpus]
        with suppress(GpuError):
            held_by_gpu = self._driver.processes(gpus)
        ours = {member.pid for member in self._tree.members()}
        for gpu, reading, held in zip(gpus, readings, held_by_gpu, strict=True):
            sizes = [size for pid, size in held.items() if pid in ours]
            reading["process_memory"] = sum(filter(None, sizes)) or "the driver lists no memory under our process ids"
            self._histories[gpu.uuid].used_by_us |= bool(sizes)
            self._histories[gpu.uuid].add(now, reading)

    def in_use(self) -> list[int]:
        """The devices that the tree was seen on. Where it was seen on none, as in a container, all are possible."""
        gpus = visible_gpus(self._devices)
        seen = [number for number, gpu in enumerate(gpus) if self._histories[gpu.uuid].used_by_us]
        return seen or list(range(len(gpus)))

    def get_initial_data(self) -> dict[str, Any]:
        gpus = visible_gpus(self._devices)
        if not gpus:
            return {"gpu_metadata": {"available": False, "reason": self._why_none}}
        cuda = _started_cuda()
        facts = {
            "available": True,
            "device_count": len(gpus),
            "current_device": cuda.current_device() if cuda else self.in_use()[0],
            "cuda_version": self._cuda_version or "Unknown",
            "devices": [_describe(number, gpu) for number, gpu in enumerate(gpus)],
        }
        return {"gpu_metadata": facts}

    def get_runtime_data(self) -> dict[str, Any]:
        devices = []
        for gpu in visible_gpus(self._devices):
            series = self._histories[gpu.uuid].series
            figures: dict[str, float] = {}
            if (memory := series["memory"]).n:
                figures |= {f"memory_used_{part}_bytes": getattr(memory, part) for part in ("mean", "std", "peak")}
                figures["memory_n"] = memory.n
            if (use := series["utilization"]).n:
                figures |= {f"utilization_{part}_percent": getattr(use, part) for part in ("mean", "std")}
                figures["utilization_n"] = use.n
            devices.append(figures)
        return {"gpu_utilization": {"devices": devices} if any(devices) else {}}

    def get_data(self) -> MeasurementData:
        facts = self.get_initial_data()["gpu_metadata"]
        if not facts["available"]:
            return MeasurementData(unavailable={"GPU": facts["reason"]})
        measurements: list[Measurement] = []
        samples: dict[str, list[float]] = {}
        unavailable, warnings = {}, []
        gpus, in_use = visible_gpus(self._devices), self.in_use()
        for number, gpu in enumerate(gpus):
            label, history = f"GPU {number}" if len(gpus) > 1 else "GPU", self._histories[gpu.uuid]
            if number not in in_use:
                unavailable[label] = "this process did not use it"
                continue
            for quantity, (title, unit, scale) in _QUANTITIES.items():
                name, series = f"{label} {title}", history.series[quantity]
                if series.n == 0:
                    unavailable[name] = history.reasons.get(quantity, "no sample was taken")
                elif quantity == "throttle":
                    measurements.append(SingleMeasurement(name, round(series.mean, 2), unit))
                else:
                    measurements += summarize(name, series, unit, scale)
                if series.n and quantity in _KEPT_OVER_TIME:
                    samples |= series.to_samples(name, scale)
            if (share := history.series["throttle"].mean) >= _THROTTLED_PERCENT:
                causes = ", ".join(sorted(history.throttled_by))
                warnings.append(f"cuda:{number} was throttled in {share:.0f}% of the samples ({causes}).")
        if order_is_guessed(self._devices):
            warnings.append(
                "The GPUs are of different models, so CUDA may number them otherwise than these figures do. "
                "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or put UUIDs in CUDA_VISIBLE_DEVICES."
            )
        metadata = {
            "gpu_device_count": facts["device_count"],
            "gpu_current_device": facts["current_device"],
            "cuda_version": facts["cuda_version"],
            "gpu_devices": {str(device["index"]): device for device in facts["devices"]},
        }
        items = [as_metadata(name, data) for name, data in metadata.items()]
        return MeasurementData(measurements, items, samples=samples, unavailable=unavailable, warnings=warnings)


def _describe(number: int, gpu: Gpu) -> dict[str, Any]:
    facts = {
        "index": number,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "total_memory_gb": gpu.memory_bytes and round(gpu.memory_bytes * PER_GB, 2),
        "compute_capability": gpu.compute_capability,
    }
    with suppress(Exception):  # Only CUDA itself knows this one.
        facts["multi_processor_count"] = _started_cuda().get_device_properties(number).multi_processor_count
    return {name: fact for name, fact in facts.items() if fact is not None}


def _started_cuda() -> Any:
    """`torch.cuda` if the program has started it, else None."""
    with suppress(KeyError, AttributeError):  # The second: another thread is still importing torch.
        cuda = sys.modules["torch"].cuda
        return cuda if cuda.is_initialized() else None
    return None
