"""Thin ridges to centrelines, one tile at a time."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from segtransfer._grid import grow, relative
from segtransfer._types import Array, Region
from segtransfer.objects.mask import Mask
from segtransfer.objects.ridges.thinning import thin_3d
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.scratch import fill, scratch_store
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.volume import Volume

# Thinning peels one layer per pass, so a halo must exceed the thickest ridge's width.
_HALO_2D = 96
_HALO_3D = (16, 32, 32)


class Skeleton(NamedTuple):
    """Centreline voxels, with each one's class, object and distance from the outline.

    ``loads`` has rows of z, y, x and class, and of how many of the mask's voxels are nearest there.
    """

    voxels: Array
    labels: Array
    owners: Array
    radii: Array
    loads: Array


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
    voxels, loads = np.argwhere(lines[inner]) + first, [np.zeros((0, 5), np.int64)]
    for label in np.unique(lines[lines != 0]):
        points = np.argwhere(lines == label)
        own = np.argwhere(block[inner] == label) + first
        counts = np.bincount(KDTree(points * steps).query(own * steps)[1], minlength=len(points))
        loads.append(np.c_[points + corner, np.full(len(points), label), counts][counts > 0])
    inside, outline = block != 0, np.zeros(block.shape, bool)
    for axis in range(3):
        before, after = ((slice(None),) * axis + (s,) for s in (slice(-1), slice(1, None)))
        outline[before] |= inside[after] & ~inside[before]
        outline[after] |= inside[before] & ~inside[after]
    radii = KDTree(np.argwhere(outline) * steps).query(voxels * steps)[0]
    radii = np.minimum(radii, _HALO_2D * steps[2])
    return Skeleton(
        voxels + corner, lines[*voxels.T], numbers[*voxels.T], radii, np.concatenate(loads)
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
