"""Let each voxel climb to a peak of the depth inside the mask, and join the basins that result."""

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, all_roots, find_root, run_place, runs_of, touching
from segtransfer.objects.depth import Depth, DepthBlock, depth_at, voxel_depths
from segtransfer.objects.stitching import LINKS, PIECES, piece_table
from segtransfer.tiles.store import TileStore

# These are in radii of the usual object.
ROUGHNESS = 0.03  # added to every depth, so that bumps on an outline are no objects
THINNEST = 0.15  # the least depth of a part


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


def tile_basins(keys: TileStore, depth: Depth, region: Region) -> tuple[Runs, Array]:
    runs, shape = keys.read_runs(region), shape_of(region)
    if not len(runs.starts):
        return runs, np.zeros(0, PIECES)
    depths = voxel_depths(runs, shape, depth.around(region))
    basins, peaks = _basins(runs, shape, depths, depth.steps / depth.factors)
    table = piece_table(basins, runs.at(basins.starts))
    table["peak"] = peaks
    return basins, table


def tile_necks(depth: Depth, runs: Runs, pairs: Array, region: Region) -> tuple[Array, ...]:
    """Link each two basins at the deepest voxel where they touch.

    Return the links, those voxels, and the link of each of the pairs of runs.
    """
    small, basins = runs.compacted()
    found, depths, *rest = _deepest_contacts(small, pairs, shape_of(region), depth.around(region))
    necks = np.zeros(len(depths), LINKS)
    necks["pieces"], necks["depth"] = basins[found], depths
    return necks, *rest


@jit(_nrt=False, forceinline=True)
def _offer_steps(
    later: int, earlier: int, count: int, step: float, depths: Array, steepest: Array, uphill: Array
) -> None:
    """Let the lower of each two neighbours step to the other. A plateau drains to the origin."""
    for at in range(count):
        own, other = np.uint64(later + at), np.uint64(earlier + at)
        slope = np.float32((depths[other] - depths[own]) / step)
        climbs = (slope > steepest[own]) | ((slope == 0) & (uphill[own] == later + at))
        uphill[own] = earlier + at if climbs else uphill[own]
        steepest[own] = slope if climbs else steepest[own]
    for at in range(count):  # apart and without branches, both loops are vectorised
        own, other = np.uint64(later + at), np.uint64(earlier + at)
        slope = np.float32((depths[own] - depths[other]) / step)
        uphill[other] = later + at if slope > steepest[other] else uphill[other]
        steepest[other] = max(slope, steepest[other])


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
        first, end = max(starts[own], starts[other] + shift), min(stops[own], stops[other] + shift)
        later, earlier = first + to_voxel[own], first - shift + to_voxel[other]
        _offer_steps(later, earlier, end - first, step, depths, steepest, uphill)
    for run in range(len(starts)):
        first, count = starts[run] + to_voxel[run], stops[run] - starts[run] - 1
        _offer_steps(first + 1, first, count, steps[2], depths, steepest, uphill)
    return uphill


@jit()
def _basin_runs(runs: Runs, uphill: Array, depths: Array) -> tuple[Array, ...]:
    out, peaks = np.empty((3, len(uphill)), np.int64), np.empty(len(uphill), np.float32)
    basin_of_peak = np.zeros(len(uphill), np.int32)
    voxel = basins = count = 0
    for run in range(len(runs.starts)):
        previous = -1
        for at in range(runs.starts[run], runs.stops[run]):
            peak = uphill[voxel] = find_root(uphill, voxel)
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
def _deepest_contacts(
    runs: Runs, pairs: Array, shape: Shape, block: DepthBlock
) -> tuple[Array, ...]:
    basins, of_pairs = runs.values, np.empty(len(pairs), np.int64)
    found, voxels = np.empty((len(pairs), 2), np.int64), np.empty((len(pairs), 3), np.int64)
    depths, index, count = np.empty(len(pairs), np.float32), {-1: -1}, 0
    for pair in range(len(pairs)):
        own, other = pairs[pair, 0], pairs[pair, 1]
        low, high = min(basins[own], basins[other]), max(basins[own], basins[other])
        neck = of_pairs[pair] = index.setdefault(low << 32 | high, count)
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
    return found[:count], depths[:count], voxels[:count], of_pairs


@jit()
def joined(peaks: Array, pairs: Array, least_peaks: Array) -> Array:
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
