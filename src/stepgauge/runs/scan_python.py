"""Scalars from the records of a TensorBoard event file. `_scan.c` is its twin, and gives the same bytes far sooner."""

from __future__ import annotations

import struct
from contextlib import suppress
from functools import lru_cache, reduce

from stepgauge.runs import wire
from stepgauge.runs.wire import FIXED32, FIXED64, VARINT, key

HEADER_BYTES = 12
"""A record is its length (8 bytes), that length's checksum (4), an event, and the event's checksum (4)."""
FRAME_BYTES = 16
POINT = struct.Struct("=qdd")
"""Step, value and wall time."""

_WALL_TIME, _STEP, _SUMMARY = key(1, FIXED64), key(2, VARINT), key(5)
_TAG, _SIMPLE_VALUE, _TENSOR, _METADATA = key(1), key(2, FIXED32), key(8), key(9)
_RAW_CONTENT = (key(4), key(5), key(6), key(5, FIXED32), key(6, FIXED64))
_PACKED_INTEGERS = (key(7), key(10))
_FORMATS = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # By TensorFlow's DataType.
_CRC_TABLE = [reduce(lambda crc, _: crc >> 1 ^ (0x82F63B78 if crc & 1 else 0), range(8), byte) for byte in range(256)]


def scan(data: bytes, /) -> tuple[int, dict[bytes, bytes]]:
    """Read records from the start of `data`, up to the first that is not whole or not intact.

    Returns:
        How many bytes were read, and each tag's points as packed `POINT`s, in the order of the file.
    """
    points: dict[bytes, bytearray] = {}
    at = 0
    while (size := declared_size(data[at : at + HEADER_BYTES])) is not None and at + FRAME_BYTES + size <= len(data):
        end = at + HEADER_BYTES + size
        event = data[at + HEADER_BYTES : end]
        if checksum(event) != data[end : end + 4]:
            break
        _read_event(event, points)
        at = end + 4
    return at, {tag: bytes(packed) for tag, packed in points.items()}


def checksum(data: bytes) -> bytes:
    """The masked CRC-32C that follows `data` in a record."""
    crc, table = 0xFFFFFFFF, _CRC_TABLE
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@lru_cache(maxsize=1024)
def declared_size(header: bytes) -> int | None:
    """The length of the event after a record's header. None unless the header is whole and intact."""
    return int.from_bytes(header[:8], "little") if checksum(header[:8]) == header[8:] else None


def _read_event(message: bytes, points: dict[bytes, bytearray]) -> None:
    event = dict(wire.fields(message))
    (wall_time,) = struct.unpack("<d", event.get(_WALL_TIME, bytes(8)))
    step = wire.signed(event.get(_STEP, 0))
    for item in wire.members(event.get(_SUMMARY, b""), 1):
        value = dict(wire.fields(item))
        if _SIMPLE_VALUE in value:
            (number,) = struct.unpack("<f", value[_SIMPLE_VALUE])
        else:
            plugin = wire.member(wire.member(value.get(_METADATA, b""), 1), 1)
            number = _tensor_scalar(value.get(_TENSOR, b"")) if plugin in (b"", b"scalars") else None
        if number is not None:
            points.setdefault(value.get(_TAG, b""), bytearray()).extend(POINT.pack(step, number, wall_time))


def _tensor_scalar(tensor: bytes) -> float | None:
    """TensorFlow 2 writes a scalar as a tensor of one element."""
    if not all(dimension.startswith(b"\x08\x01") for dimension in wire.members(wire.member(tensor, 2), 2)):
        return None
    layout, raw, packed = None, b"", b""
    for field, content in wire.fields(tensor):
        if field == key(1, VARINT):
            layout = _FORMATS.get(content)
        elif field in _RAW_CONTENT:
            raw = content
        elif field in _PACKED_INTEGERS:
            packed = content
    if layout and len(raw) == struct.calcsize(layout):
        return float(struct.unpack(layout, raw)[0])
    if layout in ("<i", "<q"):
        with suppress(IndexError):
            return float(wire.signed(wire.varint(packed, 0)[0]))
    return None
