"""Grey value, texture and shape of organelles in EM, averaged within and around structures.

Most filters work in the plane, because most stacks are anisotropic and features must carry to them.
Lengths are in pixels of 10 nm, or in grid points of 20 nm, at the built-in recipe's resolution.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.filters.diffusion import Diffusion
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.lines import eigenvalues, local_shape
from segtransfer.filters.morphology import closing, erode, opening
from segtransfer.filters.resample import halve

_GREY_LEVELS = (-1.6, -0.8, 0.0, 0.6)
_STRIDES = ((0, 1, 1), (0, 2, 2), (0, 3, 3))
_SLICE_SIGMA = 1.5  # grid points
_MOST_SLICES = 2


class Features(FixedFilters):
    """See the module."""

    is_ridges = False
    count = 75
    pool = 2

    def halo(self, depth: float | None) -> Shape:
        return (2 * _MOST_SLICES, 18, 18)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        last = len(block) - 1
        grey = halve(_smooth(block, 1.0))

        @lru_cache(maxsize=3)
        def compute_features(z: int) -> Array:
            beside = grey[[max(z - 1, 0), min(z + 1, last)]]
            planes = _slice_features(block[z : z + 1], grey[z : z + 1], beside)
            return np.stack([plane[0, inner[1], inner[2]] for plane in planes])

        weight = np.float32(0 if depth is None else np.exp(-0.5 * (depth / _SLICE_SIGMA) ** 2))
        solids = np.stack([solid[inner] for solid in _solids(grey, depth)], axis=1)
        for z, solid in enumerate(solids, inner[0].start):
            before, here, after = (
                compute_features(min(max(at, 0), last)) for at in (z - 1, z, z + 1)
            )
            table = np.empty((self.count, *here.shape[1:]), np.float32)
            table[len(here) :] = solid
            _across_slices(before.ravel(), here.ravel(), after.ravel(), weight, table.ravel())
            yield FeatureTable(1, table.reshape(self.count, -1))

    def darkness(self, samples: Array) -> Array:
        return -samples[:, 0]


@jit()
def _across_slices(before: Array, here: Array, after: Array, weight: Any, out: Array) -> None:
    total = np.float32(1) + np.float32(2) * weight
    for at in range(len(here)):
        out[at] = ((before[at] + after[at]) * weight + here[at]) / total


def _slice_features(pixels: Array, grey: Array, beside: Array) -> Iterator[Array]:
    within = Diffusion(_smooth(grey, 0.8), _STRIDES, edge=0.6)
    smooth = _smooth(pixels, 1.0)
    closed = halve(_closing(smooth, 2))
    fine, coarse = local_shape(pixels, 0.8), local_shape(pixels, 1.6)
    # A vesicle is gone in the next slice, where a mitochondrion is still dark.
    brightest = np.maximum(grey, beside.max(axis=0))
    change = np.abs(beside - grey).sum(axis=0, keepdims=True)
    grain, slope = halve(np.abs(pixels - smooth)), halve(fine.slope)
    lines, gaps = halve(np.maximum(coarse.high, 0)), halve(np.maximum(-coarse.low, 0))
    textures = [grey, change, halve(coarse.slope), halve(_opening(smooth, 2))]
    textures += [_closing(grey, 2), _opening(grey, 2)]
    textures += [halve(np.maximum(fine.high, 0)), halve(np.maximum(-fine.low, 0))]
    for shape in (fine, coarse):
        dark_spots, bright_spots = np.maximum(shape.low, 0), np.maximum(-shape.high, 0)
        saddles = np.sqrt(np.maximum(-shape.high * shape.low, 0))
        textures += map(halve, (dark_spots, bright_spots, saddles))
    textures += [halve(np.tanh(3 * (smooth - level))) for level in _GREY_LEVELS]
    for texture in textures:
        yield within(texture)
        yield _smooth(texture, 4.0)
    for texture in (grain, slope, lines, gaps, brightest, closed):
        pooled = within(texture)
        yield from (pooled, _smooth(texture, 4.0), _closing(pooled, 4))
    yield from _outlines(grey, closed)
    products = [halve(a * b) for a, b in ((fine.dy,) * 2, (fine.dy, fine.dx), (fine.dx,) * 2)]
    for eigenvalue in eigenvalues(*(_smooth(product, 2.0) for product in products)):
        yield np.sqrt(np.sqrt(np.abs(eigenvalue) + np.float32(1e-4)))


def _solids(grey: Array, depth: float | None) -> Iterator[Array]:
    """Measure what stays dark when all that is thin in any of three directions is removed."""
    smooth = _smooth(grey, 0.8)
    for radius in (2, 4):
        slices = 0 if depth is None else min(round(radius / depth), _MOST_SLICES)
        solid = _smooth(closing(smooth, (slices, radius, radius), octagon=True), 1.0)
        yield from (solid, erode(solid, (0, 2, 2), octagon=True))


def _outlines(grey: Array, closed: Array) -> Iterator[Array]:
    yield from (_closing(grey, 4), _closing(grey, 7), _opening(closed, 3), _opening(closed, 6))
    for sigma in (1.0, 2.0, 4.0):
        shape = local_shape(grey, sigma)
        yield from (shape.slope, shape.high, shape.low)
        if sigma < 4:
            yield shape.value


def _smooth(block: Array, sigma: float) -> Array:
    return gaussian(block, (0, sigma, sigma))


def _closing(block: Array, radius: int) -> Array:
    return closing(block, (0, radius, radius), octagon=True)


def _opening(block: Array, radius: int) -> Array:
    return opening(block, (0, radius, radius), octagon=True)
