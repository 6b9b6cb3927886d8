"""Find lines: by the curvatures of each slice, and by long filters that add those up."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.filters.gaussian import gaussian_derivatives

SECOND_ORDERS = ((0, 2, 0), (0, 1, 1), (0, 0, 2))
_ORDERS = ((0, 0, 0), (0, 1, 0), (0, 0, 1), *SECOND_ORDERS)
_DIRECTIONS = 12
_TAPS_PER_SIDE = 5


class LocalShape(NamedTuple):
    """The smoothed grey value, its gradient, and the Hessian's higher and lower eigenvalue."""

    value: Array
    dy: Array
    dx: Array
    slope: Array
    high: Array
    low: Array


def local_shape(block: Array, sigma: float) -> LocalShape:
    """Measure a (z, y, x) block in the plane; derivatives are per pixel."""
    value, dy, dx, yy, xy, xx = gaussian_derivatives(block, (0, sigma, sigma), _ORDERS)
    return LocalShape(value, dy, dx, np.sqrt(dy * dy + dx * dx), *eigenvalues(yy, xy, xx))


def eigenvalues(yy: Array, xy: Array, xx: Array) -> tuple[Array, Array]:
    """Return the higher and the lower eigenvalue of symmetric 2x2 matrices."""
    mean, spread = (yy + xx) / 2, (yy - xx) / 2
    radius = np.sqrt(spread * spread + xy * xy)
    return mean + radius, mean - radius


def line_responses(plane: Array, sigma: float, reach: int) -> Array:
    """Return the (3, y, x) highest, lowest and deviation over directions, for bright lines.

    ``sigma`` sets the width of the line in the (y, x) ``plane``; it runs ``reach`` pixels each way.
    """
    hessian = gaussian_derivatives(plane[None], (0, sigma, sigma), SECOND_ORDERS)[:, 0]
    padded = np.pad(hessian, ((0, 0), (reach, reach), (reach, reach)), "symmetric")
    across, offsets, weights = _line_taps(sigma, reach, padded.shape[2])
    start = reach * padded.shape[2] + reach
    responses = _respond(padded.reshape(3, -1), across, offsets, weights, start)
    return responses.reshape(padded.shape)[:, reach:-reach, reach:-reach]


@lru_cache(maxsize=64)
def _line_taps(sigma: float, reach: int, pitch: int) -> tuple[Array, Array, Array]:
    angles = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    sin, cos = np.sin(angles), np.cos(angles)
    across = -(sigma**2) * np.column_stack([cos * cos, -2 * cos * sin, sin * sin])
    along = np.linspace(0, 1, _TAPS_PER_SIDE + 1)
    dy, dx = (np.rint(np.outer(part, along * reach).round(6)) for part in (sin, cos))
    weights = np.exp(-1.4 * along**2)
    weights /= 2 * weights.sum() - weights[0]
    return across.astype(np.float32), (dy * pitch + dx).astype(np.int64), weights.astype(np.float32)


@jit()
def _respond(hessian: Array, across: Array, offsets: Array, weights: Array, start: int) -> Array:
    count = hessian.shape[1] - 2 * start
    out = np.zeros(hessian.shape, np.float32)
    high, low, spread = out[0, start:], out[1, start:], out[2, start:]
    high[:count], low[:count] = -np.inf, np.inf
    curvature, total = np.empty(hessian.shape[1], np.float32), np.zeros(count, np.float32)
    line = np.empty(4096, np.float32)
    yy, xy, xx = hessian[0], hessian[1], hessian[2]
    for direction in range(len(across)):
        a, b, c = across[direction]
        for i in range(len(curvature)):
            curvature[i] = a * yy[i] + b * xy[i] + c * xx[i]
        for first in range(0, count, len(line)):
            length, centre = min(len(line), count - first), curvature[start + first :]
            for i in range(length):
                line[i] = weights[0] * centre[i]
            for tap in range(1, len(weights)):
                ahead = curvature[start + first + offsets[direction, tap] :]
                behind = curvature[start + first - offsets[direction, tap] :]
                weight = weights[tap]
                for i in range(length):
                    line[i] += weight * (ahead[i] + behind[i])
            highs, lows, sums, squares = high[first:], low[first:], total[first:], spread[first:]
            for i in range(length):
                highs[i] = line[i] if line[i] > highs[i] else highs[i]
                lows[i] = line[i] if line[i] < lows[i] else lows[i]
            for i in range(length):
                sums[i] += line[i]
                squares[i] += line[i] * line[i]
    share = np.float32(1 / len(across))
    for i in range(count):
        spread[i] = np.sqrt(abs(spread[i] * share - (total[i] * share) ** 2))
    return out


@jit()
def compress(values: Array) -> None:
    """Pull in large float32 values, in place, much as arcsinh does at a tenth of its cost."""
    flat = values.reshape(-1)
    for i in range(len(flat)):
        root = np.sqrt(np.float32(1) + abs(flat[i]))
        flat[i] /= root * np.sqrt(root)
