"""Tell whether an image looks like those on which a model was given labels.

A model can be sure of itself and wrong on another microscope's images, so its scores do not show
that. The filters' responses do: their means move apart in ways that the tissue alone hardly makes.
"""

import itertools
import logging
import math

import numpy as np

from segtransfer._types import Array
from segtransfer.features.extractor import Extractors, FixedFilters
from segtransfer.io.images.image import Image
from segtransfer.model.state import ModelState
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.samples.domain import Domain
from segtransfer.tiles.workers import single_threaded_blas

logger = logging.getLogger(__name__)

_PATCHES = 8
_PATCH_SIDE = 96  # grid points
_EVERY = 7  # of so many grid points, one is taken
_PATCHES_OF_LINES = 3  # their filters reach so far that eight would cost as much as a photograph
# In standard deviations. benchmarks/suitability.py shows the distances on either side of it.
_LIMIT = 4.0
_OTHER_SLICING = 2.0  # slices this much thicker or thinner mean another technique: half the limit
_LIMIT_FOR_SLICES = 3.3  # for a slice against a stack, where fewer features can be compared
_FEWEST_SLICES = 3  # of the working grid; a thinner stack is much like a slice
_RIDGE = 0.01  # keeps a direction in which the model's images hardly vary from deciding alone


def mismatch(model: ModelState, image: Image) -> float | None:
    """Return how unlike the model's labelled images an image is. Above 1, the model does not suit.

    A blank image gives None. Only the first extractor runs, so no encoder is needed.
    """
    labelled = [domain for domain in model.domains if len(domain.labelled.labels)]
    domains = labelled[:1] if model.target in labelled else labelled
    if any(domain.index_of(image.fingerprint()) is not None for domain in domains):
        return 0.0
    calibration, filters = model.target.calibration, Extractors(model.extractors.parts[:1])
    resampled = ResampledImage(image, 0, model.recipe, calibration)
    count = _PATCHES_OF_LINES if resampled.normalisation.by_lines else _PATCHES
    resampled = resampled.for_patches(filters, _PATCH_SIDE, count)
    regions = itertools.islice(resampled.spread_patches(_PATCH_SIDE, count, 0), count)
    blocks = (block for region in regions for block in resampled.feature_blocks(filters, region))
    patches = [
        block.samples(np.flatnonzero(block.valid)[::_EVERY], filters.count)
        for block in blocks
        if block.valid.any()
    ]
    if not patches or not domains:
        return None
    aspect = calibration.aspect_for(image, resampled.statistics) if image.is_3d else None
    part = filters.parts[0]
    dependent = part.slicing_dependent if isinstance(part, FixedFilters) else ()
    is_stack = resampled.shape[0] >= _FEWEST_SLICES

    def relative_distance(domain: Domain) -> float:
        if dependent and is_stack != (domain.calibration.aspect is not None):
            return _distance(domain, patches, dependent) / _LIMIT_FOR_SLICES
        return _distance(domain, patches) / _limit(domain, aspect)

    with single_threaded_blas():
        return min(map(relative_distance, domains))


def _limit(domain: Domain, aspect: float | None) -> float:
    ratio = aspect / domain.calibration.aspect if aspect and domain.calibration.aspect else 1
    return _LIMIT / 2 if max(ratio, 1 / ratio) > _OTHER_SLICING else _LIMIT


def _distance(domain: Domain, patches: list[Array], left_out: tuple[int, ...] = ()) -> float:
    """Return the Mahalanobis distance of the mean features, less what the patches' chance adds."""
    samples = np.concatenate(patches)
    used = np.flatnonzero((domain.deviation[: samples.shape[1]] > 0) & (samples.std(axis=0) > 1e-6))
    used = np.setdiff1d(used, left_out).astype(int)
    if not len(used):
        return 0.0
    centre, scale = domain.mean[used], domain.deviation[used]
    own = (domain.unlabelled[:, used] - centre) / scale
    variances, axes = np.linalg.eigh(own.T @ own / len(own))
    means = np.array([patch[:, used].mean(axis=0, dtype=np.float64) for patch in patches])
    whitened = (means - centre) / scale @ axes / np.sqrt(variances + _RIDGE)
    weights = np.array([len(patch) for patch in patches]) / len(samples)
    shift = weights @ whitened
    chance = weights**2 @ ((whitened - shift) ** 2).sum(axis=1)
    return math.sqrt(max(shift @ shift - chance, 0))


def warn_if_unsuited(model: ModelState, image: Image) -> float | None:
    """Return the ``mismatch``, and say what to do if it is too large."""
    if (found := mismatch(model, image)) is not None and found > 1:
        logger.warning(
            "The model does not suit %s, which looks unlike the images that it was fitted to "
            "(mismatch %.1f, where 1 is the limit). The mask may be far off. Click in this image: "
            "suggest proposes the points, and adapt takes them.",
            image.name or "the image",
            found,
        )
    return found
