"""Scenarios: named sets of overrides, from the command line or a YAML file."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath
from stepgauge.base.yamlfile import read_yaml_document
from stepgauge.sims.overrides import override_word, parse_overrides

_NAMED = re.compile(r"([^=:]+):(.*)", re.DOTALL)


def gather_scenarios(words: Iterable[str] = (), file: StrPath | None = None) -> dict[str, list[str]]:
    """Scenario names to their overrides.

    Args:
        words: Each `NAME:key=value key=value`, or overrides alone, which then serve as the name too.
        file: A YAML map from each name to its overrides, as a map or as a list of `key=value` words.
    """
    pairs = [] if file is None else _read(file)
    for word in words:
        named = _NAMED.fullmatch(word)
        name, overrides = named.groups() if named else (word, word)
        pairs.append((name.strip(), _split(overrides)))
    scenarios: dict[str, list[str]] = {}
    for name, settings in pairs:
        if name in scenarios:
            raise InputError(f"The scenario {name!r} is given twice.", "Give each a name of its own.")
        parse_overrides(settings)
        scenarios[name] = settings
    return scenarios


def _read(file: StrPath) -> list[tuple[str, list[str]]]:
    document = read_yaml_document(file)
    if not isinstance(document.data, Mapping) or not document.data:
        raise InputError(f"{file} holds no scenarios.", "Write one a line, such as `hard: {soil: hard}`.")
    pairs = []
    for name, settings in document.data.items():
        try:
            words = _as_words(settings)
            parse_overrides(words)
        except InputError as error:
            raise InputError(f"{document.place(name)}, scenario {name}: {error.problem}", error.fix) from error
        pairs.append((str(name), words))
    return pairs


def _as_words(settings: Any, prefix: str = "") -> list[str]:
    if isinstance(settings, Mapping):
        return [word for key, value in settings.items() for word in _assignment(f"{prefix}{key}", value)]
    if isinstance(settings, list):
        return [word for item in settings for word in (_as_words(item) if isinstance(item, Mapping) else [str(item)])]
    return [] if settings is None else _split(str(settings))


def _assignment(key: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return _as_words(value, f"{key}.")
    return [override_word(key, value)]


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"Cannot read the overrides {text!r}: {error}.", "Check their quotes.") from error
