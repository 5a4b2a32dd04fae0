"""Hydra's `${...}` references in a saved config, replaced by their values. No resolver is imported or run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from stepgauge.base.yamlfile import MAX_VALUES
from stepgauge.base.yamltags import bare_scalar

_Place = tuple[Any, ...]
_MAX_CHAIN = 32
_MAX_TEXT = 4096
_PLAIN_REFERENCE = re.compile(r"(\.*)([\w\-.\[\]]+)")


class _Unresolved(Exception):
    """The config does not hold a reference's value, as with `${oc.env:HOME}`, a missing key or a cycle."""


def resolve_references(config: dict[str, Any]) -> dict[str, Any]:
    """A copy of a config with each reference replaced by its value. One that the config cannot settle stays as text.

    Besides absolute and relative keys, this knows the four resolvers that IsaacGymEnvs and its successors register.
    """
    resolved: dict[str, Any] = _Resolver(config).copy(config, (), ())
    return resolved


class _Resolver:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._budget = MAX_VALUES  # References to sections can multiply a small file, as YAML's aliases can.

    def copy(self, value: Any, place: _Place, chain: Sequence[_Place]) -> Any:
        """The value at `place`, resolved. `chain` holds the places whose references led here."""
        self._budget -= bool(chain)
        if chain and self._budget < 0:
            raise _Unresolved
        if isinstance(value, dict):
            return {key: self.copy(item, (*place, key), chain) for key, item in value.items()}
        if isinstance(value, list):
            return [self.copy(item, (*place, index), chain) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        try:
            if place in chain or len(chain) > _MAX_CHAIN or value.count("${") > _MAX_CHAIN:
                raise _Unresolved
            return self._text(value, place, (*chain, place))
        except _Unresolved:
            if chain:
                raise
            return value

    def _text(self, text: str, place: _Place, chain: Sequence[_Place]) -> Any:
        """A text that is one reference keeps that value's type. Any other is joined."""
        parts: list[Any] = []
        while (start := text.find("${")) >= 0:
            inside = _split(text[start + 2 :], "}")
            if len(inside) < 2:
                raise _Unresolved
            if start:
                parts.append(text[:start])
            parts.append(self._reference(inside[0].strip(), place, chain))
            text = text[start + len(inside[0]) + 3 :]
        if len(parts) == 1 and not text:
            return parts[0]
        if len(joined := "".join(map(str, parts)) + text) > _MAX_TEXT:
            raise _Unresolved
        return joined

    def _reference(self, body: str, place: _Place, chain: Sequence[_Place]) -> Any:
        if plain := _PLAIN_REFERENCE.fullmatch(body):
            dots = len(plain[1])
            if dots > len(place):
                raise _Unresolved
            start = place[:-dots] if dots else ()
            return self._lookup((*start, *re.findall(r"[\w\-]+", plain[2])), chain)
        name, _, listed = body.partition(":")
        arguments = [self._argument(word.strip(), place, chain) for word in _split(listed, ",")]
        match name, arguments:
            case "resolve_default", [default, given]:
                return default if given == "" else given
            case "if", [condition, chosen, otherwise]:
                return chosen if condition else otherwise
            case "eq", [str(left), str(right)]:
                return left.lower() == right.lower()
            case "contains", [str(part), str(whole)]:
                return part.lower() in whole.lower()
        raise _Unresolved

    def _argument(self, word: str, place: _Place, chain: Sequence[_Place]) -> Any:
        if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
            return self._text(word[1:-1], place, chain)
        return self._text(word, place, chain) if "${" in word else bare_scalar(word)

    def _lookup(self, target: _Place, chain: Sequence[_Place]) -> Any:
        value: Any = self._root
        for depth, key in enumerate(target):
            if isinstance(value, str):  # The way leads through another reference.
                value = self.copy(value, target[:depth], chain)
            if isinstance(value, list) and str(key).isdecimal() and int(key) < len(value):
                value = value[int(key)]
            elif isinstance(value, dict) and key in value:
                value = value[key]
            else:
                raise _Unresolved
        return self.copy(value, target, chain)


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is outside any inner reference."""
    parts, start, depth = [], 0, 0
    for index, character in enumerate(text):
        if character == separator and not depth:
            parts.append(text[start:index])
            start = index + 1
        else:
            depth += (character == "{") - (character == "}")
    return [*parts, text[start:]]
