"""This machine's processor and memory, and how much of them this process may use."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from stepgauge.measure import limits


def gibibytes(byte_count: float) -> float:
    """Bytes in the unit that Isaac Lab's files call "GB", to the nearest 0.1 MiB or so."""
    return round(byte_count / 2**30, 4)


def cpu_name() -> str:
    """The processor's model, or its architecture where the system names no model."""
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if match := re.match(r"model name\s*:\s*(\S.*)", line):
                return match.group(1).strip()
    if platform.system() == "Darwin":
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True, timeout=5).strip()
    return platform.processor() or platform.machine()


def physical_cores() -> int | None:
    """The machine's cores, counting a core's hardware threads once. Some virtual machines do not say."""
    return psutil.cpu_count(logical=False)


def logical_cores() -> int:
    """The machine's hardware threads."""
    return psutil.cpu_count() or 1


def allowed_cores() -> set[int]:
    """The logical cores that this process may be scheduled on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(logical_cores()))


def usable_cores() -> float:
    """How many cores this process can keep busy, given its affinity and any CPU quota."""
    allowed = float(len(allowed_cores()))
    return min(allowed, limits.cpu_limit() or allowed)


def total_memory() -> int:
    """The machine's memory in bytes."""
    return int(psutil.virtual_memory().total)


def usable_memory() -> int:
    """The bytes that this process can hold, given any limit on its container."""
    total = total_memory()
    return min(total, limits.memory_limit() or total)
