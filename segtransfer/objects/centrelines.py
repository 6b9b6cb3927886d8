"""Thin ridges to centrelines, one tile at a time. In 3D, tubes are followed to their ends."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segtransfer._grid import corner_of, grow, relative, shape_of
from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, connected, joined_runs, runs_of, touching
from segtransfer.objects.holes import enclosed
from segtransfer.objects.mask import Mask
from segtransfer.objects.nearest import catchment_sizes, outline_distances
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import Volume, fill, scratch_store
from segtransfer.tiles.workers import Runner

_CUBE = np.argwhere(np.ones((3, 3, 3))) - 1
_BITS = 1 << np.arange(27, dtype=np.int64)
_CENTRE = 13
_FACES = int((np.abs(_CUBE).sum(axis=1) == 1) @ _BITS)
_FACES_AND_EDGES = int(np.isin(np.abs(_CUBE).sum(axis=1), (1, 2)) @ _BITS)
_SLICE = int((_CUBE[:, 0] == 0) @ _BITS)
# Along z, y and x: the bits of a cube that have another after them.
_NOT_LAST = tuple(int(bits) for bits in (_CUBE.T < 1) @ _BITS)
_NECK, _NEEDED, _SIMPLE = range(3)
_KNOWN = 1 << 16  # neighbourhoods whose kind is remembered
_LEAST_LINE = 5  # thick slices; a shorter line across them is peeled like a bump
# Thinning peels one layer per pass, so a halo must exceed the thickest ridge's width.
_HALO_2D = 96
_HALO_3D = (16, 32, 32)


def thin_3d(mask: Array, steps: Array) -> Array:
    """Peel a boolean volume from its six sides in turn, until only lines remain.

    Voxels go in eight groups by the parity of their coordinates. Those of a group never touch, so
    the order does not matter, and blocks that start at even coordinates agree where they overlap.
    Thick slices are peeled less often, and peeling within one leaves the last voxel of a section.
    Else a tube across them would be eaten from its ends.
    """
    padded = np.pad(mask, 1)
    flat, strides = padded.reshape(-1), np.array(padded.strides)
    points = np.flatnonzero(flat)
    z, y, x = (np.uint8(along & 1) for along in np.unravel_index(points, padded.shape))
    points = points[np.argsort(4 * z + 2 * y + x, kind="stable")]
    cube, rates = _CUBE @ strides, (1 + 1e-9) * steps.min() / steps
    has_thick_slices = bool(rates[0] < 2 / 3)
    known = np.full(_KNOWN, -1, np.int32)
    unchanged, turn = np.zeros(3, bool), 0
    while not unchanged.all():
        turn += 1
        for axis in np.flatnonzero(np.floor(turn * rates) > np.floor((turn - 1) * rates)):
            before = len(points)
            for side in (-strides[axis], strides[axis]):
                points = _without_necks(flat, points, cube, known)
                points = _peeled(flat, points, cube, known, side, has_thick_slices, bool(axis == 0))
            unchanged[axis] = True
            unchanged &= len(points) == before
    return padded[1:-1, 1:-1, 1:-1]


@jit()
def _without_necks(flat: Array, points: Array, cube: Array, known: Array) -> Array:
    """Drop for good the voxels where the object is already a line.

    Keeping those, and not every voxel with one neighbour, stops bumps from growing into spurs.
    """
    kept = 0
    for point in points:
        is_inside = True
        for face in (4, 10, 12, 14, 16, 22):
            is_inside &= flat[np.uint64(point + cube[face])]
        points[kept] = point
        kept += is_inside or _kind(_neighbours(flat, point, cube), known) != _NECK
    return points[:kept]


@jit()
def _peeled(
    flat: Array,
    points: Array,
    cube: Array,
    known: Array,
    side: int,
    has_thick_slices: bool,
    along_z: bool,
) -> Array:
    """Remove the simple voxels on one side, and return the other points."""
    for point in points[~flat[points + side]]:
        around = _neighbours(flat, point, cube)
        is_kept = has_thick_slices and not around & _SLICE
        if is_kept and along_z:
            is_kept = _ends_a_line(flat, point, cube, side < 0)
        if not is_kept and _kind(around, known) == _SIMPLE:
            flat[point] = False
    return points[flat[points]]


@jit(_nrt=False)
def _ends_a_line(flat: Array, point: int, cube: Array, downwards: bool) -> bool:
    """Whether a line goes on from a voxel across the next slices. Else the voxel is on a bump."""
    first = 18 if downwards else 0
    for _ in range(_LEAST_LINE):
        onward = _neighbours(flat, point, cube) >> first & 0b111_111_111
        if not onward:
            return False
        point += cube[first + int(np.log2(onward))]
        if _neighbours(flat, point, cube) & _SLICE:
            return False
    return True


@jit(_nrt=False, forceinline=True)
def _neighbours(flat: Array, point: int, cube: Array) -> int:
    around: Any = 0
    for k in range(27):
        around |= np.int64(flat[np.uint64(point + cube[k])]) << k
    return around & ~(1 << _CENTRE)


@jit(_nrt=False, forceinline=True)
def _kind(around: int, known: Array) -> int:
    """Look a neighbourhood up, since smooth outlines have few different ones."""
    slot = np.uint64(around * 2654435761 >> 24 & _KNOWN - 1)
    if known[slot] >> 2 != around:
        known[slot] = around << 2 | _judged(around)
    return int(known[slot] & 3)


@jit(_nrt=False)
def _judged(around: int) -> int:
    """A voxel is simple if the object and the background each form one piece around it."""
    if around == 0 or _flood(around & -around, around, True) != around:
        return _NECK
    open_faces = ~around & _FACES
    reached = _flood(open_faces & -open_faces, ~around & _FACES_AND_EDGES, False)
    return _SIMPLE if reached & _FACES == open_faces else _NEEDED


@jit(_nrt=False)
def _flood(seed: int, allowed: int, by_corners: bool) -> int:
    """Spread a bit through the allowed ones of a cube of 27."""
    reached, before = seed, 0
    while reached != before:
        before = reached
        for axis, stride in enumerate((9, 3, 1)):
            source = reached if by_corners else before
            reached |= (source & _NOT_LAST[axis]) << stride | source >> stride & _NOT_LAST[axis]
        reached &= allowed
    return reached


class Skeleton(NamedTuple):
    """Centreline voxels, with each one's object and its distance from the outline.

    Each row of ``catchments`` has a centreline voxel's z, y, x and object, and the number of the
    mask's voxels to which it is the nearest.
    """

    voxels: Array
    owners: Array
    radii: Array
    catchments: Array


def tile_centrelines(mask: Volume, steps: Array, region: Region) -> Array:
    """Thin one tile of a mask, with enough of its surroundings for the lines to meet."""
    outer = _with_halo(region, mask.shape)
    return centrelines(mask.read(outer), steps)[relative(region, outer)]


def centrelines(mask_block: Array, steps: Sequence[float] | Array = (1, 1, 1)) -> Array:
    """Thin each value of a (z, y, x) mask to lines one voxel wide, which keep that value."""
    lines = np.zeros_like(mask_block)
    for runs, line in _thinned_groups(runs_of(mask_block), mask_block.shape, np.array(steps)):
        lines.flat[line] = runs.at(line)
    return lines


def tile_skeleton(
    instances: TileStore, frame: int, left_out: Array, steps: Array, region: Region
) -> Skeleton:
    """Thin the numbered objects of one tile, and keep only what their graph needs."""
    outer, none = _with_halo(region, instances.grid.shape), np.zeros((0, 5), np.int64)
    parts = [Skeleton(none[:, :3], none[:, 0], np.zeros(0), none)]
    if instances.is_empty(region, frame):
        return parts[0]
    shape, corner = shape_of(outer), corner_of(outer)
    first = corner_of(region) - corner
    runs = instances.read_runs(outer, frame)
    for group, line in _thinned_groups(runs.where(~np.isin(runs.values, left_out)), shape, steps):
        points, owners = np.column_stack(np.unravel_index(line, shape)), group.at(line)
        own = group.placed(shape, (-first).tolist(), shape_of(region))
        counts = catchment_sizes(own, shape_of(region), points - first, steps)
        is_own = ((points >= first) & (points < first + shape_of(region))).all(axis=1)
        inside = group.mask(shape)
        radii = outline_distances(inside, points[is_own], steps, _HALO_2D * steps[2])
        catchments = np.column_stack([points + corner, owners, counts])[counts > 0]
        parts.append(Skeleton(points[is_own] + corner, owners[is_own], radii, catchments))
    return Skeleton(*map(np.concatenate, zip(*parts, strict=True)))


def _thinned_groups(runs: Runs, shape: Shape, steps: Array) -> Iterator[tuple[Runs, Array]]:
    """Yield groups of objects of which no two touch, and the flat indices of their centrelines."""
    runs = joined_runs([runs, _pinholes(runs, shape, steps)], shape[2])
    small, values = runs.compacted()
    pairs = np.unique(small.values[touching(small, shape, equal=False, corners=True)], axis=0)
    groups = _colours(len(values), pairs)[small.values]
    for number in np.unique(groups):
        group = runs.where(groups == number)
        members = group.mask(shape)
        if shape[0] == 1:
            from skimage.morphology import skeletonize

            yield group, np.flatnonzero(skeletonize(members[0]))
        else:
            yield group, np.flatnonzero(thin_3d(members, steps))


def _pinholes(runs: Runs, shape: Shape, steps: Array) -> Runs:
    """Return the gaps that are faults in a vessel, with its value.

    In a stack, a loop of vessels encloses nothing, so every cavity is a fault. In 2D, it is a gap
    whose radius is less than the thinnest part of the wall around it.
    """
    holes = enclosed(runs, shape)
    holes = holes.where(runs.at(holes.starts) == 0)
    if shape[0] > 1 or not len(holes.starts):
        return holes
    gaps = connected(holes, shape)
    filled = joined_runs(
        [runs, holes.where(gaps.sizes()[gaps.values] < _HALO_2D**2 // 16)], shape[2]
    )
    inside = filled.mask(shape)
    ends = np.column_stack(np.unravel_index(np.r_[gaps.starts, gaps.stops - 1], shape))
    walls = np.full(len(gaps.sizes()), np.inf)
    np.minimum.at(
        walls, np.tile(gaps.values, 2), outline_distances(inside, ends, steps, _HALO_2D * steps[2])
    )
    radii = np.sqrt(gaps.sizes() * steps[1:].prod() / np.pi)
    return holes.where((radii < walls - steps[1:].min() / 2)[gaps.values])


def _colours(count: int, pairs: Array) -> Array:
    """Give each node the lowest number that no earlier neighbour has."""
    earlier: dict[int, list[int]] = {}
    for low, high in np.sort(pairs, axis=1).tolist():
        earlier.setdefault(high, []).append(low)
    colours = np.zeros(count, np.int64)
    for node in sorted(earlier):
        taken = set(colours[earlier[node]].tolist())
        colours[node] = min(set(range(len(taken) + 1)) - taken)
    return colours


def _with_halo(region: Region, shape: Shape) -> Region:
    return grow(region, _HALO_3D if shape[0] > 1 else _HALO_2D, shape)


def thinned(mask: Mask, folder: Path, runner: Runner) -> TileStore:
    """Return the mask's centrelines."""
    lines = scratch_store(folder, mask.shape, np.uint8)
    for frame in range(mask.image.frames):
        thin = partial(tile_centrelines, mask.volume(mask.classes, frame), mask.steps)
        fill(lines, frame, thin, runner, "Thinning", is_empty=mask.is_empty)
    return lines
