"""What segmenting, previews, suggestions and teaching ask of the classifier or the network."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol, Self

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import grow, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.features.extractor import BlockOperator
from segtransfer.filters.lumens import LUMEN_REACH
from segtransfer.predictors.cleanup import (
    SEAM_REACH,
    cleaned_log_odds,
    cleanup_halo,
    fill_lumens,
    sharpen_lines,
    sharpen_seams,
)
from segtransfer.predictors.settling import SettledClicks
from segtransfer.predictors.vessel_edges import CRESTS_REACH, follow_crests
from segtransfer.preprocess.resampled import FeatureBlock, ResampledImage
from segtransfer.recipes.recipe import Cleanup
from segtransfer.tiles.source import Parting

Scored = Callable[[ResampledImage, Region], Iterable[tuple[FeatureBlock, Array]]]
"""Gives the pieces that cover a region of grid points, each with its (classes, z, y, x) scores."""


class Predictor(Protocol):
    """Gives each class's log-odds on the working grid. It never changes, and can be pickled.

    It works in three steps: its ``operator`` runs on the pixels, ``embed`` takes the result to a
    space in which similar grid points lie close, and ``score`` judges them there. A click leaves
    the first step as it is, so a viewer keeps its results.

    Attributes
    ----------
    threshold
        The probability above which a voxel is best taken for foreground.
    sigma
        The distance in the embedding over which a click acts.
    digest
        Equal for predictors that give equal scores.
    parting
        What tells touching objects apart. For "rims", their log-odds are the operator's last row.
    settled
        The clicks, which have the last word on their own objects.
    """

    operator: BlockOperator
    cleanup: Cleanup
    class_count: int
    dimensions: int
    threshold: float
    sigma: float
    digest: str
    parting: Parting = "shape"
    settled: SettledClicks | None = None

    @abstractmethod
    def embed(self, table: Array) -> Array:
        """Return the (dimensions, n) embedding of the operator's (numbers, n) table."""

    @abstractmethod
    def score(self, embedding: Array) -> Array:
        """Return (classes, n) scores, which are positive within a class, and 1 where it is sure."""

    @abstractmethod
    def tile_shape(self, resampled: ResampledImage) -> Array:
        """Return the largest tile of a stack that is worth computing at once, in voxels."""

    def redraws(self, resampled: ResampledImage) -> bool:
        """Whether vessels get their widths from the image, which needs a photograph."""
        return self.cleanup.redraw and not resampled.image.is_3d

    def halo(self, resampled: ResampledImage) -> Shape:
        """Return how many grid points beyond its own the log-odds of one depend on."""
        scores = self.scores_halo(resampled)
        return tuple(np.add(self.operator.halo(resampled.depth), scores).tolist())

    def scores_halo(self, resampled: ResampledImage, flat: bool = False) -> Shape:
        """Return the same for the scores that they depend on."""
        lumens = LUMEN_REACH if resampled.sheaths else 0
        reach = lumens + CRESTS_REACH * self.redraws(resampled)
        reach += SEAM_REACH * (self.parting == "rims")
        smoothing = cleanup_halo(self.cleanup, None if flat else resampled.depth)
        return tuple(np.add(smoothing, (0, reach, reach)).tolist())

    def log_odds(
        self,
        resampled: ResampledImage,
        region: Region,
        scored: Scored | None = None,
        flat: bool = False,
        with_rims: bool = False,
    ) -> tuple[Array, bool]:
        """Return the (classes, z, y, x) log-odds of some grid points, and if blanks are near.

        ``flat`` cleans up each slice alone, and settles no click. ``with_rims`` adds the rims'
        log-odds as one more class.
        """
        depth = None if flat else resampled.depth
        outer = grow(region, self.scores_halo(resampled, flat), resampled.shape)
        scores = np.empty((self.class_count, *shape_of(outer)), np.float32)
        guide, valid = np.empty(scores.shape[1:], np.float32), np.empty(scores.shape[1:], bool)
        rims, near_blanks = np.empty((int(with_rims), *guide.shape), np.float32), False
        for block, values in (scored or self.scored)(resampled, outer):
            place = relative(block.region, outer)
            scores[:, *place], guide[place], valid[place] = values, block.guide, block.valid
            near_blanks |= block.near_blanks
            if with_rims:
                rims[:, *place] = block.per_point(block.features.table[-1:])
        odds = cleaned_log_odds(scores, guide, valid, self.cleanup, depth)
        sharpen_lines(odds, self.cleanup, resampled.scale)
        if self.redraws(resampled):
            follow_crests(odds, resampled)
        if self.parting == "rims":
            sharpen_seams(odds)
        fill_lumens(odds, guide, resampled.sheaths)
        inner = relative(region, outer)
        odds, valid = odds[:, *inner], valid[inner]
        odds[:, ~valid] = np.minimum(odds[:, ~valid], -2 * self.cleanup.slope)
        if self.settled and not flat:
            around_click = partial(self.odds_around_click, resampled, scored)
            self.settled.apply(odds, resampled, region, around_click)
        return np.concatenate([odds, rims[:, *inner]]) if with_rims else odds, near_blanks

    def odds_around_click(
        self, resampled: ResampledImage, scored: Scored | None, box: Region
    ) -> Array:
        """Return the log-odds of a box of one slice, in which a click's object is sought."""
        return CACHE.computed(  # each tile near a click asks for it
            ("around a click", resampled.key, self.digest, self.cleanup, repr(box)),
            lambda: self.log_odds(resampled, box, scored, flat=True)[0].copy(),
            lambda found: found.nbytes,
        )

    def scored(
        self, resampled: ResampledImage, region: Region
    ) -> Iterator[tuple[FeatureBlock, Array]]:
        for block in resampled.feature_blocks(self.operator, region):
            yield block, self.scores_of(block)

    def scores_on(self, resampled: ResampledImage, region: Region) -> Array:
        """Return the (classes, z, y, x) scores of some grid points, before their clean-up."""
        scores = np.empty((self.class_count, *shape_of(region)), np.float32)
        for block, values in self.scored(resampled, region):
            scores[:, *relative(block.region, region)] = values
        return scores

    def scores_of(self, block: FeatureBlock) -> Array:
        """Return the (classes, z, y, x) scores of a block of the operator's results."""
        return block.per_point(self.score(self.embed(block.features.table)))

    def with_threshold(self, threshold: float | None) -> Self:
        changed = copy.copy(self)
        changed.threshold = threshold or self.threshold
        return changed

    def with_settled(self, settled: SettledClicks | None) -> Self:
        """Return this predictor, which has no settled clicks yet, with these."""
        if settled is None:
            return self
        changed = copy.copy(self)
        changed.settled, changed.digest = settled, f"{self.digest} {settled.digest}"
        return changed


class Wrapper(Predictor):
    """Does as another predictor does. A subclass changes one of the steps."""

    def __init__(self, base: Predictor) -> None:
        self.base, self.operator, self.cleanup = base, base.operator, base.cleanup
        self.class_count, self.dimensions = base.class_count, base.dimensions
        self.threshold, self.parting = base.threshold, base.parting
        self.sigma, self.digest = base.sigma, base.digest

    def embed(self, table: Array) -> Array:
        return self.base.embed(table)

    def score(self, embedding: Array) -> Array:
        return self.base.score(embedding)

    def tile_shape(self, resampled: ResampledImage) -> Array:
        return self.base.tile_shape(resampled)
