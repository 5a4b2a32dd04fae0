"""How many envs and episodes may be asked for. A slip of the keyboard is refused before it fills the memory."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from stepgauge.base.errors import InputError, require_positive

MAX_ENVS = 2**20
MAX_EPISODES = 2**22
"""Of one rollout, which is `num_envs` times `episodes_per_env`."""

_OVERRIDE = re.compile(r"(?:.*[.+])?num_envs\s*=\s*([\d_]{1,300})\s*")


def require_room(num_envs: int | None, episodes_per_env: int = 1, overrides: Sequence[str] = ()) -> None:
    """Refuse a number of envs or of episodes that is not positive, or is past its limit. None stands for a default."""
    require_positive(num_envs=num_envs, episodes_per_env=episodes_per_env)
    overridden = [int("0" + found[1].replace("_", "")) for word in overrides if (found := _OVERRIDE.fullmatch(word))]
    envs = max([num_envs or 1, *overridden])
    if envs > MAX_ENVS:
        raise InputError(f"{envs:,} envs are over the limit of {MAX_ENVS:,}.", "Lower --num_envs.")
    if envs * episodes_per_env > MAX_EPISODES:
        raise InputError(
            f"{envs:,} envs with {episodes_per_env:,} episodes each are over the limit of {MAX_EPISODES:,} episodes.",
            "Lower --episodes_per_env or --num_envs.",
        )


def usable_cpus() -> int:
    """How many CPUs this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
