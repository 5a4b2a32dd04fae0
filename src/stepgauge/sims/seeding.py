"""Seeding the global generators that tasks draw from."""

from __future__ import annotations

import random
import sys

from stepgauge.base.errors import InputError

MAX_SEED = 2**32 - 1


def seed_everything(seed: int) -> None:
    """Seed Python, NumPy and, if it is loaded, torch. Call it before building an env: some draw as they are built."""
    import numpy as np

    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"The seed is {seed}.", f"Give --seed a value from 0 to {MAX_SEED}.")
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - tasks use the global generator
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
