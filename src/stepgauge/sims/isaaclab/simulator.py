"""Finding Isaac Lab's tasks, and starting it in the order that its version needs."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.protocols import PhaseTimer, Task, TaskRequest, untimed
from stepgauge.sims import devices
from stepgauge.sims.isaaclab import configs
from stepgauge.sims.isaaclab.task import IsaacLabTask, kit_flags
from stepgauge.sims.registry import import_modules


class IsaacLabSimulator:
    """Isaac Lab 3.x launches what a task's config calls for. 2.x must start Kit before it imports any task."""

    name = "isaaclab"
    extensions: Mapping[str, str] = {
        "viewer": "stepgauge.sims.isaaclab.viewer:open_viewer",
        "robot": "stepgauge.sims.isaaclab.robot:open_robot",
        "handover": "stepgauge.sims.isaaclab.handover:IsaacLabHandover",
        "nominal": "stepgauge.sims.managed.handover:make_nominal",
        "assets": "stepgauge.sims.isaaclab.assets:open_assets",
        "sensors": "stepgauge.sims.isaaclab.sensors:open_sensors",
        "frametime": "stepgauge.sims.isaaclab.frametime:open_frametime",
    }

    def __init__(self) -> None:
        self._closers = ExitStack()
        self._kit_started = False

    def version(self) -> str | None:
        if not plugins.is_installed("isaaclab"):
            return None
        return plugins.installed_version("isaaclab") or "unknown"

    def tasks(self) -> list[str]:
        if self._needs_kit_first():
            self._start_kit("cuda:0", cameras=False)
        importlib.import_module("isaaclab_tasks")
        for reference in plugins.entry_points("isaaclab.tasks").values():
            plugins.load(reference)
        import gymnasium

        return sorted(name for name, spec in gymnasium.registry.items() if configs.ENV_ENTRY in spec.kwargs)

    def load_task(self, request: TaskRequest, phase: PhaseTimer = untimed) -> Task:
        if self.version() is None:
            raise InputError(
                f"{request.task} is an Isaac Lab task, and Isaac Lab is not installed for {sys.executable}.",
                "Install stepgauge into Isaac Lab's environment and run it there: ./isaaclab.sh -p -m stepgauge ...",
            )
        with phase("python_imports"):
            needs_kit_first = self._needs_kit_first()
        if needs_kit_first:
            with phase("app_launch"):
                self._start_kit(request.device or "cuda:0", request.enable_cameras or request.render, request.kit_args)
        module, _, typed = request.task.rpartition(":")
        with phase("python_imports"):
            device = devices.choose_device(request.device)
            import_modules([*request.imports, *filter(None, [module])])
            name = _registered_name(typed, self.tasks())
        with phase("task_config"):
            load = configs.load_for_2x if self._kit_started else configs.load_for_3x
            env_config, agent_config = load(name, request)
            return IsaacLabTask(name, request, device, env_config, agent_config, self._closers, self._kit_started)

    def _needs_kit_first(self) -> bool:
        """Told by the layout: a 2.x checkout gives its `isaaclab` package a version such as 0.41.3."""
        return self._kit_started or not hasattr(importlib.import_module("isaaclab.app"), "launch_simulation")

    def _start_kit(self, device: str, cameras: bool, kit_args: str | None = None) -> None:
        if not self._kit_started:
            from isaaclab.app import AppLauncher

            app = AppLauncher(
                {"headless": True, "device": device, "enable_cameras": cameras, **kit_flags(kit_args)}
            ).app
            self._closers.callback(app.close)
            self._kit_started = True


def _registered_name(typed: str, registered: list[str]) -> str:
    """3.x dropped `-v0` from most names but not all, so the registry is asked before any renaming."""
    bare = re.sub(r"-v\d+$", "", typed)
    for name in (typed, bare, f"{typed}-v0"):
        if name in registered:
            return name
    fix = did_you_mean(typed, registered, "`stepgauge tasks` lists them; --import MODULE registers your own.")
    raise InputError(f"Isaac Lab has no task {typed!r}.", fix)
