"""Make a network's axons those that myelin rings: drop doubtful ones, and add very large ones.

A gap between sheaths or a bare axon often gets a faint or partial outline, and would count as a
fibre. Deep inside a very large axon the network sees no sheath, unless it looks at a coarser grid.
"""

import math
from typing import NamedTuple

import numpy as np

from segtransfer._grid import grow, relative
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.morphology import dilate, opening
from segtransfer.filters.resample import axis_taps, resample
from segtransfer.predictors.cleanup import result_layers
from segtransfer.predictors.predictor import Predictor, Scored, Wrapper
from segtransfer.preprocess.resampled import ResampledImage

MYELIN, AXON = 1, 2
_WIDEST = 40  # grid points; a wider axon is always kept, so that tiles agree
_REACH = (0, _WIDEST + 1, _WIDEST + 1)
_RINGED = 0.5  # the least share of an axon's outline that borders on myelin
_DROPPED = 1.0  # log-odds below the threshold
_ZOOM = 4  # of the coarser grid, in whose points the next two radii are
_GIANT = (0, 9, 9)  # of a disc that fits in a very large axon
_SHEATH = (0, 12, 12)  # around it, within which its sheath lies
_SURE = 2.0  # log-odds on that grid
_NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)


class Axons(NamedTuple):
    """The numbered axons of a slice, and arrays with an entry for each.

    ``sides`` are the longer ones of their boxes, ``ringed`` the shares of their outlines that
    border on myelin, and ``sure`` their mean probabilities.
    """

    numbers: Array
    areas: Array
    sides: Array
    ringed: Array
    sure: Array


def find_axons(odds: Array, threshold: float) -> Axons:
    """Describe the axons in (classes, y, x) log-odds. The image's border is no outline."""
    from scipy import ndimage

    layers = result_layers(odds, threshold, ["mask", "scores"])
    numbers, count = ndimage.label(layers["mask"] == AXON)
    sides = [max(y.stop - y.start, x.stop - x.start) for y, x in ndimage.find_objects(numbers)]

    def summed(values: Array) -> Array:
        return np.bincount(numbers.ravel(), values.ravel(), count + 1)[1:]

    def edges_to(label: int) -> Array:
        is_label = (layers["mask"] == label).view(np.uint8)
        return summed(ndimage.convolve(is_label, _NEIGHBOURS, mode="constant"))

    areas, covered = summed(numbers > 0), edges_to(MYELIN)
    ringed = covered / np.maximum(covered + edges_to(0), 1)
    return Axons(
        numbers, areas, np.array(sides), ringed, summed(layers["scores"][AXON - 1]) / areas
    )


class Ringed(Wrapper):
    """Mends another predictor's axons. One with any of the (t, z, y, x) marks is never dropped."""

    def __init__(self, base: Predictor, marks: Array) -> None:
        super().__init__(base)
        self.marks = marks

    def halo(self, resampled: ResampledImage) -> Shape:
        return tuple(np.add(self.base.halo(resampled), _REACH).tolist())

    def log_odds(
        self,
        resampled: ResampledImage,
        region: Region,
        scored: Scored | None = None,
        flat: bool = False,
        with_rims: bool = False,
    ) -> tuple[Array, bool]:
        outer = grow(region, _REACH, resampled.shape)
        odds, near_blanks = self.base.log_odds(resampled, outer, scored, flat, with_rims)
        self._add_giants(odds[: self.class_count], resampled, outer, scored, flat)
        marks = resampled.grid_points_of(self.marks[self.marks[:, 0] == resampled.frame, 1:])
        marks -= [part.start for part in outer]
        marks = marks[((marks >= 0) & (marks < odds.shape[1:])).all(axis=1)]
        for z in range(odds.shape[1]):
            drop_doubtful(odds[: self.class_count, z], self.threshold, marks[marks[:, 0] == z, 1:])
        return odds[:, *relative(region, outer)], near_blanks

    def _add_giants(
        self, odds: Array, fine: ResampledImage, region: Region, scored: Scored | None, flat: bool
    ) -> None:
        """The coarser grid gives the inside of such an axon, and fills the gaps in its sheath."""
        coarse = fine.zoomed(_ZOOM)
        steps = np.divide(fine.step, coarse.step)
        taps = [axis_taps(*along) for along in zip(region, steps, coarse.shape, strict=True)]
        sources = tuple(along.source for along in taps)
        outer = grow(sources, (2 * np.array(_GIANT) + _SHEATH).tolist(), coarse.shape)
        found, inner = self.base.log_odds(coarse, outer, scored, flat)[0], relative(sources, outer)
        inside = opening(found[AXON - 1], _GIANT, octagon=True)
        around = dilate(inside, _SHEATH, octagon=True)[inner]
        if around.max() <= _SURE:
            return
        found = np.array([resample(plane[inner], taps) for plane in found])
        is_gap = (odds.max(axis=0) < 0) & (found.max(axis=0) > _SURE)
        is_gap &= resample(around, taps) > _SURE
        np.copyto(odds, found, where=is_gap | (resample(inside[inner], taps) > _SURE))


def drop_doubtful(odds: Array, threshold: float, marks: Array) -> None:
    """An axon's mean probability must lie nearer to 1 than to the threshold. Marks are (y, x)."""
    axons = find_axons(odds, threshold)
    is_doubtful = (axons.ringed < _RINGED) | (axons.sure < (1 + threshold) / 2)
    is_dropped = np.r_[False, is_doubtful & (axons.sides <= _WIDEST)]
    is_dropped[axons.numbers[tuple(marks.T)]] = False
    odds[AXON - 1, is_dropped[axons.numbers]] = math.log(threshold / (1 - threshold)) - _DROPPED
