"""Labels as runs of equal voxels along x, their connected components, and the one union-find.

A mask has far fewer runs than voxels, which makes this several times as fast as SciPy's ``label``.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from segtransfer._grid import whole
from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape


class Runs(NamedTuple):
    """The runs that are not 0, in order: the flat indices where they start and stop."""

    starts: Array
    stops: Array
    values: Array

    def sizes(self) -> Array:
        """Count the voxels of each value, where the values are small. The count for 0 is 0."""
        return np.bincount(self.values, self.stops - self.starts, 1).astype(np.int64)

    def at(self, voxels: Array) -> Array:
        """Return the values at some flat indices, none of which is background."""
        return self.values[np.searchsorted(self.starts, voxels, "right") - 1]

    def renumbered(self, numbers: Array) -> "Runs":
        """Return the runs with ``numbers[value]`` for each value, except where that is 0."""
        values = numbers[self.values].astype(np.int64)
        return Runs(*(array[values != 0] for array in (self.starts, self.stops, values)))

    def compacted(self) -> tuple["Runs", Array]:
        """Return the runs with values from 1 in place of their own, and those after a 0."""
        values, small = np.unique(self.values, return_inverse=True)
        return self._replace(values=small + 1), np.r_[0, values]

    def painted(self, shape: Shape, dtype: Any = np.int32) -> Array:
        """Return the block of this shape that has these runs."""
        rows = np.zeros(shape, dtype).reshape(-1, shape[-1])
        self.paint(shape[-1], whole(rows.shape), rows)
        return rows.reshape(shape)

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


def compact(ids: Array) -> tuple[Array, Array]:
    """Return small numbers in place of a block's ids, and the id of each, starting with 0."""
    runs, values = runs_of(ids).compacted()
    return runs.painted(ids.shape), values.astype(ids.dtype)


def connected(runs: Runs, shape: Shape) -> Runs:
    """Join equal values by their faces, and number the pieces from 1 by their first voxels."""
    depth, height, width = shape
    row_ends = np.searchsorted(runs.starts, np.arange(depth * height + 1) * width)
    roots = _run_roots(*runs, row_ends, height, width)
    return runs._replace(values=np.cumsum(roots == np.arange(len(roots)))[roots])


@jit(_nrt=False)
def find_root(parents: Array, node: Any) -> int:
    """Return the root of a node's set in a union-find forest, halving the path to it."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit(_nrt=False)
def _unite(parents: Array, first: int, second: int) -> None:
    first, second = find_root(parents, first), find_root(parents, second)
    parents[max(first, second)] = min(first, second)


@jit()
def all_roots(parents: Array) -> Array:
    """Return the root of every node."""
    for node in range(len(parents)):
        parents[node] = find_root(parents, node)
    return parents


@jit()
def linked_roots(count: int, pairs: Array) -> Array:
    """Return for each of ``count`` nodes the lowest one that the (n, 2) pairs connect it to."""
    parents = np.arange(count)
    for first, second in pairs:
        _unite(parents, first, second)
    return all_roots(parents)


@jit()
def _run_roots(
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
                    _unite(parents, own, other)
                if stops[own] < stops[other] + shift:
                    own += 1
                else:
                    other += 1
    return all_roots(parents)


@jit()
def _paint(
    starts: Array, stops: Array, values: Array, width: int, top: int, left: int, target: Array
) -> None:
    first, end = np.searchsorted(starts, np.array([top, top + len(target)]) * width)
    for run in range(first, end):
        y = starts[run] // width
        shift = y * width + left
        target[y - top, max(starts[run] - shift, 0) : max(stops[run] - shift, 0)] = values[run]
