"""Mirrored line buffers that keep a separable filter's working set in cache.

Rows are found through a table of offsets, and each row is extended at both ends, so the filters
need no code for borders, however small the block.
"""

import numpy as np

from segtransfer._jit import jit
from segtransfer._lanes import WIDE, aligned_zeros, copy
from segtransfer._types import Array

BATCH = 4
"""The rows that a ring serves at once."""


@jit()
def row_ring(height: int, width: int, radius: int) -> tuple[Array, Array]:
    """Return a ring buffer for filtering across rows, and the offsets of rows ``-radius`` on."""
    slots = min(2 * radius + BATCH, height)
    pitch = (width + WIDE - 1) // WIDE * WIDE + 16  # an odd count of cache lines avoids conflicts
    offsets = np.empty(height + 2 * radius + BATCH, np.int64)
    for position in range(len(offsets)):
        phase = (position - radius) % (2 * height)
        offsets[position] = min(phase, 2 * height - 1 - phase) % slots * pitch
    return aligned_zeros(slots * pitch), offsets


@jit(_nrt=False)
def advance_ring(
    ring: Array,
    offsets: Array,
    block: Array,
    start: int,
    stride: int,
    width: int,
    height: int,
    y: int,
) -> None:
    """Bring in the new rows for the batch at ``y``; row r is at ``start + r * stride``."""
    radius = (len(offsets) - height - BATCH) // 2
    for row in range(y + radius if y else 0, min(y + radius + BATCH, height)):
        copy(ring, offsets[row + radius], block, start + row * stride, width)


@jit(_nrt=False)
def padded_row(width: int, radius: int) -> tuple[int, int]:
    """Return the aligned start and the pitch of rows with room to be mirrored."""
    start = (radius + WIDE - 1) // WIDE * WIDE
    return start, 2 * start + (width + WIDE - 1) // WIDE * WIDE


@jit(_nrt=False)
def mirror_ends(row: Array, start: int, width: int, radius: int) -> None:
    """Extend ``row[start : start + width]`` by reflection, repeatedly if the row is short."""
    for step in range(radius):
        row[np.uint64(start - 1 - step)] = row[np.uint64(start + step)]
        row[np.uint64(start + width + step)] = row[np.uint64(start + width - 1 - step)]
