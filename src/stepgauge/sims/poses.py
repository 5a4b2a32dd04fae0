"""The seam for recording where everything in a scene is, and for putting it back there to be drawn.

A simulator's "poses" extension is `open_poses(env) -> Poses`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from stepgauge.protocols import Array

FREE_BODY = ("x", "y", "z", "qw", "qx", "qy", "qz")
"""A free body's position in the world and its orientation. Their names are these after the body's and a slash."""


class Poses(Protocol):
    """The P numbers from which a viewer can draw each of N envs."""

    @property
    def names(self) -> Sequence[str]:
        """One for each number, and no two alike."""

    @property
    def base(self) -> str | None:
        """The name under which the robot's base has its `FREE_BODY` numbers. None if it is not free to move."""

    def read(self) -> Sequence[Array]:
        """(N, ...) arrays that have P columns together. Called before finished envs reset, and must not wait."""

    def write(self, index: int, pose: Array) -> None:
        """Put one env at a (P,) NumPy pose. Poses come in the order of time, and the env is never stepped again."""
