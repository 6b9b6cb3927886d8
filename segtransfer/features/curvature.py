"""Gradients and principal curvatures of each slice."""

from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.features.filters import gaussian_derivatives

SECOND_ORDERS = ((0, 2, 0), (0, 1, 1), (0, 0, 2))
_ORDERS = ((0, 0, 0), (0, 1, 0), (0, 0, 1), *SECOND_ORDERS)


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


@jit()
def eigenvalues(yy: Array, xy: Array, xx: Array) -> tuple[Array, Array]:
    """Return the higher and the lower eigenvalue of symmetric 2x2 matrices, in float32."""
    high, low = np.empty(yy.size, np.float32), np.empty(yy.size, np.float32)
    a, b, c, half = yy.ravel(), xy.ravel(), xx.ravel(), np.float32(0.5)
    for i in range(len(a)):
        mean, spread = (a[i] + c[i]) * half, (a[i] - c[i]) * half
        radius = np.sqrt(spread * spread + b[i] * b[i])
        high[i], low[i] = mean + radius, mean - radius
    return high.reshape(yy.shape), low.reshape(yy.shape)
