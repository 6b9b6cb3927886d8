"""Vessels and neurites, about four pixels wide: steered derivatives, long filters and top-hats."""

from collections.abc import Iterator

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.features.curvature import local_shape
from segtransfer.features.filters import gaussian, gaussian_radius
from segtransfer.features.kind import Rows
from segtransfer.features.line_filters import compress, line_responses
from segtransfer.features.morphology import closing, dilate, opening
from segtransfer.features.steerable import steerable_features

_SIGMAS = (1.0, 1.7, 3.0, 5.5)
_LINES = ((1.0, 7), (1.8, 12), (1.1, 15))  # sigma across, reach along
_DEPTH_SIGMAS = (1.5, 3.0)
_GAIN = np.float32(2.0)  # compression sets in at about the size of the background's texture


class Features:
    """See the module."""

    version = 1
    count = 49
    pool = 1
    grid = None

    def halo(self, depth: float | None) -> Shape:
        return (0 if depth is None else _slices_reached(_DEPTH_SIGMAS[-1], depth), 40, 40)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[Rows]:
        for z in range(inner[0].start, inner[0].stop):
            planes = list(_in_plane(-_GAIN * block[z : z + 1]))
            if depth is not None:
                planes += _across_slices(block, z, depth)
            table = np.stack([plane[..., inner[1], inner[2]].ravel() for plane in planes])
            compress(table)
            yield Rows(1, table)

    def darkness(self, samples: Array) -> Array:
        return samples[:, 0]


def _in_plane(bright: Array) -> Iterator[Array]:
    smooth = _smooth(bright, 0.8)
    yield smooth - _smooth(bright, 12.0)
    yield smooth - _smooth(bright, 4.0)
    # Dividing by the texture nearby finds faint vessels in dim parts, and spares rough ones.
    shape = local_shape(bright, 1.4)
    roughness = np.sqrt(_smooth(np.minimum(np.square(shape.high + shape.low), 16), 11.0))
    quiet = 1 / (roughness + np.float32(0.2))
    yield roughness
    for sigma in _SIGMAS:
        u, v, uu, _, vv = steerable_features(bright, [sigma], max_order=2)
        yield from (u, v, uu, vv)
        if sigma < _SIGMAS[-1]:
            yield uu * quiet
    for sigma, reach in _LINES:
        highest, lowest, deviation = line_responses(bright[0], sigma, reach)
        yield from (highest, lowest, deviation, highest * quiet)
    hats = [smooth - opening(smooth, (0, radius, radius), octagon=True) for radius in (3, 7, 12)]
    yield from hats
    for radius in (3, 7):
        yield closing(smooth, (0, radius, radius), octagon=True) - smooth
    # People draw a vessel's edge at a share of its own contrast, whatever that is.
    for radius in (2, 5):
        yield 4 * hats[1] / (dilate(hats[1], (0, radius, radius), octagon=True) + np.float32(1))


def _across_slices(block: Array, z: int, depth: float) -> Iterator[Array]:
    """Tell a line in focus from its haze in the slices beside it, and see one that runs along z."""
    for sigma in _DEPTH_SIGMAS:
        reach, z_sigma = _slices_reached(sigma, depth), max(sigma / depth, 0.6)
        near = np.clip(np.arange(z - reach, z + reach + 1), 0, len(block) - 1)
        weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / z_sigma) ** 2)
        weights = (-_GAIN * weights / weights.sum()).astype(np.float32)
        mean = (block[near] * weights[:, None, None]).sum(axis=0, keepdims=True)
        shape = local_shape(mean, sigma)
        yield _smooth(-_GAIN * block[z : z + 1] - mean, 1.0)
        yield from (sigma**2 * shape.high, sigma**2 * shape.low)


def _slices_reached(sigma: float, depth: float) -> int:
    return gaussian_radius(max(sigma / depth, 0.6), truncate=2.0)


def _smooth(block: Array, sigma: float) -> Array:
    return gaussian(block, (0, sigma, sigma))
