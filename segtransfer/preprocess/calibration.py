"""How a domain's images are brought to the form that features expect: scale, polarity, channel."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io.images.image import Image
from segtransfer.preprocess.normalisation import normalisation_of
from segtransfer.preprocess.statistics import ImageStatistics, image_statistics
from segtransfer.recipes.fields import between, changed
from segtransfer.recipes.recipe import Recipe
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

Polarity = Literal["dark", "bright"]
_Class = Annotated[int, between(1, 255)]
Sheaths = tuple[tuple[_Class, _Class], ...]
SCALES = (0.2, 64.0)
FINEST_SCALE = 0.5
"""Enlarging further costs the square of the factor, and only pays where objects' size is known."""
_COARSEST_OVERVIEW = 8  # working pixels in a pixel; beyond, the recipe's objects cannot be seen
_CLEAR_LINES = 0.3  # the darkness, of either sign, beyond which lines decide the polarity
_MOST_MEASURED = 32  # images, whose median stands for all
_SAME_CAMERA = 0.04  # of a field of view's diameter, by which its photographs differ
_OTHER_WIDTH = (1.3, 1.8)  # ratios of lines' widths, between which chance ceases to explain one


@dataclass(frozen=True)
class Calibration:
    """What was found for a domain; other images that it is used on are compared with this.

    Attributes
    ----------
    scale
        Image pixels per working pixel.
    line_width, darkness
        Of the lines in its images, in pixels and from -1 (bright) to 1.
    pixel_nm, aspect
        The pixel size where files gave one, and the distance between slices in pixels.
    field_of_view
        Whether to leave out what seems to lie outside the camera's view, or outside the tissue.
    diameter
        Of the field of view in pixels, if there is one.
    sheaths
        Pairs of classes of which the first, as dense labels showed, rings the second.
    fixed
        The settings that the user gave, which are then never estimated.
    """

    polarity: Polarity = "dark"
    scale: Annotated[float, between(*SCALES)] = 1.0
    line_width: Annotated[float, between(0.1, 1e3)] | None = None
    darkness: Annotated[float, between(-1, 1)] = 0.0
    pixel_nm: Annotated[float, between(1e-9, 1e15)] | None = None
    aspect: Annotated[float, between(1e-6, 1e9)] | None = None
    diameter: Annotated[float, between(1, 1e9)] | None = None
    channel: Annotated[int, between(0, 10**6)] | None = None
    field_of_view: bool = True
    sheaths: Sheaths = ()
    fixed: tuple[str, ...] = ()

    def flipped(self) -> "Calibration":
        return replace(self, polarity="bright" if self.polarity == "dark" else "dark")

    def overridden(self, **choices: Any) -> "Calibration":
        """Fix those of the settings that are not None."""
        given = (name for name, value in choices.items() if value is not None)
        return changed(self, **choices, fixed=sorted({*self.fixed, *given}))

    def as_surveyed(self, polarity: Polarity, scale: float, image: Image) -> "Calibration":
        """Take what a network found in an image. Others then follow by their pixel size alone."""
        pixel_nm = image.spacing_nm["x"] if image.spacing_nm else None
        return replace(
            self, polarity=polarity, scale=scale, pixel_nm=pixel_nm, line_width=None, darkness=0.0
        )

    def statistics(self, image: Image, frame: int, recipe: Recipe) -> ImageStatistics:
        channel = self.channel if image.channels > 1 else None
        if channel is not None and channel >= image.channels:
            raise InputError(
                "The model uses channel %s, but %s has %s channels. Pick one with %s.",
                channel,
                image.name or "the image",
                image.channels,
                Option("channel"),
            )
        return image_statistics(image, frame, normalisation_of(recipe), channel, self.field_of_view)

    def scale_for(self, image: Image, statistics: ImageStatistics, recipe: Recipe) -> float:
        """Follow the pixel size where it is known, else the lines if they clearly differ."""
        pixel_nm, scale = usable_pixel_nm(image, recipe), self.scale
        ratio = pixel_nm / self.pixel_nm if pixel_nm and self.pixel_nm else None
        if "scale" in self.fixed:
            scale /= ratio or 1
        elif (
            pixel_nm and recipe.resolution.pixel_nm and not (ratio and recipe.resolution.from_marks)
        ):
            scale = _scale_of_pixels(pixel_nm, recipe)
        elif ratio:
            scale /= ratio
        elif normalisation_of(recipe).finds_rim and self.diameter and statistics.field_of_view:
            scale *= self.magnification(statistics.field_of_view.diameter, statistics.lines.width)
        elif statistics.lines.width and self.line_width:
            scale *= self._by_both_cues(statistics.lines.width / self.line_width, statistics)
        return _bounded(scale)

    def magnification(self, diameter: float, width: float | None) -> float:
        """Follow the field's diameter, since eyes differ more in their lines than cameras do."""
        by_diameter = diameter / (self.diameter or diameter)
        by_width = width / self.line_width if width and self.line_width else by_diameter
        return by_diameter * _beyond_chance(by_width / by_diameter)

    def _by_both_cues(self, by_width: float, statistics: ImageStatistics) -> float:
        if not (self.diameter and statistics.field_of_view):
            return _beyond_chance(by_width)
        by_diameter = statistics.field_of_view.diameter / self.diameter
        if abs(by_diameter - 1) < _SAME_CAMERA:
            return 1.0
        # Cameras differ in their angle of view, and eyes in their vessels: neither cue is exact.
        return by_diameter * math.sqrt(by_width / by_diameter)

    def polarity_for(self, statistics: ImageStatistics) -> Polarity:
        """Flip for an image whose lines are clearly the negative of the domain's."""
        inverted = statistics.lines.darkness * self.darkness < 0
        clear = min(abs(statistics.lines.darkness), 3 * abs(self.darkness)) > _CLEAR_LINES
        flip = inverted and clear and "polarity" not in self.fixed
        return self.flipped().polarity if flip else self.polarity

    def aspect_for(self, image: Image, statistics: ImageStatistics) -> float:
        alike = self.aspect is not None and 0.5 < statistics.aspect / self.aspect < 2
        return self.aspect if self.aspect and alike and not image.aspect else statistics.aspect


def calibrate(
    images: Sequence[Image], recipe: Recipe, reference: Calibration | None, **choices: Any
) -> Calibration:
    """Measure a new domain. Its polarity is a first guess, which labels may overturn."""
    picks = [image.channel for image in images if image.channel is not None]
    calibration = Calibration(channel=picks[0] if picks else None).overridden(**choices)
    if reference and "field_of_view" not in (*reference.fixed, *calibration.fixed):
        # Where its labels showed that objects can look empty, so can these.
        calibration = replace(calibration, field_of_view=reference.field_of_view)
    images = images[:: math.ceil(len(images) / _MOST_MEASURED)]
    all_statistics = list(
        map_bounded(lambda image: calibration.statistics(image, 0, recipe), images)
    )
    width = _median([statistics.lines.width for statistics in all_statistics])
    pixel_nm = _median([usable_pixel_nm(image, recipe) for image in images])
    darkness = float(np.median([statistics.lines.darkness for statistics in all_statistics]))
    aspects = [s.aspect for s, image in zip(all_statistics, images, strict=True) if image.is_3d]
    measured = replace(
        calibration,
        polarity="dark" if darkness >= 0 else "bright",
        scale=_bounded(_first_scale(recipe, reference, width, pixel_nm)),
        line_width=width,
        darkness=darkness,
        sheaths=reference.sheaths if reference else (),
        pixel_nm=pixel_nm,
        aspect=_median(aspects),
        diameter=_median([s.field_of_view.diameter for s in all_statistics if s.field_of_view]),
    )
    if (
        reference
        and reference.darkness * (1 if reference.polarity == "bright" else -1) > _CLEAR_LINES
    ):
        measured = measured.flipped()  # its objects contrast with its lines, so these will too
    if calibration.channel is None and images[0].channels > 1 and not images[0].is_rgb:
        measured = replace(measured, channel=all_statistics[0].channel)
    return measured.overridden(**choices)


def usable_pixel_nm(image: Image, recipe: Recipe) -> float | None:
    """Return the pixel size. Normalisations 1 and 2 ignore one that is far from the recipe's."""
    if image.spacing_nm is None:
        return None
    pixel_nm, working_nm = image.spacing_nm["x"], recipe.resolution.pixel_nm
    if not working_nm or normalisation_of(recipe).trusts_spacing:
        return pixel_nm
    return pixel_nm if SCALES[0] <= working_nm / pixel_nm <= SCALES[1] else None


def _scale_of_pixels(pixel_nm: float, recipe: Recipe) -> float:
    scale = (recipe.resolution.pixel_nm or pixel_nm) / pixel_nm
    rules, is_overview = normalisation_of(recipe), scale * _COARSEST_OVERVIEW >= 1
    if rules.enlarges_overviews and is_overview and not recipe.resolution.from_marks:
        return scale
    return max(scale, FINEST_SCALE) if rules.trusts_spacing else scale


def _first_scale(
    recipe: Recipe, reference: Calibration | None, width: float | None, pixel_nm: float | None
) -> float:
    working_nm = recipe.resolution.pixel_nm
    if working_nm and pixel_nm:
        return _scale_of_pixels(pixel_nm, recipe)
    if width is None:
        return reference.scale if reference else 1.0
    if working_nm and reference and reference.line_width:
        # Membranes differ between stains, so they only overrule the reference by a clear margin.
        return reference.scale * _beyond_chance(width / reference.line_width)
    return width / recipe.resolution.line_width


def _beyond_chance(ratio: float) -> float:
    """Fade a ratio of widths to 1 where images of one kind differ as much among themselves."""
    trust = np.interp(abs(math.log(ratio)), list(map(math.log, _OTHER_WIDTH)), [0, 1])
    return float(ratio**trust)


def _bounded(scale: float) -> float:
    # Rounded, so that the same picture in another data type gets exactly the same grid.
    return float(f"{min(max(scale, SCALES[0]), SCALES[1]):.3g}")


def _median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else None
