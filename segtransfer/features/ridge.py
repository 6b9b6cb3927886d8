"""Vessels and neurites, about four pixels wide: steered derivatives, long filters and top-hats."""

import itertools
from collections.abc import Iterator

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import FeatureTable, FixedFilters
from segtransfer.filters.gaussian import gaussian, gaussian_radius
from segtransfer.filters.lines import compress, eigenvalues, line_responses, local_shape
from segtransfer.filters.morphology import closing, dilate, erode, opening
from segtransfer.filters.resample import shrunk
from segtransfer.filters.steerable import steerable_features

_SIGMAS = (1.0, 1.7, 3.0, 5.5)
_LINES = ((1.0, 7), (1.8, 12), (1.1, 15))  # sigma across, reach along
_DEPTH_SIGMAS = (1.5, 3.0)
_BACKGROUND_REACH = 88
_FILTER_REACH = 40
_GAIN = np.float32(2.0)  # compression sets in at about the size of the background's texture


class RidgeFeatures(FixedFilters):
    count = 60

    def halo(self, depth: float | None) -> Shape:
        slices = 0 if depth is None else _slices_reached(_DEPTH_SIGMAS[-1], depth)
        return (slices, _FILTER_REACH + _BACKGROUND_REACH, _FILTER_REACH + _BACKGROUND_REACH)

    def extract(self, block: Array, inner: Region, depth: float | None) -> Iterator[FeatureTable]:
        block = shrunk(block[0], self.pool)
        near = [slice(max(s.start - _FILTER_REACH, 0), s.stop + _FILTER_REACH) for s in inner[1:]]
        y, x = (
            slice(s.start - n.start, s.stop - n.start) for s, n in zip(inner[1:], near, strict=True)
        )
        count = self.count if depth else self.count - 3 * len(_DEPTH_SIGMAS)
        for z in range(inner[0].start, inner[0].stop):
            bright = -_GAIN * block[z : z + 1]
            excess = np.ascontiguousarray((bright - _background(bright))[:, *near])
            # Cutting off what is on the other side of the background hides lesions and their gaps.
            planes = itertools.chain(
                _surroundings(excess),
                _lines(np.maximum(excess, 0)),
                _across_slices(block[:, *near], z, depth) if depth else (),
            )
            table = np.empty((count, y.stop - y.start, x.stop - x.start), np.float32)
            for row, plane in zip(table, planes, strict=True):
                row[...] = plane[..., y, x]
                compress(row)
            yield FeatureTable(1, table.reshape(count, -1))

    def darkness(self, samples: Array) -> Array:
        return samples[:, 0]


def _background(bright: Array) -> Array:
    """Remove the ridges, then the larger spots of the opposite contrast."""
    without_ridges = opening(_smooth(bright, 1.5), (0, 9, 9), octagon=True)
    return _smooth(closing(without_ridges, (0, 25, 25), octagon=True), 5.0)


def _surroundings(excess: Array) -> Iterator[Array]:
    shape = local_shape(excess, 1.5)
    yield shape.value - _smooth(excess, 8.0)
    yield from (shape.value, _smooth(excess, 5.0))
    yield erode(shape.value, (0, 8, 8), octagon=True)
    yield dilate(shape.value, (0, 10, 10), octagon=True) - shape.value
    yield closing(shape.value, (0, 16, 16), octagon=True) - shape.value
    products = (shape.dy * shape.dy, shape.dy * shape.dx, shape.dx * shape.dx)
    for sigma in (3.0, 7.0):
        strong, weak = eigenvalues(*(_smooth(product, sigma) for product in products))
        floor = np.float32(1e-3)
        yield from (np.sqrt(strong + floor), np.sqrt((np.abs(weak) + floor) / (strong + floor)))


def _lines(bright: Array) -> Iterator[Array]:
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
    for radius in (3, 6):
        crest = dilate(smooth, (0, radius, radius), octagon=True)
        yield np.tanh(2 * smooth - crest)
    yield crest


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
