"""Testing an activation that only the task's agent config vouches for. The run may have overridden it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stepgauge.base import units
from stepgauge.base.errors import Refusal
from stepgauge.results.episodes import Episodes
from stepgauge.stats.comparisons import paired_difference

ENOUGH_ENVS = 128
"""With these many, a difference of 15 points in the success rate shows."""
_USUAL = ("elu", "relu", "tanh")
_SUCCESS_GAP = 0.05
_RETURN_GAP = 0.1
"""Of the larger of the two returns."""


def require_no_better(name: str, chosen: str, play: Callable[[str], Episodes]) -> None:
    """Ask for `--activation` if the same weights do clearly better with another usual one.

    Args:
        name: The checkpoint's, for the message.
        chosen: The task's activation.
        play: Plays a rollout with an activation, always from the same starts.
    """
    own = play(chosen)
    for other in (activation for activation in _USUAL if activation != chosen):
        rival = play(other)
        size = max(abs(table["return"].mean()) for table in (rival, own))
        if own.terms.success and _leads(rival.succeeded, own.succeeded, _SUCCESS_GAP):
            figure, scores = "success rate", [units.percent(table.succeeded.mean()) for table in (rival, own)]
        elif _leads(rival["return"], own["return"], _RETURN_GAP * size):
            figure, scores = "mean return", [units.number(table["return"].mean()) for table in (rival, own)]
        else:
            continue
        raise Refusal(
            f"The run of {name} does not say which activation it was trained with. The task's agent config has "
            f"{chosen}, but its {figure} is {scores[0]} with {other} and {scores[1]} with {chosen}.",
            f"Say which it was with --activation {other} or --activation {chosen}, or copy the run's params/ too.",
        )


def _leads(rival: NDArray[np.generic], own: NDArray[np.generic], gap: float) -> bool:
    lead = paired_difference(rival, own)
    return lead is not None and lead.low > 0 and lead.value > gap
