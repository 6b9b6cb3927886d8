"""Find the polarity and the scale of a nerve's image, as those at which a network sees fibres.

Myelin is bright in SEM and dark in TEM, and an axon measures from under 0.5 to over 10 µm. So a
pixel size would not tell the scale, and none is used.
"""

import math
from typing import NamedTuple

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import whole
from segtransfer._types import Array
from segtransfer.io.images.image import Image
from segtransfer.predictors.cleanup import result_layers
from segtransfer.predictors.network.inference import UNet
from segtransfer.predictors.ringed import find_axons
from segtransfer.preprocess.calibration import SCALES, Calibration, Polarity
from segtransfer.preprocess.resampled import Pixels, ResampledImage
from segtransfer.recipes.recipe import Recipe

AXON_WIDTH = 24.0
"""The ``typical_width`` of axons on the network's grid."""
_LADDER = (0.7, 1.4, 2.8, 5.6, 11.2, 22.4)  # the scales that are tried first
_FINEST = 0.35  # enlarging more shows no sheath that the pixels lack
_SIDE = 176  # of a patch, in grid points
_LEAST_SIDE = 40  # grid points; a smaller view of an image holds no fibre
_PATCHES_TO_TRY = 3
_PATCHES_TO_MEASURE = 6
_LEAST_AREA = 12  # of an axon that counts, in grid points
_RINGED = 0.8  # the least share of a fibre's outline that borders on myelin
_SURE = 0.9  # the least mean probability of a clear fibre's axon
_BLANK = 10.0  # log-odds against any class where the image shows nothing
_SETTLED = 0.1  # as a logarithm; a smaller change of scale is not tried
_MOST_REFINEMENTS = 3
# benchmarks/fibres.py shows nerves and other tissues on either side of these.
_MOST_DOUBT = 0.18
_LEAST_CLEAR = 0.2
_LEAST_COVER = 0.02


class FibreSurvey(NamedTuple):
    """What a network finds in patches of an image, at one polarity and scale.

    Attributes
    ----------
    cover, clear
        The shares of the patches, and of their mask, that the axons of clear fibres cover.
    width
        Their ``typical_width`` in the image's pixels, or None if there are none.
    doubt
        The mean chance, by the network's own scores, that a point of its mask is wrong.
    """

    polarity: Polarity
    scale: float
    cover: float
    clear: float
    width: float | None
    doubt: float

    @property
    def has_fibres(self) -> bool:
        return self.cover >= _LEAST_COVER

    @property
    def mismatch(self) -> float:
        """Above 1, the network has found too little or is too unsure to be believed."""
        found = min(self.cover / _LEAST_COVER, self.clear / _LEAST_CLEAR)
        return max(self.doubt / _MOST_DOUBT, 1 / max(found, 0.1))


def typical_width(areas: Array) -> float:
    """Return a mean diameter of axons that neither many specks nor one giant decides."""
    widths = 2 * np.sqrt(areas / np.pi)
    return float(np.exp(np.average(np.log(widths), weights=widths)))


def survey_fibres(
    unet: UNet, image: Image, recipe: Recipe, calibration: Calibration
) -> FibreSurvey | None:
    """Search for whatever the calibration does not fix. A blank image gives None."""
    fixed = {name: getattr(calibration, name) for name in calibration.fixed}
    if "scale" in fixed:
        fixed["scale"] = ResampledImage(image, 0, recipe, calibration).scale
    plain = Calibration(channel=calibration.channel, field_of_view=calibration.field_of_view)
    both: list[Polarity] = ["dark", "bright"]
    polarities = [calibration.polarity] if "polarity" in fixed else both
    start = ResampledImage(image, 0, recipe, plain)
    key = ("fibres", unet.digest, start.key, fixed.get("scale"), *polarities)
    return CACHE.computed(
        key, lambda: _search(unet, start, polarities, fixed.get("scale")), lambda _: 0
    )


def _search(
    unet: UNet, start: ResampledImage, polarities: list[Polarity], scale: float | None
) -> FibreSurvey | None:
    """``start`` is the image with dark myelin at a scale of 1."""
    coarsest = max(min(start.image.spatial_shape[1:]) / _LEAST_SIDE, _LADDER[0])
    trials = []
    for tried in [scale] if scale else [one for one in _LADDER if one <= coarsest]:
        if patches := start.zoomed(tried).patches_with_content(_SIDE, _PATCHES_TO_TRY):
            trials += [_survey(unet, patches, polarity, tried) for polarity in polarities]
    if not trials:
        return None
    best = max(trials, key=lambda trial: trial.cover)
    for done in range(_MOST_REFINEMENTS):
        if best.width is None:
            break
        wanted = scale or float(f"{np.clip(best.width / AXON_WIDTH, _FINEST, SCALES[1]):.2g}")
        if done and abs(math.log(wanted / best.scale)) < _SETTLED:
            break
        if patches := start.zoomed(wanted).patches_with_content(_SIDE, _PATCHES_TO_MEASURE):
            best = _survey(unet, patches, best.polarity, wanted)
    return best


def _survey(unet: UNet, patches: list[Pixels], polarity: Polarity, scale: float) -> FibreSurvey:
    areas, doubts = [], []
    for pixels, (valid,), _ in patches:
        dark = pixels if polarity == "dark" else -pixels
        (features,) = unet.extract(dark, whole(pixels.shape[1:]), None)
        logits = features.table[: unet.architecture.classes].reshape(-1, *valid.shape)
        axons = find_axons(np.where(valid, logits, -_BLANK), 0.5)
        is_clear = (axons.areas >= _LEAST_AREA) & (axons.ringed > _RINGED) & (axons.sure > _SURE)
        areas.append(axons.areas[is_clear])
        layers = result_layers(logits, 0.5, ["mask", "scores"])
        doubts.append(1 - layers["scores"].max(axis=0)[valid & (layers["mask"] > 0)])
    found, doubt = np.concatenate(areas), np.concatenate(doubts)
    cover = float(found.sum() / sum(one.valid.sum() for one in patches))
    width = typical_width(found) * scale if len(found) else None
    if not len(doubt):
        return FibreSurvey(polarity, scale, 0.0, 0.0, None, 1.0)
    clear = float(found.sum() / len(doubt))
    return FibreSurvey(polarity, scale, cover, clear, width, float(doubt.mean()))
