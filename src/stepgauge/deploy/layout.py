"""The files of a bundle. Finding runs needs these, so nothing heavy is imported."""

from __future__ import annotations

import os
from pathlib import Path

GRAPH, MANIFEST, REFERENCE, README = "policy.onnx", "policy.yaml", "reference.npz", "README.md"
ENV_CONFIG, MODEL, MOTION = "env_config.yaml", "model", "motion.npz"
CHECKSUMS = ".export.sha256"
ALWAYS_WRITTEN = (GRAPH, MANIFEST, REFERENCE, README, ENV_CONFIG)


def is_bundle(folder: Path) -> bool:
    """Judged by names alone, so that a damaged bundle is reported as one."""
    return os.path.isfile(folder / MANIFEST) and os.path.isfile(folder / REFERENCE)


def set_aside(folder: Path) -> Path:
    """Where an old bundle lies while a new one takes its place, on a file system that cannot swap two folders."""
    return folder.with_name(f".{folder.name}.replaced")
