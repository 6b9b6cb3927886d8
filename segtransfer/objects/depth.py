"""How deep inside its object each voxel lies, on a grid that is coarse enough to be cheap."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtransfer._grid import bounding_box, corner_of, grow, intersect, relative, shape_of, shifted
from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.runs import Runs, exposed_faces, pooled_counts, run_place
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import fill, scratch_store
from segtransfer.tiles.workers import Runner

_USUAL_RADIUS = {2: 24.0, 3: 12.0}  # in 2D and 3D: the most coarse steps in the usual radius
_DEEPEST = 4  # usual radii; greater depths are cut off here
_SMOOTHING = 0.1  # usual radii


class DepthBlock(NamedTuple):
    """Coarse depths, in which voxel v of a region lies at ``origin + v * scale``."""

    values: Array
    origin: tuple[float, ...]
    scale: tuple[float, ...]


@dataclass(frozen=True)
class Depth:
    """Distances from the outline, in units of the usual object's radius, as are ``steps``."""

    store: TileStore
    factors: tuple[int, ...]
    steps: Array

    def around(self, region: Region, reach: float = 0) -> DepthBlock:
        """Return the depths of some voxels, and of all within a distance of them."""
        along = zip(region, self.factors, strict=True)
        cells = tuple(slice(part.start // n, -(-part.stop // n)) for part, n in along)
        cells = grow(cells, (reach // self.steps + 2).astype(int).tolist(), self.store.grid.shape)
        origin = (corner_of(region) + 0.5) / self.factors - 0.5 - corner_of(cells)
        return DepthBlock(self.store.read(cells), tuple(origin), tuple(np.divide(1, self.factors)))


@jit(_nrt=False, forceinline=True)
def _between(place: float, length: int) -> tuple[int, int, np.float32]:
    place = min(max(place, 0.0), length - 1.0)
    return int(place), min(int(place) + 1, length - 1), np.float32(place - int(place))


@jit(_nrt=False, forceinline=True)
def _in_row(block: DepthBlock, z: float, y: float, cell: int) -> np.float32:
    """Interpolate along z and y, in one cell along x."""
    values, origin, scale = block
    z0, z1, dz = _between(origin[0] + z * scale[0], values.shape[0])
    y0, y1, dy = _between(origin[1] + y * scale[1], values.shape[1])
    upper = values[z0, y0, cell] + dz * (values[z1, y0, cell] - values[z0, y0, cell])
    lower = values[z0, y1, cell] + dz * (values[z1, y1, cell] - values[z0, y1, cell])
    return upper + dy * (lower - upper)


@jit(_nrt=False, forceinline=True)
def _cells_at(block: DepthBlock, x: float) -> tuple[int, int, np.float32]:
    return _between(block.origin[2] + x * block.scale[2], block.values.shape[2])


@jit(_nrt=False, forceinline=True)
def depth_at(block: DepthBlock, z: float, y: float, x: float) -> np.float32:
    """Interpolate the depth at a place in the block's region. A plateau stays exactly flat."""
    before, after, share = _cells_at(block, x)
    left = _in_row(block, z, y, before)
    return left + share * (_in_row(block, z, y, after) - left)


@jit()
def voxel_depths(runs: Runs, shape: Shape, block: DepthBlock) -> Array:
    """Return ``depth_at`` each voxel of some runs, which share the cells of their row."""
    depths, voxel = np.empty((runs.stops - runs.starts).sum(), np.float32), 0
    cells, row = [_cells_at(block, x) for x in range(shape[2])], np.empty_like(block.values[0, 0])
    for run in range(len(runs.starts)):
        z, y, left, last = run_place(runs, run, shape)
        for cell in range(cells[left][0], cells[last][1] + 1):
            row[cell] = _in_row(block, z, y, cell)
        for x in range(left, last + 1):
            before, after, share = cells[x]
            start = row[np.uint64(before)]
            depths[np.uint64(voxel)] = start + share * (row[np.uint64(after)] - start)
            voxel += 1
    return depths


def measure_depth(
    keys: Callable[[Region], Runs], saved: TileStore, steps: Array, folder: Path, runner: Runner
) -> Depth:
    """Also save the keys, for later sweeps. Objects are taken to go on beyond the border."""
    grid, dims = saved.grid, 3 if saved.grid.shape[0] > 1 else 2
    sums = runner.map("Sizing objects", partial(_size_and_outline, keys, saved), grid, len(grid))
    size, *faces = np.sum(list(sums), axis=0)
    # A ball of radius r has r / 3 of volume per surface, and 1.5 times that surface as a staircase.
    radius = (4.5 if dims == 3 else 2.55) * size / max((faces / steps).sum(), 1e-9)
    radius = max(min(radius, (steps * grid.shape)[-dims:].max() / 2), steps.min())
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
    fill(coarse, 0, partial(_wholly_inside, saved, factors), runner, "Pooling objects", grid)
    tile_shape = (96, 160, 160) if dims == 3 else (1, 1024, 1024)
    depth = Depth(
        scratch_store(folder / "depth", shape, np.float32, tile_shape),
        factors,
        steps * factors / radius,
    )
    fill(depth.store, 0, partial(_depths, coarse, depth.steps), runner, "Finding depths")
    return depth


def _size_and_outline(keys: Callable[[Region], Runs], saved: TileStore, region: Region) -> Array:
    runs = keys(region)
    saved.write(0, region, runs)
    faces = exposed_faces(runs, shape_of(region), with_border=False)
    return np.r_[(runs.stops - runs.starts).sum(), faces]


def _wholly_inside(keys: TileStore, factors: tuple[int, ...], region: Region) -> Array | None:
    """Mark the coarse cells that one object fills, so that a gap of one voxel stays open."""
    runs, shape = keys.read_runs(region), shape_of(region)
    if not len(runs.starts):
        return None
    counts, is_uniform = pooled_counts(runs, shape, np.array(factors))
    along = zip(shape, factors, strict=True)
    z, y, x = np.ix_(*(np.diff(np.arange(0, n, f), append=n).astype(np.int32) for n, f in along))
    return is_uniform & (counts == z * y * x)


def _depths(coarse: TileStore, steps: Array, region: Region) -> Array | None:
    sigmas = _SMOOTHING / steps
    blur = np.ceil(4 * sigmas).astype(int)
    near = grow(region, blur.tolist(), coarse.grid.shape)
    if (box := bounding_box(coarse.read(near))) is None:
        return None
    # Only what lies near the objects is computed, with as wide a halo as their depth needs.
    wanted = intersect(grow(shifted(box, near), blur.tolist(), coarse.grid.shape), region)
    for deepest in (_DEEPEST / 2.5, _DEEPEST):
        halo = np.ceil(deepest / steps).astype(int) + blur
        outer = grow(wanted, halo.tolist(), coarse.grid.shape)
        squares = squared_depths(coarse.read(outer), steps, deepest)
        smoothed = grow(wanted, blur.tolist(), coarse.grid.shape)
        depths = np.sqrt(squares[relative(smoothed, outer)])
        if depths.max(initial=0) < 0.99 * deepest:
            break
    block = np.zeros(shape_of(region), np.float32)
    block[relative(wanted, region)] = gaussian(depths, sigmas.tolist())[relative(wanted, smoothed)]
    return block


def squared_depths(inside: Array, steps: Array, deepest: float) -> Array:
    """Return the squared distance transform up to a limit, in far less memory than SciPy takes."""
    squares = inside * np.float32(deepest**2)
    for axis in (2, 1, 0):
        lines = (math.prod(inside.shape[:axis]), inside.shape[axis], -1)
        squares = _nearest_along(squares.reshape(lines), steps[axis])
    return squares.reshape(inside.shape)


@jit()
def _nearest_along(squares: Array, step: float) -> Array:
    """Take the transform along the middle axis."""
    out = np.zeros(squares.shape, np.float32)
    count, length, width = squares.shape
    for first in range(count):
        plane = squares[first]
        for at in range(length):
            for x in range(width):
                best, apart = plane[at, x], 1
                if best == 0:
                    continue
                while (apart * step) ** 2 < best and (apart <= at or at + apart < length):
                    near = min(plane[max(at - apart, 0), x], plane[min(at + apart, length - 1), x])
                    best = min(best, near + (apart * step) ** 2)
                    apart += 1
                out[first, at, x] = best
    return out
