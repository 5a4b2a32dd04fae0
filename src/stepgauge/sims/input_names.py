"""The names of an observation group's columns, such as `joint_pos[left_knee]`, read without changing the env."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from stepgauge.protocols import Env, Simulator
from stepgauge.sims.handover import on_host
from stepgauge.sims.managed.terms import terms_of
from stepgauge.sims.registry import extension

_NOISELESS = ("builtin", "gymnasium")
"""Opening a `Handover` switches observation noise off, so it is opened only on simulators that add none."""


@runtime_checkable
class _Managed(Protocol):
    """A manager-based env of Isaac Lab or mjlab."""

    observation_manager: Any
    scene: Any


def input_names(simulator: Simulator, env: Env, group: str, size: int) -> list[str]:
    """A name for each of a group's `size` columns: by term and joint where the env tells them, else by index."""
    names: list[str] = []
    if isinstance(env.raw, _Managed):
        names = _managed_names(env.raw, group)
    elif simulator.name in _NOISELESS:
        for term in extension(simulator, "handover")(env).observations(group):
            names += _columns(term.name, term.size, term.history, term.joints or ())
    return names if len(names) == size else _columns(group, size)


def _managed_names(env: _Managed, group: str) -> list[str]:
    manager = env.observation_manager
    if group not in manager.active_terms or vars(manager).get("_group_obs_time_major", {}).get(group):
        return []
    names = []
    terms = manager.active_terms[group], manager._group_obs_term_cfgs[group], manager.group_obs_term_dim[group]
    for name, config, shape in zip(*terms, strict=True):
        names += _columns(name, int(math.prod(shape)), max(1, config.history_length), _joints(env, config))
    return names


def _joints(env: _Managed, config: Any) -> list[str]:
    """The joints of a term that reads one of the stock quantities of joints, and none for any other."""
    function = str(getattr(config.func, "__name__", config.func)).rpartition(":")[2]
    if function == "last_action":
        actions = [vars(action) for action in terms_of(env, "action").values()]
        return [name for action in actions for name in action.get("_joint_names", action.get("_target_names", ()))]
    if not function.startswith(("joint_pos", "joint_vel")):
        return []
    entity = config.params.get("asset_cfg")
    try:
        names = env.scene[entity.name if entity else "robot"].joint_names
    except KeyError:  # A lab's function, whose own default is another asset.
        return []
    picked = entity.joint_ids if entity else slice(None)
    return [
        names[at] for at in np.arange(len(names))[picked if isinstance(picked, slice) else on_host(picked).astype(int)]
    ]


def _columns(term: str, size: int, history: int = 1, joints: Sequence[str] = ()) -> list[str]:
    """The frames of a term with a history, which come oldest first, are told apart by their age."""
    if size == 1:
        return [term]
    width = size // history
    frame = [f"{term}[{label}]" for label in (joints if len(joints) == width else range(width))]
    return [f"{name} at t-{age}" if age else name for age in reversed(range(history)) for name in frame]
