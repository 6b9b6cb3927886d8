"""One sweep over the numbered objects, for all that can be summed from tile to tile."""

import math
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._types import Array, Region
from segtransfer.objects.instances import CORE, compact
from segtransfer.objects.mask import Mask
from segtransfer.objects.measures import measure_pieces, merged, no_measures
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.store import TileStore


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
    inside = padded[CORE] != 0
    pieces, count = padded[CORE][inside], len(numbers)
    rows = no_measures(count)
    if len(pieces):
        rows = measure_pieces(padded, count, region, mask.steps, mask.dims == 3)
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
