"""Read an electron micrograph's scale and polarity off a tuned encoder, and how sure that is."""

import math
from typing import NamedTuple

import numpy as np

from segtransfer._cache import CACHE
from segtransfer.features.tuned import TunedFeatures
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import SCALES, Calibration, Polarity, usable_pixel_nm
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import Recipe

_SIDE = 84  # of a patch, in grid points
_PATCHES_TO_TRY, _PATCHES_TO_JUDGE = 3, 8
_FIRST_SCALE = 2.0  # most micrographs have pixels of about 5 nm
_MOST_REFINEMENTS = 3
_STEPS_PER_DOUBLING = 3  # so that images of one magnification mostly get one scale
_FEW_OBJECTS = 0.01  # a share of the tissue; doubt about less than that does not count
# benchmarks/built_in.py shows good and poor masks on either side of these.
_MOST_DOUBT = 0.3
_COARSEST = 4.0  # working pixels in a pixel


class TissueSurvey(NamedTuple):
    """``doubt`` is by how much the F1 of the encoder's mask falls short of 1, by its own scores."""

    polarity: Polarity
    scale: float
    doubt: float

    @property
    def mismatch(self) -> float:
        """Above 1, the encoder is too unsure to be believed, or the pixels are too coarse."""
        return max(self.doubt / _MOST_DOUBT, 1 / (self.scale * _COARSEST))


def survey_tissue(
    tuned: TunedFeatures, image: Image, recipe: Recipe, calibration: Calibration
) -> TissueSurvey | None:
    """Find whatever the calibration and the pixel size leave open. A blank image gives None."""
    is_scaled = "scale" in calibration.fixed or usable_pixel_nm(image, recipe) is not None
    scale = ResampledImage(image, 0, recipe, calibration).scale if is_scaled else None
    polarity = calibration.polarity if "polarity" in calibration.fixed else None
    plain = Calibration(channel=calibration.channel, field_of_view=calibration.field_of_view)
    start = ResampledImage(image, 0, recipe, plain.overridden(scale=1.0))
    key = ("tissue", tuned.digest, start.key, scale, polarity)
    return CACHE.computed(key, lambda: _search(tuned, start, scale, polarity), lambda _: 0)


def _search(
    tuned: TunedFeatures, start: ResampledImage, scale: float | None, polarity: Polarity | None
) -> TissueSurvey | None:
    """``start`` is the image as it is, at a scale of 1."""
    scale = scale or _scale(tuned, start)
    if not (patches := start.zoomed(scale).patches_with_content(_SIDE, _PATCHES_TO_JUDGE)):
        return None
    planes = [one.values[0, 0] for one in patches]
    if polarity is None:
        some = planes[:_PATCHES_TO_TRY]
        lead = sum(tuned.glance(one).darkness - tuned.glance(-one).darkness for one in some)
        polarity = "dark" if lead >= 0 else "bright"
    sign = 1 if polarity == "dark" else -1
    valid = np.concatenate([one.valid[0, :: start.pool, :: start.pool].ravel() for one in patches])
    chances = np.concatenate([tuned.glance(sign * one).chances.ravel() for one in planes])[valid]
    found = chances > 0.5
    wrong = np.where(found, 1 - chances, chances).sum()
    both = chances.sum() + found.sum() + 2 * _FEW_OBJECTS * len(chances)
    return TissueSurvey(polarity, scale, float(wrong / both))


def _scale(tuned: TunedFeatures, start: ResampledImage) -> float:
    """The encoder's guesses lean to the scale that it is shown, so it is asked again."""
    scale = _FIRST_SCALE
    for _ in range(_MOST_REFINEMENTS):
        patches = start.zoomed(scale).patches_with_content(_SIDE, _PATCHES_TO_TRY)
        coarseness = np.mean([tuned.glance(one.values[0, 0]).coarseness for one in patches] or 0)
        steps = round(math.log2(scale / math.exp(coarseness)) * _STEPS_PER_DOUBLING)
        before, scale = scale, round(float(np.clip(2 ** (steps / _STEPS_PER_DOUBLING), *SCALES)), 2)
        if scale == before:
            break
    return scale
