"""Reading a `schema` file with Isaac Lab's own classes, which check its figures against each other."""

import dataclasses
import json
import types
import typing
from pathlib import Path


def read_bundle(path, kind):
    """Every field must be there with its declared type, and Isaac Lab must write the same document back."""
    from isaaclab.benchmark import schema, serialize

    document = json.loads(Path(path).read_text())
    bundle = _built(getattr(schema, kind), document)
    serialize.write_bundle_file(bundle, f"{path}.again")
    assert json.loads(Path(f"{path}.again").read_text()) == document
    assert bundle.schema_version == schema.SCHEMA_VERSION
    return bundle


def _built(kind, value):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        assert set(value) == set(hints)
        return kind(**{name: _built(hints[name], item) for name, item in value.items()})
    if origin in (typing.Union, types.UnionType):
        return _built(type(value) if type(value) in arguments else arguments[0], value)
    if origin is list:
        return [_built(arguments[0], item) for item in value]
    if origin is dict:
        return {key: _built(arguments[1], item) for key, item in value.items()}
    assert value in arguments if origin is typing.Literal else isinstance(value, (kind, int) if kind is float else kind)
    return value
