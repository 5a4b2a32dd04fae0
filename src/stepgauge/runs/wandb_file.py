"""The `.wandb` log in a local or offline W&B run folder, read without the wandb package.

The file is a 7-byte header and then 32 KiB blocks. A record is one fragment, or several that each end a block; a
fragment is a CRC-32, a length, its place in the record, and its bytes.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.runs import wire
from stepgauge.runs.logs import Log, TagFilter, open_log
from stepgauge.runs.scan_python import POINT

MAX_RECORD_BYTES = 64 * 2**20

_MAGIC = b":W&B\xe1\xbe"
_BLOCK_BYTES = 32768
_FRAGMENT = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_HISTORY, _CONFIG, _RUN = 2, 5, 17  # Fields of a record.
_NON_FINITE = ("NaN", "Infinity", "-Infinity")


def read_wandb_history(path: Path, wanted: TagFilter | None = None) -> Log:
    """Every number in the run's history."""
    log = Log(str(path), wanted)
    for record in _records(path, log):
        if history := wire.member(record, _HISTORY):
            row = {".".join(names): value for names, value in map(_item, wire.members(history, 1))}
            step = dict(wire.fields(wire.member(history, 2))).get(wire.key(1, wire.VARINT), 0)
            add_row(log, {"_step": wire.signed(step), **row})
    if not log.spans and not log.notes:
        log.notes.append(f"{path} {'holds no history' if path.stat().st_size else 'is empty'}.")
    return log


def read_wandb_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The run's config after all its updates, and any reason to think that it is not whole."""
    log = Log(str(path))
    config: dict[str, Any] = {}
    for record in _records(path, log):
        parts = dict(wire.fields(record))
        change = parts.get(wire.key(_CONFIG)) or wire.member(parts.get(wire.key(_RUN), b""), 4)
        for names, value in map(_item, wire.members(change, 1)):
            _section(config, names[:-1])[names[-1]] = value
        for names, _ in map(_item, wire.members(change, 2)):
            _section(config, names[:-1]).pop(names[-1], None)
    return config, log.warnings


def add_row(log: Log, row: Mapping[str, Any]) -> None:
    """Add a row of W&B history. A run that mirrors TensorBoard keeps the learner's own step in `global_step`."""
    step = next((row[name] for name in ("global_step", "_step") if _is_step(row.get(name))), None)
    if step is not None:
        wall_time = row["_timestamp"] if _is_step(row.get("_timestamp")) else 0.0
        for tag, value in _numbers(row, ""):
            log.add(tag, POINT.pack(int(step), value, wall_time))


def _is_step(value: Any) -> bool:
    return isinstance(value, (int, float)) and abs(value) < 2**63


def _numbers(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in row.items():
        if name.startswith("_") or name == "global_step" or name.rpartition(".")[0] + "._type" in row:
            continue  # W&B's own bookkeeping, and the width and size of images and videos.
        if isinstance(value, Mapping) and "_type" not in value and prefix.count(".") < 16:
            yield from _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, (int, float)) or value in _NON_FINITE:
            with suppress(OverflowError):
                yield prefix + name, float(value)


def _item(message: bytes) -> tuple[list[str], Any]:
    """A history or config item. Its name is in `key` or in the repeated `nested_key`, by the client's version."""
    names, value = [], None
    for field, content in wire.fields(message):
        if field in (wire.key(1), wire.key(2)) and content:
            names.append(content.decode(errors="backslashreplace"))
        elif field == wire.key(16):
            with suppress(ValueError, RecursionError):
                value = json.loads(content)
        elif field == wire.key(6, wire.FIXED64):
            (value,) = struct.unpack("<d", content)
        elif field == wire.key(5, wire.VARINT):
            value = content >> 1 ^ -(content & 1)  # sint64
    return names or [""], value


def _section(config: dict[str, Any], names: list[str]) -> dict[str, Any]:
    for name in names:
        if not isinstance(config.get(name), dict):
            config[name] = {}
        config = config[name]
    return config


def _records(path: Path, log: Log) -> Iterator[bytes]:
    record: bytearray | None = None
    for kind, content in _fragments(path, log):
        if kind in (_WHOLE, _FIRST):
            record = bytearray(content)
        elif kind in (_MIDDLE, _LAST) and record is not None:
            record += content
        else:
            record = None
        if record is not None and len(record) > MAX_RECORD_BYTES:
            raise InputError(f"{path} has a record over the limit of 64 MiB.", "Check that it is the right file.")
        if record is not None and kind in (_WHOLE, _LAST):
            yield bytes(record)
            record = None
    if record is not None and not log.notes:
        log.note_cut(path.stat().st_size)


def _fragments(path: Path, log: Log) -> Iterator[tuple[int | None, bytes]]:
    """Each fragment's kind and bytes. Damage gives the kind None, and costs the rest of its block."""
    damaged = []
    with open_log(path) as stream:
        for index, block in enumerate(iter(lambda: stream.read(_BLOCK_BYTES), b"")):
            if index == 0 and not _MAGIC.startswith(block[: len(_MAGIC)]):
                raise InputError(f"{path} is not a W&B log.", "Check that it is the right file.")
            at = 0 if index else len(_MAGIC) + 1
            while at + _FRAGMENT.size <= _BLOCK_BYTES and at < len(block):
                crc, length, kind = _FRAGMENT.unpack(block[at : at + _FRAGMENT.size].ljust(_FRAGMENT.size, b"\0"))
                end = at + _FRAGMENT.size + length
                if len(block) < end <= _BLOCK_BYTES:
                    log.note_cut(index * _BLOCK_BYTES + at)
                    break
                if zlib.crc32(block[at + _FRAGMENT.size - 1 : end]) != crc:
                    damaged.append(index * _BLOCK_BYTES + at)
                    yield None, b""
                    break
                yield kind, block[at + _FRAGMENT.size : end]
                at = end
    log.warn_damage(damaged)
