"""Other processes that compete for our CPUs or GPUs. They are named, and never touched."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from stepgauge.base import units
from stepgauge.base.jsontext import JsonRecord
from stepgauge.measure import host
from stepgauge.measure.gpus.driver import GpuError
from stepgauge.measure.gpus.visible import open_driver, visible_gpus
from stepgauge.measure.tree import read_each

SHORTEST_WATCH_S = 0.4
"""The kernel counts CPU time in 10 ms ticks, so a shorter watch would be mostly rounding."""

_NOTABLE_CORES = 0.05
_HARMFUL_CORES = 0.2  # Of all the notable ones together: a ROS stack is many small processes.
_NOTABLE_GPU_BYTES = 256 * 2**20  # A desktop holds less.


@dataclass(frozen=True)
class CompetingProcess(JsonRecord):
    """A process that used `cores` of our CPUs on average, or that holds `gpu_bytes` on our GPU number `gpu`."""

    pid: int
    name: str
    cores: float | None = None
    gpu: int | None = None
    gpu_bytes: int | None = None


class ProcessWatch:
    """Reads every process at the start and at the end, and costs nothing in between."""

    def __init__(self) -> None:
        self._before = _cpu_seconds_by_process()
        self._since = time.monotonic()

    def wait_until_sure(self) -> None:
        """Let the watch last long enough to tell."""
        time.sleep(max(0.0, self._since + SHORTEST_WATCH_S - time.monotonic()))

    def competing(self, ours: Collection[int], gpus: Collection[int] | None = None) -> list[CompetingProcess]:
        """The busiest first, leaving out the pids in `ours`. `gpus` narrows the visible GPUs, by CUDA's numbers."""
        return self._on_cpu({*ours, os.getpid()}) + _on_gpu(ours, gpus)

    def _on_cpu(self, ours: Collection[int]) -> list[CompetingProcess]:
        elapsed = time.monotonic() - self._since
        if elapsed < SHORTEST_WATCH_S:
            return []
        busy = [
            CompetingProcess(process.pid, _name(process.pid), cores=round(cores, 2))
            for process, seconds in _cpu_seconds_by_process().items()
            if (cores := (seconds - self._before.get(process, 0.0)) / elapsed) >= _NOTABLE_CORES
            and process.pid not in ours
            and _shares_our_cores(process)
        ]
        busy.sort(key=lambda process: -(process.cores or 0))
        return busy if sum(process.cores or 0 for process in busy) >= _HARMFUL_CORES else []


def competition_warnings(competing: Sequence[CompetingProcess]) -> list[str]:
    """One sentence for the CPU and one for the GPU, where there is cause."""
    on_cpu = [f"{r.name} (pid {r.pid}, {r.cores:.0%} of a core)" for r in competing if r.cores is not None]
    on_gpu = [
        f"{r.name} (pid {r.pid}, {units.size(r.gpu_bytes)} on cuda:{r.gpu})" for r in competing if r.gpu is not None
    ]
    return [
        f"Other processes are competing for the {resource}: {', '.join(names[:5])}"
        f"{f' and {len(names) - 5} more' if names[5:] else ''}. Stop them to get figures that repeat."
        for resource, names in (("CPU", on_cpu), ("GPU", on_gpu))
        if names
    ]


def _on_gpu(ours: Collection[int], wanted: Collection[int] | None) -> list[CompetingProcess]:
    try:
        driver = open_driver()
        held_by_gpu = driver.processes(visible_gpus(driver.devices()))
    except GpuError:
        return []
    competing = []
    for number, held in enumerate(held_by_gpu):
        others = {pid: size for pid, size in held.items() if pid not in ours}
        # In a container the driver gives the host's pids, so a lone stranger may well be us.
        if len(held) == len(others) == 1 and _may_use_cuda(ours) and not psutil.pid_exists(next(iter(held))):
            continue
        if wanted is None or number in wanted:
            competing += [
                CompetingProcess(pid, _name(pid), gpu=number, gpu_bytes=size)
                for pid, size in others.items()
                if size is None or size >= _NOTABLE_GPU_BYTES
            ]
    return competing


def _may_use_cuda(ours: Collection[int]) -> bool:
    return set(ours) != {os.getpid()} or "torch" in sys.modules or "warp" in sys.modules


def _cpu_seconds_by_process() -> dict[psutil.Process, float]:
    return dict(read_each(list(psutil.process_iter()), lambda process: (process, sum(process.cpu_times()[:2]))))


def _shares_our_cores(process: psutil.Process) -> bool:
    """Another Slurm job on the node has cores of its own."""
    with suppress(psutil.Error, AttributeError):
        return not host.allowed_cores().isdisjoint(process.cpu_affinity())
    return True


def _name(pid: int) -> str:
    """The program, with its script if it runs one. Other people's arguments are not ours to store."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        script = [os.path.basename(word) for word in process.cmdline()[1:3] if word.endswith(".py") and " " not in word]
        return " ".join([process.name(), *script[:1]])
    return "an unknown process"
