"""Finding a task in Isaac Lab's registry under the name that another version gave it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stepgauge.base.errors import InputError, did_you_mean

_STOCK_PREFIX = re.compile(r"^Isaac(Contrib)?-")
_VERSION = re.compile(r"-v\d+$")
_RENAMED = {
    "Repose-Cube": "Reorient-Cube",
    "Shadow-Vision": "Shadow-Camera",
    "Cart-Double-Pendulum": "Pendulum-MARL",
    "Franka-Cabinet-Direct": "Open-Drawer-Franka-Direct",
    "Dexsuite-Kuka-Allegro-Lift": "Lift-KukaAllegro",
    "Dexsuite-Kuka-Allegro-Reorient": "Reorient-KukaAllegro",
}
"""Parts of the names of 2.x, and what 3.0 calls them. The variants that 3.0 has turned into presets are not here."""


def registered_name(typed: str, registered: Sequence[str]) -> str:
    """The registry's name for a task. A name that is registered as it was typed is never taken for another.

    Raises:
        InputError: No task has that name in any version's spelling.
    """
    if name := _find(typed, registered):
        return name
    if name := _find(re.sub(r"-Play(?=-|$)", "", typed), registered):  # It has less noise and fewer pushes.
        raise InputError(f"This Isaac Lab has no Play variant {typed!r}.", f"Give the task that it varies: {name}.")
    fix = did_you_mean(typed, registered, "`stepgauge tasks` lists them; --import MODULE registers your own.")
    raise InputError(f"Isaac Lab has no task {typed!r}.", fix)


def _find(typed: str, registered: Sequence[str]) -> str | None:
    for name in (typed, _VERSION.sub("", typed), f"{typed}-v0"):
        if name in registered:
            return name
    stock = [name for name in registered if _STOCK_PREFIX.match(name) and _essence(name) == _essence(typed)]
    return stock[0] if len(stock) == 1 and _STOCK_PREFIX.match(typed) else None


def _essence(name: str) -> str:
    """A stock task's name without what 3.0 changed in most of them: the prefix, some hyphens and the `-v0`."""
    for old, new in _RENAMED.items():
        name = name.replace(old, new)
    return _STOCK_PREFIX.sub("", name).removesuffix("-v0").replace("-", "").casefold()
