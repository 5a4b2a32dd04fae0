"""Errors meant for the user: each says what is wrong and how to fix it, and has an exit code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


class StepgaugeError(Exception):
    """A failure that the command line shows as a short message, with no traceback.

    Args:
        problem: What is wrong.
        fix: What to do about it.
        details: Keys added to the document that `--json` prints.
    """

    exit_code = 2

    def __init__(self, problem: str, fix: str = "", details: Mapping[str, Any] | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.fix = fix
        self.details = dict(details or {})

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}".strip()


class Refusal(StepgaugeError):
    """The input is valid, but it does not support an answer."""

    exit_code = 1


class InputError(StepgaugeError, ValueError):
    """A flag, a file or the installation is not what the work needs."""

    exit_code = 2


class WorkloadError(StepgaugeError, RuntimeError):
    """The simulator or the measured command failed, or ran out of time."""

    exit_code = 3


def error_for(exit_code: int) -> type[StepgaugeError]:
    """The error class with this exit code, to raise again what another process reported."""
    kinds: dict[int, type[StepgaugeError]] = {1: Refusal, 2: InputError}
    return kinds.get(exit_code, WorkloadError)


def near_names(word: str, choices: Iterable[str], limit: int = 3) -> list[str]:
    """The choices that `word` most resembles, best first, whatever their letter case."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    return [by_folded[match] for match in get_close_matches(word.casefold(), by_folded, n=limit)]


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A question naming the nearest choices, or `otherwise` when none is near."""
    names = near_names(word, choices)
    return f"Did you mean {' or '.join(names)}?" if names else otherwise


def require_positive(**sizes: float | None) -> None:
    """Refuse a size that is zero, negative or NaN. None stands for a default, and passes."""
    for name, size in sizes.items():
        if size is not None and not size > 0:
            raise InputError(f"{name} is {size}.", f"Give --{name} a value above zero.")
