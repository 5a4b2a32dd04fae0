"""Checking what a program hands to a benchmark, at the moment that it does."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import dumps
from stepgauge.results.measurements import (
    MEASUREMENT_KINDS,
    METADATA_KINDS,
    DictMeasurement,
    ListMeasurement,
    Measurement,
    MetadataBase,
    StatisticalMeasurement,
)

_Item = TypeVar("_Item", bound=Measurement | MetadataBase)


def stored_measurements(given: object) -> list[Measurement]:
    """Copies of one measurement or several, holding only JSON data. Later changes to the originals do not show."""
    return [_copy(item, MEASUREMENT_KINDS, "measurement") for item in _items(given)]


def stored_metadata(given: object) -> list[MetadataBase]:
    """The same for metadata."""
    return [_copy(item, METADATA_KINDS, "metadata") for item in _items(given)]


def stored_value(name: str, value: object) -> Any:
    """A copy made of JSON's types, from Python's, NumPy's or torch's."""
    try:
        return json.loads(dumps(value))
    except (TypeError, ValueError, RuntimeError) as error:
        reason = "it contains itself" if isinstance(error, RecursionError) else error
        raise InputError(
            f"{name!r} cannot be stored: {reason}.", "Give numbers, text, booleans, arrays, or lists and dicts of them."
        ) from error


def checked_name(name: object, what: str) -> str:
    """A name, which must be text."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{name!r} cannot be the name of a {what}.", "Give it some text.")
    return name


def _items(given: object) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, (str, Mapping)) else [given]


def _copy(item: Any, kinds: Mapping[str, type[_Item]], argument: str) -> _Item:
    # By name, because Isaac Sim's recorders bring classes of their own with the same names and fields.
    ancestry = {ancestor.__name__ for ancestor in type(item).__mro__}
    kind = next((kind for kind in kinds.values() if kind.__name__ in ancestry), None)
    if kind is None:
        names = ", ".join(kind.__name__ for kind in kinds.values())
        raise InputError(f"{argument}= cannot take a {type(item).__name__}.", f"Give it one or a list of: {names}.")
    name = checked_name(item.name, argument)
    values = {}
    for slot in fields(kind):
        value = getattr(item, slot.name, slot.default)
        is_scalar = kind not in (ListMeasurement, DictMeasurement) and argument == "measurement"
        values[slot.name] = _scalar(name, value) if is_scalar else stored_value(name, value)
    if kind is StatisticalMeasurement and not all(_is_number(values[part]) for part in ("mean", "std", "n")):
        raise InputError(f"The mean, std and n of {name!r} are not all numbers.", "Give a number for each.")
    return kind(**values)


def _scalar(name: str, value: object) -> Any:
    """An array of one element counts as that element."""
    stored = stored_value(name, value)
    while hasattr(value, "shape") and isinstance(stored, list):
        if len(stored) != 1:
            raise InputError(f"{name!r} holds an array, not one value.", "Reduce it, or use a ListMeasurement.")
        stored = stored[0]
    return stored


def _is_number(value: object) -> bool:
    return value is None or isinstance(value, (int, float))
