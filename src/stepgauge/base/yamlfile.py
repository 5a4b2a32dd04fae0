"""YAML read as plain data, with limits and line numbers. No tag imports or calls anything.

Values are built here from the parser's events, because PyYAML's loaders can neither stop at a limit nor notice a
repeated key.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, read_text
from stepgauge.base.yamltags import bare_scalar, tagged_collection, tagged_scalar

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 500_000
"""Counted with every alias written out, and with long text as one value for each 64 characters."""

KeyPath = tuple[str | int, ...]

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INVISIBLE = str.maketrans({"\u00a0": " ", "\u200b": None, "\ufeff": None})
_TOO_DEEP = f"nesting passes the limit of {MAX_DEPTH} levels"
_TAB_INDENT = re.compile(r" *\t")


@dataclass(frozen=True)
class YamlDocument:
    """A file's data, and the line on which each key and list item starts."""

    data: Any
    source: str
    lines: dict[KeyPath, int]

    def line(self, *path: str | int) -> int:
        """The line of the value at a path of keys and indexes, or else of the nearest value around it."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)

    def place(self, *path: str | int) -> str:
        """`suite.yaml, line 7`, to start an error with."""
        return f"{self.source}, line {self.line(*path)}"


def read_yaml(path: StrPath) -> Any:
    """A YAML file's data; None if it is empty."""
    return read_yaml_document(path).data


def parse_yaml(text: str, source: str) -> Any:
    """The data in YAML text. `source` names it in errors."""
    return parse_yaml_document(text, source).data


def read_yaml_document(path: StrPath) -> YamlDocument:
    """A YAML file's data with its line numbers."""
    return parse_yaml_document(read_text(path, MAX_BYTES), str(path))


def parse_yaml_document(text: str, source: str) -> YamlDocument:
    """The data in YAML text, with its line numbers."""
    if "\0" in text:
        raise InputError(f"{source} holds zero bytes, so it is not text.", "If it was being copied, copy it again.")
    if "\x1b[" in text:
        row = text.count("\n", 0, text.index("\x1b[")) + 1
        raise InputError(f"{source}, line {row}: this line holds terminal colour codes.", "Remove them.")
    text = text.translate(_INVISIBLE)  # Pasted from a web page, they would silently become part of a key.
    builder = _Builder(yaml.parse(text, Loader=_PARSER), source)
    try:
        return YamlDocument(_unshared(builder.document()), source, builder.lines)
    except (yaml.YAMLError, UnicodeError) as error:
        raise _syntax_error(error, text, source) from error


@dataclass
class _Builder:
    events: Iterator[Any]
    source: str
    lines: dict[KeyPath, int] = field(default_factory=dict)
    anchors: dict[str, tuple[Any, int, int]] = field(default_factory=dict)  # value, size, height
    size: int = 0
    deepest: int = 0

    def document(self) -> Any:
        data = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if data is not None and value is not None:
                    raise self._error(event, "a second document starts here", "Remove the `---` above it.")
                data = value if data is None else data
        return data

    def _value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                problem = f"the alias *{event.anchor} refers to nothing above it, or to a value that contains it"
                raise self._error(event, problem, "Put text that starts with * in quotes.")
            value, size, height = self.anchors[str(event.anchor)]
            self._grow(event, size, len(path) + height)
            return value
        size_before, deepest_before, self.deepest = self.size, self.deepest, 0
        self._grow(event, 1 + len(getattr(event, "value", "")) // 64, len(path))
        tag = (event.tag or "").removeprefix("tag:yaml.org,2002:")
        if isinstance(event, yaml.ScalarEvent):
            value = tagged_scalar(tag, event.value) if tag else event.value if event.style else bare_scalar(event.value)
        else:
            if event.anchor and tag.startswith("python/object"):  # An object's members may point back to it.
                self.anchors[event.anchor] = (tag, 1, 0)
            content = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(path)
            value = tagged_collection(tag, content) if tag else content
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - size_before, self.deepest - len(path))
        self.deepest = max(self.deepest, deepest_before)
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _list(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        for event in self._children():
            self.lines[(*path, len(items))] = event.start_mark.line + 1
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: KeyPath) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for event in self._children():
            key = self._value(event, (*path, "?"))
            if type(key) not in (str, int):
                key = getattr(event, "value", str(key))
            if key in own:
                problem = f"the key {key!r} is already on line {self.lines[(*path, key)]}"
                raise self._error(event, problem, "Keep one of the two.")
            self.lines[(*path, key)] = event.start_mark.line + 1
            value = self._value(next(self.events), (*path, key))
            if key != "<<" or getattr(event, "style", None):
                own[key] = value
                continue
            for base in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(base, dict):
                    raise self._error(event, "only mappings can be merged with <<", "Correct it there.")
                merged.update(base)
        return merged | own

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP, "Check the file.")
        if self.size > MAX_VALUES:
            problem = f"with its aliases written out, the file passes the limit of {MAX_VALUES:,} values"
            raise self._error(event, problem, "Check that it is the right file.")

    def _error(self, event: Any, problem: str, fix: str) -> InputError:
        return InputError(f"{self.source}, line {event.start_mark.line + 1}: {problem}.", fix)


def _unshared(value: Any) -> Any:
    """A copy in which an alias and its anchor are separate objects, so that changing one leaves the other."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _syntax_error(error: Exception, text: str, source: str) -> InputError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return InputError(
            f"{source} is not valid YAML ({str(error).splitlines()[0]}).", "Check that it is a text file."
        )
    row = error.problem_mark.line
    place = f"{source}, line {row + 1}"
    line = "".join(text.split("\n")[row : row + 1])
    if "nesting depth" in str(error.problem):  # Newer parsers look ahead, and reach a limit of their own first.
        return InputError(f"{place}: {_TOO_DEEP}.", "Check the file.")
    if _TAB_INDENT.match(line):
        return InputError(f"{place}: the line is indented with a tab, which YAML forbids.", "Indent with spaces.")
    if line.startswith("```"):
        return InputError(f"{place}: this is a Markdown code fence.", "Remove the lines of backticks.")
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return InputError(f"{place}: this is a merge conflict marker.", "Resolve the conflict.")
    start = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return InputError(
        f"{place}: not valid YAML ({error.problem}{start}).",
        "Correct it there; if the file was being copied, copy it again.",
    )
