"""Labels as runs of equal voxels along x, of which a mask has far fewer than it has voxels."""

from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Region


class Runs(NamedTuple):
    """The runs that are not 0, in order: the flat indices where they start and stop."""

    starts: Array
    stops: Array
    values: Array

    def paint(self, width: int, part: Region, target: Array) -> None:
        """Write a (y, x) part of rows of this width into a target of the part's shape."""
        y, x = part
        _paint(*self, width, y.start, x.start, target)


def runs_of(block: Array) -> Runs:
    """Return the runs of whole numbers, as int64."""
    if block.dtype.itemsize == 1:
        block = block.view(np.uint8)
    elif block.dtype != np.uint32:
        block = block.astype(np.int64, copy=False)
    flat = np.require(block, requirements=["C", "W"]).reshape(-1)
    return Runs(*_runs(flat, block.shape[-1]))


@jit()
def _runs(flat: Array, width: int) -> tuple[Array, Array, Array]:
    counts = np.zeros(len(flat) // width, np.int32)
    for number in range(len(counts)):
        row = flat[number * width : (number + 1) * width]
        count, before, after = np.int32(row[0] != 0), row[:-1], row[1:]
        for x in range(width - 1):
            count = np.int32(count + ((after[x] != before[x]) & (after[x] != 0)))
        counts[number] = count
    found, run = np.empty((3, counts.sum()), np.int64), 0
    for number in range(len(counts)):
        at, end, one = np.uint64(number * width), np.uint64((number + 1) * width), np.uint64(1)
        for _ in range(counts[number]):
            while flat[at] == 0:
                at += one
            found[0, run], value = at, flat[at]
            while at < end and flat[at] == value:
                at += one
            found[1, run], found[2, run] = at, value
            run += 1
    return found[0], found[1], found[2]


@jit()
def _paint(
    starts: Array, stops: Array, values: Array, width: int, top: int, left: int, target: Array
) -> None:
    first, end = np.searchsorted(starts, np.array([top, top + len(target)]) * width)
    for run in range(first, end):
        y = starts[run] // width
        shift = y * width + left
        target[y - top, max(starts[run] - shift, 0) : max(stops[run] - shift, 0)] = values[run]
