"""The bucket in the ground: what it cuts, carries and spills, and how the soil holds it back."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepgauge.sims.builtin.arrays import Floats, Ids
from stepgauge.sims.builtin.excavator.arm import Arm
from stepgauge.sims.builtin.excavator.ground import Ground
from stepgauge.sims.builtin.excavator.soil import Soil, cut, passive_thrust

BUCKET_WIDTH, BUCKET_LENGTH, BUCKET_VOLUME = 1.2, 1.0, 0.6
IN_SOIL = 0.05
"""The depth from which the edge counts as digging."""

_WEDGE_RAKES = (0.35, 1.4)  # Outside these, a plane wedge says little about a bucket.
_EDGE_THICKNESS, _BEARING_FACTOR = 0.02, 9.0
_SIDE_LENGTH = 0.5
_HOLDS_ALL, _HOLDS_NONE = -0.3, 0.5  # Rakes.
_ANCHOR_DISTANCE = 20.0


class Digging:
    """Couples a batch of machines to their ground. Call `resist` before each physics step, and `follow` after.

    Attributes are (N,), and describe the cutting edge as of the last `follow` or `place`.
    """

    def __init__(self, batch: Any) -> None:
        count = batch.nsim
        self.arm = Arm(batch.model)
        self.ground = Ground(count, BUCKET_WIDTH)
        self.soil = Soil(*np.ones((len(Soil._fields), count)))
        self.bearing = np.zeros(count)
        self.load = np.zeros(count)
        """The volume in the bucket."""
        self.draft = np.zeros(count)
        """The horizontal force that the soil can put up."""
        self._qpos, self._qvel, self._ctrl = (batch.bind(name) for name in ("qpos", "qvel", "ctrl"))
        self._anchor = batch.bind("mocap_pos")[:, batch.model.body("anchor").mocapid[0]]
        self._load_weight = batch.bind("xfrc_applied")[:, batch.model.body("bucket").id, 2]
        self._hold = batch.expand("tendon_frictionloss")[:, batch.model.tendon("soil").id]
        self._side_hold = batch.expand("dof_frictionloss")[:, 0]

    @property
    def fill(self) -> Floats:
        return self.load / BUCKET_VOLUME

    def place(self) -> None:
        """Take up a state that was written, not simulated."""
        self._locate()
        self.depth = self.ground.depth_ahead(self.along, self.across, self.height)

    def resist(self) -> None:
        """Set the soil's hold on the bucket for the next physics step.

        Soil reacts and never pushes, so its load is not an applied force, which would throw a stalled bucket back.
        It is dry friction on a tendon from the edge to a far anchor in the load's direction.
        """
        weight = self.load * self.soil.unit_weight
        wedge = cut(self.soil, self.depth, np.clip(self.rake, *_WEDGE_RAKES), weight / (BUCKET_WIDTH * BUCKET_LENGTH))
        blunt = _BEARING_FACTOR * _EDGE_THICKNESS * self.soil.cohesion * np.minimum(self.depth / IN_SOIL, 1.0)
        out = BUCKET_WIDTH * (wedge.draft + blunt * np.cos(self.rake))
        up = BUCKET_WIDTH * (blunt * np.sin(self.rake) - wedge.down)
        strength = np.hypot(out, up)

        wanted_out, wanted_up = self.arm.edge_velocity(self._links, self._ctrl.T[1:])
        pressing = np.minimum(self.outward * out + self.upward * up, wanted_out * out + wanted_up * up) < 0
        self._hold[:] = strength * pressing
        self.draft = out * pressing

        stretch = _ANCHOR_DISTANCE / np.maximum(strength, 1e-9)
        slew, anchor_reach = self._qpos[:, 0], self.reach + out * stretch
        self._anchor[:, 0], self._anchor[:, 1] = anchor_reach * np.cos(slew), anchor_reach * np.sin(slew)
        self._anchor[:, 2] = self.height + up * stretch
        self._side_hold[:] = passive_thrust(self.soil, self.depth) * _SIDE_LENGTH * np.abs(self.reach)
        self._load_weight[:] = -weight

    def follow(self) -> None:
        """Move the soil that the last physics step cut, pushed aside or let fall."""
        along, height = self.along, self.height
        self._locate()
        self.load += self.ground.sweep((along, self.along), (height, self.height), self.across)

        if (ids := np.flatnonzero(self.load > BUCKET_VOLUME)).size:
            excess = self._unload(ids, BUCKET_VOLUME)
            for side in (-1.0, 1.0):
                self.ground.heap(ids, self.along[ids], self.across[ids] + side, excess / 2, radius=0.3)
        held = BUCKET_VOLUME * np.clip((_HOLDS_NONE - self.rake) / (_HOLDS_NONE - _HOLDS_ALL), 0, 1)
        if (ids := np.flatnonzero((self.height > 0) & (self.load > held))).size:
            self.ground.heap(ids, self.along[ids], self.across[ids], self._unload(ids, held[ids]), radius=0.9)
        self.depth = self.ground.depth_ahead(self.along, self.across, self.height)

    def _unload(self, ids: Ids, kept: Floats | float) -> Floats:
        lost = self.load[ids] - kept
        self.load[ids] = kept
        return lost

    def _locate(self) -> None:
        angles = np.ascontiguousarray(self._qpos.T[1:])
        self._links = self.arm.links(angles)
        self.reach, self.height = self.arm.edge(self._links)
        self.outward, self.upward = self.arm.edge_velocity(self._links, self._qvel.T[1:])
        self.rake = self.arm.rake(angles)
        self.slew_error = self._qpos[:, 0] - self.bearing
        self.along, self.across = self.reach * np.cos(self.slew_error), self.reach * np.sin(self.slew_error)
