"""The CPU and memory limits that a container or a Slurm job puts on this process, from its cgroups."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

_UNLIMITED = 2**60  # Version 1 spells "no limit" as a number near 2**63.


def cpu_limit() -> float | None:
    """How many CPUs' worth of time the tightest quota allows, or None without one."""
    quotas = []
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdigit() and int(word) > 0 for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def memory_limit() -> int | None:
    """The tightest memory limit in bytes, or None without one."""
    sizes = [
        int(word)
        for folder in _folders("memory")
        for word in _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if word.isdigit() and int(word) < _UNLIMITED
    ]
    return min(sizes, default=None)


def _folders(controller: str) -> Iterator[Path]:
    """Our own cgroup and all its ancestors, since a limit on any of them binds.

    A container often sees its host's path for the group but has only the group itself mounted, as the root.
    The folders that do not exist then simply give no words.
    """
    for line in _words(MEMBERSHIP, separator="\n") or ["0::/"]:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield CGROUP_ROOT / (controller if controllers else "") / level


def _words(path: Path, separator: str | None = None) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").strip().split(separator)
    return []
