"""Hand each object to a function as one array, which is coarser if the object is huge."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from segtransfer._grid import TileGrid, intersect, relative, shape_of
from segtransfer._types import Array, Region
from segtransfer.filters.resample import pooled, pooling_factors
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

_Result = TypeVar("_Result")

_MOST_VOXELS = 2**24
_MOST_AT_ONCE = 2000


class Crop(NamedTuple):
    """One object, as the share of each voxel of its box that it fills.

    ``corner`` is the first voxel's centre and ``steps`` a voxel's size, in the unit of the results.
    """

    shares: Array
    corner: Array
    steps: Array


def map_objects(
    function: Callable[[Crop], _Result],
    rows: Array,
    instances: TileStore,
    frame: int,
    steps: Array,
    runner: Runner,
    stage: str,
) -> Iterator[tuple[int, _Result]]:
    """Yield each row's index with its result. Objects within one tile share one reading of it."""
    tile_shape = instances.grid.tile_shape
    first, last = rows["first"] // tile_shape, rows["last"] // tile_shape
    tile = np.ravel_multi_index(tuple(first.T), instances.grid.counts)
    groups = np.where((first == last).all(axis=1), tile, -1 - np.arange(len(rows)))
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-len(rows) - 1))
    batches = np.split(order, np.union1d(starts, np.arange(0, len(rows), _MOST_AT_ONCE)))[1:]
    work = partial(_map_batch, function, instances, frame, steps)
    tasks = ((batch, rows[batch]) for batch in batches)
    for results in runner.map(stage, work, tasks, len(batches)):
        yield from results


def _map_batch(
    function: Callable[[Crop], _Result],
    instances: TileStore,
    frame: int,
    steps: Array,
    task: tuple[Array, Array],
) -> list[tuple[int, _Result]]:
    indices, rows = task
    box = tuple(map(slice, rows["first"].min(axis=0).tolist(), rows["last"].max(axis=0) + 1))
    if len(rows) == 1 and math.prod(shape_of(box)) > _MOST_VOXELS:
        crop = _coarse_crop(instances, frame, box, rows["number"][0], steps)
        return [(indices[0], function(crop))]
    block, results = instances.read(box, frame), []
    for index, row in zip(indices.tolist(), rows, strict=True):
        own = relative(tuple(map(slice, row["first"], row["last"] + 1)), box)
        crop = Crop(block[own] == row["number"], row["first"] * steps, steps)
        results.append((index, function(crop)))
    return results


def _coarse_crop(instances: TileStore, frame: int, box: Region, number: int, steps: Array) -> Crop:
    pitch, factors = steps.min(), np.ones(3, np.int64)
    while np.ceil(shape_of(box) / factors).prod() > _MOST_VOXELS:
        pitch *= 1.2
        factors = np.minimum(pooling_factors(steps, pitch), shape_of(box))
    shares = np.zeros(-(-np.array(shape_of(box)) // factors), np.float32)
    tile_shape = tuple(np.maximum(instances.grid.tile_shape // factors, 1).tolist())
    for part in TileGrid(shares.shape, tile_shape):
        fine = (
            slice(b.start + p.start * f, b.start + p.stop * f)
            for b, p, f in zip(box, part, factors, strict=True)
        )
        shares[part] = pooled(instances.read(intersect(tuple(fine), box), frame) == number, factors)
    corner = np.array([part.start for part in box]) + (factors - 1) / 2
    return Crop(shares, corner * steps, steps * factors)
