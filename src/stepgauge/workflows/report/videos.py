"""Telling a whole video from one that was cut short, by its container's own sizes. Nothing is decoded."""

from __future__ import annotations

from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.base.files import refuse_placeholder


def read_video(path: Path) -> bytes:
    """The bytes of a whole MP4, WebM or GIF file."""
    content = path.read_bytes()
    refuse_placeholder(path, content)
    if content[4:8] == b"ftyp":
        end_of = _end_of_mp4
    elif content.startswith(b"GIF8"):
        end_of = _end_of_gif
    elif content.startswith(b"\x1a\x45\xdf\xa3"):
        end_of = _end_of_webm
    else:
        raise InputError(f"{path} is not an MP4, WebM or GIF file.", "If it was being copied, copy it again.")
    try:
        end = end_of(content)
    except IndexError:
        end = None
    if end is None or end > len(content):
        raise InputError(f"{path} is cut short.", "Copy it again, or wait until it has been recorded.")
    return content


def _end_of_mp4(content: bytes) -> int | None:
    """None without both the frames and their index, which an encoder that was killed never writes."""
    at, kinds = 0, set()
    while at + 8 <= len(content):
        size = int.from_bytes(content[at : at + 4], "big")
        kinds.add(content[at + 4 : at + 8])
        if size == 1:  # The size follows, in 64 bits. A size of 0 means the rest of the file.
            size = int.from_bytes(content[at + 8 : at + 16], "big")
        at += max(8, size or len(content) - at)
    return at if kinds >= {b"moov", b"mdat"} else None


def _end_of_gif(content: bytes) -> int | None:
    def palette(flags: int) -> int:
        return 3 * (2 << (flags & 7)) if flags & 128 else 0

    at = 13 + palette(content[10])
    while content[at] in b"!,":  # An extension or an image, and then its data in pieces that each give their length.
        at += 2 if content[at] in b"!" else 11 + palette(content[at + 9])
        while content[at]:
            at += content[at] + 1
        at += 1
    return at + 1 if content[at] in b";" else None


def _end_of_webm(content: bytes) -> int | None:
    """An element that was streamed does not give its size, so its children are walked instead."""
    at, elements = 0, 0
    while at < len(content):
        at += 9 - content[at].bit_length()  # The first set bit gives the length of the element's id, and of its size.
        length = 9 - content[at].bit_length()
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(content[at : at + length], "big") & unknown
        at += length + (0 if size == unknown else size)
        elements += 1
    return at if elements > 1 else None
