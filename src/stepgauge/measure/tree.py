"""A process and all its descendants, measured as one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import psutil

_T = TypeVar("_T")
_KERNEL_LISTS_CHILDREN = os.path.exists(f"/proc/{os.getpid()}/task/{os.getpid()}/children")


class ProcessTree:
    """A descendant that has been seen once stays a member even if its parent exits.

    Args:
        roots: Process ids. The default is this process.
    """

    def __init__(self, roots: Iterable[int] | None = None) -> None:
        self._members: dict[int, psutil.Process] = {}
        self._top_cpu: dict[int, float] = {}
        for pid in [os.getpid()] if roots is None else roots:
            self.add(pid)

    def add(self, pid: int) -> None:
        """Take in another root."""
        with suppress(psutil.Error):
            self._members[pid] = psutil.Process(pid)

    def exited(self, pid: int, cpu_seconds: float) -> None:
        """Give a root's exact CPU time, which only the process that waited for it learns."""
        self._top_cpu[pid] = cpu_seconds

    def members(self) -> list[psutil.Process]:
        """Those alive now."""
        alive = {pid: member for pid, member in self._members.items() if pid == os.getpid() or member.is_running()}
        unvisited = list(alive.values())
        while unvisited:
            for pid in _children(unvisited.pop()):
                if pid not in alive:
                    with suppress(psutil.Error):
                        alive[pid] = psutil.Process(pid)
                        unvisited.append(alive[pid])
        self._members = alive
        return list(alive.values())

    def cpu_seconds(self) -> float:
        """User and system time so far, including that of descendants that have exited.

        The kernel adds an exited child's time to its parent's account. That of a root or an orphan goes to a
        process outside the tree, so its last reading is kept here.
        """
        readings = dict(read_each(self.members(), lambda member: (member.pid, (_cpu_seconds(member), member.ppid()))))
        self._top_cpu |= {pid: seconds for pid, (seconds, parent) in readings.items() if parent not in readings}
        return sum(self._top_cpu.values()) + sum(seconds for seconds, parent in readings.values() if parent in readings)


def read_each(processes: list[psutil.Process], read: Callable[[psutil.Process], _T]) -> Iterator[_T]:
    """A reading of each process that is still there and lets itself be read."""
    for process in processes:
        with suppress(psutil.Error):
            yield read(process)


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    own = time.process_time() if process.pid == os.getpid() else times.user + times.system  # Finer than ticks.
    return own + times.children_user + times.children_system


def _children(process: psutil.Process) -> list[int]:
    """psutil reads every process on the machine to answer this, which is too dear to do each second."""
    found: list[int] = []
    with suppress(OSError, psutil.Error):
        if not _KERNEL_LISTS_CHILDREN:
            return [child.pid for child in process.children()]
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            with suppress(OSError), open(f"/proc/{process.pid}/task/{thread}/children", "rb", buffering=0) as listing:
                found += map(int, listing.read().split())
    return found
