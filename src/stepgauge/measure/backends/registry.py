"""Finding back ends by name. Built-in ones and a lab's own come through the same door."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath, safe_name
from stepgauge.results.result import Result

Backend = Callable[[Result, Path], Iterable[StrPath] | None]
"""Given a result and a path without a suffix, writes files whose names begin so, and returns their paths."""

BackendChoice = str | Backend | Iterable[str | Backend]

ENTRY_POINT_GROUP = "stepgauge.backends"

_BUILT_IN = {
    "json": "stepgauge.measure.backends.files:write_json",
    "osmo": "stepgauge.measure.backends.files:write_osmo",
    "omniperf": "stepgauge.measure.backends.files:write_omniperf",
    "schema": "stepgauge.measure.backends.schema:write_schema",
    "summary": "stepgauge.measure.backends.summary:write_summary",
}


def find_backends(choice: BackendChoice) -> dict[str, Backend]:
    """The back ends by name, from names (a comma list too), `module:function` references or functions."""
    found: dict[str, Backend] = {}
    for item in choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]:
        if callable(item):
            chosen = [(getattr(item, "__name__", type(item).__name__), item)]
        else:
            chosen = [(word.rpartition(":")[2], _load(word)) for word in _words(str(item))]
        for name, backend in chosen:
            if backend not in found.values():
                name = safe_name(name)
                found[f"{name}{len(found)}" if name in found else name] = backend
    if not found:
        raise InputError("No back end is named.", f"Choose from: {', '.join(_BUILT_IN)}.")
    return found


def backend_names(choice: str | Iterable[str]) -> list[str]:
    """The names in a choice, one an item, once each has been found to exist. They can be passed to a worker."""
    names = _words(choice if isinstance(choice, str) else ",".join(choice))
    find_backends(names)
    return names


def _words(comma_list: str) -> list[str]:
    return [word.strip() for word in comma_list.split(",") if word.strip()]


def _load(name: str) -> Backend:
    references = _BUILT_IN if name in _BUILT_IN else {**_BUILT_IN, **plugins.entry_points(ENTRY_POINT_GROUP)}
    if name not in references and ":" not in name:
        fix = f"{did_you_mean(name, references)} Choose from: {', '.join(references)}."
        raise InputError(f"There is no back end {name!r}.", fix.strip())
    try:
        backend: Backend = plugins.load(references[name]) if name in references else plugins.load_named(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load the back end {name!r}: {error}.", "Install it, or check its name.") from error
    return backend
