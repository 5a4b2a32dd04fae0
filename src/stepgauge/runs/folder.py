"""A training run's folder, found by its path or its name. Nothing here needs torch."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath, absolute_path
from stepgauge.base.interpolation import resolve_references
from stepgauge.base.jsontext import read_json
from stepgauge.base.yamlfile import read_yaml
from stepgauge.deploy.layout import ENV_CONFIG, GRAPH, is_bundle
from stepgauge.runs import layout, libraries
from stepgauge.runs.layout import checkpoint_iteration

if TYPE_CHECKING:
    from stepgauge.deploy.bundle import Bundle

__all__ = ["BundleRun", "Run", "UnknownRun", "checkpoint_iteration", "find_runs", "open_run", "read_config", "run_of"]

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d|[A-Z][a-z]{2}\d\d)_\d\d-\d\d-\d\d(-\d+)?_")
_NAME_SEARCH_DEPTH = 6
_WHAT_A_RUN_HOLDS = "Give a folder that holds checkpoints, params/, an event file or a .wandb file."


class UnknownRun(InputError):
    """No folder has that path, and no run that name."""


@dataclass(frozen=True)
class Run:
    """What one training left in a folder. Any part of it may be missing."""

    path: Path

    @cached_property
    def name(self) -> str:
        """Its folder's name. RL Zoo gives every algorithm's runs the same names, so those are `ppo/Acrobot-v1_1`."""
        return f"{self.path.parent.name}/{self.path.name}" if layout.zoo_config(self.path) else self.path.name

    @property
    def checkpoints(self) -> list[Path]:
        """Its checkpoints in the order of training. Those with no number are last, but for a copy of the best."""
        files = layout.checkpoint_files(self.path)
        numbers = {file: checkpoint_iteration(file) for file in files if "exported" not in file.parts[-2:]}

        def place(file: Path) -> tuple[float, Path]:
            unnumbered = -math.inf if file.name.startswith("best_") else math.inf
            return unnumbered if (number := numbers[file]) is None else number, file

        return sorted(numbers, key=place)

    @cached_property
    def library(self) -> str | None:
        """The RL library that trained it, as `--rl_library` spells it, from `run.json`, its config or its files."""
        with suppress(InputError):
            if isinstance(name := (self.manifest() or {}).get("library"), str):
                return name
        with suppress(InputError):
            if name := libraries.library_of_config(self.agent_config() or {}):
                return name
        return next(map(libraries.library_of_file, self.checkpoints), None)

    @property
    def exports(self) -> list[Path]:
        """Its ONNX and TorchScript policies."""
        files = layout.files_of(self.path, layout.EXPORT)
        return [file for file in files if not (layout.is_saved_under_own_name(file) and file in self.checkpoints)]

    @cached_property
    def task(self) -> str | None:
        """The task that it trained on, where `run.json` or a saved config says."""
        for read in (self.manifest, self.agent_config, self.env_config):
            with suppress(InputError):  # Whoever needs that file reports it.
                config = read() or {}
                for key in ("task", "task_name", "task_id", "env_name"):
                    if isinstance(name := config.get(key), str) and name:
                        return name
        if config_file := layout.zoo_config(self.path):
            with suppress(InputError):
                return str(read_config(config_file.with_name("args.yml")).get("env") or "") or None
        return None

    @cached_property
    def iterations(self) -> int | None:
        """How many iterations it is known to have trained for, counting those before a resume."""
        numbers = {file: number for file in self.checkpoints if (number := checkpoint_iteration(file)) is not None}
        agent: dict[str, Any] = {}
        with suppress(InputError):
            agent = (self.agent_config() or {}) if self.library == "skrl" else {}
        saved = [libraries.iterations_done(file, numbers[file], agent) or 0 for file in list(numbers)[-1:]]
        logs = layout.files_of(self.path, layout.EVENT_FILE) + layout.files_of(self.path, layout.WANDB_FILE)
        sizes = tuple((file, file.stat().st_size) for file in logs if file.exists())
        # The curves go further when only early checkpoints were copied.
        return max([*saved, _logged_iterations(self.path, sizes) if sizes else 0]) or None

    def manifest(self) -> dict[str, Any] | None:
        """`run.json`, which Isaac Lab 3 and `stepgauge train` write."""
        file = self.path / "run.json"
        content = read_json(file) if file.is_file() else None
        return content if isinstance(content, dict) else None

    def env_config(self) -> dict[str, Any] | None:
        """`params/env.yaml`, or None if there is none."""
        return self._config("env")

    def agent_config(self) -> dict[str, Any] | None:
        """`params/agent.yaml`, or None if there is none."""
        return self._config("agent")

    def _config(self, name: str) -> dict[str, Any] | None:
        file = layout.config_file(self.path, name)
        return read_config(file) if file else None


class BundleRun(Run):
    """A bundle, which stands in for the run that it was exported from. Its graph is its one checkpoint."""

    @cached_property
    def bundle(self) -> Bundle:
        from stepgauge.deploy.bundle import load_bundle

        return load_bundle(self.path)

    @property
    def checkpoints(self) -> list[Path]:
        return [self.path / GRAPH]

    @cached_property
    def task(self) -> str | None:
        return self.bundle.manifest.task

    @cached_property
    def iterations(self) -> int | None:
        return self.bundle.manifest.source.get("run_iterations")

    def env_config(self) -> dict[str, Any] | None:
        return read_config(self.path / ENV_CONFIG) if (self.path / ENV_CONFIG).is_file() else None


def read_config(file: Path) -> dict[str, Any]:
    """A YAML file that must hold settings, with Hydra's references replaced by their values."""
    config = read_yaml(file)
    if config is None:
        raise InputError(f"{file} is empty.", "If it was being copied, copy it again.")
    if not isinstance(config, dict):
        raise InputError(f"{file} holds no `key: value` settings.", "Check that it is the right file, and whole.")
    return resolve_references(config)


def run_of(checkpoint_path: StrPath) -> Run:
    """The run that a checkpoint, an export or any other of its files is in.

    A link such as `best.pt` that lies outside any run belongs to the run of the file that it points to.
    """
    file = absolute_path(checkpoint_path)
    if file.name == GRAPH and is_bundle(file.parent):
        return BundleRun(file.parent)
    folder = layout.owner(file.parent)
    if file.is_symlink() and not layout.config_file(folder, "agent"):
        target = layout.owner(Path(os.path.realpath(file)).parent)
        return Run(target if layout.is_run(target) else folder)
    return Run(folder)


def find_runs(folder: StrPath) -> list[Run]:
    """Every run at or below a folder, in name order."""
    root = absolute_path(folder)
    if is_bundle(root):
        return [BundleRun(root)]
    if root.is_dir() and layout.is_run(above := layout.owner(root)) and above != root and root.name != "wandb":
        return [Run(above)]
    return [Run(path) for path in layout.run_folders(root)]


def open_run(path_or_name: StrPath, root: StrPath | None = None) -> Run:
    """The one run that a path or a name stands for.

    Args:
        path_or_name: A run's folder, a file in it, a folder with one run below it, or a run's name.
        root: Where to look for a name. By default `logs/`, and then the current folder.
    """
    path = absolute_path(path_or_name)
    if not os.fspath(path_or_name).strip():
        raise InputError("The run's name is empty.", "Give a run's folder or name.")
    if os.path.isfile(path):
        return run_of(path)
    if not os.path.isdir(path):
        return _named(os.fspath(path_or_name), [absolute_path(root)] if root else [absolute_path("logs"), Path.cwd()])
    is_own = layout.is_run(path) and not layout.is_part(path) and not is_bundle(path)
    runs = [Run(path)] if is_own else find_runs(path)
    if not runs:
        raise InputError(f"There is no run in {path_or_name}.", _WHAT_A_RUN_HOLDS)
    return _only(runs, f"{path_or_name} holds")


@lru_cache(maxsize=256)
def _logged_iterations(run: Path, log_sizes: Hashable) -> int:
    """Read again only when a log has grown, since this is asked once for each of a run's checkpoints."""
    from stepgauge.runs import scalars, tags

    with suppress(InputError):
        for attempt in scalars.read_folder(run, lambda tag: False).attempts[-1:]:
            if (family := tags.family_of(attempt.spans)) and family.step == tags.ITERATION:
                return max(0, attempt.steps[1] + (family.library != "rl_games"))  # rl_games counts from one.
    return 0


def _named(name: str, roots: list[Path]) -> Run:
    wanted = name.rstrip("/")
    rules: list[Callable[[Run], bool]] = [
        lambda run: run.path.as_posix().endswith(f"/{wanted}") or _TIMESTAMP.sub("", run.name, count=1) == wanted,
        lambda run: _configured_name(run) == wanted,
        lambda run: wanted.casefold() in run.name.casefold(),
    ]
    runs: list[Run] = []
    for root in roots:
        runs = [Run(path) for path in layout.run_folders(root, _NAME_SEARCH_DEPTH)]
        for rule in rules:
            if matches := [run for run in runs if rule(run)]:
                return _only(matches, f"The name {name!r} is ambiguous: it matches")
    if layout.is_named_like_a_file(path := absolute_path(name)):  # No `UnknownRun`: W&B is not to be asked for it.
        beside = (file.name for file in layout.files_in(path.parent, re.compile(".*")))
        raise InputError(f"There is no file {name}.", did_you_mean(path.name, beside, "Check the path."))
    names = {form for run in runs for form in (run.name, _TIMESTAMP.sub("", run.name, count=1)) if form}
    raise UnknownRun(
        f"There is no file or folder {name}, and no run of that name under {roots[-1]}.",
        did_you_mean(Path(wanted).name, names, "Give the path of the run's folder."),
    )


def _configured_name(run: Run) -> str | None:
    with suppress(InputError):
        return str((run.agent_config() or {}).get("run_name") or "") or None
    return None


def _only(runs: list[Run], subject: str) -> Run:
    if len(runs) > 1:
        listed = "".join(f"\n  {run.path}" for run in runs[:20]) + ("\n  ..." if len(runs) > 20 else "")
        raise InputError(f"{subject} {len(runs)} runs:{listed}", "Give the path of one of them.")
    return runs[0]
