"""Telling a task that was written for another version of its simulator from one that lacks a package."""

from __future__ import annotations

import re
import traceback

from stepgauge.base.errors import InputError
from stepgauge.base.plugins import installed_version, is_installed

_LIBRARIES = {
    "isaaclab": ("Isaac Lab", "isaaclab"),
    "isaaclab_tasks": ("Isaac Lab", "isaaclab"),
    "isaaclab_rl": ("Isaac Lab", "isaaclab"),
    "isaaclab_assets": ("Isaac Lab", "isaaclab"),
    "mjlab": ("mjlab", "mjlab"),
    "mujoco": ("MuJoCo", "mujoco"),
    "mujoco_warp": ("MuJoCo Warp", "mujoco-warp"),
    "newton": ("Newton", "newton"),
    "gymnasium": ("Gymnasium", "gymnasium"),
    "rsl_rl": ("rsl_rl", "rsl-rl-lib"),
}
"""By top-level package: what people call it, and the distribution that has its version."""

_FORMER_PACKAGES = {
    "omni.isaac.lab": "Isaac Lab 1, whose `omni.isaac.lab` became `isaaclab` in 2.0",
    "omni.isaac.orbit": "Orbit, which became Isaac Lab",
    "isaacgym": "Isaac Gym, which came before Isaac Lab",
}
_SINCE_ISAAC_LAB_3 = ("isaaclab_physx", "isaaclab_newton", "isaaclab_ov", "isaaclab_ovphysx")
_NO_ATTRIBUTE = re.compile(r"module '([\w.]+)' has no attribute|No ([\w.]+) attribute ")  # The second is lazy_loader's.
_WRONG_ARGUMENTS = re.compile(r"(\w+)\.__init__\(\) (?:got an unexpected keyword|missing \d+ required)")


def version_mismatch(subject: str, error: BaseException) -> InputError | None:
    """The explanation of an error, if it shows that `subject` asks an installed simulator for what that lacks."""
    fix = "Run it with the version that it was written for, or port it to this one."
    reason = str(error).partition("\n")[0].partition(" (/")[0].rstrip(".")
    if isinstance(error, ModuleNotFoundError) and (lab := installed_version("isaaclab")):
        # Python names only the first part that is missing, such as `omni`. The line has the whole.
        lines = " ".join(frame.line or "" for frame in traceback.extract_tb(error.__traceback__)[-1:])
        written_for = next((era for package, era in _FORMER_PACKAGES.items() if package in f"{error} {lines}"), None)
        if error.name in _SINCE_ISAAC_LAB_3 and lab.startswith(("0.", "2.")):
            written_for = "Isaac Lab 3"
        if written_for:
            return InputError(f"{subject} was written for {written_for}. This is Isaac Lab {lab}: {reason}.", fix)
    package = _asked_module(error).partition(".")[0]
    if package not in _LIBRARIES or not is_installed(package):
        return None
    title, distribution = _LIBRARIES[package]
    installed = f"the installed {version}" if (version := installed_version(distribution)) else "the installed one"
    return InputError(f"{subject} seems written for another version of {title} than {installed}: {reason}.", fix)


def _asked_module(error: BaseException) -> str:
    """The module that lacks the submodule, the name or the argument that an error is about. Empty if there is none."""
    if isinstance(error, ImportError):
        is_absent = isinstance(error, ModuleNotFoundError) or str(error).startswith("cannot import name")
        return (error.name or "") if is_absent and "partially initialized" not in str(error) else ""
    if isinstance(error, AttributeError) and (match := _NO_ATTRIBUTE.match(str(error))):
        return match[1] or match[2]
    if isinstance(error, TypeError) and (match := _WRONG_ARGUMENTS.match(str(error))):
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if isinstance(called := frame.f_globals.get(match[1]), type):
                return called.__module__
    return ""
