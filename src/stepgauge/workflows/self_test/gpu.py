"""The checks that mean something only on a GPU. Each has CUDA or NVIDIA's own tool as its independent witness."""

from __future__ import annotations

import itertools
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from stepgauge.base import units
from stepgauge.bench.stepping import time_window
from stepgauge.measure.recorders.gpu import GPUInfoRecorder
from stepgauge.protocols import Array, Step
from stepgauge.trace.ops import OpCounter
from stepgauge.trace.tracer import Tracer
from stepgauge.workflows.profile_show import summarize_profile
from stepgauge.workflows.self_test.checks import NotRun, expect
from stepgauge.workflows.self_test.sliders import Sliders

_MIB = 2**20
_HELD_BYTES = 512 * _MIB
_SPIN_CYCLES = 10**8
"""About 50 ms."""
_SPINS = 8
_CALLS: dict[str, Callable[[torch.Tensor], object]] = {
    "arithmetic": lambda x: (x * 2).clamp(max=3).sum(),
    "where": lambda x: torch.where(x > 2, x, -x),
    "item": lambda x: x.sum().item(),
    "if": lambda x: bool((x > 2).any()),
    "cpu": lambda x: x.cpu().numpy(),
    "tolist": lambda x: x.tolist(),
    "nonzero": lambda x: x.nonzero(),
    "a boolean mask": lambda x: x[x > 2],
    "filling under a mask": lambda x: x.__setitem__(x > 2, 0.0),
    "a list as an index": lambda x: x[[0, 2]],
    "a tensor from a list": lambda x: torch.tensor([1.0, 2.0], device=x.device),
}


class CudaWitness:
    """What CUDA itself says about a device, through none of stepgauge's code."""

    def __init__(self, device: str) -> None:
        self.device, self.index = device, torch.device(device).index
        torch.cuda.set_device(device)

    def uuid(self) -> str:
        if (uuid := getattr(torch.cuda.get_device_properties(self.index), "uuid", None)) is None:
            raise NotRun("This torch is too old to give the GPU's UUID.")
        return f"GPU-{str(uuid).removeprefix('GPU-')}"

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Keep this many bytes of the device's memory in use."""
        block = torch.ones(size, dtype=torch.uint8, device=self.device)
        self.drain()
        yield
        del block

    def spin(self) -> Callable[[], float]:
        """Queue a kernel that only takes time, and return at once. The function gives the GPU's own timing of it."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        torch.cuda._sleep(_SPIN_CYCLES)  # type: ignore[no-untyped-call]
        end.record()
        return lambda: float(start.elapsed_time(end)) / 1000

    def drain(self) -> None:
        torch.cuda.current_stream().synchronize()

    def sync_warnings(self, call: Callable[[torch.Tensor], object]) -> int:
        """How often torch warns that a call on a small tensor made the host wait."""
        values, mode = _values(self.device), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                call(values)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return sum("called a synchronizing" in str(warning.message) for warning in caught)


def recorder(gpu: CudaWitness) -> str:
    """The recorder finds the GPU that torch is using, and reads the memory that `nvidia-smi` shows on it."""
    if not shutil.which("nvidia-smi"):
        raise NotRun("nvidia-smi is not on the PATH.")
    uuid = gpu.uuid()
    with gpu.holding(_HELD_BYTES):
        before = _ask_smi(uuid)
        ours = GPUInfoRecorder()
        ours.update()
        name, total, used = _ask_smi(uuid)
    facts = ours.get_initial_data()["gpu_metadata"]
    expect(facts["available"], f"The recorder finds no GPU: {facts.get('reason')}.")
    described = facts["devices"][gpu.index]
    expect(described["uuid"] == uuid, f"The recorder takes {gpu.device} for another GPU than torch does.")
    read = ours.get_runtime_data()["gpu_utilization"]["devices"][gpu.index]["memory_used_mean_bytes"]
    size = described["total_memory_gb"] * 2**30
    slack = 128 * _MIB + abs(used - before[2])  # Other processes may be allocating too.
    return expect(
        described["name"] == name and abs(size - total) < 0.01 * total and abs(read - used) < slack,
        f"The recorder reads {units.size(read)} of {units.size(size)} on {described['name']}, "
        f"and nvidia-smi {units.size(used)} of {units.size(total)} on {name}.",
    )


def _ask_smi(uuid: str) -> tuple[str, float, float]:
    """The GPU's name, and its total and used bytes."""
    query = ["nvidia-smi", "--query-gpu=uuid,name,memory.total,memory.used", "--format=csv,noheader,nounits"]
    for line in subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines():
        listed, *fields = line.split(", ")
        if listed == uuid and fields[1].isdigit() and fields[2].isdigit():
            return fields[0], int(fields[1]) * _MIB, int(fields[2]) * _MIB
    raise NotRun("nvidia-smi gives no memory for this device, as happens with MIG and with shared memory.")


def timed_window(gpu: CudaWitness) -> str:
    """A benchmark's window holds all the work that its steps queued, and none that was queued before it."""
    spins = []

    class Spinning(Sliders):
        def step(self, actions: Array) -> Step:
            spins.append(gpu.spin())
            return Step({}, None, None, None)

    env = Spinning(1, "cpu")
    env.device = gpu.device
    _queue_a_backlog(gpu)
    window = time_window(env, itertools.repeat(None), _SPINS)
    return _judge_time(gpu, "The window", window.seconds, spins)


def traced_sync(gpu: CudaWitness) -> str:
    """The same for a range that is traced with `--sync`."""
    with tempfile.TemporaryDirectory() as folder:
        with Tracer(Path(folder, "profile"), f"{__name__}:queue_work", sync=True) as tracer:
            _queue_a_backlog(gpu)
            spins = queue_work(gpu)
        [traced] = [row for row in summarize_profile(tracer.path).ranges if row.name.endswith("queue_work")]
    return _judge_time(gpu, "The traced range", traced.times.total_ns / 1e9, spins)


def queue_work(gpu: CudaWitness) -> list[Callable[[], float]]:
    """The function that `traced_sync` traces."""
    return [gpu.spin() for _ in range(_SPINS)]


def _queue_a_backlog(gpu: CudaWitness) -> None:
    """The first kernel is waited for, since loading it takes time on the host."""
    gpu.spin()
    gpu.drain()
    for _ in range(_SPINS):
        gpu.spin()


def _judge_time(gpu: CudaWitness, subject: str, seconds: float, spins: list[Callable[[], float]]) -> str:
    """A missing wait would make it near zero or about double, so the bounds can leave room for a busy host."""
    gpu.drain()
    true_seconds = sum(spin() for spin in spins)
    finding = f"{subject} took {units.duration(seconds)}, and CUDA's events {units.duration(true_seconds)}."
    return expect(0.95 * true_seconds < seconds < 1.4 * true_seconds, finding)


def sync_counts(gpu: CudaWitness) -> str:
    """`bench ops` counts the syncs that torch warns of, both on the GPU and when it predicts them on the CPU."""
    for name, call in _CALLS.items():
        warned = gpu.sync_warnings(call)
        for device in (gpu.device, "cpu"):
            values = _values(device)
            with OpCounter(device) as counter:
                call(values)
            counted = counter.total("sync")
            expect(counted == warned, f"For {name} on {device} it counts {counted} syncs, and torch warns of {warned}.")
    return f"On {gpu.device} and on the CPU, {len(_CALLS)} kinds of call have the syncs that torch warns of."


def _values(device: str) -> torch.Tensor:
    return torch.arange(8.0, device=device)
