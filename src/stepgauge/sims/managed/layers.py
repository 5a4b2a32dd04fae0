"""The USD files that an Isaac Lab env was built from."""

from __future__ import annotations

import importlib
from pathlib import Path

from stepgauge.protocols import Env
from stepgauge.sims.managed.env import ManagedEnv


def stage_layers(env: Env) -> list[str]:
    """The path or URL of each file in the env's USD stage, whoever named it. Empty if it has no stage.

    Markers, which only a viewer shows, are left out, and so are files that are made anew from others.
    """
    stage = getattr(env.raw.scene, "stage", None) if isinstance(env, ManagedEnv) else None
    if stage is None:
        return []
    # 3.x opens copies of what it downloads, and keeps track of their sources. 2.x opens the URLs themselves.
    source_of = getattr(importlib.import_module("isaaclab.utils.assets"), "unmirror_file_path", lambda path: "")
    paths = [layer.realPath or layer.identifier for layer in stage.GetUsedLayers() if not layer.anonymous]
    sources = [source_of(path) or path for path in paths]
    return [source for source in sources if "/Props/UIElements/" not in source and not _is_derived(Path(source))]


def _is_derived(layer: Path) -> bool:
    """Whether Isaac Lab made it from another file, as a copy with its paths resolved or by converting a URDF."""
    return any(folder.name.startswith("isaaclab_usd_") or (folder / ".asset_hash").exists() for folder in layer.parents)
