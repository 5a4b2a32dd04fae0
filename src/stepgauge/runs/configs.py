"""A run's settings as one tree with `env` and `agent` at the top, from `params/` or from W&B."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.base.files import files_below
from stepgauge.base.yamlfile import read_yaml
from stepgauge.runs import layout
from stepgauge.runs.folder import Run, read_config, run_of
from stepgauge.runs.libraries import library_of_content
from stepgauge.runs.sources import Source
from stepgauge.runs.wandb_api import RemoteRun
from stepgauge.runs.wandb_file import read_wandb_config

_SECTIONS = ("env", "agent")
_WANDB_SECTIONS = {"env_cfg": "env", "train_cfg": "agent", "runner_cfg": "agent", "agent_cfg": "agent"}
_WANDB_AGENT_PARTS = {"policy_cfg": "policy", "alg_cfg": "algorithm"}


@dataclass
class Settings:
    """A run's configs.

    Attributes:
        from_wandb: Whether they went through JSON, which turns Python's own objects into text.
        unreadable: The sections whose files are there but cannot be read.
    """

    tree: dict[str, Any]
    from_wandb: bool = False
    warnings: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def read_settings(source: Source, every_file: bool = True) -> Settings:
    """Read a run's settings, or those in one file.

    With `every_file`, each other YAML file in `params/`, such as `deploy.yaml`, is a section under its own name.
    """
    if isinstance(source, RemoteRun):
        return _from_wandb(source.config())
    if isinstance(source, Run):
        return _from_folder(source.path, every_file)
    if source.suffix in (".pkl", ".pickle"):
        raise InputError(f"{source} is a pickle, and opening one runs code.", "Give the .yaml file beside it.")
    if source.suffix == ".wandb":
        return _from_wandb(*read_wandb_config(source))
    if (
        layout.CHECKPOINT.fullmatch(source.name)
        or library_of_content(source)
        or layout.EVENT_FILE.fullmatch(source.name)
    ):
        return _from_folder(run_of(source).path, every_file)
    config = read_config(source)
    if "wandb_version" in config or all(isinstance(item, Mapping) and "value" in item for item in config.values()):
        return _from_wandb({key: item.get("value") for key, item in config.items() if isinstance(item, Mapping)})
    section = next((name for name in _SECTIONS if name in source.stem.lower()), None)
    return Settings({section: config} if section else config)


def _from_folder(run: Path, every_file: bool) -> Settings:
    files = {name: file for name in _SECTIONS if (file := layout.config_file(run, name))}
    found = Settings({name: read_config(file) for name, file in files.items()})
    for file in files_below(run / "params") if every_file else ():
        if file.suffix.lower() in (".yaml", ".yml") and file not in files.values():
            path = file.relative_to(run / "params")
            name = path.with_suffix("").as_posix()
            try:
                found.tree[path.as_posix() if name in found.tree else name] = read_yaml(file)
            except InputError as error:
                found.warnings.append(f"{error.problem} That file is not compared. {error.fix}")
                found.unreadable.append(name)
    if files:
        return found
    # An offline run's config is only in its log. Elsewhere config.yaml is W&B's, or Hydra's for rl_games.
    others = [run / "files" / "config.yaml", run / "config.yaml", *reversed(layout.files_of(run, layout.WANDB_FILE))]
    if zoo_config := layout.zoo_config(run):
        others.append(zoo_config)
    for file in filter(Path.is_file, others):
        if (settings := read_settings(file)).tree:
            tree, warnings = found.tree | settings.tree, found.warnings + settings.warnings
            return Settings(tree, settings.from_wandb, warnings, found.unreadable)
    if found.tree:
        return found
    pickles = " Its .pkl files are never opened, since that would run code." if any(run.glob("params/*.pkl")) else ""
    raise InputError(
        f"{run} has no params/env.yaml, params/agent.yaml or W&B config.{pickles}",
        "Copy the run's params/ too, if its training script saved one.",
    )


def _from_wandb(config: Mapping[str, Any], warnings: list[str] | None = None) -> Settings:
    tree = {_WANDB_SECTIONS.get(key, key): value for key, value in config.items() if not str(key).startswith("_")}
    for key, name in _WANDB_AGENT_PARTS.items():
        if key in tree and isinstance(tree.setdefault("agent", {}), dict):
            tree["agent"].setdefault(name, tree.pop(key))
    return Settings(tree, True, warnings or [])
