"""Grey morphology with flat boxes and octagons, on float32 (z, y, x) blocks.

Voxels outside the block are ignored, which for these shapes equals SciPy's ``mode="reflect"``.
Erosion and dilation reach ``radius`` voxels, opening and closing twice as far.

A footprint is a sum of line segments, and a segment is built by doubling, so the cost grows with
the logarithm of the radius.
"""

import math
from collections.abc import Sequence

import numpy as np

from segtransfer._jit import jit
from segtransfer._lanes import WIDE, Index, aligned_zeros, copy, if_less, load, store
from segtransfer._types import Array
from segtransfer.filters.gaussian import as_block

_STRIP = 8 * WIDE  # columns that the z pass holds in cache at once


def erode(block: Array, radius: Sequence[int], *, octagon: bool = False) -> Array:
    """Return the minimum within ``radius`` (z, y, x) voxels.

    ``octagon`` cuts the box's corners in the plane, which is nearer to a disc; see ``corner_cut``.
    """
    return _apply(block, radius, octagon, (1.0,))


def dilate(block: Array, radius: Sequence[int], *, octagon: bool = False) -> Array:
    """Return the maximum over the footprint of ``erode``."""
    return _apply(block, radius, octagon, (-1.0,))


def opening(block: Array, radius: Sequence[int], *, octagon: bool = False) -> Array:
    """Erode, then dilate: bright details smaller than the footprint vanish."""
    return _apply(block, radius, octagon, (1.0, -1.0))


def closing(block: Array, radius: Sequence[int], *, octagon: bool = False) -> Array:
    """Dilate, then erode: dark details smaller than the footprint vanish."""
    return _apply(block, radius, octagon, (-1.0, 1.0))


def corner_cut(y_radius: int, x_radius: int) -> int:
    """Return the ``cut`` of the octagon ``|y| + |x| <= y_radius + x_radius - cut``.

    It is 0, the whole box, below a radius of 2.
    """
    radius = min(y_radius, x_radius)
    return max(0, min(round((2 - math.sqrt(2)) * radius), radius - 1))


def _apply(block: Array, radius: Sequence[int], octagon: bool, signs: Sequence[float]) -> Array:
    """Erode ``sign * block`` for each sign in turn; a sign of -1 makes that a dilation."""
    source = as_block(block)
    if min(radius) < 0 or any(reach != int(reach) for reach in radius):
        raise ValueError(f"a radius is a whole number of voxels from 0 up, got {radius}")
    depth, _, width = source.shape
    z_radius, y_radius, x_radius = map(int, radius)
    z_radius = min(z_radius, depth - 1)
    cut = corner_cut(y_radius, x_radius) if octagon else 0
    pitch = -(-(width + 2 * x_radius) // WIDE) * WIDE
    z_shifts = _shifts([(_STRIP, 2 * z_radius)])
    sides = [(pitch, 2 * (y_radius - cut)), (1, 2 * (x_radius - cut))]
    plane_shifts = _shifts([*sides, (pitch + 1, cut), (pitch - 1, cut)])
    out = np.empty(source.shape, np.float32)
    for sign in map(np.float32, signs):
        _erode_planes(source, sign, plane_shifts, pitch, y_radius * pitch + x_radius, out)
        if z_radius > 0:
            _erode_z(out, sign, z_shifts, z_radius * _STRIP)
        source = as_block(out)
    return out


def _shifts(segments: Sequence[tuple[int, int]]) -> Array:
    """Return pairs of flat shifts whose subset sums cover the (stride, steps) segments' sum."""
    shifts = []
    for stride, steps in segments:
        covered = 0
        while covered < steps:
            jump = min(covered + 1, steps - covered)
            shifts.append(jump * stride)
            covered += jump
    return np.array(shifts + [0] * (len(shifts) % 2), np.int64).reshape(-1, 2)


@jit(_nrt=False)
def _erode_flat(values: Array, size: int, shifts: Array) -> int:
    """Erode in place, looking only ahead, and return how far back that moved the result."""
    reach = 0
    for pair in range(len(shifts)):
        first, second = shifts[pair, 0], shifts[pair, 1]
        reach += first + second
        for i in range(0, size - reach, WIDE):
            a, b = load(values, i, WIDE), load(values, i + first, WIDE)
            c, d = load(values, i + second, WIDE), load(values, i + first + second, WIDE)
            a, c = if_less(a, b, a, b), if_less(c, d, c, d)
            store(values, i, if_less(a, c, a, c))
    return reach // 2


@jit(_nrt=False)
def _flip(values: Array, start: Index, count: int, sign: np.float32) -> None:
    if sign < 0:
        for i in range(start, start + count, WIDE):
            store(values, i, load(values, i, WIDE) * sign)


@jit(_nrt=False)
def _fill(values: Array, start: Index, stop: int) -> None:
    for i in range(start, stop):
        values[np.uint64(i)] = np.inf


@jit()
def _erode_planes(
    block: Array, sign: np.float32, shifts: Array, pitch: int, margin: int, out: Array
) -> None:
    depth, height, width = block.shape
    size = height * pitch + 2 * margin
    padded = aligned_zeros(size)
    for z in range(depth):
        _fill(padded, np.int64(0), margin)
        for y in range(height):
            start = margin + y * pitch
            copy(padded, start, block, (z * height + y) * width, width)
            _flip(padded, start, width, sign)
            _fill(padded, start + width, start + pitch)
        _fill(padded, size - margin, size)
        origin = margin - _erode_flat(padded, size, shifts)
        for y in range(height):
            _flip(padded, origin + y * pitch, width, sign)
            copy(out, (z * height + y) * width, padded, origin + y * pitch, width)


@jit()
def _erode_z(block: Array, sign: np.float32, shifts: Array, margin: int) -> None:
    depth, height, width = block.shape
    area = height * width
    size = depth * _STRIP + 2 * margin
    padded = aligned_zeros(size)
    zero = np.int64(0)
    for start in range(0, area, _STRIP):
        count = min(_STRIP, area - start)
        _fill(padded, zero, margin)
        _fill(padded, size - margin, size)
        for z in range(depth):
            copy(padded, margin + z * _STRIP, block, z * area + start, count)
        _flip(padded, margin, depth * _STRIP, sign)
        _erode_flat(padded, size, shifts)
        _flip(padded, zero, depth * _STRIP, sign)
        for z in range(depth):
            copy(block, z * area + start, padded, z * _STRIP, count)
