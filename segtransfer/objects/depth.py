"""How deep inside its object each voxel lies, on a grid that is coarse enough to be cheap."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._grid import TileGrid, grow, relative, shape_of
from segtransfer._jit import jit
from segtransfer._types import Array, Region
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.resample import axis_taps, reduce_blocks, resample
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import Volume, fill, scratch_store
from segtransfer.tiles.workers import Runner

_USUAL_RADIUS = {2: 24.0, 3: 12.0}  # in 2D and 3D: the most coarse steps in the usual radius
_DEEPEST = 4  # usual radii; greater depths are cut off here
_SMOOTHING = 0.1  # usual radii


@dataclass(frozen=True)
class Depth:
    """Distances from the outline, in units of the usual object's radius, as are ``steps``."""

    store: TileStore
    factors: tuple[int, ...]
    steps: Array

    def read(self, region: Region) -> Array:
        """Return the depths of some voxels."""
        along = zip(region, self.factors, self.store.grid.shape, strict=True)
        taps = [axis_taps(part, 1 / factor, length) for part, factor, length in along]
        return resample(self.store.read(tuple(one.source for one in taps)), taps)

    def around(self, voxel: Array, offsets: Array) -> Array:
        """Return the depths at (n, 3) offsets from a voxel."""
        from scipy.ndimage import map_coordinates

        places = (voxel + 0.5) / self.factors - 0.5 + offsets / self.steps
        places = np.clip(places, 0, np.subtract(self.store.grid.shape, 1))
        low, high = np.floor(places.min(axis=0)), np.ceil(places.max(axis=0)) + 1
        block = self.store.read(tuple(map(slice, low.astype(int), high.astype(int))))
        return map_coordinates(block, (places - low).T, order=1)


def measure_depth(
    solid: Volume, steps: Array, grid: TileGrid, folder: Path, runner: Runner
) -> Depth:
    """``solid`` is non-zero inside objects. Beyond the volume's border they are taken to go on."""
    dims = 3 if solid.shape[0] > 1 else 2
    sums = runner.map("Sizing objects", partial(_size_and_outline, solid, steps), grid, len(grid))
    size, outline = np.sum(list(sums), axis=0)
    # A ball of radius r has r / 3 of volume per surface, and 1.5 times that surface as a staircase.
    radius = max((4.5 if dims == 3 else 2.55) * size / max(outline, 1), steps.min())
    pitch = radius / _USUAL_RADIUS[dims]
    factors = tuple(
        min(2 ** max(math.ceil(math.log2(pitch / step)), 0), side)
        for step, side in zip(steps, grid.tile_shape, strict=True)
    )
    shape, tile_shape = (
        tuple(-(-n // factor) for n, factor in zip(lengths, factors, strict=True))
        for lengths in (grid.shape, grid.tile_shape)
    )
    coarse = scratch_store(folder / "inside", shape, np.uint8, tile_shape)
    fill(coarse, 0, partial(_wholly_inside, solid, factors), runner, "Sizing objects", grid)
    tile_shape = (96, 160, 160) if dims == 3 else (1, 1024, 1024)
    depth = Depth(
        scratch_store(folder / "depth", shape, np.float32, tile_shape),
        factors,
        steps * factors / radius,
    )
    fill(depth.store, 0, partial(_depths, coarse, depth.steps), runner, "Finding necks")
    return depth


def _size_and_outline(solid: Volume, steps: Array, region: Region) -> tuple[float, float]:
    if solid.is_empty(region):
        return 0, 0
    inside = solid.read(region) != 0
    faces = [np.count_nonzero(np.diff(inside, axis=axis)) for axis in range(3)]
    return int(np.count_nonzero(inside)), float((faces / steps).sum())


def _wholly_inside(solid: Volume, factors: tuple[int, ...], region: Region) -> Array | None:
    """Mark the coarse cells that one object fills, so that a gap of one voxel stays open."""
    if solid.is_empty(region):
        return None
    block = solid.read(region)
    low, high = (reduce_blocks(ufunc, block, factors) for ufunc in (np.minimum, np.maximum))
    return (low == high) & (low != 0)


def _depths(coarse: TileStore, steps: Array, region: Region) -> Array:
    sigmas = _SMOOTHING / steps
    halo = np.ceil(_DEEPEST / steps + 4 * sigmas).astype(int).tolist()
    outer = grow(region, halo, coarse.grid.shape)
    squares = coarse.read(outer) * np.float32(_DEEPEST**2)
    if not squares.any():
        return np.zeros(shape_of(region), np.float32)
    for axis in (2, 1, 0):
        squares = _nearest_along(squares.swapaxes(axis, 2), steps[axis]).swapaxes(axis, 2)
    depths = np.sqrt(np.ascontiguousarray(squares))
    return gaussian(depths, sigmas.tolist())[relative(region, outer)]


@jit()
def _nearest_along(squares: Array, step: float) -> Array:
    """One axis of a distance transform. Unlike SciPy's, it needs no memory beside its result."""
    out = np.zeros(squares.shape, np.float32)
    length = squares.shape[2]
    for first in range(squares.shape[0]):
        for second in range(squares.shape[1]):
            line = squares[first, second]
            for at in range(length):
                best, apart = line[at], 1
                while (apart * step) ** 2 < best and (apart <= at or at + apart < length):
                    near = min(line[max(at - apart, 0)], line[min(at + apart, length - 1)])
                    best = min(best, near + (apart * step) ** 2)
                    apart += 1
                out[first, second, at] = best
    return out
