"""Thin ridges to centrelines, and measure those."""

import itertools

import numpy as np
from skimage.morphology import skeletonize

from segtransfer._grid import grow, relative
from segtransfer._types import Array, Region
from segtransfer.objects.thinning import thin_3d
from segtransfer.tiles.volume import Volume

# Thinning peels one layer per pass, so a halo must exceed the thickest ridge's width.
_HALO_2D = 96
_HALO_3D = (16, 32, 32)

_STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
_SQUARES = (_STEPS**2).sum(axis=1)
# Entry (a, b): neighbour b is reached through neighbour a in two steps, each shorter than its own.
_DETOURS = (_SQUARES[:, None] < _SQUARES) & (
    ((_STEPS[:, None] - _STEPS) ** 2).sum(axis=2) < _SQUARES
)


def centrelines(mask_block: Array) -> Array:
    """Thin each class of a (z, y, x) mask to lines one voxel wide, which keep the class's value."""
    lines = np.zeros(mask_block.shape, np.uint8)
    for value in np.unique(mask_block[mask_block != 0]):
        members = mask_block == value
        lines[skeletonize(members[0])[None] if len(members) == 1 else thin_3d(members)] = value
    return lines


def tile_centrelines(mask: Volume, region: Region) -> Array:
    """Thin one tile of a mask, with enough of its surroundings for the lines to meet."""
    outer = grow(region, _HALO_3D if mask.shape[0] > 1 else _HALO_2D, mask.shape)
    return centrelines(mask.read(outer))[relative(region, outer)]


def measure_lines(padded: Array, spacing: Array) -> tuple[Array, Array, Array]:
    """Measure the centrelines of a tile that has a halo of two voxels.

    Returns
    -------
    points : (n, 3) array
        The tile's centreline voxels.
    lengths : (n,) array
        Each one's share of the length. Along a line that is half the chord between its two
        neighbours, which removes most of the excess of a staircase over the line it draws.
    branches : (n,) bool array
        Whether three or more lines meet there. Adjoining junction voxels count once.
    """
    near = np.argwhere(padded[1:-1, 1:-1, 1:-1]) + 1
    neighbours = _around(padded, near) == padded[tuple(near.T)][:, None]
    joined = neighbours & ~(neighbours @ _DETOURS)
    degrees = joined.sum(axis=1)
    junctions = np.zeros(padded.shape, bool)
    junctions[tuple(near[degrees >= 3].T)] = True

    steps = _STEPS * spacing
    lengths = joined @ np.linalg.norm(steps, axis=1) / 2
    before, after = np.nonzero(joined[degrees == 2])[1].reshape(-1, 2).T
    lengths[degrees == 2] = np.linalg.norm(steps[after] - steps[before], axis=1) / 2
    follows_junction = _around(junctions, near)[:, : len(_STEPS) // 2].any(axis=1)
    inside = ((near >= 2) & (near < np.array(padded.shape) - 2)).all(axis=1)
    return near[inside] - 2, lengths[inside], ((degrees >= 3) & ~follows_junction)[inside]


def _around(block: Array, points: Array) -> Array:
    return np.stack([block[tuple((points + step).T)] for step in _STEPS], axis=1)
