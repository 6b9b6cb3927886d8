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
from segtransfer._grid import shape_of, spread_patches
from segtransfer._types import Array, Progress, Region
from segtransfer.features.extractor import Extractors
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Calibration, calibrate, usable_pixel_nm
from segtransfer.preprocess.normalisation import normalisation_of
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.dense import Annotated, draw_dense
from segtransfer.samples.domain import DENSE, Domain, KnownImage, Labelled, domain_name
from segtransfer.samples.patches import Frame, domain_statistics, sampled_frames
from segtransfer.samples.points import (
    ResampledImages,
    compute_point_features,
    merge_points,
    thin_points,
)
from segtransfer.samples.scale import scale_from_marks
from segtransfer.samples.sheaths import sheaths_in
from segtransfer.samples.window_cutting import cut_windows, uncovered, within_budget

logger = logging.getLogger(__name__)

_LOST_AS_EMPTY = 0.03  # the share of the labelled objects that may lie on what is left out as resin
_LOST_AT_RIM = 0.15  # and outside a field of view, whose rim true vessels cross a little
_MOST_DENSE = 6000
_MOST_BOXES_CHECKED = 32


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

    def for_one_image(self, number: int) -> "DomainBuilder":
        points = self.points[self.points.places[:, 0] == number]
        points.places[:, 0] = 0
        one = slice(number, number + 1)
        return replace(
            self, images=self.images[one], annotations=self.annotations[one], points=points
        )

    def new(self, reference: Calibration | None, **choices: Any) -> Domain:
        calibration = calibrate(self.images, self.recipe, reference, **choices)
        if reference and self.recipe.resolution.from_marks and choices.get("scale") is None:
            as_reference = ResampledImage(self.images[0], 0, self.recipe, reference)
            calibration = replace(calibration, scale=as_reference.scale)
        known = tuple(KnownImage(image.fingerprint(), image.name) for image in self.images)
        calibration = self.with_scale_found(self.sparing_objects(calibration))
        domain = self.sampled(domain_name(known), known, self.with_sheaths_found(calibration))
        return self.with_polarity_checked(domain)

    def extend(self, domain: Domain, **choices: Any) -> Domain:
        """Add the labels, and any further images, to a domain that has some of these images."""
        known = list(domain.images)
        for image in self.images:
            if all(image.fingerprint() != other.fingerprint for other in known):
                known.append(KnownImage(image.fingerprint(), image.name))
        domain = replace(domain, images=tuple(known))
        numbers = np.array([domain.index_of(image.fingerprint()) for image in self.images])
        calibration = domain.calibration.overridden(**choices)
        if len(known) == 1 and _has_other_pixel_size(self.images[0], calibration, self.recipe):
            fixed = {name: getattr(calibration, name) for name in calibration.fixed}
            calibration = calibrate(self.images, self.recipe, calibration, **fixed)
        calibration = self.with_sheaths_found(calibration)
        if len(set(numbers)) < len(known) or domain.is_dense:  # it cannot be computed anew
            if not _is_same(calibration, domain.calibration):
                raise InputError(
                    "Changing the spacing, scale, polarity or field of view needs all images of "
                    "the domain, and its dense labels if it had any. Give them all, or train again."
                )
            return self._added_to(replace(domain, calibration=calibration), numbers)
        order = np.unique(numbers, return_index=True)[1].tolist()
        whole = replace(
            self,
            images=[self.images[n] for n in order],
            annotations=[self.annotations[n] for n in order if self.annotations],
            points=domain.marks.joined(_renumbered(self.points, numbers)),
        )
        calibration = whole.with_scale_found(self.sparing_objects(calibration))
        if _is_same(calibration, domain.calibration):
            domain = self._added_to(replace(domain, calibration=calibration), numbers)
        else:
            domain = whole.sampled(domain.name, domain.images, calibration)
        return whole.with_polarity_checked(domain)

    def _added_to(self, domain: Domain, numbers: Array) -> Domain:
        """``numbers`` are the domain's for these images. New labels replace those below them."""
        calibration = domain.calibration
        resampled = _resampled_images(self.images, self.recipe, calibration)
        points = thin_points(self.points, resampled, self.seed)
        points = compute_point_features(points, resampled, self.extractors, self.progress)
        dense, windows = domain.labelled[domain.labelled.origins == DENSE], domain.windows
        if self.annotations:
            frames = self.labelled_frames(calibration)
            cut = cut_windows(frames, self.annotations, self.recipe, self.seed)
            cut = [one._replace(place=np.r_[numbers[one.place[0]], one.place[1:]]) for one in cut]
            older = dense[~self._is_relabelled(dense, numbers, resampled)]
            dense = _renumbered(self.dense_samples(frames, calibration), numbers).joined(older)
            # A fit takes the first dense samples, so all rounds must be among those.
            dense = dense[np.random.default_rng(self.seed).permutation(len(dense))[:_MOST_DENSE]]
            ranked = [*cut, *uncovered(windows, cut)]
            if any(one.boxes is None for one in self.annotations):  # these could fill the budget
                turns = np.r_[: len(cut), : len(ranked) - len(cut)]
                ranked = [ranked[n] for n in np.argsort(turns, kind="stable")]
            windows = tuple(within_budget(ranked, self.recipe))
        marks = merge_points(domain.marks, _renumbered(_usable(points), numbers))
        return replace(domain, labelled=dense.joined(marks), windows=windows)

    def _is_relabelled(
        self, samples: Labelled, numbers: Array, resampled: ResampledImages
    ) -> Array:
        """Return which samples lie where the new labels cover all the classes that they do."""
        is_covered = np.zeros(len(samples), bool)
        class_count = max(samples.covers.shape[1], self.annotations[0].class_count)
        needed = samples.covered(class_count) > 0

        def check(rows: Array, annotated: Annotated, frame: int, box: Region, at: Array) -> None:
            covered = annotated.covered(box, frame)[:, 0, *at.T].T
            covered = np.pad(covered, ((0, 0), (0, class_count - annotated.class_count)))
            counts = annotated.read(box, frame)[1][0, *at.T]
            is_covered[rows] |= counts & (covered >= needed[rows]).all(axis=1)

        for number, annotated in enumerate(self.annotations):
            here = samples.places[:, 0] == numbers[number]
            if not annotated.is_partial and len(annotated.numbers) > class_count:
                is_covered |= here
            elif annotated.boxes is None:
                for row in np.flatnonzero(here):
                    frame, *voxel = samples.places[row, 1:].tolist()
                    check(np.array([row]), annotated, frame, _at(voxel), np.zeros((1, 2), int))
            for frame, box in annotated.boxes or ():
                grid = resampled(number, frame)
                z = grid.grid_points_of(samples.places[:, 2:])[:, 0]
                local = samples.places[:, 3:] - [part.start for part in box[1:]]
                is_inside = here & (samples.places[:, 1] == frame)
                is_inside &= z == grid.grid_region_of(box)[0].start
                is_inside &= ((local >= 0) & (local < shape_of(box)[1:])).all(axis=1)
                if is_inside.any():
                    check(is_inside, annotated, frame, box, local[is_inside])
        return is_covered

    def labelled_frames(self, calibration: Calibration) -> list[Frame]:
        """Return a sample of the fully labelled frames, and every frame that has a window."""
        frames = sampled_frames(self.images, self.recipe, calibration)
        return [frame for frame in frames if self.annotations[frame.image].boxes is None] + [
            Frame(number, ResampledImage(self.images[number], frame, self.recipe, calibration))
            for number, annotated in enumerate(self.annotations)
            for frame in sorted({frame for frame, _ in annotated.boxes or ()})
        ]

    def dense_samples(self, frames: Sequence[Frame], calibration: Calibration) -> Labelled:
        # Objects are larger or smaller in other tissue, so they are shown in several sizes.
        sizes = [
            Frame(number, ResampledImage(one.image, one.frame, self.recipe, calibration, zoom))
            for zoom in self.recipe.samples.scales
            for number, one in frames
        ]
        return draw_dense(
            sizes, self.annotations, self.recipe, self.extractors, self.seed, self.progress
        )

    def with_scale_found(self, calibration: Calibration) -> Calibration:
        if not self.recipe.resolution.from_marks or "scale" in calibration.fixed:
            return calibration
        marks = self.points
        if self.annotations:
            filters = replace(self, extractors=Extractors(self.extractors.parts[:1]))
            marks = filters.dense_samples(self.labelled_frames(calibration), calibration)
        return scale_from_marks(self.images, marks, self.recipe, calibration, self.progress)

    def with_sheaths_found(self, calibration: Calibration) -> Calibration:
        if not self.annotations:
            return calibration
        frames = self.labelled_frames(calibration)
        return replace(
            calibration, sheaths=sheaths_in(frames, self.annotations, calibration.sheaths)
        )

    def sparing_objects(self, calibration: Calibration) -> Calibration:
        """Leave nothing out as empty or out of view if labelled objects lie there."""
        if not calibration.field_of_view or "field_of_view" in calibration.fixed:
            return calibration
        sparing = replace(calibration, field_of_view=False)
        strict, lenient = (
            _resampled_images(self.images, self.recipe, one) for one in (calibration, sparing)
        )
        finds_tissue = normalisation_of(self.recipe).finds_tissue
        lost = labelled = 0
        for number, frame, region, objects in self._labelled_objects(calibration):
            labelled += int(objects.sum())
            if view := strict(number, frame).statistics.field_of_view:
                lost += int(np.sum(objects & ~view.inside(*region[1:], 1)))
            elif finds_tissue and (left_out := objects & strict(number, frame).blank(region)).any():
                lost += int(np.sum(left_out & ~lenient(number, frame).blank(region)))
        if lost <= max((_LOST_AS_EMPTY if finds_tissue else _LOST_AT_RIM) * labelled, 1):
            return calibration
        logger.info(
            "Some labelled objects %s, so such parts are not left out.",
            "are as plain as resin"
            if finds_tissue
            else "lie outside what seemed the field of view",
        )
        return sparing

    def _labelled_objects(
        self, calibration: Calibration
    ) -> Iterator[tuple[int, int, Region, Array]]:
        """Yield a sample of regions of the images' frames, with the objects' voxels in them."""
        points = self.points[self.points.labels > 0]
        for number, frame, *voxel in points.places[:: len(points) // 100 + 1].tolist():
            yield number, frame, _at(voxel), np.ones((1, 1, 1), bool)
        frames = sampled_frames(self.images, self.recipe, calibration) if self.annotations else []
        places = [
            (number, frame, box)
            for number, annotated in enumerate(self.annotations)
            for frame, box in (annotated.boxes or ())[:_MOST_BOXES_CHECKED]
        ]
        for number, resampled in frames:
            if self.annotations[number].boxes is None:
                each = math.ceil(16 / len(frames))
                patches = spread_patches(resampled.image.spatial_shape, 512, each, 0)
                places += [(number, resampled.frame, p) for p in itertools.islice(patches, each)]
        for number, frame, region in places:
            labels, counts = self.annotations[number].read(region, frame)
            yield number, frame, region, (labels > 0) & counts

    def sampled(self, name: str, known: tuple[KnownImage, ...], calibration: Calibration) -> Domain:
        frames = sampled_frames(self.images, self.recipe, calibration)
        unlabelled, drift = domain_statistics(frames, self.recipe, self.extractors, self.progress)
        resampled = _resampled_images(self.images, self.recipe, calibration)
        labelled = Labelled.none(self.extractors.count)
        points = merge_points(labelled, thin_points(self.points, resampled, self.seed))
        windows = []
        if self.annotations:
            frames = self.labelled_frames(calibration)
            labelled = self.dense_samples(frames, calibration)
            windows = cut_windows(frames, self.annotations, self.recipe, self.seed)
        labelled = labelled.joined(
            _usable(compute_point_features(points, resampled, self.extractors, self.progress))
        )
        return Domain(name, known, calibration, labelled, unlabelled, drift, tuple(windows))

    def with_polarity_checked(self, domain: Domain) -> Domain:
        """Compute the features anew if the first class's samples are clearly not the dark ones."""
        darkness = self.extractors.darkness
        everywhere = darkness(domain.unlabelled)
        objects = darkness(domain.labelled.features[domain.labelled.labels == 1])
        votes = 2 * (objects[:, None] > everywhere[::8]).mean(axis=1) - 1
        if "polarity" in domain.calibration.fixed or votes.sum() > -max(1.5, 0.3 * len(votes)):
            return domain
        return self.sampled(domain.name, domain.images, domain.calibration.flipped())


def _at(voxel: Sequence[int]) -> Region:
    return tuple(slice(at, at + 1) for at in voxel)


def _is_same(one: Calibration, other: Calibration) -> bool:
    """Whether two calibrations give the same features."""
    return replace(one, fixed=(), sheaths=()) == replace(other, fixed=(), sheaths=())


def _renumbered(samples: Labelled, numbers: Array) -> Labelled:
    return replace(samples, places=np.c_[numbers[samples.places[:, 0]], samples.places[:, 1:]])


def _has_other_pixel_size(image: Image, calibration: Calibration, recipe: Recipe) -> bool:
    """Notice that the user has corrected the spacing of an image that the model knows."""
    pixel_nm = usable_pixel_nm(image, recipe)
    return pixel_nm is not None and pixel_nm != calibration.pixel_nm


def _resampled_images(
    images: Sequence[Image], recipe: Recipe, calibration: Calibration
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
