"""The versions of the software that decides a result, found without importing any of it."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from stepgauge import __version__
from stepgauge.base.plugins import installed_version

_DISTRIBUTIONS = {
    "isaaclab": "isaaclab",
    "isaacsim": "isaacsim",
    "warp": "warp-lang",
    "torch": "torch",
    "numpy": "numpy",
    "isaaclab_newton": "isaaclab_newton",
    "isaaclab_physx": "isaaclab_physx",
    "isaaclab_ov": "isaaclab_ov",
    "isaaclab_tasks": "isaaclab_tasks",
    "isaaclab_rl": "isaaclab_rl",
    "ovrtx": "ovrtx",
    "ovphysx": "ovphysx",
    "newton": "newton",
    "mujoco": "mujoco",
    "mujoco_warp": "mujoco-warp",
    "mjlab": "mjlab",
    "gymnasium": "gymnasium",
    "rsl_rl": "rsl-rl-lib",
    "rl_games": "rl_games",
    "skrl": "skrl",
    "stable_baselines3": "stable_baselines3",
    "cuda_bindings": "cuda-bindings",
    "usd_core": "usd-core",
    "usd_exchange": "usd-exchange",
}


def installed_versions() -> dict[str, str]:
    """Name to version, for whatever is installed. "cuda" is the toolkit that torch was built with."""
    found = {name: installed_version(distribution) for name, distribution in _DISTRIBUTIONS.items()}
    found["isaacsim"] = found["isaacsim"] or _isaacsim_folder_version()
    found |= {"isaaclab_release": _isaaclab_release(), "kit": _kit_version(), "cuda": torch_cuda_version()}
    known = {name: version for name, version in found.items() if version}
    return {"python": platform.python_version(), "stepgauge": __version__, **known}


def torch_cuda_version() -> str | None:
    """The CUDA version in torch's `version.py`, read as text."""
    folder = _package_folder("torch")
    match = folder and re.search(r"^cuda\b[^=\n]*= *['\"]([^'\"]+)", _text(folder / "version.py"), re.MULTILINE)
    return match.group(1) if match else None


def _isaacsim_folder_version() -> str | None:
    """Isaac Sim's own download is not a pip package. Its launcher sets ISAAC_PATH."""
    folder = os.environ.get("ISAAC_PATH")
    return _text(Path(folder, "VERSION")) if folder else None


def _isaaclab_release() -> str | None:
    """In a checkout, the release is in VERSION at the top, and the package has a number of its own."""
    folder = _package_folder("isaaclab")
    if folder is None:
        return None
    in_checkout = folder.parent.parent.name == "source"
    return _text((folder.parents[2] if in_checkout else folder) / "VERSION")


def _kit_version() -> str | None:
    with suppress(Exception):  # Kit is not running, or is shutting down.
        app = sys.modules["omni.kit.app"].get_app()
        return str((getattr(app, "get_kit_version", None) or app.get_build_version)())
    return None


def _package_folder(package: str) -> Path | None:
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(package)
        if spec is not None and spec.origin:
            return Path(spec.origin).parent
    return None


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
