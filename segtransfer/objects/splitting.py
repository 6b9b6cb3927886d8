"""Part touching objects where a notch marks the neck between them.

Each voxel climbs to a peak of the depth inside the mask, which divides every tile into basins.
Basins are then joined over the whole volume, from the widest neck down, unless the neck is both
narrow and sharp. A waist within one mitochondrion narrows gently, and so stays joined.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtransfer._grid import TileGrid, grow, relative
from segtransfer._jit import jit
from segtransfer._types import Array, Region
from segtransfer.objects.depth import Depth, measure_depth
from segtransfer.objects.mask import Mask
from segtransfer.tiles.sweep import Volume
from segtransfer.tiles.workers import Runner

_NARROW = 1.15  # how much deeper than the neck the lesser peak must be
# How much deeper it must be on both sides, one neck's depth away. Outlines in 3D are rougher.
_SHARP = {2: 1.1, 3: 1.25}
_ROUGHNESS = 0.03  # added to every depth, so that bumps on an outline are no objects
_THINNEST = 0.15  # the least depth of a part; like the last, in radii of the usual object

_NECKS = np.dtype([("basins", np.int64, 2), ("depth", np.float32), ("voxel", np.int64, 3)])


class _Basins(NamedTuple):
    """One tile's. ``faces`` has, by axis and side, the basin of each voxel that goes on beyond."""

    sizes: Array
    peaks: Array
    necks: Array
    faces: dict[tuple[int, int], Array]


@dataclass(frozen=True)
class _Landscape:
    keys: Volume
    depth: Depth

    def basins(self, region: Region, keys: Array) -> tuple[Array, int, Array]:
        depths = self.depth.read(region) if keys.any() else np.zeros(keys.shape, np.float32)
        steps = self.depth.steps / self.depth.factors
        return *climb(np.ascontiguousarray(keys), depths, steps), depths

    def numbered(self, task: tuple[Region, Array]) -> Array:
        region, numbers = task
        return numbers[self.basins(region, self.keys.read(region))[0]]

    def survey(self, region: Region) -> _Basins:
        if self.keys.is_empty(region):
            return _Basins(np.zeros(1, np.int64), np.zeros(1, np.float32), np.zeros(0, _NECKS), {})
        outer = grow(region, 1, self.keys.shape)
        wider, inner = self.keys.read(outer), relative(region, outer)
        keys, corner = wider[inner], np.array([part.start for part in region])
        basins, count, depths = self.basins(region, keys)
        inside, peaks = keys != 0, np.zeros(count + 1, np.float32)
        np.maximum.at(peaks, basins[inside], depths[inside])
        necks, faces = [], {}
        for axis, part in enumerate(inner):
            before, after = ((slice(None),) * axis + (s,) for s in (slice(-1), slice(1, None)))
            meet = (basins[before] != basins[after]) & (keys[before] == keys[after])
            first = np.argwhere(meet)
            necks.append(_necks(basins, depths, first, first + np.eye(3, dtype=int)[axis], corner))
            for side, beyond in enumerate((part.start - 1, part.stop)):
                if 0 <= beyond < wider.shape[axis]:
                    own = keys.take(-side, axis)
                    other = wider[(*inner[:axis], beyond, *inner[axis + 1 :])]
                    edge = side * (keys.shape[axis] - 1)
                    voxels = np.insert(np.argwhere((own == other) & (own != 0)), axis, edge, 1)
                    faces[axis, side] = _necks(basins, depths, voxels, voxels, corner)
        sizes = np.bincount(basins[inside], minlength=count + 1)
        return _Basins(sizes, peaks, _widest(np.concatenate(necks)), faces)


def split_objects(
    mask: Mask, frame: int, grid: TileGrid, folder: Path, runner: Runner, min_voxels: int
) -> tuple[Callable[[tuple[Region, Array]], Array], list[tuple[Region, Array]], int]:
    """Return what gives a tile's object numbers, its argument for each tile, and their count."""
    keys = mask.volume(mask.keys, frame)
    landscape = _Landscape(keys, measure_depth(keys, mask.steps, grid, folder, runner))
    waiting: dict[tuple[int, ...], Array] = {}
    sizes, peaks, necks, starts = [], [], [], [0]
    tiles = runner.map("Splitting", landscape.survey, grid, len(grid))
    for tile, region in zip(tiles, grid, strict=True):
        for found in (tile.necks, *tile.faces.values()):
            found["basins"] += starts[-1]
        for (axis, side), face in tile.faces.items():
            corner = [part.start for part in region]
            if not len(face):  # the tile beyond may be empty, and then reports no face
                continue
            if side:
                corner[axis] = region[axis].stop
                waiting[axis, *corner] = face
            else:
                other = waiting.pop((axis, *corner))
                face["basins"][:, 0] = other["basins"][:, 0]
                face["depth"] = np.minimum(face["depth"], other["depth"])
                necks.append(_widest(face))
        sizes.append(tile.sizes)
        peaks.append(tile.peaks)
        necks.append(tile.necks)
        starts.append(starts[-1] + len(tile.sizes))
    is_sharp = partial(_is_sharp, landscape.depth, mask.dims)
    roots = _joined(np.concatenate(peaks), np.concatenate(necks), is_sharp)
    kept = np.bincount(roots, np.concatenate(sizes)) >= min_voxels
    numbers = np.where(kept, np.cumsum(kept), 0).astype(np.uint32)[roots]
    tasks = list(zip(grid, np.split(numbers, starts[1:-1]), strict=True))
    return landscape.numbered, tasks, int(kept.sum())


def _necks(basins: Array, depths: Array, first: Array, second: Array, corner: Array) -> Array:
    necks = np.zeros(len(first), _NECKS)
    necks["basins"] = np.sort(np.column_stack([basins[*first.T], basins[*second.T]]), axis=1)
    necks["depth"], necks["voxel"] = np.minimum(depths[*first.T], depths[*second.T]), first + corner
    return necks


def _widest(necks: Array) -> Array:
    """Keep one for each pair of basins."""
    necks = necks[np.lexsort((-necks["depth"], *necks["basins"].T))]
    return necks[np.diff(necks["basins"], axis=0, prepend=-1).any(axis=1)]


def _joined(peaks: Array, necks: Array, is_sharp: Callable[[Array, float], bool]) -> Array:
    """Return each basin's object, as the basin with the highest peak in it."""
    parents, heights, apart = list(range(len(peaks))), peaks.tolist(), set()

    def root(basin: int) -> int:
        while parents[basin] != basin:
            parents[basin] = parents[parents[basin]]
            basin = parents[basin]
        return basin

    necks = necks[np.argsort(-necks["depth"], kind="stable")]
    columns = zip(necks["basins"].tolist(), necks["depth"].tolist(), necks["voxel"], strict=True)
    for pair, depth, voxel in columns:
        lesser, greater = sorted(map(root, pair), key=lambda basin: (heights[basin], basin))
        if lesser == greater or (lesser, greater) in apart:
            continue
        is_narrow = heights[lesser] + _ROUGHNESS > _NARROW * (depth + _ROUGHNESS)
        if is_narrow and heights[lesser] > _THINNEST and is_sharp(voxel, depth):
            apart.add((lesser, greater))
        else:
            parents[lesser] = greater
    return np.array([root(basin) for basin in range(len(parents))])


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
    basins, path, count = np.zeros(keys.size, np.int32), np.empty(sum(keys.shape) * 8, np.int64), 0
    for start in range(keys.size):
        here, length = start, 0
        while key[here] != 0 and basins[here] == 0:
            if length < len(path):  # what does not fit is climbed again later
                path[length], length = here, length + 1
            best, steepest = here, 0.0
            for axis in range(3):
                place = here // strides[axis] % keys.shape[axis]
                for sign in (-1, 1):
                    there = here + sign * strides[axis]
                    if 0 <= place + sign < keys.shape[axis] and key[there] == key[here]:
                        slope = (depth[there] - depth[here]) / steps[axis]
                        # On a plateau, it steps towards the origin.
                        if slope > steepest or (slope == 0 and best == here and sign < 0):
                            best, steepest = there, slope
            if best == here:
                count += 1
                basins[here] = count
            here = best
        basins[path[:length]] = basins[here]
    return basins.reshape(keys.shape), count


@cache
def directions(dims: int, count: int) -> Array:
    """Return (count, 3) unit vectors, spread evenly over half a sphere or half a circle."""
    spread = (np.arange(count) + 0.5) / count
    heights = spread if dims == 3 else np.zeros(count)
    angles = np.arange(count) * np.pi * (3 - np.sqrt(5)) if dims == 3 else np.pi * spread
    radii = np.sqrt(1 - heights**2)
    return np.stack([heights, radii * np.sin(angles), radii * np.cos(angles)], axis=1)
