"""The velocity commands that `--command` holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import NamedTuple

from stepgauge.base.errors import InputError

GRID = "grid"
"""Stands for the commands of `command_grid`, until the task's ranges are known."""
MOST_COMMANDS = 200
FASTEST = 100
"""In m/s or rad/s."""

CommandsAsked = str | Sequence[float] | Sequence[str | Sequence[float]]
"""One command or several, each a word such as "0.5,0,0" or "grid", or three numbers."""

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?")
_FORM = f"Give VX,VY,WZ in m/s and rad/s, as in --command 0.5,0,0, or give --command {GRID}."


class Command(NamedTuple):
    """A velocity in the base's own frame: forward and to the left in m/s, and the yaw rate in rad/s."""

    vx: float
    vy: float
    wz: float

    def __str__(self) -> str:
        return ",".join(f"{speed + 0.0:.6g}" for speed in self)

    @classmethod
    def parse(cls, word: str) -> Command:
        """Read three numbers, in brackets or not, to six significant digits."""
        text = word.replace("\u2212", "-").lower().strip().strip("[]()").strip()
        numbers = re.split(r"\s*,\s*|\s+", text) if len(text) <= 200 else []
        if len(numbers) != 3 or not all(map(_NUMBER.fullmatch, numbers)):
            raise InputError(f"{word[:80]!r} is not a velocity command.", _FORM)
        command = cls(*(float(f"{float(number):.6g}") + 0.0 for number in numbers))
        if max(map(abs, command)) > FASTEST:
            raise InputError(f"The command {word!r} is too fast.", f"Give at most {FASTEST} m/s or rad/s.")
        return command


AXES = Command._fields
AXIS_UNITS = {"vx": "m/s", "vy": "m/s", "wz": "rad/s"}


def command_words(asked: CommandsAsked) -> tuple[str, ...]:
    """The distinct commands in the order given, each in its one spelling.

    Raises:
        InputError: One is neither three numbers nor "grid", or there are too many.
    """
    if isinstance(asked, str):
        asked = [asked]
    elif len(asked) and all(isinstance(item, Real) for item in asked):
        asked = [",".join(map(str, asked))]
    if len(asked) > MOST_COMMANDS:
        raise InputError(f"--command is given {len(asked):,} times.", f"Give at most {MOST_COMMANDS} commands.")
    words = []
    for item in asked:
        word = ",".join(map(str, item)) if isinstance(item, Iterable) and not isinstance(item, str) else str(item)
        words.append(GRID if word.strip().lower() == GRID else str(Command.parse(word)))
    return tuple(dict.fromkeys(words))


def command_grid(ranges: Sequence[tuple[float, float]]) -> list[Command]:
    """Standing, and each axis alone at half and all of its range, in each direction that the range reaches."""
    grid = [Command(0.0, 0.0, 0.0)]
    for axis, (low, high) in zip(AXES, ranges, strict=True):
        backward, forward = min(low, 0.0), max(high, 0.0)
        for speed in (backward, backward / 2, forward / 2, forward):
            grid.append(grid[0]._replace(**{axis: float(f"{speed:.4g}") + 0.0}))
    return list(dict.fromkeys(grid))
