"""Telling a smoke test or a diagnostic run from a training whose checkpoints could ship."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stepgauge.base import units

FEWEST_ITERATIONS = 10

_TRIAL_WORD = re.compile(r"(?<![a-z])(smoke(test)?|diag(nostics?)?)(?![a-z])")


def trial_reason(names: Sequence[str], iterations: int | None, ledger_kind: str | None) -> str | None:
    """Why a run, known by its folder's name and any others, was only a trial. None if it was not."""
    if ledger_kind and _TRIAL_WORD.search(ledger_kind.lower()):
        return f"the ledger lists {names[0]} as {ledger_kind}"
    for name in names:
        if word := _TRIAL_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
            return f"the run's name, {name}, marks it as {word[0]}"
    if iterations is not None and iterations < FEWEST_ITERATIONS:
        return f"{names[0]} trained for {units.count(iterations, 'iteration')}, under {FEWEST_ITERATIONS}"
    return None
