"""YAML read as plain data. No tag imports or calls anything."""

from __future__ import annotations

import re
from typing import Any

import yaml

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, read_text


class _InertLoader(yaml.SafeLoader):
    """A safe loader that keeps unknown tags as data."""


def _construct_inert(loader: _InertLoader, tag: str, node: yaml.Node) -> Any:
    name = tag.removeprefix("tag:yaml.org,2002:")
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        return items if name == "python/tuple" else {"__tag__": name, "items": items}
    if isinstance(node, yaml.MappingNode):
        return {"__tag__": name, **loader.construct_mapping(node, deep=True)}
    return node.value or name


_InertLoader.add_multi_constructor("", _construct_inert)
_InertLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML text. `source` names it in errors."""
    try:
        return yaml.load(text, Loader=_InertLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}", "Correct it there.") from error


def read_yaml(path: StrPath) -> Any:
    """Parse a YAML file."""
    return parse_yaml(read_text(path), str(path))
