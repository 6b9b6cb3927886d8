"""Thinning in 3D that keeps topology and follows tubes to their ends.

scikit-image's 3D ``skeletonize`` erases many tubes of even thickness from end to end, and in an
anisotropic stack a neurite is often two slices thick. Here a voxel's neighbourhood is 27 bits.
"""

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array

_CUBE = np.argwhere(np.ones((3, 3, 3))) - 1
_BITS = 1 << np.arange(27, dtype=np.int64)
_APART = np.abs(_CUBE[:, None] - _CUBE)
_TOUCHING = (_APART.max(axis=2) == 1) @ _BITS
_FACING = (_APART.sum(axis=2) == 1) @ _BITS
_CENTRE = 13
_FACES = int(_FACING[_CENTRE])
_FACES_AND_EDGES = int(np.isin(np.abs(_CUBE).sum(axis=1), (1, 2)) @ _BITS)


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
