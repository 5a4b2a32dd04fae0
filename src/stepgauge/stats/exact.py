"""One-sided tests. They are exact, so they hold at the small levels that many tests at once call for."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray


def sign_test(wins: ArrayLike, losses: ArrayLike) -> NDArray[np.float64]:
    """The chance of at least so many wins in tosses of a fair coin."""
    from scipy.special import bdtr

    won, lost = np.asarray(wins), np.asarray(losses)
    chance: NDArray[np.float64] = np.where(won > 0, bdtr(lost, won + lost, 0.5), 1.0)
    return chance


def signed_rank_test(differences: ArrayLike) -> float:
    """The chance that the positive ones rank so high by size, if each is as likely to have either sign.

    Zeros are left out, and equal sizes are ranked in the order given.
    """
    values = np.asarray(differences, dtype=np.float64)
    is_positive = values[values != 0][np.argsort(np.abs(values[values != 0]), kind="stable")] > 0
    distribution = np.ones(1)
    for rank in range(1, len(is_positive) + 1):
        distribution = (np.pad(distribution, (0, rank)) + np.pad(distribution, (rank, 0))) / 2
    return min(1.0, float(distribution[(np.flatnonzero(is_positive) + 1).sum() :].sum()))


def fisher_test(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """The chance that the first of two groups has at least so many of all the hits, if both are alike."""
    from scipy.special import gammaln

    def log_ways(total: ArrayLike, taken: ArrayLike) -> NDArray[np.float64]:
        ways: NDArray[np.float64] = gammaln(np.add(total, 1)) - gammaln(np.add(taken, 1))
        return ways - gammaln(np.subtract(total, taken) + 1)  # type: ignore[no-any-return]

    total = hits + other_hits
    own = np.arange(hits, min(size, total) + 1)
    logs = log_ways(size, own) + log_ways(other_size, total - own) - log_ways(size + other_size, total)
    return min(1.0, float(np.exp(logs).sum()))


def chance_of_at_least(hits: int, chances: ArrayLike) -> float:
    """The chance of at least so many hits in independent trials, each with a chance of its own."""
    distribution = np.ones(1)
    for chance in np.asarray(chances, dtype=np.float64):
        distribution = np.convolve(distribution, [1 - chance, chance])
    return min(1.0, float(distribution[hits:].sum()))
