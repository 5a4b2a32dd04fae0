"""Reading one TensorBoard event file in bounded memory, past whatever is wrong with it, and appending to one."""

from __future__ import annotations

import math
import os
import re
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from stepgauge.base.errors import InputError
from stepgauge.runs import wire
from stepgauge.runs.logs import Log, TagFilter, open_log
from stepgauge.runs.scan_python import FRAME_BYTES, HEADER_BYTES, checksum, declared_size

try:
    from stepgauge.runs._scan import scan
except ImportError:  # Installed without a compiler.
    from stepgauge.runs.scan_python import scan

MAX_RECORD_BYTES = 256 * 2**20
MAX_DAMAGED_PLACES = 1000

_CHUNK_BYTES = 2**19  # Stays in the processor's cache between being read and being scanned.
_SAMPLE_BYTES = 2**21  # By then the rest of the file's points can be foreseen.
_SEARCH_BYTES = 2**16
_LENGTH_END = re.compile(rb"[^\0](?=\0\0\0\0)")  # A real length has its upper four bytes zero.


def read_event_file(path: Path, wanted: TagFilter | None = None) -> Log:
    """Every scalar in the file as it is now; whatever a writer adds meanwhile is left for the next reading.

    Raises:
        InputError: Not one record of it can be read, although it is neither empty nor merely cut short.
    """
    log = Log(str(path), wanted)
    damaged: list[int] = []
    with open_log(path) as stream:
        size = os.fstat(stream.fileno()).st_size
        position = good_bytes = 0
        while position < size:
            end = _read_intact(stream, position, size, log)
            good_bytes += end - position
            if end == size:
                break
            length = declared_size(_read(stream, end, HEADER_BYTES))
            position = _next_header(stream, end + 1, size)
            if length is not None and length > MAX_RECORD_BYTES:
                log.warnings.append(
                    f"{path} has a record at byte {end:,} that claims a length of {length:,} bytes, over the limit "
                    f"of {MAX_RECORD_BYTES // 2**20} MiB. It was refused."
                )
            elif position == size and _is_cut(stream, end, length, size):
                log.note_cut(end)
            else:
                damaged.append(end)
            if len(damaged) + len(log.warnings) >= MAX_DAMAGED_PLACES:
                log.warnings[1:] = [f"Reading {path} stopped at the limit of {MAX_DAMAGED_PLACES:,} damaged places."]
                break
    if not good_bytes and (damaged or log.warnings):
        problem = log.warnings[0] if log.warnings else f"{path} is not an event file, or is damaged throughout."
        raise InputError(problem, "Check that it is the right file; if so, copy it again.")
    log.warn_damage(damaged)
    if not log.spans and not log.notes:
        log.notes.append(f"{path} {'holds no scalars' if size else 'is empty'}.")
    return log


def append_scalars(path: Path, step: int, scalars: Mapping[str, float]) -> None:
    """Add one point for each tag to an event file, which is created if need be. It needs no TensorBoard."""

    def field(number: int, content: bytes) -> bytes:
        return bytes([wire.key(number)]) + _varint(len(content)) + content

    def record(content: bytes) -> bytes:
        event = struct.pack("<Bd", wire.key(1, wire.FIXED64), time.time()) + content
        length = struct.pack("<Q", len(event))
        return length + checksum(length) + event + checksum(event)

    values = (
        field(1, tag.encode()) + struct.pack("<Bf", wire.key(2, wire.FIXED32), value if abs(value) < 3e38 else math.nan)
        for tag, value in scalars.items()
    )
    summary = field(5, b"".join(field(1, value) for value in values))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as stream:
        version = b"" if stream.tell() else record(field(3, b"brain.Event:2"))
        stream.write(version + record(bytes([wire.key(2, wire.VARINT)]) + _varint(step) + summary))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read(stream: BinaryIO, position: int, count: int) -> bytes:
    stream.seek(position)
    return stream.read(count)


def _read_intact(stream: BinaryIO, position: int, size: int, log: Log) -> int:
    """Add the points from `position` on, and return where the intact records end."""
    while True:
        length = declared_size(_read(stream, position, HEADER_BYTES))
        if length is None or length > MAX_RECORD_BYTES or position + FRAME_BYTES + length > size:
            return position
        used, points = scan(_read(stream, position, min(max(_CHUNK_BYTES, FRAME_BYTES + length), size - position)))
        if not used:
            return position
        for tag, packed in points.items():
            log.add(tag.decode(errors="backslashreplace"), packed)
        if position < _SAMPLE_BYTES <= position + used:
            log.reserve(1.02 * size / (position + used))
        position += used


def _next_header(stream: BinaryIO, position: int, size: int) -> int:
    """Where the next intact header starts, or `size`."""
    for start in range(position, size, _SEARCH_BYTES):
        block = _read(stream, start, min(_SEARCH_BYTES + HEADER_BYTES, size - start))
        for match in _LENGTH_END.finditer(block):
            for at in range(max(0, match.start() - 3), match.end()):
                if declared_size(block[at : at + HEADER_BYTES]) is not None:
                    return start + at
    return size


def _is_cut(stream: BinaryIO, position: int, length: int | None, size: int) -> bool:
    """Whether the file ends inside this record. A copy that reserved its space first ends in zeros instead."""
    if position + HEADER_BYTES > size or (length is not None and position + FRAME_BYTES + length > size):
        return True
    return not any(_read(stream, size - HEADER_BYTES, HEADER_BYTES))
