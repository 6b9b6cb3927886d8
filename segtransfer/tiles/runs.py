"""Labels as runs of equal voxels along x, of which a mask has far fewer than it has voxels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape


class Runs(NamedTuple):
    """The runs that are not 0, in order: the flat indices where they start and stop."""

    starts: Array
    stops: Array
    values: Array

    def by_planes(self, shape: Shape) -> Iterator["Runs"]:
        """Yield the runs of each plane of a (z, y, x) block, counted from that plane's start."""
        depth, area = shape[0], shape[1] * shape[2]
        ends = np.searchsorted(self.starts, np.arange(depth + 1) * area)
        for z, part in enumerate(map(slice, ends[:-1], ends[1:])):
            yield Runs(self.starts[part] - z * area, self.stops[part] - z * area, self.values[part])

    def paint(self, width: int, part: Region, target: Array) -> None:
        """Write a (y, x) part of rows of this width into a target of the part's shape."""
        y, x = part
        _paint(*self, width, y.start, x.start, target)


def runs_of(block: Array) -> Runs:
    """Return the runs of whole numbers, as int64."""
    flat, width = block.reshape(-1), block.shape[-1]
    is_edge = np.empty(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_edge[1:-1])
    is_edge[::width] = True
    edges = np.flatnonzero(is_edge).astype(np.int64, copy=False)
    values = flat[edges[:-1]].astype(np.int64)
    kept = np.flatnonzero(values)
    return Runs(edges[kept], edges[kept + 1], values[kept])


@jit()
def _paint(
    starts: Array, stops: Array, values: Array, width: int, top: int, left: int, target: Array
) -> None:
    first, end = np.searchsorted(starts, np.array([top, top + len(target)]) * width)
    for run in range(first, end):
        y = starts[run] // width
        shift = y * width + left
        target[y - top, max(starts[run] - shift, 0) : max(stops[run] - shift, 0)] = values[run]
