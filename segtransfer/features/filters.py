"""Separable Gaussian filters and their derivatives, on float32 (z, y, x) blocks.

Borders are mirrored (SciPy's ``mode="reflect"``). Every voxel goes through the same instructions,
so a tile with a halo of ``gaussian_radius`` gives the same bits as the whole image.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.features.lanes import WIDE, aligned_zeros, copy, load, multiply_add, store

_STRIP = 8 * WIDE  # columns that the z pass holds in cache at once


def gaussian_radius(sigma: float, truncate: float = 3.0) -> int:
    """Return how many voxels the filter reaches to each side."""
    return int(truncate * sigma + 0.5)


def gaussian(
    block: Array,
    sigma: Sequence[float],
    order: Sequence[int] = (0, 0, 0),
    truncate: float = 3.0,
    out: Array | None = None,
) -> Array:
    """Smooth a block, or take one Gaussian derivative of it.

    This is ``scipy.ndimage.gaussian_filter`` with one difference. A sampled and truncated kernel of
    order 2, 4, ... responds to a constant; here that response times the smoothing kernel is
    subtracted from it, so that derivatives ignore brightness.

    Parameters
    ----------
    block : (z, y, x) array
    sigma : three floats
        In voxels. An axis with 0 is left as it is, whatever its order.
    order : three ints
    truncate : float
        The kernel's reach, in sigmas.
    out : (z, y, x) float32 C-contiguous array, optional
        It may be ``block`` itself.
    """
    stack = None if out is None else out[np.newaxis]
    result = gaussian_derivatives(block, sigma, [order], truncate, stack)
    return result[0] if out is None else out


def gaussian_derivatives(
    block: Array,
    sigma: Sequence[float],
    orders: Sequence[Sequence[int]],
    truncate: float = 3.0,
    out: Array | None = None,
) -> Array:
    """Return ``gaussian`` for each (z, y, x) order as (n, z, y, x), sharing the z and y passes.

    With several orders, ``out`` must not overlap ``block``.
    """
    block = as_block(block)
    out = output_array(out, (len(orders), *block.shape))
    if out.size == 0:
        return out
    if min(sigma) < 0 or np.min(orders) < 0:
        raise ValueError(f"sigma and order cannot be negative, got {sigma} and {orders}")
    table = np.array(orders, np.int64) * (np.array(sigma) > 0)
    z_taps, y_taps, x_taps = (
        half_kernels(float(axis_sigma), int(highest), truncate)
        for axis_sigma, highest in zip(sigma, table.max(axis=0), strict=True)
    )
    for z_order in sorted(set(table[:, 0].tolist())):
        members = np.flatnonzero(table[:, 0] == z_order)
        members = members[np.argsort(table[members, 1])]
        source = block
        if z_order > 0 or (z_taps.shape[1] > 1 and len(block) > 1):
            source = out[members[0]]
            _filter_z(_read_only(block), z_taps, z_order, source)
        _filter_planes(_read_only(source), y_taps, x_taps, table, members, out)
    return out


def as_block(block: Array) -> Array:
    """Return a read-only, C-contiguous float32 (z, y, x) array: the one type that kernels take."""
    if np.ndim(block) != 3:
        raise ValueError(f"a block has the axes (z, y, x), got shape {np.shape(block)}")
    return _read_only(np.require(block, np.float32, ["C", "A", "E"]))


def output_array(out: Array | None, shape: tuple[int, ...]) -> Array:
    """Allocate a result, or check the caller's, since kernels write without bounds checks."""
    if out is None:
        return np.empty(shape, np.float32)
    if out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
        raise ValueError(f"out must be writable C-contiguous float32 of shape {shape}")
    return out


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@lru_cache(maxsize=256)
def half_kernels(sigma: float, max_order: int, truncate: float, normalised: bool = False) -> Array:
    """Return correlation weights by (order, distance); ``normalised`` scales by sigma ** order."""
    if sigma == 0:
        return _read_only(np.ones((1, 1), np.float32))
    radius = gaussian_radius(sigma, truncate)
    position = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * position**2)
    bell /= bell.sum()
    kernels = hermeval(position, np.eye(max_order + 1)) * bell
    kernels[2::2] -= kernels[2::2].sum(axis=1, keepdims=True) * bell
    if not normalised:
        kernels /= sigma ** np.arange(max_order + 1)[:, np.newaxis]
    return _read_only(np.ascontiguousarray(kernels[:, radius:], np.float32))


@jit()
def mirrored(length: int, radius: int) -> Array:
    """Return the index that each of ``-radius .. length + radius - 1`` reflects to."""
    indices = np.empty(length + 2 * radius, np.int64)
    for position in range(len(indices)):
        phase = (position - radius) % (2 * length)
        indices[position] = min(phase, 2 * length - 1 - phase)
    return indices


@jit(_nrt=False, forceinline=True)
def _weighted_sum(
    source: Array, offsets: Array, first: int, column: int, taps: Array, order: int
) -> Any:
    """Filter ``WIDE`` columns across the lines that start at ``offsets[first:]``."""
    radius = taps.shape[1] - 1
    middle = load(source, offsets[np.uint64(first + radius)] + column, WIDE)
    total = middle * (taps[0, 0] if order == 0 else np.float32(0))
    twice = middle + middle
    for distance in range(radius, 0, -1):
        ahead = load(source, offsets[np.uint64(first + radius + distance)] + column, WIDE)
        behind = load(source, offsets[np.uint64(first + radius - distance)] + column, WIDE)
        if order == 0:
            pair = ahead + behind
        elif order & 1:
            pair = ahead - behind
        else:  # the centre tap is folded into every pair, so that a constant cancels exactly
            pair = ahead + behind - twice
        total = multiply_add(pair, taps[np.uint64(order), np.uint64(distance)], total)
    return total


@jit(_nrt=False)
def _filter_line(
    source: Array,
    offsets: Array,
    first: int,
    taps: Array,
    order: int,
    target: Array,
    start: int,
    count: int,
) -> None:
    """Write ``count`` filtered values, rounded up to whole vectors, to ``target[start:]``."""
    for x in range(0, count, WIDE):
        store(target, start + x, _weighted_sum(source, offsets, first, x, taps, order))


@jit()
def row_ring(height: int, width: int, radius: int) -> tuple[Array, Array]:
    """Return a ring buffer for the rows that a y pass needs, and each mirrored row's offset."""
    slots = min(2 * radius + 1, height)
    pitch = (width + WIDE - 1) // WIDE * WIDE + 16  # an odd count of cache lines avoids conflicts
    offsets = mirrored(height, radius)
    for position in range(len(offsets)):
        offsets[position] = offsets[position] % slots * pitch
    return aligned_zeros(slots * pitch), offsets


@jit(_nrt=False)
def advance_ring(ring: Array, offsets: Array, block: Array, z: int, y: int) -> None:
    """Bring in the rows that row ``y`` needs and the rows before it did not."""
    _, height, width = block.shape
    radius = (len(offsets) - height) // 2
    for row in range(y + radius if y else 0, min(y + radius + 1, height)):
        copy(ring, offsets[row + radius], block, (z * height + row) * width, width)


@jit()
def padded_row(width: int, radius: int) -> tuple[Array, int, Array]:
    """Return a buffer for an x pass, the aligned start of its row, and the offsets of the taps."""
    start = (radius + WIDE - 1) // WIDE * WIDE
    offsets = np.empty(2 * radius + 1, np.int64)
    for tap in range(len(offsets)):
        offsets[tap] = start - radius + tap
    return aligned_zeros(2 * start + width), start, offsets


@jit(_nrt=False)
def mirror_ends(row: Array, start: int, width: int, radius: int) -> None:
    """Extend ``row[start : start + width]`` by reflection, repeatedly if the row is short."""
    for step in range(radius):
        row[np.uint64(start - 1 - step)] = row[np.uint64(start + step)]
        row[np.uint64(start + width + step)] = row[np.uint64(start + width - 1 - step)]


@jit()
def _filter_z(block: Array, taps: Array, order: int, out: Array) -> None:
    depth, height, width = block.shape
    area = height * width
    radius = taps.shape[1] - 1
    ring, offsets = row_ring(depth, _STRIP, radius)
    line = aligned_zeros(_STRIP)
    for start in range(0, area, _STRIP):
        count = min(_STRIP, area - start)
        for z in range(depth):
            for plane in range(z + radius if z else 0, min(z + radius + 1, depth)):
                copy(ring, offsets[plane + radius], block, plane * area + start, count)
            _filter_line(ring, offsets, z, taps, order, line, np.int64(0), count)
            copy(out, z * area + start, line, 0, count)


@jit()
def _filter_planes(
    block: Array, y_taps: Array, x_taps: Array, orders: Array, members: Array, out: Array
) -> None:
    """Fill ``out[members]`` row by row. ``block`` may be one of them: the ring reads ahead."""
    depth, height, width = block.shape
    x_radius = x_taps.shape[1] - 1
    ring, y_offsets = row_ring(height, width, y_taps.shape[1] - 1)
    row, start, x_offsets = padded_row(width, x_radius)
    line = aligned_zeros(width)
    zero = np.int64(0)  # a literal would compile the callee a second time
    for z in range(depth):
        for y in range(height):
            advance_ring(ring, y_offsets, block, z, y)
            y_order = -1
            for member in members:
                if orders[member, 1] != y_order:
                    y_order = orders[member, 1]
                    _filter_line(ring, y_offsets, y, y_taps, y_order, row, start, width)
                    mirror_ends(row, start, width, x_radius)
                _filter_line(row, x_offsets, zero, x_taps, orders[member, 2], line, zero, width)
                copy(out, ((member * depth + z) * height + y) * width, line, 0, width)
