"""Code that is named by a string and imported only when it is used."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from stepgauge.base.errors import InputError


def load(reference: str) -> Any:
    """The object that `package.module:attribute` names."""
    module, _, attribute = reference.partition(":")
    found: Any = importlib.import_module(module)
    for part in filter(None, attribute.split(".")):
        found = getattr(found, part)
    return found


def is_installed(package: str) -> bool:
    """Whether a top-level package could be imported, without importing it."""
    return sys.modules.get(package) is not None or importlib.util.find_spec(package) is not None


def installed_version(distribution: str) -> str | None:
    """A distribution's version, read from its metadata without importing it."""
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it.

    Args:
        module: What to import.
        extra: The extra of stepgauge that installs it.
        purpose: What needs it, as the start of a sentence ("Plotting").
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name or module}, which is not installed for {sys.executable}.",
            f"In a checkout of stepgauge, run: pip install '.[{extra}]'",
        ) from error


def entry_points(group: str) -> dict[str, str]:
    """Name to `module:attribute`, for what installed packages offer under an entry-point group."""
    from importlib import metadata

    return {point.name: point.value for point in metadata.entry_points(group=group)}
