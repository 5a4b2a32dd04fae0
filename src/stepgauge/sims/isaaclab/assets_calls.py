"""An Isaac Lab asset's writers, setters and data properties, found by looking at its class.

So a method that a later release adds is timed too, as long as its arguments have names that are known here.
"""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from stepgauge.sims.assets import PROPERTY, Call

_METHOD = re.compile(r"(?:write|set)_\w+_(index|mask)")
_MODES = {"index": ("torch_list", "torch_tensor"), "mask": ("warp_mask",)}
_LEFT_OUT = re.compile(r"tendon")  # The assets have none.

_POSE = (0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
_TWIST = (0.1,) * 6
_ONE_EACH = ("position", "velocity", "target", "stiffness", "damping", "armature", "masses", "limits")
_ELEMENTS: Mapping[str, Any] = {
    **dict.fromkeys(_ONE_EACH, 0.5),
    **dict.fromkeys((f"joint_{kind}friction_coeff" for kind in ("", "dynamic_", "viscous_")), 0.1),
    **dict.fromkeys(("root_pose", "body_poses", "coms"), _POSE),
    **dict.fromkeys(("root_velocity", "body_velocities"), _TWIST),
    "inertias": (0.01, 0.0, 0.0, 0.0, 0.01, 0.0, 0.0, 0.0, 0.01),
}
"""By argument name, a valid value for one env, joint or body."""


def method_calls(component: str, asset: Any, physics: str) -> Iterator[Call]:
    """Each `_index` method with index lists and with tensors, and each `_mask` method, always for every instance."""
    for name in dir(type(asset)):
        if (match := _METHOD.fullmatch(name)) and not _LEFT_OUT.search(name):
            for mode in _MODES[match[1]]:
                short_name = name.removesuffix(f"_{match[1]}")
                yield Call(component, short_name, mode, _preparer(asset, name, mode, physics))


def property_calls(component: str, data: Any, make_stale: Callable[[], object]) -> Iterator[Call]:
    """Each public property, read as it is for the first time after a physics step. Deprecated ones are left out."""

    def prepare(name: str) -> Callable[[], object]:
        make_stale()
        return partial(getattr, data, name)

    for name, member in inspect.getmembers(type(data)):
        is_public = isinstance(member, property) and not name.startswith("_") and not _LEFT_OUT.search(name)
        if is_public and _is_current_array(data, name):
            yield Call(component, name, PROPERTY, partial(prepare, name))


def _is_current_array(data: Any, name: str) -> bool:
    """One that fails is kept, so that it is reported as skipped."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        try:
            is_array = hasattr(getattr(data, name), "shape")
        except Exception:
            is_array = True
    return is_array and not any(issubclass(warning.category, DeprecationWarning) for warning in raised)


def _preparer(asset: Any, name: str, mode: str, physics: str) -> Callable[[], Callable[[], object]]:
    """The inputs are made on first use and then reused, since no writer changes them."""
    made: list[Callable[[], object]] = []

    def prepare() -> Callable[[], object]:
        if not made:
            made.append(partial(getattr(asset, name), **_arguments(asset, name, mode, physics)))
        return made[0]

    return prepare


def _arguments(asset: Any, method: str, mode: str, physics: str) -> dict[str, Any]:
    import torch

    parameters = inspect.signature(getattr(asset, method)).parameters
    elements = dict(_ELEMENTS)
    if "position_limit" in method:
        elements["limits"] = (-1.0, 1.0)
    if physics.startswith("newton"):  # It has no orientation for a centre of mass.
        elements["coms"] = (0.0, 0.0, 0.01)

    arguments: dict[str, Any] = {}
    counts: list[int] = []
    for axis, size in (("env", "num_instances"), ("joint", "num_joints"), ("body", "num_bodies")):
        if selector := next((name for name in (f"{axis}_mask", f"{axis}_ids") if name in parameters), None):
            counts.append(getattr(asset, size))
            arguments[selector] = _selection(selector, counts[-1], mode, asset.device)
    for name, parameter in parameters.items():
        if name in elements:
            element = torch.tensor(elements[name], device=asset.device)
            arguments[name] = element.expand(*counts, *element.shape).contiguous()
        elif parameter.default is parameter.empty and name not in arguments:
            raise NotImplementedError(f"no input is known for its argument {name}")
    return arguments


def _selection(selector: str, count: int, mode: str, device: str) -> Any:
    """All of them. Some `_mask` methods of a collection take a mask of envs but indices of bodies."""
    import torch
    import warp

    if selector.endswith("_mask"):
        return warp.ones(count, dtype=warp.bool, device=device)
    return list(range(count)) if mode == "torch_list" else torch.arange(count, dtype=torch.int32, device=device)
