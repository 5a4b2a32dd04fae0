"""Which simulator runs a task. Built-in adapters and plug-ins come through the same door."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean, require_positive
from stepgauge.protocols import PhaseTimer, Simulator, Task, TaskRequest, untimed

ENTRY_POINT_GROUP = "stepgauge.simulators"

_BUILT_IN = {
    "builtin": "stepgauge.sims.builtin.simulator:BuiltinSimulator",
    "gymnasium": "stepgauge.sims.gymnasium.simulator:GymnasiumSimulator",
    "isaaclab": "stepgauge.sims.isaaclab.simulator:IsaacLabSimulator",
    "mjlab": "stepgauge.sims.mjlab.simulator:MjlabSimulator",
}
_PREFIXES = {"gauge-": "builtin", "isaac-": "isaaclab", "isaaccontrib-": "isaaclab", "mjlab-": "mjlab"}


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
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        name = module
        if module.endswith(".py") and Path(module).is_file():
            sys.path.append(str(Path(module).resolve().parent))
            name = Path(module).stem
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(
                f"Cannot import {module}: {error}.",
                "Install it in this environment, or run from the folder that holds it.",
            ) from error


def open_task(request: TaskRequest, phase: PhaseTimer = untimed) -> tuple[Simulator, Task]:
    """Find the simulator that owns a task, and have it configure the task."""
    require_positive(num_envs=request.num_envs)
    with phase("python_imports"):
        simulator = _owner(request)
    return simulator, simulator.load_task(request, phase)


def _owner(request: TaskRequest) -> Simulator:
    """A reserved prefix settles it, so that a missing simulator is never replaced by another."""
    module, _, name = request.task.rpartition(":")
    for prefix, owner in _PREFIXES.items():
        if name.casefold().startswith(prefix):
            return get_simulator(owner)
    import_modules([*request.imports, *filter(None, [module])])
    known: list[str] = []
    missing = []
    for simulator in map(get_simulator, simulator_names()):
        if simulator.version() is None:
            missing.append(simulator.name)
        elif name in (tasks := simulator.tasks()):
            return simulator
        else:
            known += tasks
    fix = "`stepgauge tasks` lists them; --import MODULE registers your own."
    if missing:
        fix += f" Not installed here: {', '.join(missing)}."
    raise InputError(f"There is no task {request.task!r}.", f"{did_you_mean(name, known)} {fix}".strip())


def _references() -> dict[str, str]:
    return {**plugins.entry_points(ENTRY_POINT_GROUP), **_BUILT_IN}
