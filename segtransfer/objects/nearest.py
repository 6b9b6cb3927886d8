"""Distances between a centreline and its object: to the outline, and from every voxel."""

import math

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Shape
from segtransfer.filters.runs import Runs, run_place

_LEAST_CELL = 4.0  # pixels


def catchment_sizes(runs: Runs, shape: Shape, points: Array, steps: Array) -> Array:
    """Count for each point the runs' voxels to which it is nearest. Of equals, the first is."""
    if not len(points):
        return np.zeros(0, np.int64)
    section = (runs.stops - runs.starts).sum() / len(points)
    side = max(math.sqrt(section) if shape[0] > 1 else section, _LEAST_CELL) * steps.min()
    # The points are sorted into cubic cells about as wide as the ridges, whose side becomes 1.
    steps, origin = steps / side, points.min(axis=0) * steps / side
    cells = (points * steps - origin).astype(np.int64)
    grid = tuple((cells.max(axis=0) + 1).tolist())
    keys = np.ravel_multi_index(tuple(cells.T), grid)
    order = np.argsort(keys, kind="stable")
    begins = np.r_[0, np.cumsum(np.bincount(keys, minlength=math.prod(grid)))]
    return _count_nearest(runs, shape, points[order], order, steps, origin, grid, begins)


@jit()
def _count_nearest(
    runs: Runs,
    shape: Shape,
    points: Array,
    order: Array,
    steps: Array,
    origin: Array,
    grid: Shape,
    begins: Array,
) -> Array:
    """The point that is nearest to one voxel bounds the search for the next."""
    counts, nearest = np.zeros(len(points), np.int64), 0
    for run in range(len(runs.starts)):
        z, y, left, last = run_place(runs, run, shape)
        for x in range(left, last + 1):
            best, reach = _squared_gap(points, nearest, z, y, x, steps), 0.0
            while reach**2 < best:
                reach = min(2 * reach + 1, np.sqrt(best) * 1.001)
                z0, z1 = _cells_within(z * steps[0] - origin[0], reach, grid[0])
                y0, y1 = _cells_within(y * steps[1] - origin[1], reach, grid[1])
                x0, x1 = _cells_within(x * steps[2] - origin[2], reach, grid[2])
                for layer in range(z0, z1):
                    for row in range(layer * grid[1] + y0, layer * grid[1] + y1):
                        for point in range(begins[row * grid[2] + x0], begins[row * grid[2] + x1]):
                            gap = _squared_gap(points, point, z, y, x, steps)
                            is_equal = best * (1 - 1e-9) <= gap <= best * (1 + 1e-9)
                            if order[point] < order[nearest] if is_equal else gap < best:
                                best, nearest = gap, point
            counts[order[nearest]] += 1
    return counts


@jit(_nrt=False, forceinline=True)
def _squared_gap(points: Array, point: int, z: int, y: int, x: int, steps: Array) -> float:
    dz, dy, dx = points[point, 0] - z, points[point, 1] - y, points[point, 2] - x
    return (dz * steps[0]) ** 2 + (dy * steps[1]) ** 2 + (dx * steps[2]) ** 2


@jit(_nrt=False, forceinline=True)
def _cells_within(place: float, reach: float, count: int) -> tuple[int, int]:
    return min(int(max(place - reach, 0.0)), count), min(int(max(place + reach + 1, 0.0)), count)


@jit()
def outline_distances(inside: Array, points: Array, steps: Array, limit: float) -> Array:
    """Return each point's distance from the nearest 0, up to a limit, by ever larger boxes."""
    radii = np.empty(len(points))
    for index in range(len(points)):
        z, y, x = points[index, 0], points[index, 1], points[index, 2]
        best, reach = limit**2 * inside[z, y, x], 0.0
        while best > reach**2:
            reach = min(1.5 * reach + 2 * steps[2], np.sqrt(best) * 1.001)
            depth, height, width = (
                int(reach / steps[0]),
                int(reach / steps[1]),
                int(reach / steps[2]),
            )
            for k in range(max(z - depth, 0), min(z + depth + 1, inside.shape[0])):
                for j in range(max(y - height, 0), min(y + height + 1, inside.shape[1])):
                    across = ((k - z) * steps[0]) ** 2 + ((j - y) * steps[1]) ** 2
                    if across < best:
                        for i in range(max(x - width, 0), min(x + width + 1, inside.shape[2])):
                            if not inside[k, j, i]:
                                best = min(best, across + ((i - x) * steps[2]) ** 2)
        radii[index] = np.sqrt(best)
    return radii
