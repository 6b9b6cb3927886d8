"""Make a domain from images and whatever labels they have, or add labels to one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Look, choose_look, usable_pixel_nm
from segtransfer.preprocess.resampled import WorkingImage
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.dense import Annotated, draw_dense
from segtransfer.samples.domain import DENSE, Domain, KnownImage, Labelled
from segtransfer.samples.patches import Frame, domain_statistics, sampled_frames
from segtransfer.samples.points import (
    WorkingImages,
    describe_points,
    merge_points,
    thin_points,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DomainBuilder:
    """Holds what one ``train`` or ``adapt`` call was given.

    ``points`` are clicks and scribbles with no features yet; their places number ``images``.
    """

    images: Sequence[Image]
    recipe: Recipe
    points: Labelled
    annotations: Sequence[Annotated]
    seed: int
    progress: Progress

    def new(self, reference: Look | None, **choices: Any) -> Domain:
        look = choose_look(self.images, self.recipe, reference, **choices)
        known = tuple(KnownImage(image.fingerprint(), image.name) for image in self.images)
        name = known[0].name or "array"
        name += f" and {len(known) - 1} more" if len(known) > 1 else ""
        return self._with_polarity_checked(self._described(name, known, look))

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

        look = domain.look.overridden(**choices)
        if len(known) == 1 and _has_other_pixel_size(self.images[0], look, self.recipe):
            fixed = {name: getattr(look, name) for name in look.fixed}
            look = choose_look(self.images, self.recipe, look, **fixed)
        same_look = replace(look, fixed=()) == replace(domain.look, fixed=())
        if same_look:
            working = _working_images(by_number, self.recipe, look)
            new = describe_points(thin_points(new, working, self.seed), working, self.progress)
            labelled = domain.labelled[dense].joined(merge_points(old, _usable(new)))
            domain = replace(domain, look=look, labelled=labelled)
        if len(by_number) < len(known) or dense.any():  # it cannot be described anew
            if not same_look:
                raise InputError(
                    "Changing the spacing, scale, polarity or field of view needs all images of "
                    "the domain, and its dense labels if it had any. Give them all, or train again."
                )
            return domain
        images = [by_number[number] for number in range(len(known))]
        whole = replace(self, images=images, points=old.joined(new))
        if not same_look:
            domain = whole._described(domain.name, domain.images, look)
        return whole._with_polarity_checked(domain)

    def _described(self, name: str, known: tuple[KnownImage, ...], look: Look) -> Domain:
        frames = sampled_frames(self.images, self.recipe, look)
        unlabelled, drift = domain_statistics(frames, self.recipe, self.progress)
        working = _working_images(dict(enumerate(self.images)), self.recipe, look)
        labelled = Labelled.none(self.recipe.kind.count)
        points = merge_points(labelled, thin_points(self.points, working, self.seed))
        if self.annotations:
            # Objects are larger or smaller in other tissue, so they are shown in several sizes.
            sizes = [
                Frame(number, WorkingImage(one.image, one.frame, self.recipe, look, zoom))
                for zoom in self.recipe.samples.scales
                for number, one in frames
            ]
            labelled = draw_dense(sizes, self.annotations, self.recipe, self.seed, self.progress)
        labelled = labelled.joined(_usable(describe_points(points, working, self.progress)))
        return Domain(name, known, look, labelled, unlabelled, drift)

    def _with_polarity_checked(self, domain: Domain) -> Domain:
        """Describe the domain anew if the first class's samples are clearly not the dark ones."""
        darkness = self.recipe.kind.darkness
        everywhere = darkness(domain.unlabelled)
        objects = darkness(domain.labelled.features[domain.labelled.labels == 1])
        votes = 2 * (objects[:, None] > everywhere[::8]).mean(axis=1) - 1
        if "polarity" in domain.look.fixed or votes.sum() > -max(1.5, 0.3 * len(votes)):
            return domain
        return self._described(domain.name, domain.images, domain.look.flipped())


def _has_other_pixel_size(image: Image, look: Look, recipe: Recipe) -> bool:
    """Notice that the user has corrected the spacing of an image that the model knows."""
    pixel_nm = usable_pixel_nm(image, recipe)
    return pixel_nm is not None and pixel_nm != look.pixel_nm


def _working_images(images: dict[Any, Image], recipe: Recipe, look: Look) -> WorkingImages:
    return cache(lambda number, frame: WorkingImage(images[number], frame, recipe, look))


def _usable(points: Labelled) -> Labelled:
    blank = np.isnan(points.features[:, 0])
    if lost := np.count_nonzero(points.labels[blank]):
        logger.warning(
            "%d foreground points lie on blank parts or outside the field of view, which are "
            "always background; they are left out.",
            lost,
        )
    return points[~blank]
