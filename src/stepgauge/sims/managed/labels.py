"""Naming the parts of a managed env's step, so that what runs inside each can be charged to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from stepgauge.sims.managed.terms import term_configs

Labeller = Callable[[Callable[..., Any], str, str | None], Callable[..., Any]]
"""Wraps a function, given the manager and the term that it belongs to."""

_MANAGER_METHODS = ("compute", "compute_substep", "reset", "apply", "process_action", "apply_action")
_TERM_METHODS = ("__call__", "compute", "reset", "process_actions", "apply_actions")
_PARTS = {"sim": ("step", "forward", "render", "sense", "reset"), "scene": ("update", "write_data_to_sim", "reset")}
_DIRECT_METHODS = {
    "_pre_physics_step": "action",
    "_apply_action": "action",
    "_get_dones": "termination",
    "_get_rewards": "reward",
    "_get_observations": "observation",
    "_reset_idx": "reset",
}


def label_terms(env: Any, label: Labeller) -> None:
    """Wrap each manager and term of an Isaac Lab or mjlab env, or the methods of a direct one, for good."""

    def label_methods(owner: object, names: tuple[str, ...], manager: str) -> None:
        for name in names:
            if callable(method := getattr(owner, name, None)):
                setattr(owner, name, label(method, manager, None))

    for method, section in _DIRECT_METHODS.items():
        label_methods(env, (method,), section)
    for part, methods in _PARTS.items():
        label_methods(getattr(env, part, None), methods, part)
    for attribute, manager in list(vars(env).items()):
        if not attribute.endswith("_manager"):
            continue
        section = attribute.removesuffix("_manager")
        label_methods(manager, _MANAGER_METHODS, section)
        for name, term in getattr(manager, "_terms", {}).items():
            _label_object(term, label, section, name)
        for name, config in _configs(manager):
            if hasattr(config.func, "reset"):
                _label_object(config.func, label, section, name)
            else:
                config.func = label(config.func, section, name)


def _configs(manager: Any) -> Iterator[tuple[str, Any]]:
    """Observation groups use the same term names, so each is named with its group."""
    groups = getattr(manager, "_group_obs_term_names", None)
    if groups is None:
        yield from term_configs(manager).items()
    for group, names in (groups or {}).items():
        yield from zip((f"{group}/{name}" for name in names), manager._group_obs_term_cfgs[group], strict=True)


def _label_object(term: object, label: Labeller, section: str, name: str) -> None:
    """The object gets a class of its own, since Python looks `__call__` up on the class and managers check types."""
    kind = type(term)
    methods = {
        method: label(function, section, name)
        for method in _TERM_METHODS
        if inspect.isfunction(function := inspect.getattr_static(kind, method, None))
    }
    term.__class__ = type(kind.__name__, (kind,), {**methods, "__module__": kind.__module__, "__slots__": ()})
