"""A `Result` as lines of strict JSON: a header, then one line for each list of samples.

The header alone answers most questions, so a folder of thousands of results is quick to scan. It also
states each list's length, which is how a file that was cut short is noticed.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from stepgauge.base.jsontext import dumps
from stepgauge.results.measurements import TestPhase
from stepgauge.results.result import Result

FORMAT = "stepgauge-result"
VERSION = 1

_FIELDS: dict[str, type] = {
    "kind": str,
    "name": str,
    "id": str,
    "created_at": str,
    "complete": bool,
    "settings": dict,
    "provenance": dict,
    "data": dict,
    "warnings": list,
}


class FormatError(ValueError):
    """The lines are not a whole result."""


class NewerFormat(FormatError):
    """The result was written in a format that this version does not know."""


class TooLarge(FormatError):
    """The file is larger than any result should be."""


def encode(result: Result) -> Iterator[str]:
    """The lines of the file, without line ends."""
    header = {name: getattr(result, name) for name in _FIELDS}
    lengths = {name: len(values) for name, values in result.samples.items()}
    yield dumps({"format": FORMAT, "version": VERSION, **header, "phases": result.phases, "samples": lengths})
    for name, values in result.samples.items():
        yield _encode_samples(name, values)


def decode(lines: Iterable[str], with_samples: bool = True) -> Result:
    """Rebuild a result. Without samples, only the first line is read."""
    rest = (line for line in lines if line.strip())
    try:
        header = json.loads(next(rest, ""))
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise FormatError("it is not a stepgauge result")
        if header["version"] > VERSION:
            raise NewerFormat(f"it has format version {header['version']}, and this stepgauge reads up to {VERSION}")
        for name, kind in _FIELDS.items():
            if not isinstance(header[name], kind):
                raise FormatError(f"its {name!r} is not a {kind.__name__}")
        result = Result(
            **{name: header[name] for name in _FIELDS},
            phases=[TestPhase.from_json(phase) for phase in header["phases"]],
        )
        if with_samples:
            result.samples = dict(_decode_samples(line) for line in rest)
            if {name: len(values) for name, values in result.samples.items()} != header["samples"]:
                raise FormatError("some of its samples are missing")
    except FormatError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError("it is cut short, damaged, or not a stepgauge result") from error
    return result


def _encode_samples(name: str, values: Any) -> str:
    """JSON has no NaN or infinity, so each is written as null and named beside the list."""
    items = values.tolist() if hasattr(values, "tolist") else values
    non_finite = {
        index: repr(float(item))
        for index, item in enumerate(items)
        if isinstance(item, float) and not math.isfinite(item)
    }
    return dumps({"name": name, "values": items, **({"non_finite": non_finite} if non_finite else {})})


def _decode_samples(line: str) -> tuple[str, list[Any]]:
    record = json.loads(line)
    values = record["values"]
    if not isinstance(values, list):
        raise FormatError(f"its samples {record['name']!r} are not a list")
    for index, spelling in record.get("non_finite", {}).items():
        values[int(index)] = float(spelling)
    return record["name"], values
