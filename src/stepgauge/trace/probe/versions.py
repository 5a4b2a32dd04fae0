"""The versions of what the traced interpreter has installed."""

from __future__ import annotations

import os
import sys


def installed_versions() -> dict[str, str]:
    """From the names of the metadata folders, which takes a millisecond where `importlib.metadata` takes hundreds."""
    versions = {"python": sys.version.split()[0]}
    for folder in sys.path:
        try:
            entries = os.listdir(folder)
        except (OSError, TypeError):
            continue
        for entry in entries:
            stem, suffix = os.path.splitext(entry)
            if suffix in (".dist-info", ".egg-info") and "-" in stem:
                name, version = stem.split("-")[:2]
                versions.setdefault(name.lower().replace("_", "-"), version)
    return versions
