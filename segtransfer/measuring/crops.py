"""Hand whole objects to a function, in batches that share one reading. A huge one is coarser."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from segtransfer._grid import TileGrid, corner_of, intersect, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.resample import pooling_factors
from segtransfer.filters.runs import Runs, pooled_counts, runs_of
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

_Result = TypeVar("_Result")

_MOST_VOXELS = 2**24
_MOST_AT_ONCE = 4000


class Crop(NamedTuple):
    """One object in its own box.

    ``corner`` is the first voxel's centre and ``steps`` a voxel's size, in the unit of the results.
    A coarse copy has the share of each of its voxels that the object fills.
    """

    runs: Runs
    shape: Shape
    corner: Array
    steps: Array
    coarse_shares: Array | None

    def shares(self) -> Array:
        if self.coarse_shares is not None:
            return self.coarse_shares
        return self.runs.painted(self.shape, np.float32)


class Crops(NamedTuple):
    """Several objects in one box. The runs of object i go from ``ends[i]`` to ``ends[i + 1]``.

    ``firsts`` and ``sides`` give each one's own box within the common one.
    """

    common: Crop
    ends: Array
    firsts: Array
    sides: Array

    def one(self, index: int) -> Crop:
        runs, shape, corner, steps, coarse_shares = self.common
        own = Runs(*(array[self.ends[index] : self.ends[index + 1]] for array in runs))
        first, sides = self.firsts[index], tuple(self.sides[index].tolist())
        own = own.placed(shape, -first, sides)
        return Crop(own, sides, corner + first * steps, steps, coarse_shares)


def map_objects(
    function: Callable[[Crops], _Result],
    rows: Array,
    instances: TileStore,
    frame: int,
    steps: Array,
    runner: Runner,
    stage: str,
) -> Iterator[tuple[Array, _Result]]:
    """Yield the indices of each batch of rows with its result."""
    tile_shape, sides = instances.grid.tile_shape, rows["last"] - rows["first"] + 1
    tile = np.ravel_multi_index(tuple((rows["first"] // tile_shape).T), instances.grid.counts)
    groups = np.where((sides <= tile_shape).all(axis=1), tile, -1 - np.arange(len(rows)))
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-len(rows) - 1))
    batches = np.split(order, np.union1d(starts, np.arange(0, len(rows), _MOST_AT_ONCE)))[1:]
    work = partial(_map_batch, function, instances, frame, steps)
    tasks = ((rows["number"][batch], rows["first"][batch], sides[batch]) for batch in batches)
    results = runner.map(stage, work, tasks, len(batches))
    return ((batches[number], result) for number, result in enumerate(results))


def factors_within(shape: Shape, steps: Array, pitch: float, most_cells: int) -> Array:
    """Return the voxels in a cell of about ``pitch``, or of more if there are too many cells."""
    while True:
        factors = np.minimum(pooling_factors(steps, pitch), shape)
        if np.ceil(shape / factors).prod() <= most_cells:
            return factors
        pitch *= 1.2


def _map_batch(
    function: Callable[[Crops], _Result],
    instances: TileStore,
    frame: int,
    steps: Array,
    task: tuple[Array, Array, Array],
) -> _Result:
    numbers, firsts, sides = task
    corner = firsts.min(axis=0)
    box = tuple(map(slice, corner.tolist(), (firsts + sides).max(axis=0).tolist()))
    if len(numbers) == 1 and math.prod(shape_of(box)) > _MOST_VOXELS:
        crop = _coarse_crop(instances, frame, box, numbers[0], steps)
        ends = np.array([0, len(crop.runs.starts)])
        return function(Crops(crop, ends, firsts - corner, np.array([crop.shape])))
    runs = instances.read_runs(box, frame)
    runs = runs.where(np.isin(runs.values, numbers))
    runs = runs.where(np.argsort(runs.values, kind="stable"))
    ends = np.append(np.searchsorted(runs.values, numbers), len(runs.values))
    runs = runs._replace(values=np.ones_like(runs.values))
    common = Crop(runs, shape_of(box), corner * steps, steps, None)
    return function(Crops(common, ends, firsts - corner, sides))


def _coarse_crop(instances: TileStore, frame: int, box: Region, number: int, steps: Array) -> Crop:
    factors = factors_within(shape_of(box), steps, steps.min(), _MOST_VOXELS)
    shares = np.zeros(-(-np.array(shape_of(box)) // factors), np.float32)
    tile_shape = tuple(np.maximum(instances.grid.tile_shape // factors, 1).tolist())
    for part in TileGrid(shares.shape, tile_shape):
        along = zip(box, part, factors.tolist(), strict=True)
        fine = tuple(slice(b.start + p.start * f, b.start + p.stop * f) for b, p, f in along)
        runs = instances.read_runs(fine := intersect(fine, box), frame)
        if len((own := runs.where(runs.values == number)).starts):
            shares[part] = pooled_counts(own, shape_of(fine), factors)[0] / factors.prod()
    corner = corner_of(box) + (factors - 1) / 2
    return Crop(runs_of(shares > 0), shares.shape, corner * steps, steps * factors, shares)
