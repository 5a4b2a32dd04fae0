"""A cProfile session as times by function, labelled `package.module:function`."""

from __future__ import annotations

import cProfile
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Hotspot:
    """A function, or several as one. Cumulative time includes what it calls."""

    name: str
    own_s: float
    cumulative_s: float
    calls: int


class Hotspots:
    """One finished session. Functions that share a label, such as one module's `__init__` methods, count as one."""

    def __init__(self, profile: cProfile.Profile, labeller: Labeller) -> None:
        self._label = labeller
        self._entries: dict[str, list[Any]] = defaultdict(list)
        for entry in profile.getstats():
            self._entries[labeller(entry.code)].append(entry)
        self._total_s = sum(entry.inlinetime for entries in self._entries.values() for entry in entries)

    @property
    def labels(self) -> list[str]:
        """Of every function that ran."""
        return list(self._entries)

    def top(self, packages: Collection[str], count: int) -> list[Hotspot]:
        """The packages' own functions and those that they call directly, by own time.

        Another library's function is charged only with the calls that the packages made. Its insides are hidden,
        so a call that is slow only further down would be too: every other place goes to such calls.
        """
        own = {label: entries for label, entries in self._entries.items() if _belongs(label, packages)}
        called: dict[str, list[Any]] = defaultdict(list)
        for entries in own.values():
            for call in (call for entry in entries for call in entry.calls or ()):
                if (label := self._label(call.code)) not in own:
                    called[label].append(call)
        spots = [self._join(label, entries) for label, entries in (own | called).items()]
        by_own = sorted(spots, key=lambda spot: -spot.own_s)
        by_cumulative = sorted((spot for spot in spots if spot.name in called), key=lambda spot: -spot.cumulative_s)
        in_turn = dict.fromkeys(chain.from_iterable(zip_longest(by_own, by_cumulative)))
        chosen = set(islice(filter(None, in_turn), count))
        return [spot for spot in by_own if spot in chosen]

    def matching(self, pattern: str) -> Hotspot:
        """Every function whose label matches, wherever it lives, as one entry named by the pattern."""
        labels = [label for label in self._entries if fnmatchcase(label, pattern)]
        return self._join(pattern, [entry for label in labels for entry in self._entries[label]])

    def seconds_by_package(self) -> dict[str, float]:
        """Own time by top-level package, largest first. A compiled function counts for its caller's package."""
        seconds: dict[str, float] = defaultdict(float)
        for label, entries in self._entries.items():
            for entry in (entry for entry in entries if isinstance(entry.code, CodeType)):
                compiled = sum(call.inlinetime for call in entry.calls or () if isinstance(call.code, str))
                seconds[re.split(r"[.:]", label)[0]] += entry.inlinetime + compiled
        return dict(Counter(seconds).most_common())

    def _join(self, name: str, entries: Sequence[Any]) -> Hotspot:
        """Where one member calls another, the callee's time is already in the caller's cumulative time."""
        members = {entry.code for entry in entries}
        own_s = sum((entry.inlinetime for entry in entries), 0.0)
        nested_s = sum(
            call.totaltime
            for entry in entries
            for call in getattr(entry, "calls", None) or ()
            if call.code in members and call.code != entry.code
        )
        floor_s = max([own_s, *(entry.totaltime for entry in entries)])
        cumulative_s = max(floor_s, min(sum(entry.totaltime for entry in entries) - nested_s, self._total_s))
        return Hotspot(name, own_s, cumulative_s, sum(entry.callcount for entry in entries))


class Labeller:
    """Names code by the module that it was imported as, which no way of installing a package changes."""

    def __init__(self) -> None:
        self._modules = dict(_imported_files(list(sys.modules.values())))
        self._module_of = cache(self._find_module)

    def __call__(self, code: CodeType | str) -> str:
        if isinstance(code, CodeType):
            return f"{self._module_of(code.co_filename)}:{code.co_name}"
        if match := re.fullmatch(r"<method '(\w+)' of '(?:([\w.]+)\.)?(.+)' objects>", code):
            return f"{match[2] or 'builtins'}:{match[3]}.{match[1]}"
        if match := re.match(r"<(?:built-in (?:method|function) |function )?(?:([\w.]+)\.)?(\w+)", code):
            return f"{match[1] or 'builtins'}:{match[2]}"
        return f"builtins:{code}"

    def _find_module(self, filename: str) -> str:
        if filename.startswith("<"):  # A module frozen into the interpreter, or generated code.
            return filename[len("<frozen ") : -1] if filename.startswith("<frozen ") else "<generated>"
        path = Path(os.path.realpath(filename))
        if str(path) in self._modules:
            return self._modules[str(path)]
        parts = [] if path.stem == "__init__" else [path.stem]
        while (path := path.parent).name and (path / "__init__.py").exists():
            parts.insert(0, path.name)
        return ".".join(parts)


def _imported_files(modules: Iterable[object]) -> Iterable[tuple[str, str]]:
    for module in modules:
        try:  # Past any `__getattribute__`, which a lazy module answers by importing.
            spec = object.__getattribute__(module, "__dict__").get("__spec__")
        except AttributeError:
            continue
        if isinstance(origin := getattr(spec, "origin", None), str):
            yield os.path.realpath(origin), spec.name


def _belongs(label: str, packages: Collection[str]) -> bool:
    """`isaaclab` takes in `isaaclab.sim` and also its siblings, such as `isaaclab_tasks`."""
    return label.startswith(tuple(package + joint for package in packages for joint in ".:_"))
