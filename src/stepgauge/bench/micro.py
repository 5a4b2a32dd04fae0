"""`bench micro`: the time of each setter, writer and data property of a simulator's assets."""

from __future__ import annotations

import statistics
import traceback
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain

from stepgauge.base import units
from stepgauge.base.errors import InputError, WorkloadError, did_you_mean
from stepgauge.bench.launch import BenchLaunch
from stepgauge.bench.options import MicroOptions
from stepgauge.bench.recording import LaunchBenchmark
from stepgauge.measure.timer import in_microseconds, time_calls, timer_overhead_us
from stepgauge.sims.assets import COMPONENTS, AssetRequest, Assets, Call
from stepgauge.sims.registry import extension

DEFAULT_INSTANCES = 4096


def measure(launch: BenchLaunch, options: MicroOptions) -> LaunchBenchmark:
    """Time every chosen call. One that fails is reported and left out, and the rest go on."""
    components = [name for name in COMPONENTS if name in (options.components or COMPONENTS)]
    instances = launch.request.num_envs or DEFAULT_INSTANCES
    open_assets = extension(launch.simulator, "assets")
    if open_assets is None:
        raise InputError(
            f"{launch.task.name} runs on {launch.simulator.name}, which has no assets to time.",
            "Give --task an Isaac Lab or built-in task, or time your own objects with MethodBenchmarkRunner.",
        )
    launch.context.progress("Building the assets")
    request = AssetRequest(components, instances, options.num_bodies, options.num_joints, options.mock)
    assets: Assets = open_assets(launch.task, request, launch.context.close_later)
    calls = _chosen(assets, options)
    first = next(calls)  # Before any file exists, since a selection of nothing is refused here.

    sizes = ("num_iterations", "warmup_steps", "num_bodies", "num_joints", "mock")
    settings = {**{name: getattr(options, name) for name in sizes}, "physics": assets.physics}
    with launch.record(instances, assets.device, settings, {"num_instances": instances, **settings}) as recording:
        recording.add_values("runtime", "us", {"Timer Overhead": timer_overhead_us(assets.synchronize)})
        times: dict[str, list[int]] = {}
        skipped: dict[str, str] = {}
        for call in chain([first], calls):
            name = f"{call.component}.{call.name}"
            launch.context.progress(f"Timing {call.component}", len(times))
            try:
                with recording.undisturbed():  # The first call may compile, so it is never timed.
                    taken = time_calls(
                        call.prepare,
                        options.num_iterations,
                        1 + options.warmup_steps,
                        assets.synchronize,
                        options.max_seconds,
                    )
            except Exception as error:
                traceback.print_exc()
                skipped[f"{name} ({call.mode})"] = f"{type(error).__name__}: {error}".strip().splitlines()[0][:200]
                continue
            times[f"{call.mode}/{name}"] = taken
            recording.add_measurement(call.mode, in_microseconds(name, taken))
            recording.update_manual_recorders()
        recording.data.update(skipped=skipped, median_s={key: statistics.median(ns) / 1e9 for key, ns in times.items()})
        if skipped:
            recording.warn(f"{units.count(len(skipped), 'call')} could not be timed. The log has the tracebacks.")
        if not times:
            raise WorkloadError("Every call failed: {} with {}".format(*next(iter(skipped.items()))), "See the log.")
        for key, taken in times.items():  # Only now, or each background save would write them all again.
            recording.add_samples(f"{key}_ns", taken)
    return recording


def _chosen(assets: Assets, options: MicroOptions) -> Iterator[Call]:
    """The calls of the chosen modes and names.

    Raises:
        InputError: There are none.
    """
    kinds = {_kind(mode) for mode in options.modes} - {"all"}
    names, found = set(), False
    for call in assets.calls:
        if not kinds or _kind(call.mode) in kinds:
            names.add(call.name)
            if not options.only or any(fnmatchcase(call.name, pattern) for pattern in options.only):
                found = True
                yield call
    if not found:
        fix = did_you_mean(" ".join(options.only), names, "Leave out --only to see what there is.")
        raise InputError(f"No method or property of the chosen modes matches {' or '.join(options.only)}.", fix)


def _kind(mode: str) -> str:
    """What a mode is whichever library holds its arrays, so that one choice suits every simulator."""
    return mode.rpartition("_")[2].replace("array", "tensor")
