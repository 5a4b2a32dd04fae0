"""A run's agent config where it has no `params/agent.yaml`: in the checkpoint, in W&B's files, or in a script's own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from stepgauge.base.jsontext import read_json
from stepgauge.base.pickles import read_pickle
from stepgauge.base.trees import canonical, canonical_text
from stepgauge.runs import layout
from stepgauge.runs.configs import read_settings
from stepgauge.runs.folder import Run

_CONFIG_FILE = re.compile(r"(config|cfgs?|(train|agent)_(cfg|config))\.(ya?ml|json|pkl)|[^.].*\.wandb")
_MAX_DEPTH = 3


def saved_agent(
    run: Run, content: Mapping[str, Any], network_section: Callable[[Mapping[str, Any]], Mapping[str, Any]]
) -> Mapping[str, Any]:
    """The agent config that a run or its checkpoint holds. Empty if there is none, or if several disagree.

    Args:
        run: The run.
        content: The checkpoint's entries.
        network_section: Gives the part of an agent config that describes the policy, and nothing for any other mapping.
    """
    if agent := run.agent_config():
        return agent
    files = [file for file in layout.files_of(run.path, _CONFIG_FILE) if file.is_file()]
    for trees in ([content], (_read(file, file.stat().st_mtime_ns) for file in files)):
        agents = [part for tree in trees for part in _mappings(tree, _MAX_DEPTH) if network_section(part)]
        if agents:
            agree = len({canonical_text(network_section(agent)) for agent in agents}) == 1
            return canonical(agents[0]) if agree else {}
    return {}


@lru_cache(maxsize=64)
def _read(file: Path, modified: int) -> object:
    """A file's data. One that cannot be read states nothing, and the activation is then asked for."""
    with suppress(Exception):  # A damaged pickle raises any kind.
        if file.suffix == ".pkl":
            with open(file, "rb") as stream:
                return read_pickle(stream)
        return read_json(file) if file.suffix == ".json" else read_settings(file).tree
    return None


def _mappings(tree: object, depth: int) -> Iterator[Mapping[str, Any]]:
    if isinstance(tree, Mapping):
        yield tree
    if depth and isinstance(tree, (Mapping, list, tuple)):
        for child in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _mappings(child, depth - 1)
