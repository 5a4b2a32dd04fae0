"""Which RL library left a run, and how far its checkpoints had got, in that library's own terms."""

from __future__ import annotations

import json
import math
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from stepgauge.base.trees import lookup

ROLLOUT_KEYS = {
    "rsl_rl": "num_steps_per_env",
    "skrl": "agent.rollouts",
    "rl_games": "params.config.horizon_length",
    "sb3": "n_steps",
}
"""Where each library's agent config has the number of steps that every env takes in an iteration."""

DURATION_KEYS = {
    "rsl_rl": "max_iterations",
    "skrl": "trainer.timesteps",
    "rl_games": "params.config.max_epochs",
    "sb3": "n_timesteps",
}
"""Where it has the length of training: in steps of one env for skrl, in env steps for sb3, or else in iterations."""

_CONFIG_MARKS = {"rsl_rl": "num_steps_per_env", "skrl": "models", "rl_games": "params", "sb3": "n_steps"}
_MAX_HEADER_BYTES = 64 * 2**20
_PICKLED_KEYS = {
    "rl_games": re.compile(rb"a2c_network\."),
    "skrl": re.compile(rb"\x06\0\0\0policy.*_container\.", re.DOTALL),
    "rsl_rl": re.compile(rb"(model|actor|student)_state_dict.*\0(actor|student|mlp)\.0\.weight", re.DOTALL),
}
"""Keys that only each library's checkpoints have, as they stand in the file's pickle."""
_SEARCHED_BYTES = 2**16

SB3_MEMBERS = frozenset({"data", "policy.pth"})
"""What every archive of Stable-Baselines3 holds."""


def library_of_config(agent: Mapping[str, Any]) -> str | None:
    """The library that an agent config is for, as `--rl_library` spells it."""
    return next((library for library, key in _CONFIG_MARKS.items() if key in agent), None)


def library_of_file(checkpoint: Path) -> str:
    """The library that wrote a checkpoint, by its name, or by its content if the name is the user's own."""
    if checkpoint.suffix == ".zip":
        return "sb3"
    if checkpoint.name.startswith(("agent_", "best_agent")):
        return "skrl"
    return library_of_content(checkpoint) or ("rl_games" if checkpoint.suffix == ".pth" else "rsl_rl")


def library_of_content(file: Path) -> str | None:
    """The library whose checkpoint a file is, whatever its name. None for any other file. Nothing is unpickled."""
    with suppress(OSError):
        if file.is_file():
            status = file.stat()
            return _library_of_content(file, status.st_size, status.st_mtime_ns)
    return None


def rollout_length(library: str | None, agent: Mapping[str, Any]) -> int | None:
    """How many steps every env takes in one iteration."""
    steps = lookup(agent, ROLLOUT_KEYS.get(library or "", ROLLOUT_KEYS["rsl_rl"]))
    return steps if isinstance(steps, int) and steps > 0 else None


def units_per_iteration(library: str, agent: Mapping[str, Any], num_envs: int | None) -> int | None:
    """What one iteration adds to the count in which a library measures the length of training."""
    steps = rollout_length(library, agent)
    if library == "sb3":
        return steps * num_envs if steps and num_envs else None
    return steps if library == "skrl" else 1


def iterations_planned(library: str, agent: Mapping[str, Any], num_envs: int | None) -> int | None:
    """How many iterations an agent config asks for. Only Stable-Baselines3 finishes one that it has begun."""
    duration, unit = lookup(agent, DURATION_KEYS[library]), units_per_iteration(library, agent, num_envs)
    if not isinstance(duration, (int, float)) or not 0 < duration < math.inf or not unit:
        return None
    return math.ceil(duration / unit) if library == "sb3" else int(duration // unit)


def saved_counters(checkpoint: Path) -> Mapping[str, int]:
    """The whole numbers at the top of a checkpoint of rl_games or Stable-Baselines3. Empty if it cannot be read."""
    with suppress(OSError):
        if checkpoint.suffix in (".pth", ".zip") and checkpoint.is_file():
            status = checkpoint.stat()
            return _counters(checkpoint, status.st_size, status.st_mtime_ns)
    return {}


def iterations_done(checkpoint: Path, number: int, agent: Mapping[str, Any]) -> int | None:
    """How many iterations lie behind a checkpoint, given the number in its name."""
    library = library_of_file(checkpoint)
    if library == "skrl":  # It counts the steps of one env.
        steps = rollout_length(library, agent)
    elif library == "sb3":  # It counts those of all envs.
        counters = saved_counters(checkpoint)
        steps = counters.get("n_steps", 0) * counters.get("n_envs", 0)
    else:
        return number + (library == "rsl_rl")  # rl_games counts from one.
    return number // steps if steps else None


@lru_cache(maxsize=4096)
def _library_of_content(file: Path, size: int, modified: int) -> str | None:
    with suppress(Exception), zipfile.ZipFile(file) as archive:  # zipfile raises a dozen kinds on damaged input.
        if set(archive.namelist()) >= SB3_MEMBERS:
            return "sb3"
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" not in members:  # Which TorchScript has.
            with archive.open(members["data.pkl"]) as data:
                start = data.read(_SEARCHED_BYTES)
            return next((library for library, keys in _PICKLED_KEYS.items() if keys.search(start)), None)
    return None


@lru_cache(maxsize=1024)
def _counters(checkpoint: Path, size: int, modified: int) -> Mapping[str, int]:
    from stepgauge.base.pickles import read_torch

    with suppress(Exception), open(checkpoint, "rb") as stream:  # Whoever loads the file reports its damage.
        if checkpoint.suffix == ".pth":
            content = read_torch(stream, tensors=False)
        else:
            with zipfile.ZipFile(stream) as archive, archive.open("data") as data:
                content = json.loads(data.read(_MAX_HEADER_BYTES))
        return {key: value for key, value in content.items() if type(value) is int}
    return {}
