"""The protocol-buffer wire format, which event files and W&B's logs share. Reading it here spares both libraries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


def key(number: int, wire_type: int = BYTES) -> int:
    """What a field is introduced by."""
    return number << 3 | wire_type


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The unsigned 64-bit integer at `at`, and the position after it.

    Raises:
        IndexError: There is none.
    """
    if data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value & (2**64 - 1), at + index + 1
    raise IndexError(at)


def signed(value: int) -> int:
    """A varint as an int64."""
    return value - 2**64 if value >= 2**63 else value


def fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's key, and its integer or its bytes. It ends early at a field that does not fit in the message."""
    at = 0
    try:
        while at < len(message):
            field, at = varint(message, at)
            if field & 7 == VARINT:
                integer, at = varint(message, at)
                yield field, integer
                continue
            size, at = varint(message, at) if field & 7 == BYTES else (_FIXED_SIZES[field & 7], at)
            if at + size > len(message):
                return
            yield field, message[at : at + size]
            at += size
    except LookupError:
        return


def members(message: bytes, number: int) -> list[bytes]:
    """Every value of a repeated field of text or messages."""
    wanted = key(number)
    return [value for field, value in fields(message) if field == wanted]


def member(message: bytes, number: int) -> bytes:
    """The value of a field of text or a message; empty if it is absent."""
    return (members(message, number) or [b""])[-1]
