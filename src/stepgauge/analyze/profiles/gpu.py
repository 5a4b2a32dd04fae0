"""When each GPU was idle, and which ranges its work belongs to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepgauge.analyze.profiles.nesting import Intervals, Nesting, sum_by
from stepgauge.trace.probe.plan import WAITING
from stepgauge.trace.profile import Integers, Operations, Profile, Work, rows

GAPS_KEPT = 10


@dataclass(frozen=True)
class IdleGap:
    """A time in which a GPU did nothing.

    Attributes:
        range: Where the CPU spent most of it, on the thread that launched the next work. None outside all ranges.
        stack: That range with those around it, outermost first.
    """

    start_ns: int
    duration_ns: int
    range: str | None
    stack: list[str]


@dataclass(frozen=True)
class DeviceUse:
    """One GPU, from its first operation to its last.

    Attributes:
        gaps: The longest ones, longest first.
        idle_by_range: All idle time by the innermost range of the thread that launched most, largest first.
    """

    device: int
    name: str
    span_ns: int
    busy_ns: int
    idle_ns: int
    kernels: int
    graph_replays: int
    gaps: list[IdleGap]
    idle_by_range: dict[str, int]


@dataclass(frozen=True)
class KernelTime:
    name: str
    calls: int
    total_ns: int


def device_use(profile: Profile, nesting: Nesting) -> list[DeviceUse]:
    """Busy is the union of a device's kernels, graph replays, copies and memsets, over all streams and processes."""
    devices = []
    for device in np.unique(profile.operations.device).tolist():
        work = rows(profile.operations, profile.operations.device == device)
        busy = Intervals.union(work.start, work.end)
        idle = Intervals(busy.end[:-1], busy.start[1:])
        threads, launches = np.unique(work.thread[work.thread >= 0], return_counts=True)
        main_thread = int(threads[launches.argmax()]) if len(threads) else -1
        longest = np.argsort(idle.start - idle.end, kind="stable")[:GAPS_KEPT]
        devices.append(
            DeviceUse(
                device=device,
                name=profile.device_names.get(device, ""),
                span_ns=busy.total + idle.total,
                busy_ns=busy.total,
                idle_ns=idle.total,
                kernels=int((work.work == Work.KERNEL).sum()),
                graph_replays=int((work.work == Work.GRAPH).sum()),
                gaps=[_gap(nesting, work, main_thread, idle.start[at], idle.end[at]) for at in longest],
                idle_by_range=_idle_by_range(nesting, main_thread, idle),
            )
        )
    return devices


def _gap(nesting: Nesting, work: Operations, main_thread: int, start: int, end: int) -> IdleGap:
    ranges = nesting.ranges
    near = np.flatnonzero((ranges.start < end) & (ranges.end > start) & nesting.stacked)
    launcher = work.thread[np.argmax(work.start == end)]
    # PyTorch launches its backward pass from a thread of its own, where our ranges are not.
    near = near[ranges.thread[near] == (launcher if launcher in ranges.thread[near] else main_thread)]
    total = np.minimum(ranges.end[near], end) - np.maximum(ranges.start[near], start)
    is_child = nesting.parent[near] >= 0
    own = total - sum_by(np.searchsorted(near, nesting.parent[near][is_child]), total[is_child], len(near))
    by_label = np.bincount(ranges.label[near], weights=own, minlength=1)
    stack = []
    if by_label.max() > end - start - total[~is_child].sum():
        stack = nesting.stack(near[np.argmax(np.where(ranges.label[near] == by_label.argmax(), own, -1))])
    return IdleGap(int(start), int(end - start), stack[-1] if stack else None, stack)


def _idle_by_range(nesting: Nesting, thread: int, idle: Intervals) -> dict[str, int]:
    _, own = nesting.times(idle)
    counted = (nesting.ranges.thread == thread) & nesting.stacked
    by_label = sum_by(nesting.ranges.label[counted], own[counted], len(nesting.labels))
    by_name: dict[str, int] = {}
    for number in np.flatnonzero(by_label > 0):
        name = nesting.labels[number].name
        by_name[name] = by_name.get(name, 0) + int(by_label[number])
    return dict(sorted(by_name.items(), key=lambda item: -item[1]))


def kernel_times(profile: Profile, operation: Integers) -> list[KernelTime]:
    """The kernels among some rows of the profile's operations, by name, longest first."""
    work = rows(profile.operations, operation[profile.operations.work[operation] == Work.KERNEL])
    names, which, calls = np.unique(work.name, return_inverse=True, return_counts=True)
    totals = sum_by(which, work.end - work.start, len(names))
    return [
        KernelTime(profile.operation_names[names[at]], int(calls[at]), int(totals[at]))
        for at in np.argsort(-totals, kind="stable")
    ]


@dataclass(frozen=True)
class GpuShare:
    """The GPU work that was launched inside the ranges of one name, whenever it ran, and the waits for it.

    Attributes:
        sync_ns: CPU time inside calls that wait for a stream, an event or the device.
        host_copy_wait_ns: CPU time inside calls that copy to the host. They wait for the work queued before them.
    """

    kernels: int
    kernel_ns: int
    graph_replays: int
    graph_ns: int
    syncs: int
    sync_ns: int
    host_copies: int
    host_copy_bytes: int
    host_copy_wait_ns: int
    by_kernel: list[KernelTime]


def gpu_shares(profile: Profile, nesting: Nesting) -> list[GpuShare]:
    """One for each of the profile's labels."""
    work, syncs = profile.operations, profile.syncs
    launched = _enclosed(nesting, work.thread, work.call_start, work.call_end)
    waited = _enclosed(nesting, syncs.thread, syncs.start, syncs.end)
    durations, call_durations, sync_durations = (
        work.end - work.start,
        work.call_end - work.call_start,
        syncs.end - syncs.start,
    )
    shares = []
    for own, waits in zip(launched, waited, strict=True):
        kernels, graphs, copies = (own[work.work[own] == kind] for kind in (Work.KERNEL, Work.GRAPH, Work.COPY_TO_HOST))
        shares.append(
            GpuShare(
                kernels=len(kernels),
                kernel_ns=int(durations[kernels].sum()),
                graph_replays=len(graphs),
                graph_ns=int(durations[graphs].sum()),
                syncs=len(waits),
                sync_ns=int(sync_durations[waits].sum()),
                host_copies=len(copies),
                host_copy_bytes=int(work.size[copies].sum()),
                host_copy_wait_ns=int(call_durations[copies].sum()),
                by_kernel=kernel_times(profile, kernels) if len(kernels) else [],
            )
        )
    return shares


def _enclosed(nesting: Nesting, thread: Integers, start: Integers, end: Integers) -> list[Integers]:
    """For each label, the CUDA calls that its ranges enclose on their own thread: one entry a range and call."""
    ranges = nesting.ranges
    order = np.lexsort((start, thread))
    thread, start, end = thread[order], start[order], end[order]
    first, count = np.zeros_like(ranges.start), np.zeros_like(ranges.start)
    for number, block in nesting.threads():
        low, high = np.searchsorted(thread, number), np.searchsorted(thread, number, side="right")
        first[block] = low + np.searchsorted(start[low:high], ranges.start[block])
        last = low + np.searchsorted(np.maximum.accumulate(end[low:high]), ranges.end[block], side="right")
        count[block] = np.maximum(last - first[block], 0)
    count[ranges.kind == WAITING] = 0
    by_label = np.argsort(ranges.label, kind="stable")
    first, count = first[by_label], count[by_label]
    calls = order[np.repeat(first - (np.cumsum(count) - count), count) + np.arange(count.sum())]
    return np.split(calls, np.cumsum(sum_by(ranges.label[by_label], count, len(nesting.labels))))[:-1]
