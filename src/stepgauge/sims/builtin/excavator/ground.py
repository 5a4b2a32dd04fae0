"""The dig site's height map, one for each env. Soil only ever moves: every cut says how much it took."""

from __future__ import annotations

import numpy as np

from stepgauge.sims.builtin.arrays import Floats, Ids

NEAR = 1.6
"""Where the map begins, from the slewing axis."""
ROWS, ROW_LENGTH = 112, 0.05
COLUMNS, COLUMN_WIDTH = 18, 0.2
CELL_AREA = ROW_LENGTH * COLUMN_WIDTH
ALONG = NEAR + (np.arange(ROWS) + 0.5) * ROW_LENGTH
ACROSS = (np.arange(COLUMNS) + 0.5 - COLUMNS / 2) * COLUMN_WIDTH


class Ground:
    """Heights in the site's frame: `along` runs from the machine down the trench's line, `across` to its left.

    The cutting edge is taken to lie square to that line, and to cover the nearest whole columns.
    """

    def __init__(self, num_envs: int, edge_width: float) -> None:
        self.heights = np.zeros((num_envs, ROWS, COLUMNS), dtype=np.float32)
        self._span = np.arange(round(edge_width / COLUMN_WIDTH))
        self._cells = self.heights.reshape(-1)
        self._everyone = np.arange(num_envs)

    def start(self, ids: Ids, near: Floats, far: Floats, depth: Floats) -> Floats:
        """Level the ground but for a trench down the site's line, and return the trench's volume."""
        rows = (near[:, None] <= ALONG) & (far[:, None] >= ALONG)
        first = (COLUMNS - len(self._span)) // 2
        self.heights[ids] = 0.0
        self.heights[ids, :, first : first + len(self._span)] = (rows * -depth[:, None])[:, :, None]
        volume: Floats = rows.sum(axis=1) * depth * len(self._span) * CELL_AREA
        return volume

    def depth_ahead(self, along: Floats, across: Floats, height: Floats) -> Floats:
        """(N,) mean depth of the soil that the edge would meet next, on its way to the machine."""
        row = np.clip(_rows_nearer_than(along) - 1, 0, ROWS - 1)
        surface = self._cells[self._under_edge(self._everyone, row, across)]
        depth: Floats = np.maximum(surface - height, 0.0).mean(axis=0)
        return depth

    def sweep(self, along: tuple[Floats, Floats], height: tuple[Floats, Floats], across: Floats) -> Floats:
        """Lower the cells whose centres the edge passed, (from, to), on its way in. Return (N,) volumes cut."""
        last, row = _rows_nearer_than(along[1]), _rows_nearer_than(along[0]) - 1
        on_map = np.abs(across) <= (COLUMNS - len(self._span) + 1) * COLUMN_WIDTH / 2
        volume = np.zeros(len(across))
        while (ids := np.flatnonzero((row >= last) & on_map)).size:
            share = (along[0][ids] - ALONG[row[ids]]) / (along[0][ids] - along[1][ids])
            edge = height[0][ids] + share * (height[1][ids] - height[0][ids])
            cells = self._under_edge(ids, row[ids], across[ids])
            before = self._cells[cells]
            self._cells[cells] = after = np.minimum(before, edge.astype(np.float32))
            volume[ids] += (before - after).sum(axis=0) * CELL_AREA
            row -= 1
        return volume

    def heap(self, ids: Ids, along: Floats, across: Floats, volume: Floats, radius: float) -> None:
        """Drop soil in one mound for each env. What would miss the map lands at its rim."""
        rows, lengthwise = _mound(along, ALONG, radius)
        columns, sideways = _mound(across, ACROSS, radius)
        added = (volume / CELL_AREA)[:, None, None] * np.outer(lengthwise, sideways)
        self._cells[(ids[:, None] * ROWS + rows)[:, :, None] * COLUMNS + columns[:, None, :]] += added

    def _under_edge(self, ids: Ids, row: Ids, across: Floats) -> Ids:
        """(span, len(ids)) indices into `_cells`."""
        spare = COLUMNS - len(self._span)
        first = np.clip(np.rint(across / COLUMN_WIDTH + spare / 2), 0, spare).astype(np.intp)
        cells: Ids = (ids * ROWS + row) * COLUMNS + first + self._span[:, None]
        return cells


def _rows_nearer_than(along: Floats) -> Ids:
    count: Ids = np.clip(np.ceil((along - ALONG[0]) / ROW_LENGTH), 0, ROWS).astype(np.intp)
    return count


def _mound(middle: Floats, centres: Floats, radius: float) -> tuple[Ids, Floats]:
    """The cells along one axis that each mound covers, and their shares of it."""
    pitch = centres[1] - centres[0]
    reach = int(radius / pitch)
    offsets = np.arange(-reach, reach + 1)
    nearest = np.clip(np.rint((middle - centres[0]) / pitch), reach, len(centres) - 1 - reach).astype(np.intp)
    profile = reach + 1 - np.abs(offsets)
    return nearest[:, None] + offsets, profile / profile.sum()
