"""Make a micrograph's mask of whole objects, each outlined by SAM 2 and apart from the next."""

import math
from functools import partial

import numpy as np
from scipy import ndimage

from segtransfer._cache import CACHE, arrays_digest
from segtransfer._grid import TileGrid, aligned, grow, overlap, relative, shape_of
from segtransfer._types import Array, Progress, Region, Shape
from segtransfer.filters.gaussian import gaussian
from segtransfer.predictors.predictor import Predictor, Scored, Wrapper
from segtransfer.predictors.proposals import choose_objects
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.samples.domain import Labelled

_CELL = (1, 192, 192)  # grid points; objects are chosen for fixed cells, whatever the tiling
_MARGIN = (0, 96, 96)  # around a cell, in which the rivals of its objects lie
_DOUBTS = (0.5, 6.0)  # the least and the greatest log-odds, to either side of the threshold
_SMOOTHING = (0, 0.6, 0.6)  # grid points; it rounds off the steps of an outline


class Outlined(Wrapper):
    """Gives another predictor's log-odds the shapes of the proposals that they speak for."""

    def __init__(self, base: Predictor, marks: Labelled, progress: Progress) -> None:
        super().__init__(base)
        self.marks, self._progress, self.parting = marks, progress, "mask"

    def halo(self, resampled: ResampledImage) -> Shape:
        return tuple(np.add(self.base.halo(resampled), np.multiply(_MARGIN, 2)).tolist())

    def log_odds(
        self,
        resampled: ResampledImage,
        region: Region,
        scored: Scored | None = None,
        flat: bool = False,
        with_rims: bool = False,
    ) -> tuple[Array, bool]:
        """A ``flat`` look is a quick one, and has no outlines."""
        if flat:
            return self.base.log_odds(resampled, region, scored, flat)
        outer = grow(aligned(region, _CELL, resampled.shape), _MARGIN, resampled.shape)
        has_rims = self.base.parting == "rims"
        odds, near_blanks = self.base.log_odds(resampled, outer, scored, with_rims=has_rims)
        level = np.float32(math.log(self.threshold / (1 - self.threshold)))
        marks = (self.marks.places, self.marks.labels)
        result = np.empty((self.class_count, *shape_of(region)), np.float32)
        for cell in TileGrid(resampled.shape, _CELL).overlapping(region):
            around = grow(cell, _MARGIN, resampled.shape)
            own = odds[:, *relative(around, outer)].copy()
            own[: self.class_count] -= level  # the threshold is not that of the rims
            key = ("outlined", resampled.key, repr(cell), arrays_digest(own, *marks))
            shaped = CACHE.computed(
                key, partial(self._shaped, own, resampled, around), np.ndarray.__sizeof__
            )
            here, in_cell = overlap(region, cell)
            result[:, *here] = shaped[:, *relative(cell, around)][:, *in_cell] + level
        return result, near_blanks

    def _shaped(self, odds: Array, resampled: ResampledImage, region: Region) -> Array:
        rims = odds[-1] if self.base.parting == "rims" else None
        odds = odds[: self.class_count]
        chosen = choose_objects(odds, resampled, region, self.marks, self._progress, rims)
        return outlined_odds(odds, *chosen)


def outlined_odds(odds: Array, objects: Array, classes: Array) -> Array:
    """Return (classes, 1, y, x) log-odds that are positive in the objects, less their seams."""
    sizes = np.maximum(np.bincount(objects.ravel(), minlength=len(classes)), 1)
    shaped = np.empty_like(odds)
    for label, plane in enumerate(odds, 1):
        means = np.bincount(objects.ravel(), plane.ravel(), len(classes)) / sizes
        sureness = np.clip(np.where(objects, np.abs(means)[objects], -plane), *_DOUBTS)
        is_own = gaussian((classes[objects] == label).astype(np.float32), _SMOOTHING)
        shaped[label - 1] = (2 * is_own - 1) * gaussian(sureness.astype(np.float32), (0, 2, 2))
    seams = seams_between(objects, classes)
    shaped[:, seams] = -np.abs(shaped[:, seams]) - _DOUBTS[0]
    return shaped


def seams_between(objects: Array, classes: Array) -> Array:
    """Return a line of grid points that keeps the objects of a class apart, at corners too."""
    seams = np.zeros(objects.shape, bool)
    for label in np.unique(classes[1:]):
        own = objects * (classes[objects] == label)
        highest = ndimage.maximum_filter(own, (1, 3, 3))
        lowest = ndimage.minimum_filter(np.where(own, own, len(classes)), (1, 3, 3))
        seams |= np.where(own, own < highest, (lowest < highest) & (objects == 0))
    return seams
