"""Whether reaching the time limit can stand for success, on a task that defines none.

Such a task may end an episode because the robot fell, or because it reached its goal. The returns tell which.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepgauge.base.errors import Refusal
from stepgauge.results.episodes import Episodes

UNNAMED_END = "terminated"
"""The only termination of a Gymnasium env or a direct task, whose name says nothing about it."""
_CHANCE = 0.01
_SHARE_OF_BEST = 0.1
_RISING = 0.5
"""Where the robot has only to stay up, return and length are correlated far more closely than this."""


def ending_pays(episodes: Episodes) -> bool:
    """Whether the best returns clearly come from episodes that ended before the time limit.

    If none lasted that long and the ending has no telling name, it is taken to pay unless longer episodes earn more.
    """
    if episodes.terms.success or not episodes.terms.failures:
        return False
    scored = episodes["finished"] & ~episodes["nan"]
    returns, lengths, lasted = episodes["return"][scored], episodes["length"][scored], episodes.survived[scored]
    count = len(returns)
    if lasted.any():
        best = int((returns > returns[lasted].max()).sum())
        others = count - np.arange(lasted.sum())
        chance = np.prod((others - best) / others)  # That none of those which lasted would be among so many best.
        return bool(best >= _SHARE_OF_BEST * count and chance < _CHANCE)
    endings = [term for term in episodes.terms.failures if episodes.fired(term)[scored].any()]
    if endings != [UNNAMED_END] or not (np.ptp(returns) and np.ptp(lengths)):
        return False
    return bool(np.corrcoef(returns, lengths)[0, 1] < _RISING)


def require_lasting_is_success(tables: Sequence[Episodes]) -> None:
    """Ask for `--success` if these checkpoints' episodes, or those of the best of them, say that it is not."""
    best = max(tables, key=lambda table: float(np.nan_to_num(table["return"]).mean()))
    for episodes in (Episodes.join(tables), best):
        if ending_pays(episodes):
            terms = episodes.terms
            ending = max(terms.failures, key=lambda term: episodes.fired(term).sum())
            raise Refusal(
                f"The task defines no success, and lasting to the time limit does not look like one: its best returns "
                f"come from episodes that end sooner, as {ending}.",
                f"Add --success {ending} if that means that the goal was reached, "
                f"and otherwise --success {','.join(terms.harmless) or 'TERM'}.",
            )
