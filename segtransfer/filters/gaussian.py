"""Separable Gaussian filters and their derivatives, on float32 (z, y, x) blocks.

They work through mirrored line buffers, which keep the working set in the processor's cache.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from segtransfer._jit import jit
from segtransfer._lanes import (
    NARROW,
    WIDE,
    Index,
    aligned_zeros,
    copy,
    load,
    multiply_add,
    store,
)
from segtransfer._types import Array

BATCH = 4
"""The rows that a ring serves at once."""
_STRIP = 32 * WIDE  # columns that the z pass holds in cache at once


@jit()
def row_ring(height: int, width: int, radius: int) -> tuple[Array, Array]:
    """Return a ring buffer for filtering across rows, and the offsets of rows ``-radius`` on."""
    slots = min(2 * radius + BATCH, height)
    pitch = (width + WIDE - 1) // WIDE * WIDE + 16  # an odd count of cache lines avoids conflicts
    offsets = np.empty(height + 2 * radius + BATCH, np.int64)
    for position in range(len(offsets)):
        phase = (position - radius) % (2 * height)
        offsets[position] = min(phase, 2 * height - 1 - phase) % slots * pitch
    return aligned_zeros(slots * pitch), offsets


@jit(_nrt=False)
def advance_ring(
    ring: Array,
    offsets: Array,
    block: Array,
    start: int,
    stride: int,
    width: int,
    height: int,
    y: int,
) -> None:
    """Bring in the new rows for the batch at ``y``; row r is at ``start + r * stride``."""
    radius = (len(offsets) - height - BATCH) // 2
    for row in range(y + radius if y else 0, min(y + radius + BATCH, height)):
        copy(ring, offsets[row + radius], block, start + row * stride, width)


@jit(_nrt=False)
def padded_row(width: int, radius: int) -> tuple[int, int]:
    """Return the aligned start and the pitch of rows with room to be mirrored."""
    start = (radius + WIDE - 1) // WIDE * WIDE
    return start, 2 * start + (width + WIDE - 1) // WIDE * WIDE


@jit(_nrt=False)
def mirror_ends(row: Array, start: int, width: int, radius: int) -> None:
    """Extend ``row[start : start + width]`` by reflection, repeatedly if the row is short."""
    for step in range(radius):
        row[np.uint64(start - 1 - step)] = row[np.uint64(start + step)]
        row[np.uint64(start + width + step)] = row[np.uint64(start + width - 1 - step)]


def gaussian_radius(sigma: float, truncate: float = 3.0) -> int:
    """Return how many voxels the filter reaches to each side."""
    return int(truncate * sigma + 0.5)


def gaussian(block: Array, sigma: Sequence[float], truncate: float = 3.0) -> Array:
    """Smooth a block. ``sigma`` is in voxels, and ``truncate`` the kernel's reach in sigmas."""
    return gaussian_derivatives(block, sigma, [(0, 0, 0)], truncate)[0]


def gaussian_derivatives(
    block: Array, sigma: Sequence[float], orders: Sequence[Sequence[int]], truncate: float = 3.0
) -> Array:
    """Return the derivative of each (z, y, x) order as (n, z, y, x), sharing the z and y passes.

    This is ``scipy.ndimage.gaussian_filter`` with one difference. A sampled and truncated kernel of
    order 2, 4, ... responds to a constant; here that response times the smoothing kernel is
    subtracted from it, so that derivatives ignore brightness. An axis whose sigma is 0 is left as
    it is, whatever its order.
    """
    block = as_block(block)
    out = np.empty((len(orders), *block.shape), np.float32)
    if out.size == 0:
        return out
    plan = _plan(tuple(map(float, sigma)), tuple(map(tuple, orders)), truncate)
    (z_taps, y_taps, x_taps), table, groups = plan
    for z_order, members in groups:
        source = block
        if z_order > 0 or (z_taps.shape[1] > 1 and len(block) > 1):
            source = out[members[0]]
            _filter_z(_read_only(block), z_taps, z_order, source)
        _filter_planes(_read_only(source), y_taps, x_taps, table, members, out)
    return out


@lru_cache(maxsize=256)
def _plan(
    sigma: tuple[float, ...], orders: tuple[tuple[int, ...], ...], truncate: float
) -> tuple[list[Array], Array, list[tuple[int, Array]]]:
    """Return each axis's taps, the orders, and who shares each z pass, sorted to share y passes."""
    if min(sigma) < 0 or np.min(orders) < 0:
        raise ValueError(f"sigma and order cannot be negative, got {sigma} and {orders}")
    table = np.array(orders, np.int64) * (np.array(sigma) > 0)
    highest = table.max(axis=0).tolist()
    taps = [half_kernels(width, top, truncate) for width, top in zip(sigma, highest, strict=True)]
    by_y = np.argsort(table[:, 1])
    groups = [(order, by_y[table[by_y, 0] == order]) for order in set(table[:, 0].tolist())]
    return taps, table, groups


def as_block(block: Array) -> Array:
    """Return a read-only, C-contiguous float32 (z, y, x) array: the one type that kernels take."""
    if np.ndim(block) != 3:
        raise ValueError(f"a block has the axes (z, y, x), got shape {np.shape(block)}")
    return _read_only(np.require(block, np.float32, ["C", "A", "E"]))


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


@jit(_nrt=False, forceinline=True)
def _add_pair(total: Any, ahead: Any, behind: Any, twice: Any, weight: float, order: int) -> Any:
    """Add the two taps at one distance; ``twice`` is the doubled middle value."""
    if order == 0:
        return multiply_add(ahead + behind, weight, total)
    if order & 1:
        return multiply_add(ahead - behind, weight, total)
    # The middle tap is folded into every pair, so that a constant cancels exactly.
    return multiply_add(ahead + behind - twice, weight, total)


@jit(_nrt=False)
def _filter_across(
    ring: Array,
    offsets: Array,
    y: int,
    taps: Array,
    order: int,
    rows: Array,
    start: Index,
    pitch: int,
    width: int,
) -> None:
    """Filter across the ring's rows, for a batch of four that share their loads."""
    radius = taps.shape[1] - 1
    centre = y + radius
    middle = taps[0, 0] if order == 0 else np.float32(0)
    for x in range(0, width, NARROW):
        b0 = load(ring, offsets[np.uint64(centre)] + x, NARROW)
        a0 = b1 = load(ring, offsets[np.uint64(centre + 1)] + x, NARROW)
        a1 = b2 = load(ring, offsets[np.uint64(centre + 2)] + x, NARROW)
        a2 = b3 = load(ring, offsets[np.uint64(centre + 3)] + x, NARROW)
        t0, t1, t2, t3 = b0 * middle, b1 * middle, b2 * middle, b3 * middle
        m0, m1, m2, m3 = b0 + b0, b1 + b1, b2 + b2, b3 + b3
        for distance in range(1, radius + 1):
            a3 = load(ring, offsets[np.uint64(centre + 3 + distance)] + x, NARROW)
            b1, b2, b3 = b0, b1, b2
            b0 = load(ring, offsets[np.uint64(centre - distance)] + x, NARROW)
            weight = taps[np.uint64(order), np.uint64(distance)]
            t0 = _add_pair(t0, a0, b0, m0, weight, order)
            t1 = _add_pair(t1, a1, b1, m1, weight, order)
            t2 = _add_pair(t2, a2, b2, m2, weight, order)
            t3 = _add_pair(t3, a3, b3, m3, weight, order)
            a0, a1, a2 = a1, a2, a3
        store(rows, start + x, t0)
        store(rows, start + x + pitch, t1)
        store(rows, start + x + 2 * pitch, t2)
        store(rows, start + x + 3 * pitch, t3)


@jit(_nrt=False)
def _filter_along(
    row: Array, start: int, width: int, taps: Array, order: int, out: Array, to: int, tail: Array
) -> None:
    """Filter along a mirrored row into ``out``; a last, partial vector goes through ``tail``."""
    middle = taps[0, 0] if order == 0 else np.float32(0)
    for x in range(0, width, WIDE):
        centre = load(row, start + x, WIDE)
        total, twice = centre * middle, centre + centre
        for distance in range(1, taps.shape[1]):
            ahead = load(row, start + x + distance, WIDE)
            behind = load(row, start + x - distance, WIDE)
            weight = taps[np.uint64(order), np.uint64(distance)]
            total = _add_pair(total, ahead, behind, twice, weight, order)
        if x + WIDE <= width:
            store(out, to + x, total)
        else:
            store(tail, 0, total)
            copy(out, to + x, tail, 0, width - x)


@jit()
def _filter_z(block: Array, taps: Array, order: int, out: Array) -> None:
    depth, height, width = block.shape
    area = height * width
    strip = min(_STRIP, (area + WIDE - 1) // WIDE * WIDE)
    ring, offsets = row_ring(depth, strip, taps.shape[1] - 1)
    rows = aligned_zeros(BATCH * strip)
    for start in range(0, area, strip):
        count = min(strip, area - start)
        for z in range(0, depth, BATCH):
            advance_ring(ring, offsets, block, start, area, count, depth, z)
            _filter_across(ring, offsets, z, taps, order, rows, np.int64(0), strip, count)
            for row in range(min(BATCH, depth - z)):
                copy(out, (z + row) * area + start, rows, row * strip, count)


@jit()
def _filter_planes(
    block: Array, y_taps: Array, x_taps: Array, orders: Array, members: Array, out: Array
) -> None:
    """Fill ``out[members]`` row by row. ``block`` may be one of them: the ring reads ahead."""
    depth, height, width = block.shape
    x_radius = x_taps.shape[1] - 1
    ring, offsets = row_ring(height, width, y_taps.shape[1] - 1)
    start, pitch = padded_row(width, x_radius)
    rows, tail = aligned_zeros(BATCH * pitch), aligned_zeros(width)
    for z in range(depth):
        for y in range(0, height, BATCH):
            advance_ring(ring, offsets, block, z * height * width, width, width, height, y)
            y_order = -1
            for member in members:
                if orders[member, 1] != y_order:
                    y_order = orders[member, 1]
                    _filter_across(ring, offsets, y, y_taps, y_order, rows, start, pitch, width)
                    for row in range(BATCH):
                        mirror_ends(rows, start + row * pitch, width, x_radius)
                x_order = orders[member, 2]
                for row in range(min(BATCH, height - y)):
                    to = ((member * depth + z) * height + y + row) * width
                    _filter_along(rows, start + row * pitch, width, x_taps, x_order, out, to, tail)
