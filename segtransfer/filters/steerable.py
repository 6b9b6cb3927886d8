"""In-plane Gaussian derivatives of order 1 to 4, steered to the local ridge orientation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from segtransfer._jit import jit
from segtransfer._lanes import (
    NARROW,
    Index,
    aligned_zeros,
    copy,
    if_less,
    load,
    multiply_add,
    sqrt,
    store,
)
from segtransfer._types import Array
from segtransfer.filters.gaussian import (
    BATCH,
    advance_ring,
    as_block,
    half_kernels,
    mirror_ends,
    padded_row,
    row_ring,
)

TRUNCATE = 4.0
"""The kernels' reach in sigmas; cut any shorter, the fourth order depends on direction."""
_MAX_ORDER = 4
_LANES = 2 * NARROW
_TINY = 1e-15  # gives flat ground an orientation; its square is still a normal float32


def steerable_names(max_order: int = _MAX_ORDER) -> list[str]:
    """Name one scale's features in order: u, v, uu, uv, vv, uuu, uuv, ..., vvvv."""
    return ["u" * (n - k) + "v" * k for n in range(1, max_order + 1) for k in range(n + 1)]


def steerable_features(
    block: Array,
    sigmas: Sequence[float],
    *,
    bright: bool = True,
    max_order: int = _MAX_ORDER,
) -> Array:
    """Return each slice's Gaussian derivatives across (u) and along (v) the local ridge.

    At each scale, u and v are the eigenvectors of that scale's Hessian. Each points uphill, which
    settles the sign of the odd derivatives, so the features survive rotation and mirroring. A
    derivative of order n is multiplied by ``sigma ** n``.

    Parameters
    ----------
    block : (z, y, x) array
    sigmas : floats
        In pixels. A tile needs a halo of ``gaussian_radius(max(sigmas), TRUNCATE)``.
    bright : bool
        Whether u has the lower curvature, as across a bright ridge, or the higher.
    max_order : int
        2 or 4, for 5 or 14 features per scale.

    Returns
    -------
    (features * len(sigmas), z, y, x) float32 array
        Scale by scale, in the order of ``steerable_names``. In the Hessian's own frame ``uv``
        vanishes, so that feature is exactly 0.
    """
    if max_order not in (2, _MAX_ORDER) or any(sigma <= 0 for sigma in sigmas):
        raise ValueError(f"need max_order 2 or 4 and positive sigmas, got {max_order}, {sigmas}")
    block = as_block(block)
    count = len(steerable_names(max_order))
    out = np.empty((count * len(sigmas), *block.shape), np.float32)
    steer = _steer_to_order_4 if max_order > 2 else _steer_to_order_2
    for scale, sigma in enumerate(sigmas if block.size else ()):
        taps = half_kernels(float(sigma), _MAX_ORDER, TRUNCATE, normalised=True)
        by_distance = np.ascontiguousarray(taps.T).ravel()
        steer(block, by_distance, -1.0 if bright else 1.0, out[scale * count : (scale + 1) * count])
    return out


@jit(_nrt=False, forceinline=True)
def _all_orders(source: Array, offsets: Array, first: Index, column: int, taps: Array) -> Any:
    """Filter with orders 0 to 4 from one set of loads; the compiler drops those left unused."""
    radius = len(taps) // 5 - 1
    middle = load(source, offsets[np.uint64(first + radius)] + column, _LANES)
    twice = middle + middle
    d0 = middle  # the smoothing weights sum to 1, so it too is a sum over second differences
    d1 = d2 = d3 = d4 = middle - middle
    for distance in range(1, radius + 1):
        ahead = load(source, offsets[np.uint64(first + radius + distance)] + column, _LANES)
        behind = load(source, offsets[np.uint64(first + radius - distance)] + column, _LANES)
        odd, even = ahead - behind, ahead + behind - twice
        d0 = multiply_add(even, taps[np.uint64(5 * distance)], d0)
        d1 = multiply_add(odd, taps[np.uint64(5 * distance + 1)], d1)
        d2 = multiply_add(even, taps[np.uint64(5 * distance + 2)], d2)
        d3 = multiply_add(odd, taps[np.uint64(5 * distance + 3)], d3)
        d4 = multiply_add(even, taps[np.uint64(5 * distance + 4)], d4)
    return d0, d1, d2, d3, d4


@jit(_nrt=False, forceinline=True)
def _along(direction: Any, by_x: Any, by_y: Any) -> Any:
    """Combine a quantity's x and y derivatives into the one along a unit (x, y) direction."""
    return multiply_add(direction[0], by_x, direction[1] * by_y)


@jit(_nrt=False, forceinline=True)
def _uphill(direction: Any, x: Any, y: Any) -> Any:
    sign = if_less(_along(direction, x, y), 0, -1, 1)
    return direction[0] * sign, direction[1] * sign


@jit(_nrt=False, forceinline=True)
def _ridge_frame(x: Any, y: Any, xx: Any, xy: Any, yy: Any, polarity: float) -> Any:
    """Return u and v. The Hessian gives the doubled angle; bisecting it needs only roots."""
    cos2, sin2 = (xx - yy) * polarity, (xy + xy) * polarity
    length = sqrt(multiply_add(cos2, cos2, sin2 * sin2)) + _TINY
    # Of the bisector's two forms, take the one that does not cancel.
    cos, sin = if_less(cos2, 0, sin2, length + cos2), if_less(cos2, 0, length - cos2, sin2)
    scale = 1 / sqrt(multiply_add(cos, cos, sin * sin))
    cos, sin = cos * scale, sin * scale
    return _uphill((cos, sin), x, y), _uphill((0 - sin, cos), x, y)


@jit(_nrt=False, forceinline=True)
def _twice_along(direction: Any, xx: Any, xy: Any, yy: Any) -> Any:
    return _along(direction, _along(direction, xx, xy), _along(direction, xy, yy))


@jit(_nrt=False, forceinline=True)
def _steer_row(
    rows: Array,
    offsets: Array,
    taps: Array,
    polarity: float,
    pitch: int,
    width: int,
    out: Array,
    start: int,
    stride: int,
    high_orders: bool,
) -> None:
    """Filter along x the five ``rows`` (by y order), and store features ``stride`` apart."""
    zero = np.int64(0)
    for i in range(0, width, _LANES):
        _, x, xx, xxx, xxxx = _all_orders(rows, offsets, zero, i, taps)
        y, xy, xxy, xxxy, _ = _all_orders(rows, offsets, zero, i + pitch, taps)
        yy, xyy, xxyy, _, _ = _all_orders(rows, offsets, zero, i + 2 * pitch, taps)
        u, v = _ridge_frame(x, y, xx, xy, yy, polarity)
        at = start + i
        store(out, at, _along(u, x, y))
        store(out, at + stride, _along(v, x, y))
        store(out, at + 2 * stride, _twice_along(u, xx, xy, yy))
        store(out, at + 3 * stride, x - x)
        store(out, at + 4 * stride, _twice_along(v, xx, xy, yy))
        if not high_orders:
            continue
        yyy, xyyy, _, _, _ = _all_orders(rows, offsets, zero, i + 3 * pitch, taps)
        yyyy, _, _, _, _ = _all_orders(rows, offsets, zero, i + 4 * pitch, taps)
        uux, uuy = _twice_along(u, xxx, xxy, xyy), _twice_along(u, xxy, xyy, yyy)
        vvx, vvy = xxx + xyy - uux, xxy + yyy - uuy  # uu + vv is the Laplacian in any frame
        store(out, at + 5 * stride, _along(u, uux, uuy))
        store(out, at + 6 * stride, _along(v, uux, uuy))
        store(out, at + 7 * stride, _along(u, vvx, vvy))
        store(out, at + 8 * stride, _along(v, vvx, vvy))
        uuxx, uuxy = _twice_along(u, xxxx, xxxy, xxyy), _twice_along(u, xxxy, xxyy, xyyy)
        uuyy = _twice_along(u, xxyy, xyyy, yyyy)
        vvxx, vvxy, vvyy = xxxx + xxyy - uuxx, xxxy + xyyy - uuxy, xxyy + yyyy - uuyy
        uuux, uuuy = _along(u, uuxx, uuxy), _along(u, uuxy, uuyy)
        vvvx, vvvy = _along(v, vvxx, vvxy), _along(v, vvxy, vvyy)
        uuuu = _along(u, uuux, uuuy)
        store(out, at + 9 * stride, uuuu)
        store(out, at + 10 * stride, _along(v, uuux, uuuy))
        store(out, at + 11 * stride, uuxx + uuyy - uuuu)
        store(out, at + 12 * stride, _along(u, vvvx, vvvy))
        store(out, at + 13 * stride, _along(v, vvvx, vvvy))


@jit(inline="always")
def _steer(block: Array, taps: Array, polarity: float, out: Array, high_orders: bool) -> None:
    depth, height, width = block.shape
    radius = len(taps) // 5 - 1
    ring, y_offsets = row_ring(height, width, radius)
    start, pitch = padded_row(width, radius)
    x_offsets = np.empty(2 * radius + 1, np.int64)
    for tap in range(len(x_offsets)):
        x_offsets[tap] = start - radius + tap
    rows, lines = aligned_zeros(5 * pitch), aligned_zeros(14 * pitch)
    flat = out.reshape(out.size)
    for z in range(depth):
        for y in range(height):
            if y % BATCH == 0:
                advance_ring(ring, y_offsets, block, z * height * width, width, width, height, y)
            for x in range(0, width, _LANES):
                d0, d1, d2, d3, d4 = _all_orders(ring, y_offsets, y, x, taps)
                store(rows, start + x, d0)
                store(rows, start + x + pitch, d1)
                store(rows, start + x + 2 * pitch, d2)
                if high_orders:
                    store(rows, start + x + 3 * pitch, d3)
                    store(rows, start + x + 4 * pitch, d4)
            for order in range(5 if high_orders else 3):
                mirror_ends(rows, start + order * pitch, width, radius)
            # A row's last vector may overrun into rows yet to be written, but not past the last.
            to = (z * height + y) * width
            direct = to + width + _LANES <= block.size
            target, at, stride = (flat, to, block.size) if direct else (lines, 0, pitch)
            _steer_row(
                rows, x_offsets, taps, polarity, pitch, width, target, at, stride, high_orders
            )
            for feature in range(0 if direct else len(out)):
                copy(out, feature * block.size + to, lines, feature * pitch, width)


@jit()
def _steer_to_order_2(block: Array, taps: Array, polarity: float, out: Array) -> None:
    _steer(block, taps, polarity, out, False)


@jit()
def _steer_to_order_4(block: Array, taps: Array, polarity: float, out: Array) -> None:
    _steer(block, taps, polarity, out, True)
