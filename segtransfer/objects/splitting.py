"""Part touching objects where a notch marks the neck between them.

Each voxel climbs to a peak of the depth inside the mask, which divides every tile into basins.
Basins are then joined over the whole volume, from the widest neck down, unless the neck is both
narrow and sharp. A waist within one mitochondrion narrows gently, and so stays joined.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._grid import TileGrid
from segtransfer._jit import jit
from segtransfer._types import Array, Region
from segtransfer.filters.runs import Runs, all_roots, find_root, runs_of
from segtransfer.objects.curves import directions
from segtransfer.objects.depth import Depth, measure_depth
from segtransfer.objects.mask import Mask
from segtransfer.objects.stitching import LINKS, Survey, deepest_links, read_with_faces, stitch
from segtransfer.tiles.sweep import Volume
from segtransfer.tiles.workers import Runner

_NARROW = 1.15  # how much deeper than the neck the lesser peak must be
# How much deeper than the neck both its sides must be, one neck's depth away. 3D is rougher.
_SHARP = {2: 1.1, 3: 1.25}
# The next two are in radii of the usual object.
_ROUGHNESS = 0.03  # added to every depth, so that bumps on an outline are no objects
_THINNEST = 0.15  # the least depth of a part


def split_objects(
    mask: Mask, frame: int, grid: TileGrid, folder: Path, runner: Runner, min_voxels: int
) -> tuple[Callable[[Array, Region], Runs], list[Array]]:
    """Return the function that finds a tile's basins, and for each tile their objects' numbers."""
    keys = mask.volume(mask.keys, frame)
    depth = measure_depth(keys, mask.steps, grid, folder, runner)
    graph = stitch(partial(_survey, keys, depth), grid, runner, "Splitting")
    roots = _joined(graph.peaks, graph.links, partial(_is_sharp, depth, mask.dims))
    kept = np.bincount(roots, graph.sizes) >= min_voxels
    numbers = np.where(kept, np.cumsum(kept), 0)[roots]
    return partial(_basin_runs, depth), np.split(numbers, graph.starts[1:])


def _basins(depth: Depth, keys: Array, region: Region) -> tuple[Array, int, Array]:
    depths = depth.read(region) if keys.any() else np.zeros(keys.shape, np.float32)
    return *climb(np.ascontiguousarray(keys), depths, depth.steps / depth.factors), depths


def _basin_runs(depth: Depth, keys: Array, region: Region) -> Runs:
    return runs_of(_basins(depth, keys, region)[0])


def _survey(volume: Volume, depth: Depth, region: Region) -> Survey:
    if volume.is_empty(region):
        return Survey()
    keys, faces = read_with_faces(volume, region, one_per_run=False)
    basins, count, depths = _basins(depth, keys, region)
    inside, peaks = keys != 0, np.zeros(count + 1, np.float32)
    np.maximum.at(peaks, basins[inside], depths[inside])

    def links(first: Array, second: Array) -> Array:
        found = np.zeros(len(first), LINKS)
        found["pieces"] = np.sort(np.column_stack([basins[*first.T], basins[*second.T]]), axis=1)
        found["depth"] = np.minimum(depths[*first.T], depths[*second.T])
        found["voxel"] = first + np.array([part.start for part in region])
        return found

    necks = []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        before, after = ((slice(None),) * axis + (s,) for s in (slice(-1), slice(1, None)))
        first = np.argwhere((basins[before] != basins[after]) & (keys[before] == keys[after]))
        necks.append(links(first, first + step))
    sizes = np.bincount(basins[inside], minlength=count + 1)
    faces = {face: links(voxels, voxels) for face, voxels in faces.items()}
    return Survey(sizes, peaks, deepest_links(np.concatenate(necks)), faces)


def _joined(peaks: Array, necks: Array, is_sharp: Callable[[Array, float], bool]) -> Array:
    """Return each basin's object, as the basin with the highest peak in it."""
    parents, heights, apart = np.arange(len(peaks)), peaks.tolist(), set()
    necks = necks[np.argsort(-necks["depth"], kind="stable")]
    columns = zip(necks["pieces"].tolist(), necks["depth"].tolist(), necks["voxel"], strict=True)
    for pair, depth, voxel in columns:
        roots = (find_root(parents, basin) for basin in pair)
        lesser, greater = sorted(roots, key=lambda basin: (heights[basin], basin))
        if lesser == greater or (lesser, greater) in apart:
            continue
        is_narrow = heights[lesser] + _ROUGHNESS > _NARROW * (depth + _ROUGHNESS)
        if is_narrow and heights[lesser] > _THINNEST and is_sharp(voxel, depth):
            apart.add((lesser, greater))
        else:
            parents[lesser] = greater
    return all_roots(parents)


def _is_sharp(depth: Depth, dims: int, voxel: Array, neck: float) -> bool:
    ways = directions(dims, 60)
    offsets = np.concatenate([share * max(neck, _THINNEST) * ways for share in (0.6, 1.0)])
    sides = depth.around(voxel, np.r_[offsets, -offsets]).reshape(2, -1)
    return bool(sides.min(axis=0).max() + _ROUGHNESS > _SHARP[dims] * (neck + _ROUGHNESS))


@jit()
def climb(keys: Array, depths: Array, steps: Array) -> tuple[Array, int]:
    """Number the basins from 1. A voxel steps across a face, and never to another key."""
    key, depth = keys.ravel(), depths.ravel()
    strides = (keys.shape[1] * keys.shape[2], keys.shape[2], 1)
    uphill, inside = np.arange(keys.size), np.flatnonzero(key)
    for here in inside:
        steepest = 0.0
        for axis in range(3):
            place = here // strides[axis] % keys.shape[axis]
            for sign in (-1, 1):
                there = here + sign * strides[axis]
                if 0 <= place + sign < keys.shape[axis] and key[there] == key[here]:
                    slope = (depth[there] - depth[here]) / steps[axis]
                    # On a plateau, it steps towards the origin.
                    if slope > steepest or (slope == 0 and uphill[here] == here and sign < 0):
                        uphill[here], steepest = there, slope
    basins, count = np.zeros(keys.size, np.int32), 0
    for here in inside:
        peak = find_root(uphill, here)
        if basins[peak] == 0:
            basins[peak] = count = count + 1
        basins[here] = basins[peak]
    return basins.reshape(keys.shape), count
