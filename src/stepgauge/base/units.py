"""Numbers as people read them."""

from __future__ import annotations

import math

MISSING = "n/a"


def number(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, with thousands separators and no needless exponent."""
    if value is None or not math.isfinite(value):
        return MISSING
    if value == 0 or isinstance(value, int):
        return f"{int(value):,}"
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def percent(fraction: float | None) -> str:
    """A fraction as a percentage."""
    return MISSING if fraction is None or not math.isfinite(fraction) else f"{fraction:.1%}"


def duration(seconds: float | None) -> str:
    """A time in the unit that suits it, from nanoseconds to hours."""
    if seconds is None or not math.isfinite(seconds):
        return MISSING
    for floor, scale, unit in (
        (7200, 3600, "h"),
        (120, 60, "min"),
        (1, 1, "s"),
        (1e-3, 1e-3, "ms"),
        (1e-6, 1e-6, "us"),
    ):
        if abs(seconds) >= floor:
            return f"{number(seconds / scale)} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds else "0 s"


def size(byte_count: float | None) -> str:
    """A number of bytes in binary units."""
    if byte_count is None or not math.isfinite(byte_count):
        return MISSING
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(byte_count) >= 2**power:
            return f"{number(byte_count / 2**power)} {unit}"
    return f"{byte_count:.0f} B"


def count(amount: int, noun: str, plural: str = "") -> str:
    """ "1 episode", "1,024 episodes"."""
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"
