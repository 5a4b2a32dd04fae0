"""The boom, stick and bucket in their own upright plane. Reach runs out from the slewing axis; angles turn upward."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepgauge.sims.builtin.arrays import Floats

PLATE_ANGLE = np.radians(50)
"""Between the bucket's floor and the line from its pin to its edge."""


class Arm:
    """Kinematics for all envs at once. MuJoCo's own lag its state by a substep, and the soil cannot wait."""

    def __init__(self, model: Any) -> None:
        self._pivot_height = float(model.body("boom").pos[2])
        lengths = (model.body("stick").pos[0], model.body("bucket").pos[0], model.site("edge").pos[0])
        self._lengths = np.array(lengths)[:, None]

    def links(self, angles: Floats) -> tuple[Floats, Floats]:
        """Each link's (3, n) outward and upward extent, from (3, n) joint angles."""
        pitch = np.cumsum(angles, axis=0)
        return self._lengths * np.cos(pitch), self._lengths * np.sin(pitch)

    def edge(self, links: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """The cutting edge's reach and height."""
        return links[0].sum(axis=0), self._pivot_height + links[1].sum(axis=0)

    @staticmethod
    def edge_velocity(links: tuple[Floats, Floats], speeds: Floats) -> tuple[Floats, Floats]:
        """The edge's outward and upward speed, from (3, n) joint speeds."""
        turning = np.cumsum(speeds, axis=0)
        return -(links[1] * turning).sum(axis=0), (links[0] * turning).sum(axis=0)

    @staticmethod
    def rake(angles: Floats) -> Floats:
        """The slope of the bucket's floor: positive when it points down into the soil, negative when curled."""
        rake: Floats = np.pi - PLATE_ANGLE + angles.sum(axis=0)
        return rake

    def angles_for(self, reach: Floats, height: Floats, rake: Floats) -> Floats:
        """The (3, n) joint angles that put the edge there, or as near as the arm stretches."""
        boom, stick, bucket = self._lengths[:, 0]
        pitch = rake - np.pi + PLATE_ANGLE
        out, up = reach - bucket * np.cos(pitch), height - self._pivot_height - bucket * np.sin(pitch)
        bend = np.arccos(np.clip((out**2 + up**2 - boom**2 - stick**2) / (2 * boom * stick), -1, 1))
        lift = np.arctan2(up, out) + np.arctan2(stick * np.sin(bend), boom + stick * np.cos(bend))
        return np.array([lift, -bend, pitch - lift + bend])
