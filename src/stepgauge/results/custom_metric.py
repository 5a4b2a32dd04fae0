"""A user's own metric as `--custom_metric` names it: NAME=MODULE:FUNCTION[:mean|sum|max|min|last]."""

from __future__ import annotations

import re
from dataclasses import dataclass

from stepgauge.base.errors import InputError, did_you_mean

FORM = "Write it as NAME=MODULE:FUNCTION, and add :sum, :max, :min or :last for other than the mean over an episode."
_REDUCTIONS = ("mean", "sum", "max", "min", "last")


@dataclass(frozen=True)
class CustomMetric:
    """The parts of one such word. Parsing it imports nothing."""

    name: str
    module: str
    function: str
    reduction: str

    @classmethod
    def parse(cls, word: str) -> CustomMetric:
        parts = re.fullmatch(r"\s*([A-Za-z_]\w*)\s*=\s*([^:]+):([\w.]+)(?::(\w+))?\s*", word)
        if not parts:
            raise InputError(f"Cannot read the custom metric {word!r}.", FORM)
        if (reduction := (parts[4] or "mean").lower()) not in _REDUCTIONS:
            raise InputError(f"There is no reduction {parts[4]!r}.", did_you_mean(reduction, _REDUCTIONS, FORM))
        return cls(parts[1], parts[2], parts[3], reduction)

    def __str__(self) -> str:
        word = f"{self.name}={self.module}:{self.function}"
        return word if self.reduction == "mean" else f"{word}:{self.reduction}"
