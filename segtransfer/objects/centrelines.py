"""Thin ridges to centrelines, one tile at a time. In 3D, tubes are followed to their ends."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from segtransfer._grid import grow, relative
from segtransfer._jit import jit
from segtransfer._types import Array, Region
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import Volume, fill, scratch_store
from segtransfer.tiles.workers import Runner

_CUBE = np.argwhere(np.ones((3, 3, 3))) - 1
_BITS = 1 << np.arange(27, dtype=np.int64)
_APART = np.abs(_CUBE[:, None] - _CUBE)
_TOUCHING = (_APART.max(axis=2) == 1) @ _BITS
_FACING = (_APART.sum(axis=2) == 1) @ _BITS
_CENTRE = 13
_FACES = int(_FACING[_CENTRE])
_FACES_AND_EDGES = int(np.isin(np.abs(_CUBE).sum(axis=1), (1, 2)) @ _BITS)
# Thinning peels one layer per pass, so a halo must exceed the thickest ridge's width.
_HALO_2D = 96
_HALO_3D = (16, 32, 32)


def thin_3d(mask: Array) -> Array:
    """Peel a boolean volume from its six sides in turn, until only lines remain.

    Voxels go in eight groups by the parity of their coordinates. Those of a group never touch, so
    the order does not matter, and blocks that start at even coordinates agree where they overlap.
    """
    padded = np.pad(mask, 1)
    flat = padded.reshape(-1)
    strides = np.array(padded.strides)
    points = np.argwhere(padded)
    points = points[np.argsort(points % 2 @ (4, 2, 1), kind="stable")] @ strides
    sides = [sign * int(stride) for stride in strides for sign in (-1, 1)]
    cube = _CUBE @ strides
    before = 0
    while before != len(points):
        before = len(points)
        for side in sides:
            points = _without_necks(flat, points, cube)
            _peel(flat, points, cube, side)
            points = points[flat[points]]
    return padded[1:-1, 1:-1, 1:-1]


@jit()
def _without_necks(flat: Array, points: Array, cube: Array) -> Array:
    """Drop for good the voxels where the object is already a line.

    Keeping those, and not every voxel with one neighbour, stops bumps from growing into spurs.
    """
    removable = np.empty(len(points), np.bool_)
    for i, point in enumerate(points):
        removable[i] = _is_one_piece(_neighbours(flat, point, cube))
    return points[removable]


@jit()
def _peel(flat: Array, points: Array, cube: Array, side: int) -> None:
    for point in points[~flat[points + side]]:
        if _is_simple(_neighbours(flat, point, cube)):
            flat[point] = False


@jit()
def _neighbours(flat: Array, point: int, cube: Array) -> int:
    around = 0
    for k in range(27):
        if k != _CENTRE and flat[point + cube[k]]:
            around |= 1 << k
    return around


@jit()
def _is_one_piece(around: int) -> bool:
    if around & _FACES == _FACES:  # the common case, deep inside
        return True
    return around != 0 and _flood(around & -around, around, _TOUCHING) == around


@jit()
def _is_simple(around: int) -> bool:
    """Whether the object and the background each form one piece around a voxel."""
    if not _is_one_piece(around):
        return False
    open_faces = ~around & _FACES
    reached = _flood(open_faces & -open_faces, ~around & _FACES_AND_EDGES, _FACING)
    return reached & _FACES == open_faces


@jit()
def _flood(seed: int, allowed: int, adjacent: Array) -> int:
    reached = front = seed
    while front:
        grown = 0
        for k in range(27):
            if front >> k & 1:
                grown |= adjacent[k]
        front = grown & allowed & ~reached
        reached |= front
    return reached


class Skeleton(NamedTuple):
    """Centreline voxels, with each one's class, object and distance from the outline.

    Each row of ``catchments`` has a centreline voxel's z, y, x and class, and the number of the
    mask's voxels to which it is the nearest.
    """

    voxels: Array
    labels: Array
    owners: Array
    radii: Array
    catchments: Array


def centrelines(mask_block: Array) -> Array:
    """Thin each class of a (z, y, x) mask to lines one voxel wide, which keep the class's value."""
    lines = np.zeros(mask_block.shape, np.uint8)
    for value in np.unique(mask_block[mask_block != 0]):
        members = mask_block == value
        lines[skeletonize(members[0])[None] if len(members) == 1 else thin_3d(members)] = value
    return lines


def tile_centrelines(mask: Volume, region: Region) -> Array:
    """Thin one tile of a mask, with enough of its surroundings for the lines to meet."""
    outer = _with_halo(region, mask)
    return centrelines(mask.read(outer))[relative(region, outer)]


def tile_skeleton(classes: Volume, instances: Volume, steps: Array, region: Region) -> Skeleton:
    """Thin the numbered objects of one tile, and keep only what their graph needs."""
    outer = _with_halo(region, classes)
    inner, corner = relative(region, outer), np.array([part.start for part in outer])
    if instances.is_empty(region):
        none = np.zeros((0, 5), np.int64)
        return Skeleton(none[:, :3], none[:, 0], none[:, 0], np.zeros(0), none)
    numbers = instances.read(outer)
    block = classes.read(outer) * (numbers != 0)
    lines, first = centrelines(block), [part.start for part in inner]
    voxels, catchments = np.argwhere(lines[inner]) + first, [np.zeros((0, 5), np.int64)]
    for label in np.unique(lines[lines != 0]):
        points = np.argwhere(lines == label)
        own = np.argwhere(block[inner] == label) + first
        counts = np.bincount(KDTree(points * steps).query(own * steps)[1], minlength=len(points))
        catchments.append(np.c_[points + corner, np.full(len(points), label), counts][counts > 0])
    outline = binary_dilation(block != 0) & (block == 0)
    radii = KDTree(np.argwhere(outline) * steps).query(voxels * steps)[0]
    radii = np.minimum(radii, _HALO_2D * steps[2])
    return Skeleton(
        voxels + corner, lines[*voxels.T], numbers[*voxels.T], radii, np.concatenate(catchments)
    )


def _with_halo(region: Region, mask: Volume) -> Region:
    return grow(region, _HALO_3D if mask.shape[0] > 1 else _HALO_2D, mask.shape)


def thinned(mask: Mask, folder: Path, runner: Runner) -> TileStore:
    """Return the mask's centrelines."""
    lines = scratch_store(folder, mask.shape, np.uint8)
    for frame in range(mask.image.frames):
        thin = partial(tile_centrelines, mask.volume(mask.classes, frame))
        fill(lines, frame, thin, runner, "Thinning", is_empty=mask.is_empty)
    return lines
