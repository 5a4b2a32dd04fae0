"""The files of a bundle. Finding runs needs these, so nothing heavy is imported."""

from __future__ import annotations

import os
from pathlib import Path

GRAPH, MANIFEST, REFERENCE, README = "policy.onnx", "policy.yaml", "reference.npz", "README.md"
ENV_CONFIG, MODEL = "env_config.yaml", "model"


def is_bundle(folder: Path) -> bool:
    """Judged by names alone, so that a damaged bundle is reported as one."""
    return os.path.isfile(folder / MANIFEST) and os.path.isfile(folder / REFERENCE)
