"""Grey value, texture and shape of organelles in EM, averaged within and around structures.

Most filters work in the plane, because most stacks are anisotropic and features must carry to them.
Lengths are in pixels of 10 nm, or in grid points of 20 nm, at the built-in recipe's resolution.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.filters.diffusion import Diffusion
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.lines import eigenvalues, local_shape
from segtransfer.filters.morphology import closing, erode, opening
from segtransfer.filters.resample import shrunk

_GREY_LEVELS = (-1.6, -0.8, 0.0, 0.6)
_STRIDES = ((0, 1, 1), (0, 2, 2), (0, 3, 3))
_SLICE_SIGMA = 1.5  # grid points
_MOST_SLICES = 2
# Each of these is averaged within structures, and around them.
_TEXTURES = (
    *("grey", "change between slices", "slope", "fine opening", "closing", "opening"),
    *("dark lines", "bright lines"),
    *(f"{size} {kind}" for size in ("fine", "coarse") for kind in ("dark", "bright", "saddles")),
    *(f"above grey {level}" for level in _GREY_LEVELS),
)
_CLOSED_TEXTURES = ("grain", "fine slope", "membranes", "gaps", "brightest of three", "closed")
# These look across slices, or show the noise that the averaging of thin slices takes away.
_BY_SLICING = (
    *("between slices", "of three", "solid"),
    *("grain", "fine dark", "fine bright", "fine saddles", "lines"),
)
NAMES = (
    *(f"{texture}, {where}" for texture in _TEXTURES for where in ("within", "around")),
    *(f"{name}, {where}" for name in _CLOSED_TEXTURES for where in ("within", "around", "closed")),
    *("closing 4", "closing 7", "opening 3 of closed", "opening 6 of closed"),
    *(f"{name} at {s}" for s in (1, 2) for name in ("slope", "high curvature", "low", "grey")),
    *(f"{name} at 4" for name in ("slope", "high curvature", "low")),
    *("strong orientation", "weak orientation"),
    *(f"{name} {radius}" for radius in (2, 4) for name in ("solid", "eroded solid")),
)
"""The features, in the order of their rows."""


class OrganelleFeatures(FixedFilters):
    count = len(NAMES)
    slicing_dependent = tuple(
        number for number, name in enumerate(NAMES) if any(word in name for word in _BY_SLICING)
    )

    def halo(self, depth: float | None) -> Shape:
        reach = 18 if self.pool > 1 else 22  # the filters on pixels then reach over more points
        return (2 * _MOST_SLICES, reach, reach)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        block, to_grid = block[0], partial(shrunk, pool=self.pool)
        last, grey = len(block) - 1, to_grid(_smooth(block, 1.0))

        @lru_cache(maxsize=3)
        def compute_features(z: int) -> Array:
            beside = grey[[max(z - 1, 0), min(z + 1, last)]]
            planes = _slice_features(block[z : z + 1], grey[z : z + 1], beside, to_grid)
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
        return -samples[:, NAMES.index("grey, within")]


@jit()
def _across_slices(before: Array, here: Array, after: Array, weight: Any, out: Array) -> None:
    total = np.float32(1) + np.float32(2) * weight
    for at in range(len(here)):
        out[at] = ((before[at] + after[at]) * weight + here[at]) / total


def _slice_features(
    pixels: Array, grey: Array, beside: Array, to_grid: Callable[[Array], Array]
) -> Iterator[Array]:
    within = Diffusion(_smooth(grey, 0.8), _STRIDES, edge=0.6)
    smooth = _smooth(pixels, 1.0)
    closed = to_grid(_closing(smooth, 2))
    fine, coarse = local_shape(pixels, 0.8), local_shape(pixels, 1.6)
    # A vesicle is gone in the next slice, where a mitochondrion is still dark.
    brightest = np.maximum(grey, beside.max(axis=0))
    change = np.abs(beside - grey).sum(axis=0, keepdims=True)
    grain, slope = to_grid(np.abs(pixels - smooth)), to_grid(fine.slope)
    lines, gaps = to_grid(np.maximum(coarse.high, 0)), to_grid(np.maximum(-coarse.low, 0))
    textures = [grey, change, to_grid(coarse.slope), to_grid(_opening(smooth, 2))]
    textures += [_closing(grey, 2), _opening(grey, 2)]
    textures += [to_grid(np.maximum(fine.high, 0)), to_grid(np.maximum(-fine.low, 0))]
    for shape in (fine, coarse):
        dark_spots, bright_spots = np.maximum(shape.low, 0), np.maximum(-shape.high, 0)
        saddles = np.sqrt(np.maximum(-shape.high * shape.low, 0))
        textures += map(to_grid, (dark_spots, bright_spots, saddles))
    textures += [to_grid(np.tanh(3 * (smooth - level))) for level in _GREY_LEVELS]
    for texture in textures:
        yield within(texture)
        yield _smooth(texture, 4.0)
    for texture in (grain, slope, lines, gaps, brightest, closed):
        diffused = within(texture)
        yield from (diffused, _smooth(texture, 4.0), _closing(diffused, 4))
    yield from _outlines(grey, closed)
    products = [to_grid(a * b) for a, b in ((fine.dy,) * 2, (fine.dy, fine.dx), (fine.dx,) * 2)]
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
