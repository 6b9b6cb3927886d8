"""Part touching objects where a notch marks the neck between them.

Each voxel climbs to a peak of the depth inside the mask, which divides every tile into basins.
Basins are then joined over the whole volume, from the widest neck down, unless the neck is both
narrow and sharp. A waist within one mitochondrion narrows gently, and so stays joined.

Coarse outlines blunt the notches between packed objects, and rough ones dent single objects. So
less is asked of a neck the more of its surroundings is foreground.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, all_roots, find_root, run_place, runs_of, touching
from segtransfer.objects.curves import directions
from segtransfer.objects.depth import Depth, DepthBlock, depth_at, measure_depth
from segtransfer.objects.mask import Mask
from segtransfer.objects.stitching import LINKS, PIECES, PieceGraph, piece_table, stitch
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import scratch_store
from segtransfer.tiles.workers import Runner

# How much deeper than the neck the lesser peak must be, and both its sides one neck's depth away.
# In 2D the first value is for a neck in the open, and the second for one that objects crowd around.
# They were chosen with ``benchmarks/splitting.py --development``.
_NARROW = {2: (1.25, 1.08), 3: (1.15, 1.15)}
_SHARP = {2: (1.2, 0.98), 3: (1.25, 1.25)}
_OPEN_AND_CROWDED = (0.6, 0.85)  # the foreground's share of a ring around the neck
_RING = 2.0  # that ring's radius, in depths of the neck
# These are in radii of the usual object.
_ROUGHNESS = 0.03  # added to every depth, so that bumps on an outline are no objects
_INSIDE = 0.04  # the smoothed depth from which a place counts as foreground
_THINNEST = 0.15  # the least depth of a part


def split_objects(
    keys: Callable[[Region], Runs], mask: Mask, folder: Path, runner: Runner
) -> tuple[PieceGraph, Array]:
    """Return the basins, and for each the one with the highest peak in its object."""
    saved = scratch_store(folder / "keys", mask.shape, np.int64)
    depth = measure_depth(keys, saved, mask.steps, folder, runner)
    graph = stitch(
        partial(_tile_basins, saved, depth),
        mask.shape,
        folder / "basins",
        runner,
        "Splitting",
        corners=mask.has_ridges,
        link=partial(_tile_necks, depth, mask.dims),
    )
    necks = graph.same_key_links
    necks = necks[np.argsort(-necks["depth"], kind="stable")]
    least_peak, least_rise = (
        np.interp(necks["cover"], _OPEN_AND_CROWDED, ratios[mask.dims])
        * (necks["depth"] + _ROUGHNESS)
        - _ROUGHNESS
        for ratios in (_NARROW, _SHARP)
    )
    least_peak = np.where(necks["rise"] > least_rise, np.maximum(least_peak, _THINNEST), np.inf)
    columns = (graph.pieces["peak"], necks["pieces"], least_peak)
    return graph, _joined(*map(np.ascontiguousarray, columns))


def climb(keys: Array, depths: Array, steps: Array) -> tuple[Array, int]:
    """Number the basins of a block from 1, and count them."""
    runs = runs_of(keys)
    basins, peaks = _basins(runs, keys.shape, depths.take(runs.voxels()), steps)
    return basins.painted(keys.shape), len(peaks)


def _basins(runs: Runs, shape: Shape, depths: Array, steps: Array) -> tuple[Runs, Array]:
    """Return the basins in the order of their first voxels, and their peaks' depths."""
    uphill = _steepest_steps(runs, touching(runs, shape, equal=True), shape, depths, steps)
    *basins, peaks = _basin_runs(runs, uphill, depths)
    return Runs(*basins), peaks


def _tile_basins(keys: TileStore, depth: Depth, region: Region) -> tuple[Runs, Array]:
    runs, shape = keys.read_runs(region), shape_of(region)
    if not len(runs.starts):
        return runs, np.zeros(0, PIECES)
    depths = _voxel_depths(runs, shape, depth.around(region))
    basins, peaks = _basins(runs, shape, depths, depth.steps / depth.factors)
    table = piece_table(basins, runs.at(basins.starts))
    table["peak"] = peaks
    return basins, table


def _tile_necks(depth: Depth, dims: int, runs: Runs, pairs: Array, region: Region) -> Array:
    """Link each two basins at the deepest voxel where they touch."""
    if not len(pairs):
        return np.zeros(0, LINKS)
    small, basins = runs.compacted()
    pairs_of_basins, depths, voxels = _necks(small, pairs, shape_of(region), depth.around(region))
    necks = np.zeros(len(depths), LINKS)
    necks["pieces"], necks["depth"] = basins[pairs_of_basins], depths
    reaches = np.maximum(depths, _THINNEST)
    ways = directions(dims, 60) * depth.factors / depth.steps
    block = depth.around(region, (_RING if dims == 2 else 1) * reaches.max())
    around = partial(_depths_around, block, voxels, np.r_[ways, -ways])
    # The rise is the greatest depth that is reached on two opposite sides of a neck.
    sides = np.hstack([around(share * reaches.astype(float)) for share in (0.6, 1.0)])
    necks["rise"] = sides.reshape(len(necks), 2, 2, -1).min(axis=2).max(axis=(1, 2))
    if dims == 2:
        necks["cover"] = (around(_RING * reaches.astype(float)) > _INSIDE).mean(axis=1)
    return necks


@jit()
def _voxel_depths(runs: Runs, shape: Shape, block: DepthBlock) -> Array:
    depths, voxel = np.empty((runs.stops - runs.starts).sum(), np.float32), 0
    for run in range(len(runs.starts)):
        z, y, left, last = run_place(runs, run, shape)
        for x in range(left, last + 1):
            depths[voxel] = depth_at(block, z, y, x)
            voxel += 1
    return depths


@jit(_nrt=False, forceinline=True)
def _offer_step(later: int, earlier: int, slope: Any, steepest: Array, uphill: Array) -> None:
    """Let the lower of two neighbours step to the other. A plateau drains towards the origin."""
    if slope > steepest[later] or (slope == 0 and uphill[later] == later):
        uphill[later], steepest[later] = earlier, slope
    elif -slope > steepest[earlier]:
        uphill[earlier], steepest[earlier] = later, -slope


@jit()
def _steepest_steps(runs: Runs, pairs: Array, shape: Shape, depths: Array, steps: Array) -> Array:
    """Return the neighbour that each voxel of the runs climbs to: across a face, within its key."""
    starts, stops, _ = runs
    to_voxel = np.cumsum(stops - starts) - stops  # added to a flat index, by run
    uphill, steepest = np.arange(len(depths), dtype=np.int32), np.zeros(len(depths), np.float32)
    for pair in range(len(pairs)):
        own, other = pairs[pair, 0], pairs[pair, 1]
        rows_apart = starts[own] // shape[2] - starts[other] // shape[2]
        shift, step = rows_apart * shape[2], steps[0 if rows_apart == shape[1] else 1]
        for at in range(
            max(starts[own], starts[other] + shift), min(stops[own], stops[other] + shift)
        ):
            later, earlier = at + to_voxel[own], at - shift + to_voxel[other]
            slope = np.float32((depths[earlier] - depths[later]) / step)
            _offer_step(later, earlier, slope, steepest, uphill)
    for run in range(len(starts)):
        for later in range(starts[run] + to_voxel[run] + 1, stops[run] + to_voxel[run]):
            slope = np.float32((depths[later - 1] - depths[later]) / steps[2])
            _offer_step(later, later - 1, slope, steepest, uphill)
    return uphill


@jit()
def _basin_runs(runs: Runs, uphill: Array, depths: Array) -> tuple[Array, ...]:
    out, peaks = np.empty((3, len(uphill)), np.int64), np.empty(len(uphill), np.float32)
    basin_of_peak = np.zeros(len(uphill), np.int32)
    voxel = basins = count = 0
    for run in range(len(runs.starts)):
        previous = -1
        for at in range(runs.starts[run], runs.stops[run]):
            peak = find_root(uphill, voxel)
            if peak != previous:
                if basin_of_peak[peak] == 0:
                    peaks[basins] = depths[peak]
                    basin_of_peak[peak] = basins = basins + 1
                out[0, count], out[2, count] = at, basin_of_peak[peak]
                previous, count = peak, count + 1
            out[1, count - 1] = at + 1
            voxel += 1
    return out[0, :count], out[1, :count], out[2, :count], peaks[:basins]


@jit()
def _necks(runs: Runs, pairs: Array, shape: Shape, block: DepthBlock) -> tuple[Array, Array, Array]:
    """Return each pair of basins that touch, the depth of its neck, and the voxel of that."""
    basins = runs.values
    found, voxels = np.empty((len(pairs), 2), np.int64), np.empty((len(pairs), 3), np.int64)
    depths, index, count = np.empty(len(pairs), np.float32), {-1: -1}, 0
    for pair in range(len(pairs)):
        own, other = pairs[pair, 0], pairs[pair, 1]
        low, high = min(basins[own], basins[other]), max(basins[own], basins[other])
        neck = index.setdefault(low << 32 | high, count)
        if neck == count:
            found[neck, 0], found[neck, 1], depths[neck] = low, high, -1
            count += 1
        z, y, left, last = run_place(runs, own, shape)
        far_z, far_y, far_left, far_last = run_place(runs, other, shape)
        # Runs that do not overlap along x touch at their ends.
        for x in range(min(max(left, far_left), last), max(min(last, far_last), left) + 1):
            far_x = min(max(x, far_left), far_last)
            depth = min(depth_at(block, z, y, x), depth_at(block, far_z, far_y, far_x))
            if depth > depths[neck]:
                depths[neck] = depth
                voxels[neck, 0], voxels[neck, 1], voxels[neck, 2] = far_z, far_y, far_x
    return found[:count], depths[:count], voxels[:count]


@jit()
def _depths_around(block: DepthBlock, voxels: Array, ways: Array, radii: Array) -> Array:
    """Return the (voxels, ways) depths at each voxel's radius from it."""
    depths = np.empty((len(voxels), len(ways)), np.float32)
    for at in range(len(voxels)):
        z, y, x, radius = voxels[at, 0], voxels[at, 1], voxels[at, 2], radii[at]
        for way in range(len(ways)):
            dz, dy, dx = radius * ways[way, 0], radius * ways[way, 1], radius * ways[way, 2]
            depths[at, way] = depth_at(block, z + dz, y + dy, x + dx)
    return depths


@jit()
def _joined(peaks: Array, pairs: Array, least_peaks: Array) -> Array:
    """Join basins over their necks, deepest first, unless the lesser peak is above the limit."""
    parents, apart = np.arange(len(peaks)), {(-1, -1)}
    for neck in range(len(pairs)):
        lesser, greater = find_root(parents, pairs[neck, 0]), find_root(parents, pairs[neck, 1])
        if (peaks[lesser], lesser) > (peaks[greater], greater):
            lesser, greater = greater, lesser
        if lesser == greater or (lesser, greater) in apart:
            continue
        if peaks[lesser] > least_peaks[neck]:
            apart.add((lesser, greater))
        else:
            parents[lesser] = greater
    return all_roots(parents)
