"""`key=value` words applied to a config of objects, dicts and lists. A key must exist, unless it is `+key`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.yamlfile import parse_yaml
from stepgauge.base.yamltags import bare_scalar


@dataclass(frozen=True)
class Override:
    """One word, parsed. A key with neither `env.` nor `agent.` before it is the env's."""

    section: str
    key: tuple[str, ...]
    value: Any
    text: str
    adds: bool = False


def parse_overrides(words: Iterable[str]) -> list[Override]:
    """Parse words. A value is a YAML scalar, or a list or mapping in brackets."""
    overrides = []
    for word in words:
        name, equals, text = word.partition("=")
        parts = tuple(name.strip().lstrip("+").split("."))
        if not equals or not all(parts):
            raise InputError(f"{word!r} is not an override.", "Write it as key=value, such as env.decimation=4.")
        section, key = (parts[0], parts[1:]) if parts[0] in ("env", "agent") and parts[1:] else ("env", parts)
        overrides.append(Override(section, key, _parse_value(text.strip(), word), text.strip(), word.startswith("+")))
    return overrides


def override_word(key: str, value: Any) -> str:
    """The word that sets a key to a value from a file. Text stands as if it had been typed after the `=`."""
    return f"{key}={value if isinstance(value, str) else _spelt(value)}"


def apply_overrides(config: Any, overrides: Iterable[Override], section: str) -> None:
    """Apply those of `overrides` that belong to a section, "env" or "agent"."""
    for override in overrides:
        if override.section == section:
            if override.adds and isinstance(parent := get_value(config, override.key[:-1], section), MutableMapping):
                parent.setdefault(override.key[-1], None)
            # Otherwise a run name of 007 would be 7, one of "no" False, and the pattern (left|right) a list.
            is_text = isinstance(get_value(config, override.key, section), str)
            is_group = override.text.startswith("(") and "," not in override.text
            as_typed = is_text and (is_group or isinstance(override.value, (int, float)))
            set_value(config, override.key, override.text if as_typed else override.value, section)


def get_value(config: Any, key: Sequence[str], section: str = "env") -> Any:
    """The setting at a key."""
    for depth, part in enumerate(key):
        members = _members(config)
        if part not in members:
            prefix = ".".join([section, *key[:depth]])
            names = [name for name in members if not name.startswith("_")]
            listing = f"{prefix} has: {', '.join(names[:30])}." if names else f"{prefix} has no settings below it."
            raise InputError(f"There is no setting {prefix}.{part}.", did_you_mean(part, names, listing))
        config = members[part]
    return config


def set_value(config: Any, key: Sequence[str], value: Any, section: str = "env") -> None:
    """Change the setting at a key, keeping its type."""
    value = _like(get_value(config, key, section), value, ".".join([section, *key]))
    parent = get_value(config, key[:-1], section)
    if isinstance(parent, MutableMapping):
        parent[next(name for name in parent if str(name) == key[-1])] = value
    elif isinstance(parent, (list, tuple)):
        items = list(parent)
        items[int(key[-1])] = value
        set_value(config, key[:-1], items, section)
    else:
        setattr(parent, key[-1], value)


def _parse_value(text: str, word: str) -> Any:
    if text == "None":
        return None
    flow = f"[{text[1:-1]}]" if text.startswith("(") and text.endswith(")") else text
    if not flow.startswith(("[", "{", "'", '"', "!!")):  # As a document, #f00 would be a comment and `a: b` a mapping.
        return bare_scalar(text) if text else ""
    try:
        return parse_yaml(flow, word)
    except InputError:
        return text  # A regular expression, say.


def _spelt(value: Any) -> str:
    """As JSON, but with YAML's words for the numbers that JSON lacks."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_spelt(str(key))}: {_spelt(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", ".inf").replace("nan", ".nan")
    return json.dumps(value, ensure_ascii=False)


def _members(node: Any) -> dict[str, Any]:
    if isinstance(node, Mapping):
        return {str(name): item for name, item in node.items()}
    if isinstance(node, (list, tuple)):
        return {str(index): item for index, item in enumerate(node)}
    return {} if callable(node) else dict(getattr(node, "__dict__", {}))


def _like(old: Any, new: Any, name: str) -> Any:
    """`new` in the type of the value that it replaces."""
    if old is None or new is None:
        return new
    if isinstance(old, bool):
        if isinstance(new, bool):
            return new
        wanted = "true or false"
    elif isinstance(old, (int, float)):
        if isinstance(new, (int, float)) and not isinstance(new, bool):
            return type(old)(new) if isinstance(old, float) or float(new).is_integer() else new
        if isinstance(new, (Mapping, list)):  # Scales and offsets may be given per joint.
            return new
        wanted = "a number"
    elif isinstance(old, (list, tuple)):
        if isinstance(new, (list, tuple)):
            return tuple(new) if isinstance(old, tuple) else list(new)
        wanted = "a list, such as [1,2]"
    elif isinstance(old, str) or (isinstance(old, Mapping) and isinstance(new, (Mapping, int, float))):
        return new
    else:
        raise InputError(
            f"{name} is a whole section or a piece of code.", "Set one value inside it, or set it to null."
        )
    raise InputError(f"{name} cannot be {new!r}.", f"Give it {wanted}; it is {old!r} now.")
