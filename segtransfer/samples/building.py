"""Make a domain from images and whatever labels they have, or add labels to one."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import spread_patches
from segtransfer._types import Array, Progress, Region
from segtransfer.features.extractor import Extractors
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Calibration, calibrate, usable_pixel_nm
from segtransfer.preprocess.normalisation import normalisation_of
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.dense import Annotated, draw_dense
from segtransfer.samples.domain import DENSE, Domain, KnownImage, Labelled
from segtransfer.samples.patches import Frame, domain_statistics, sampled_frames
from segtransfer.samples.points import (
    ResampledImages,
    compute_point_features,
    merge_points,
    thin_points,
)

logger = logging.getLogger(__name__)

_TOLERATED_LOSS = 0.03


@dataclass(frozen=True)
class DomainBuilder:
    """Holds what one ``train`` or ``adapt`` call was given.

    ``points`` are clicks and scribbles with no features yet; their places number ``images``.
    """

    images: Sequence[Image]
    recipe: Recipe
    extractors: Extractors
    points: Labelled
    annotations: Sequence[Annotated]
    seed: int
    progress: Progress

    def new(self, reference: Calibration | None, **choices: Any) -> Domain:
        calibration = calibrate(self.images, self.recipe, reference, **choices)
        known = tuple(KnownImage(image.fingerprint(), image.name) for image in self.images)
        name = known[0].name or "array"
        name += f" and {len(known) - 1} more" if len(known) > 1 else ""
        calibration = self.sparing_objects(calibration)
        return self.with_polarity_checked(self.sampled(name, known, calibration))

    def extend(self, domain: Domain, **choices: Any) -> Domain:
        """Add the points, and any further images, to a domain that has some of these images."""
        known = list(domain.images)
        for image in self.images:
            if all(image.fingerprint() != other.fingerprint for other in known):
                known.append(KnownImage(image.fingerprint(), image.name))
        domain = replace(domain, images=tuple(known))
        numbers = [domain.index_of(image.fingerprint()) for image in self.images]
        by_number = dict(zip(numbers, self.images, strict=True))
        places = self.points.places.copy()
        places[:, 0] = np.array(numbers)[places[:, 0]]
        new = replace(self.points, places=places)
        dense = domain.labelled.origins == DENSE
        old = domain.labelled[~dense]

        calibration = domain.calibration.overridden(**choices)
        if len(known) == 1 and _has_other_pixel_size(self.images[0], calibration, self.recipe):
            fixed = {name: getattr(calibration, name) for name in calibration.fixed}
            calibration = calibrate(self.images, self.recipe, calibration, **fixed)
        if len(by_number) == len(known) and not dense.any():
            calibration = self.sparing_objects(calibration)
        same_calibration = replace(calibration, fixed=()) == replace(domain.calibration, fixed=())
        if same_calibration:
            resampled = _resampled_images(by_number, self.recipe, calibration)
            new = compute_point_features(
                thin_points(new, resampled, self.seed), resampled, self.extractors, self.progress
            )
            labelled = domain.labelled[dense].joined(merge_points(old, _usable(new)))
            domain = replace(domain, calibration=calibration, labelled=labelled)
        if len(by_number) < len(known) or dense.any():  # it cannot be computed anew
            if not same_calibration:
                raise InputError(
                    "Changing the spacing, scale, polarity or field of view needs all images of "
                    "the domain, and its dense labels if it had any. Give them all, or train again."
                )
            return domain
        images = [by_number[number] for number in range(len(known))]
        whole = replace(self, images=images, points=old.joined(new))
        if not same_calibration:
            domain = whole.sampled(domain.name, domain.images, calibration)
        return whole.with_polarity_checked(domain)

    def sparing_objects(self, calibration: Calibration) -> Calibration:
        """Leave nothing out as empty if labelled objects lie there, as a plain lumen may."""
        finds_tissue = normalisation_of(self.recipe).finds_tissue and calibration.field_of_view
        if not finds_tissue or "field_of_view" in calibration.fixed:
            return calibration
        sparing = replace(calibration, field_of_view=False)
        strict, lenient = (
            _resampled_images(dict(enumerate(self.images)), self.recipe, one)
            for one in (calibration, sparing)
        )
        lost = labelled = 0
        for number, frame, region, objects in self._labelled_objects(calibration):
            labelled += int(objects.sum())
            if (left_out := objects & strict(number, frame).blank(region)).any():
                lost += int(np.sum(left_out & ~lenient(number, frame).blank(region)))
        if lost <= max(_TOLERATED_LOSS * labelled, 1):
            return calibration
        logger.info("Some labelled objects are as plain as resin, so plain parts are not left out.")
        return sparing

    def _labelled_objects(
        self, calibration: Calibration
    ) -> Iterator[tuple[int, int, Region, Array]]:
        """Yield a sample of regions of the images' frames, with the objects' voxels in them."""
        points = self.points[self.points.labels > 0]
        for number, frame, *voxel in points.places[:: len(points) // 100 + 1].tolist():
            yield number, frame, tuple(slice(at, at + 1) for at in voxel), np.ones((1, 1, 1), bool)
        frames = sampled_frames(self.images, self.recipe, calibration) if self.annotations else []
        for number, resampled in frames:
            each = math.ceil(16 / len(frames))
            for region in itertools.islice(
                spread_patches(resampled.image.spatial_shape, 512, each, 0), each
            ):
                labels, counts = self.annotations[number].read(region, resampled.frame)
                yield number, resampled.frame, region, (labels > 0) & counts

    def sampled(self, name: str, known: tuple[KnownImage, ...], calibration: Calibration) -> Domain:
        frames = sampled_frames(self.images, self.recipe, calibration)
        unlabelled, drift = domain_statistics(frames, self.recipe, self.extractors, self.progress)
        resampled = _resampled_images(dict(enumerate(self.images)), self.recipe, calibration)
        labelled = Labelled.none(self.extractors.count)
        points = merge_points(labelled, thin_points(self.points, resampled, self.seed))
        if self.annotations:
            # Objects are larger or smaller in other tissue, so they are shown in several sizes.
            sizes = [
                Frame(number, ResampledImage(one.image, one.frame, self.recipe, calibration, zoom))
                for zoom in self.recipe.samples.scales
                for number, one in frames
            ]
            labelled = draw_dense(
                sizes, self.annotations, self.recipe, self.extractors, self.seed, self.progress
            )
        labelled = labelled.joined(
            _usable(compute_point_features(points, resampled, self.extractors, self.progress))
        )
        return Domain(name, known, calibration, labelled, unlabelled, drift)

    def with_polarity_checked(self, domain: Domain) -> Domain:
        """Compute the features anew if the first class's samples are clearly not the dark ones."""
        darkness = self.extractors.darkness
        everywhere = darkness(domain.unlabelled)
        objects = darkness(domain.labelled.features[domain.labelled.labels == 1])
        votes = 2 * (objects[:, None] > everywhere[::8]).mean(axis=1) - 1
        if "polarity" in domain.calibration.fixed or votes.sum() > -max(1.5, 0.3 * len(votes)):
            return domain
        return self.sampled(domain.name, domain.images, domain.calibration.flipped())


def _has_other_pixel_size(image: Image, calibration: Calibration, recipe: Recipe) -> bool:
    """Notice that the user has corrected the spacing of an image that the model knows."""
    pixel_nm = usable_pixel_nm(image, recipe)
    return pixel_nm is not None and pixel_nm != calibration.pixel_nm


def _resampled_images(
    images: dict[Any, Image], recipe: Recipe, calibration: Calibration
) -> ResampledImages:
    return cache(lambda number, frame: ResampledImage(images[number], frame, recipe, calibration))


def _usable(points: Labelled) -> Labelled:
    blank = np.isnan(points.features[:, 0])
    if lost := np.count_nonzero(points.labels[blank]):
        logger.warning(
            "%d foreground points lie on blank parts or outside the field of view, which are "
            "always background; they are left out.",
            lost,
        )
    return points[~blank]
