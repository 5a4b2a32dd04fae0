"""The `json`, `osmo` and `omniperf` back ends, in the shapes that Isaac Lab writes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepgauge.base.files import write_text
from stepgauge.base.jsontext import dumps
from stepgauge.results.measurements import SingleMeasurement, StatisticalMeasurement, TestPhase
from stepgauge.results.result import Result

_RESERVED = ("phase", "workflow_name")


def write_json(result: Result, stem: Path) -> list[Path]:
    """A list of phases, with every name spelled `<benchmark> <phase> <name>`."""
    phases = [phase.to_json() for phase in result.phases]
    for phase in phases:
        for item in phase["measurements"] + phase["metadata"]:
            item["name"] = f"{result.name} {phase['phase_name']} {item['name']}"
    return [_write(stem, "", phases)]


def write_omniperf(result: Result, stem: Path) -> list[Path]:
    """One flat object a phase, in one file."""
    return [_write(stem, "", {phase.phase_name: _flat(phase, with_statistics=True) for phase in result.phases})]


def write_osmo(result: Result, stem: Path) -> list[Path]:
    """One flat object a phase, each in its own file."""
    taken: set[str] = set()
    paths = []
    for phase in result.phases:
        part = file_part(phase.phase_name)
        while part.casefold() in taken:  # "a/b" and "a_b" are different phases.
            part += "_"
        taken.add(part.casefold())
        paths.append(_write(stem, f"_{part}", _flat(phase, with_statistics=False)))
    return paths


def file_part(name: str) -> str:
    """A name with only what no file name may hold replaced, so that files are called what Isaac Lab calls them."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]', "_", name).encode()[:90].decode(errors="ignore")


def _flat(phase: TestPhase, with_statistics: bool) -> dict[str, Any]:
    """Of values that share a name, the last has it, and the earlier ones are `<name> (1)`, `<name> (2)`..."""
    entries = list(_entries(phase, with_statistics))
    holder = {name: index for index, (name, _) in enumerate(entries)}
    holder |= {name: index for index, (name, _) in enumerate(entries[: len(_RESERVED)]) if name in _RESERVED}
    flat: dict[str, Any] = {}
    repeats: Counter[str] = Counter()
    for index, (name, value) in enumerate(entries):
        key = name
        while holder.get(key, index) != index:
            repeats[name] += 1
            key = f"{name} ({repeats[name]})"
        flat[key] = value
    return flat


def _entries(phase: TestPhase, with_statistics: bool) -> Iterator[tuple[str, Any]]:
    yield from ((item.name, item.data) for item in phase.metadata)
    for item in phase.measurements:
        if isinstance(item, SingleMeasurement):
            yield item.name, item.value
        elif isinstance(item, StatisticalMeasurement) and with_statistics:
            yield from ((f"{item.name}_{part}", getattr(item, part)) for part in ("mean", "std", "n"))


def _write(stem: Path, ending: str, document: object) -> Path:
    return write_text(f"{stem}{ending}.json", dumps(document, indent=4) + "\n")
