"""What YAML's scalars and tags mean as plain data. A tag is only ever compared with text, never imported."""

from __future__ import annotations

import base64
import io
import pickletools
import re
import struct
from contextlib import suppress
from typing import Any

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "null": None}
# The limits on digits keep every integer within the range of a float.
_DECIMAL = re.compile(r"[-+]?[0-9][0-9_]{0,300}(?<!_)")
_OTHER_BASE = re.compile(r"[-+]?0(x[0-9a-fA-F]{1,250}|o[0-7]{1,250}|b[01]{1,250})")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED_FLOAT = re.compile(r"[-+]?[0-9]{1,3}(_[0-9]{3})+\.[0-9]*")
_NON_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE | re.ASCII)
_CURLY_QUOTES = ("\u201c\u201d", "\u2018\u2019")
_NUMPY_SCALAR = re.compile(r"python/object/apply:numpy\._?core\.multiarray\.scalar")
_ORDERED_DICT = "python/object/apply:collections.OrderedDict"
_STRUCT_CODES = {"f8": "d", "f4": "f", "f2": "e", "i8": "q", "i4": "i", "b1": "?"}
_PICKLES_BEFORE_TENSOR_DATA = 5


def bare_scalar(text: str) -> Any:
    """The value of a scalar with no quotes and no tag.

    Against YAML 1.1, `1e-4` is a number, `010` is ten, and dates and `12:00:00` stay text: that is what people mean.
    """
    if text in ("", "~"):
        return None
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    number = text.replace("\u2212", "-")
    if _DECIMAL.fullmatch(number):
        return int(number.replace("_", ""))
    if _OTHER_BASE.fullmatch(number):
        return int(number, 0)
    if _FLOAT.fullmatch(number) or _GROUPED_FLOAT.fullmatch(number):
        return float(number)
    if _NON_FINITE.fullmatch(number):
        return float(number.replace(".", ""))
    return text[1:-1] if text[0] + text[-1] in _CURLY_QUOTES else text


def tagged_scalar(tag: str, text: str) -> Any:
    """The value of a scalar with a tag. `!!python/name:math.sin ''` is the text `python/name:math.sin`."""
    kind = tag.removeprefix("python/")
    if kind in ("int", "long", "float", "bool", "null", "none"):
        return bare_scalar(text)
    if kind in ("binary", "bytes"):
        return "".join(text.split())
    return text if kind in ("str", "unicode") else text or tag


def tagged_collection(tag: str, content: list[Any] | dict[Any, Any]) -> Any:
    """The value of a list or mapping with a tag. A Python object is a mapping that names its tag under `__tag__`."""
    if tag in ("omap", _ORDERED_DICT) and (mapping := _ordered_mapping(content)) is not None:
        return mapping
    if tag in ("seq", "map", "omap", "pairs", "python/tuple", "python/list", "python/dict"):
        return content
    if tag == "set":
        return sorted(content, key=str)
    if isinstance(content, dict):
        return {"__tag__": tag, **content}
    with suppress(ValueError, LookupError, TypeError, struct.error):
        if _NUMPY_SCALAR.fullmatch(tag):
            dtype, encoded = content
            return struct.unpack("<" + _STRUCT_CODES[dtype["args"][0]], base64.b64decode(encoded))[0]
        if tag == "python/object/apply:torch.storage._load_from_bytes":
            storage, data = _tensor_bytes(content[0])
            return {"__tag__": tag, "items": [data], "storage": storage}
        if tag.startswith("python/object/apply:pathlib."):
            return "/".join(content).replace("//", "/", 1)
    return {"__tag__": tag, "items": content}


def _ordered_mapping(content: list[Any] | dict[Any, Any]) -> dict[Any, Any] | None:
    """An `OrderedDict` as PyYAML writes it, in pairs or as `dictitems`, or as ruamel.yaml does. None for other data."""
    with suppress(ValueError, LookupError, TypeError):
        if isinstance(content, dict):
            return dict(content["dictitems"])
        if all(isinstance(item, dict) for item in content):
            return {key: value for item in content for key, value in item.items()}
        (pairs,) = content
        return dict(pairs)
    return None


def _tensor_bytes(encoded: str) -> tuple[str, str]:
    """A pickled tensor's type of storage and its own bytes. The rest holds its address, which differs in every run."""
    stream, storage = io.BytesIO(base64.b64decode(encoded)), ""
    for _ in range(_PICKLES_BEFORE_TENSOR_DATA):
        for opcode, argument, _ in pickletools.genops(stream):  # Lists the opcodes; runs none.
            if opcode.name == "GLOBAL":
                storage = str(argument).rpartition(" ")[2]
    return storage, base64.b64encode(stream.read()).decode()
