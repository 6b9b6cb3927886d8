"""The measures that are sums over voxels, gathered tile by tile in one sweep and then merged."""

import functools
import itertools
import math
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from segtransfer._grid import shape_of
from segtransfer._jit import jit
from segtransfer._types import Array, Region
from segtransfer.filters.runs import compact
from segtransfer.objects.curves import directions
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

MEASURES = np.dtype(
    [
        ("number", np.int64),
        ("label", np.int64),
        ("voxels", np.int64),
        ("position_sum", np.int64, 3),
        ("product_sum", np.float64, (3, 3)),
        ("first", np.int64, 3),
        ("last", np.int64, 3),
        ("surface", np.float64),
        ("score_sum", np.float64),
        ("grey_sum", np.float64),
    ]
)
_SUMMED = ("voxels", "position_sum", "product_sum", "surface", "score_sum", "grey_sum")


def no_measures(count: int) -> Array:
    """Return the rows of objects that have no voxel yet."""
    rows = np.zeros(count, MEASURES)
    rows["first"] = np.iinfo(np.int64).max
    return rows


def merged(rows: Array) -> Array:
    """Return one row for each object, by number, from the rows of its pieces."""
    numbers, indices = np.unique(rows["number"], return_inverse=True)
    totals = no_measures(len(numbers))
    for name in _SUMMED:
        np.add.at(totals[name], indices, rows[name])
    np.minimum.at(totals["first"], indices, rows["first"])
    for name in ("number", "label", "last"):
        np.maximum.at(totals[name], indices, rows[name])
    return totals


def principal_axes(rows: Array, steps: Array) -> Array:
    """Return the objects' variances along their own axes, largest first."""
    voxels = rows["voxels"][:, None]
    means = rows["position_sum"] / voxels
    spread = rows["product_sum"] / voxels[..., None] - means[:, :, None] * means[:, None, :]
    return np.maximum(np.linalg.eigvalsh(spread * np.outer(steps, steps))[:, ::-1], 0)


@functools.cache
def crofton_weights(spacing: tuple[float, ...], is_3d: bool) -> tuple[Array, Array]:
    """Return the steps to a voxel's neighbours, and the surface to count for leaving along each.

    By Crofton's formula, a surface's area follows from how often lines of all directions cross it.
    The grid has 13 directions, or 4 in 2D, where the result is a perimeter. They are weighted so
    that a flat patch measures as nearly as possible the same however it is tilted, and right on
    average. Counting voxel faces would overstate a sphere by half.
    """
    dims = 3 if is_3d else 2
    steps = np.array([s for s in itertools.product((-1, 0, 1), repeat=3) if any(s)])
    steps = steps if is_3d else steps[steps[:, 0] == 0]
    half = steps[: len(steps) // 2]  # the other half mirrors it, in reverse order

    normals = directions(dims, 2000)
    crossings_per_area = np.abs(normals @ (half * spacing).T) / np.prod(spacing[-dims:])
    scale = crossings_per_area.mean()
    areas = nnls(crossings_per_area / scale, np.ones(len(normals)))[0]
    areas /= (crossings_per_area @ areas).mean()
    return steps, np.concatenate([areas, areas[::-1]])


@jit()
def _accumulate(padded: Array, origin: Array, steps: Array, areas: Array, rows: Array) -> None:
    """Add each voxel of a tile, which has a halo of 1, to the row that its value names."""
    flat = padded.ravel()
    row, plane = padded.shape[2], padded.shape[1] * padded.shape[2]
    offsets = steps[:, 0] * plane + steps[:, 1] * row + steps[:, 2]
    for z in range(padded.shape[0] - 2):
        for y in range(padded.shape[1] - 2):
            for x in range(row - 2):
                here = (z + 1) * plane + (y + 1) * row + x + 1
                piece = flat[here]
                if piece == 0:
                    continue
                sums = rows[piece]
                for k in range(len(offsets)):
                    if flat[here + offsets[k]] != piece:
                        sums.surface += areas[k]
                sums.voxels += 1
                places = (z + origin[0], y + origin[1], x + origin[2])
                for axis, place in enumerate(places):
                    sums.position_sum[axis] += place
                    sums.first[axis] = min(sums.first[axis], place)
                    sums.last[axis] = max(sums.last[axis], place)
                    for other in range(3):
                        sums.product_sum[axis, other] += place * places[other]


class Sums(NamedTuple):
    """Of one frame. A mask without regions has the single region 1.

    Attributes
    ----------
    rows
        ``MEASURES`` for each object, by number.
    shares
        Rows of an object's number, a region, and the voxels that they share.
    region_voxels
        The size of each region.
    """

    rows: Array
    shares: Array
    region_voxels: Counter[int]

    @property
    def regions(self) -> Array:
        """For each object, the region that holds most of it."""
        ranked = self.shares[np.lexsort((-self.shares[:, 2], self.shares[:, 0]))]
        return ranked[np.diff(ranked[:, 0], prepend=0) != 0, 1]


def sum_measures(mask: Mask, instances: TileStore, frame: int, runner: Runner) -> Sums:
    grid, rows, shares, region_voxels = instances.grid, [], [], Counter[int]()
    sum_tile = partial(_sum_tile, mask, instances, frame)
    for tile in runner.map("Measuring objects", sum_tile, grid, len(grid)):
        rows.append(tile.rows)
        shares.append(tile.shares)
        region_voxels.update(tile.region_voxels)
    pieces = np.concatenate(shares)
    pairs, index = np.unique(pieces[:, :2], axis=0, return_inverse=True)
    voxels = np.bincount(index.ravel(), pieces[:, 2]).astype(np.int64)
    return Sums(merged(np.concatenate(rows)), np.column_stack([pairs, voxels]), region_voxels)


def _sum_tile(mask: Mask, instances: TileStore, frame: int, region: Region) -> Sums:
    if mask.regions is None and instances.is_empty(region, frame):
        voxels = Counter({1: math.prod(shape_of(region))})
        return Sums(no_measures(0), np.empty((0, 3), np.int64), voxels)
    padded, numbers = compact(mask.volume(instances.read, frame).read_padded(region, 1))
    inside = padded[1:-1, 1:-1, 1:-1] != 0
    pieces, count = padded[1:-1, 1:-1, 1:-1][inside], len(numbers)
    rows = no_measures(count)
    if len(pieces):
        origin = np.array([part.start for part in region])
        _accumulate(padded, origin, *crofton_weights(tuple(mask.steps), mask.dims == 3), rows)
        rows["number"], rows["label"] = numbers, 1
        if len(mask.class_names) > 1:
            rows["label"][pieces] = mask.classes(region, frame)[inside]
        for name, reader in (("score_sum", mask.scores), ("grey_sum", mask.greys)):
            if reader is not None:
                rows[name] = np.bincount(pieces, reader(region, frame)[inside], count)
    rows = rows[rows["voxels"] > 0]
    if mask.regions is None:
        shares = np.column_stack([rows["number"], np.ones(len(rows), np.int64), rows["voxels"]])
        return Sums(rows, shares, Counter({1: inside.size}))
    small, names = compact(mask.regions(region, frame))
    pairs, counts = np.unique(small[inside].astype(np.int64) * count + pieces, return_counts=True)
    shares = np.column_stack([numbers[pairs % count], names[pairs // count], counts])
    sizes = zip(names[1:].tolist(), np.bincount(small.ravel())[1:].tolist(), strict=True)
    return Sums(rows, shares.astype(np.int64), Counter(dict(sizes)))
