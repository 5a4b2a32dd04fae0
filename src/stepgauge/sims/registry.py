"""Which simulator runs a task. Built-in adapters and plug-ins come through the same door."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.limits import require_room
from stepgauge.protocols import PhaseTimer, Simulator, Task, TaskRequest, untimed

ENTRY_POINT_GROUP = "stepgauge.simulators"

_BUILT_IN = {
    "builtin": "stepgauge.sims.builtin.simulator:BuiltinSimulator",
    "gymnasium": "stepgauge.sims.gymnasium.simulator:GymnasiumSimulator",
    "isaaclab": "stepgauge.sims.isaaclab.simulator:IsaacLabSimulator",
    "mjlab": "stepgauge.sims.mjlab.simulator:MjlabSimulator",
}
_PREFIXES = {"gauge-": "builtin", "isaac-": "isaaclab", "isaaccontrib-": "isaaclab", "mjlab-": "mjlab"}
_KIT_PACKAGES = ("omni", "carb", "pxr", "isaacsim")


def simulator_names() -> list[str]:
    """Every adapter, installed or not: plug-ins first."""
    return list(_references())


def get_simulator(name: str) -> Simulator:
    """The adapter with this name."""
    references = _BUILT_IN if name in _BUILT_IN else _references()
    if name not in references:
        raise InputError(f"There is no simulator {name!r}.", did_you_mean(name, references))
    simulator: Simulator = plugins.load(references[name])()
    return simulator


def extension(simulator: Simulator, name: str) -> Any:
    """One of a simulator's optional abilities, or None if it lacks it."""
    reference = simulator.extensions.get(name)
    return plugins.load(reference) if reference else None


def import_modules(modules: Iterable[str]) -> None:
    """Import the modules that register a lab's own tasks, from the installation or the working folder."""
    for module in modules:
        try:
            plugins.import_named(module)
        except ModuleNotFoundError as error:
            raise InputError(
                f"Cannot import {module}: {error}.",
                "Install it in this environment, or run from the folder that holds it.",
            ) from error


def reserved_owner(task: str) -> Simulator | None:
    """The simulator that a task's prefix is reserved for, installed or not, found with no heavy import."""
    name = task.rpartition(":")[2].casefold()
    return next((get_simulator(owner) for prefix, owner in _PREFIXES.items() if name.startswith(prefix)), None)


def open_task(request: TaskRequest, phase: PhaseTimer = untimed) -> tuple[Simulator, Task]:
    """Find the simulator that owns a task, and have it configure the task."""
    require_room(request.num_envs, overrides=request.overrides)
    with phase("python_imports"):
        # A reserved prefix settles it, so that a missing simulator is never replaced by another.
        simulator = reserved_owner(request.task) or _search(request)
    return simulator, simulator.load_task(request, phase)


def _search(request: TaskRequest) -> Simulator:
    module, _, name = request.task.rpartition(":")
    simulators = [get_simulator(simulator) for simulator in simulator_names()]
    installed = [simulator for simulator in simulators if simulator.version() is not None]
    try:
        import_modules([*request.imports, *filter(None, [module])])
    except InputError as error:
        # Under Isaac Lab 2.x a lab's module can be imported only once Kit is running.
        needs_kit = str(getattr(error.__cause__, "name", "")).partition(".")[0] in _KIT_PACKAGES
        for simulator in installed:
            if needs_kit and simulator.name == "isaaclab":
                return simulator
        raise
    known: list[str] = []
    for simulator in installed:
        if name in (tasks := simulator.tasks()):
            return simulator
        known += tasks
    fix = "`stepgauge tasks` lists them; --import MODULE registers your own."
    if missing := [simulator.name for simulator in simulators if simulator not in installed]:
        fix += f" Not installed here: {', '.join(missing)}."
    raise InputError(f"There is no task {request.task!r}.", f"{did_you_mean(name, known)} {fix}".strip())


def _references() -> dict[str, str]:
    return {**plugins.entry_points(ENTRY_POINT_GROUP), **_BUILT_IN}
