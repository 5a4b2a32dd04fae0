"""Isaac Lab's articulations, rigid objects and collections, in a real scene or over its own stand-in views."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.sims import devices
from stepgauge.sims.assets import AssetRequest, Assets, Call
from stepgauge.sims.isaaclab import kit
from stepgauge.sims.isaaclab.assets_calls import method_calls, property_calls
from stepgauge.sims.isaaclab.assets_scene import build_scene
from stepgauge.sims.isaaclab.task import allow_physx_without_cuda

# How a physics config's class name begins, and a name of that back end in Isaac Lab's selector.
_PHYSICS = {"Newton": "newton_mjwarp", "Physx": "physx", "OvPhysx": "ovphysx"}


def open_assets(task: Any, request: AssetRequest, close_later: Callable[[Callable[[], object]], None]) -> Assets:
    """The task gives only the physics back end, its settings and the device."""
    physics, device = physics_of(task, real=not request.mock), task.raw.sim.device
    closers = ExitStack()
    close_later(closers.close)
    if request.mock:
        calls = _over_stand_ins(physics, request, device, closers)
    else:
        task.launch(closers)
        calls = _in_scene(build_scene(task.raw, request, closers), physics, request, task.raw.sim.dt)
    return Assets(device, physics.partition("_")[0], partial(devices.synchronize, device), calls)


def physics_of(task: Any, real: bool = True) -> str:
    """The name of a task's physics back end, once it is known that micro-benchmarks can run on it."""
    if kit.is_2x():
        raise InputError("`bench micro` needs Isaac Lab 3.0 or later.", "Time 2.x assets with MethodBenchmarkRunner.")
    ancestry = [kind.__name__ for kind in type(task.raw.sim.physics).__mro__]
    physics = next((_PHYSICS[start] for name in ancestry for start in _PHYSICS if name.startswith(start)), "physx")
    if real and physics != "newton_mjwarp" and not any(map(plugins.is_installed, ("isaacsim", "ovphysx"))):
        raise InputError(
            "PhysX needs Isaac Sim or ovphysx, and neither is installed.",
            "Add --mock to time the Python side of its assets alone.",
        )
    return physics


def _in_scene(scene: Any, physics: str, request: AssetRequest, dt: float) -> Iterator[Call]:
    for component in request.components:
        asset = scene[component]
        yield from property_calls(component, asset.data, partial(_age, asset.data, dt))
        yield from method_calls(component, asset, physics)


def _age(data: Any, dt: float) -> None:
    """Move the data's clock on, as a physics step does. Its `update` would also compute some properties."""
    data._sim_timestamp += dt


def _over_stand_ins(physics: str, request: AssetRequest, device: str, closers: ExitStack) -> Iterator[Call]:
    """Each physics package brings stand-ins for its views. All stay open: later ones rely on the first's patches."""
    from isaaclab.benchmark import MethodBenchmarkRunnerConfig
    from isaaclab.benchmark.asset_suites.dispatch import get_asset_benchmark_adapter
    from isaaclab.benchmark.asset_suites.types import AssetBenchmarkRequest

    allow_physx_without_cuda()
    for component in request.components:
        joints = request.num_joints if component == "articulation" else 0
        bodies = request.num_bodies if component == "rigid_object_collection" else joints + 1
        sizes = MethodBenchmarkRunnerConfig(
            num_instances=request.num_instances, num_bodies=bodies, num_joints=joints, device=device
        )
        try:
            adapter = get_asset_benchmark_adapter(physics, component)
            asked = AssetBenchmarkRequest(sizes, physics, "json", Path())
            targets = closers.enter_context(adapter.open_targets(asked, sizes, sizes))
        except ImportError as error:
            raise InputError(
                f"Isaac Lab's {physics} assets cannot be imported here: {error}.",
                "Install that back end, or choose another with physics=NAME.",
            ) from error
        _fill_gaps(targets.method_target, device)
        yield from property_calls(component, targets.data_target, partial(_age, targets.data_target, 1.0))
        yield from method_calls(component, targets.method_target, physics)


def _fill_gaps(asset: Any, device: str) -> None:
    """Supply what the stand-ins of Isaac Lab 3.0.0 lack, so that its pose and limit writers run."""
    import warp

    vars(asset._root_view).setdefault("is_floating_base", True)
    vars(asset).setdefault("_clamped_default_count", warp.zeros(1, dtype=warp.int32, device=device))
