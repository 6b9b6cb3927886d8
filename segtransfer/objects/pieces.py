"""The connected pieces of one block, found from its runs of equal voxels along x.

A mask has far fewer runs than voxels, which makes this several times as fast as SciPy's ``label``.
"""

from typing import NamedTuple

import numpy as np

from segtransfer._grid import whole
from segtransfer._jit import jit
from segtransfer._types import Array, Shape
from segtransfer.tiles.runs import Runs, runs_of


class Pieces(NamedTuple):
    """Each run has a flat index at which it starts, one at which it stops, and a piece from 1."""

    shape: Shape
    starts: Array
    stops: Array
    owners: Array
    found: int

    @property
    def sizes(self) -> Array:
        """Each piece's voxels, after a 0 for the background."""
        return np.bincount(self.owners, self.stops - self.starts, self.found + 1).astype(np.int64)

    def at(self, voxels: Array) -> Array:
        """Return the pieces of some flat indices, none of which is background."""
        return self.owners[np.searchsorted(self.starts, voxels, "right") - 1]

    def numbered(self, numbers: Array) -> Runs:
        """Return the runs with ``numbers[piece]`` for each piece, except where that is 0."""
        values = numbers[self.owners].astype(np.int64)
        return Runs(*(array[values != 0] for array in (self.starts, self.stops, values)))

    def painted(self, numbers: Array) -> Array:
        """Return the block with ``numbers[piece]`` for each piece, and 0 elsewhere."""
        block = np.zeros(self.shape, np.uint32)
        rows = block.reshape(-1, self.shape[2])
        self.numbered(numbers).paint(self.shape[2], whole(rows.shape), rows)
        return block


def pieces_of(block: Array) -> Pieces:
    """Join equal non-zero voxels by their faces. Pieces follow by class, then by first voxel."""
    (depth, height, width), (starts, stops, values) = block.shape, runs_of(block)
    row_ends = np.searchsorted(starts, np.arange(depth * height + 1) * width)
    roots = _roots(starts, stops, values, row_ends, height, width)
    firsts = np.flatnonzero(roots == np.arange(len(roots)))
    if block.dtype == np.uint8:
        firsts = firsts[np.argsort(values[firsts], kind="stable")]
    numbers = np.zeros(len(roots), np.int64)
    numbers[firsts] = np.arange(1, len(firsts) + 1)
    return Pieces(block.shape, starts, stops, numbers[roots], len(firsts))


@jit()
def _roots(
    starts: Array, stops: Array, values: Array, row_ends: Array, height: int, width: int
) -> Array:
    """Return the first run of each run's piece."""
    parents = np.arange(len(starts))
    for row in range(len(row_ends) - 1):
        for back, exists in ((1, row % height > 0), (height, row >= height)):
            if not exists:
                continue
            own, other, shift = row_ends[row], row_ends[row - back], back * width
            while own < row_ends[row + 1] and other < row_ends[row - back + 1]:
                touch = starts[own] < stops[other] + shift and starts[other] + shift < stops[own]
                if touch and values[own] == values[other]:
                    first, second = _root(parents, own), _root(parents, other)
                    parents[max(first, second)] = min(first, second)
                if stops[own] < stops[other] + shift:
                    own += 1
                else:
                    other += 1
    for run in range(len(parents)):
        parents[run] = parents[parents[run]]
    return parents


@jit()
def _root(parents: Array, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run
