"""Strict JSON out, JSON in with errors that name the place, and dataclasses to JSON and back."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import UnionType
from typing import Any, ClassVar, TypeVar, Union, get_args, get_origin, get_type_hints

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, read_text

_Record = TypeVar("_Record", bound="JsonRecord")

_SLIPS = (
    (r"//|/\*|#", "it has a comment", "Remove the comment: JSON has none."),
    (r",\s*[\]}]", "it has a trailing comma", "Remove the comma after the last item."),
    ("['\u2018\u2019\u201c\u201d]", "it has single or curly quotes", 'Use plain double quotes: ".'),
    (r"(True|False|None)\b", "it has Python's spelling of a value", "Write true, false or null."),
    ("```", "it has a Markdown code fence", "Remove the lines of backticks."),
    (r"\x1b\[", "it has terminal colour codes", "Remove them."),
    ("<{7}|={7}|>{7}", "it has a merge conflict marker", "Resolve the conflict."),
)
"""What the text looks like where parsing stops, the cause, and the fix."""


class JsonRecord:
    """A base for a dataclass whose JSON form is its fields.

    Attributes:
        json_properties: Properties to write beside the fields. They are ignored on reading.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    json_properties: ClassVar[tuple[str, ...]] = ()

    def to_json(self) -> dict[str, Any]:
        """Its fields as JSON data."""
        names = [*(field.name for field in fields(self)), *self.json_properties]
        return {name: plain(getattr(self, name)) for name in names}

    @classmethod
    def from_json(cls: type[_Record], document: Mapping[str, Any]) -> _Record:
        """The inverse of `to_json`. Unknown keys are ignored, and a missing one gets its field's default.

        The annotations say where a list becomes a tuple, text a path, and an object a dataclass.
        """
        return cls(**_field_values(cls, document))


def _field_values(kind: type, document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _rebuild(hint, document[name]) for name, hint in _annotations(kind).items() if name in document}


@cache
def _annotations(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind) if field.init}


def _rebuild(hint: Any, value: Any) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (list, dict) and hasattr(parts[-1], "from_json") and not isinstance(value, origin):
        raise TypeError(f"{value!r:.40} stands where a {origin.__name__} should")
    if value is None:
        return None
    if origin in (Union, UnionType):
        options = [part for part in parts if part is not type(None)]
        return _rebuild(options[0], value) if len(options) == 1 else value
    if origin is tuple and ... not in parts:
        return tuple(_rebuild(part, item) for part, item in zip(parts, value, strict=True))
    if parts and isinstance(value, list):
        return (tuple if origin is tuple else list)(_rebuild(parts[0], item) for item in value)
    if len(parts) == 2 and isinstance(value, Mapping):
        return {int(key) if parts[0] is int else key: _rebuild(parts[1], item) for key, item in value.items()}
    if hasattr(hint, "from_json"):
        return hint.from_json(value)
    if isinstance(hint, type) and is_dataclass(hint):
        return hint(**_field_values(hint, value))
    return hint(value) if hasattr(hint, "__fspath__") else value


def plain(value: Any) -> Any:
    """A copy of `value` made only of JSON's types. A non-finite number becomes None.

    Raises:
        TypeError: Some part of it has no JSON form.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if hasattr(value, "to_json"):
        return plain(value.to_json())
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "tolist"):  # NumPy and torch, without importing either
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (str, int)):
        return json.loads(json.dumps(value))
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def dumps(value: Any, indent: int | None = None) -> str:
    """`value` as strict JSON."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def read_json(path: StrPath, max_bytes: int = 64 * 2**20, typed_by_hand: bool = False) -> Any:
    """Parse a JSON file. In one that is `typed_by_hand`, a repeated key is refused, as it would hide the first."""
    text = read_text(path, max_bytes)
    if not text.strip():
        raise InputError(f"{path} is empty.", "If it was being copied, copy it again.")
    try:
        return json.loads(text, object_pairs_hook=partial(_without_repeats, path) if typed_by_hand else None)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise _syntax_error(error, path) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} nests too deeply or holds a number that is too large.", "Check the file.") from error


def _without_repeats(path: StrPath, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and not key.startswith("_"):  # `_comment` is the custom for what JSON lacks.
            values = f"{json.dumps(members[key]):.60} and {json.dumps(value):.60}"
            raise InputError(f'{path}: one object has "{key}" twice, as {values}.', "Keep one of the two.")
        members[key] = value
    return members


def _syntax_error(error: json.JSONDecodeError, path: StrPath) -> InputError:
    text, at = error.doc, error.pos
    if text.startswith(("]", "}"), at) and (before := text[:at].rstrip()).endswith(","):
        at = len(before) - 1  # Before Python 3.13, the parser stops at the bracket and not at the comma.
    unnamed = error.msg, "Correct it there; if the file was being copied, copy it again."
    cause, fix = next((named for start, *named in _SLIPS if re.compile(start).match(text, at)), unnamed)
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    return InputError(f"{path}, line {line}, column {column}: not valid JSON ({cause}).", fix)
