"""Tell whether an image looks like those on which a model was given labels.

A model can be sure of itself and wrong on another microscope's images, so its scores do not show
that. The filters' responses do: their means move apart in ways that the tissue alone hardly makes.
"""

import itertools
import logging
import math
from functools import partial

import numpy as np

from segtransfer._cache import CACHE, arrays_digest
from segtransfer._errors import InputError
from segtransfer._grid import block_around, whole
from segtransfer._types import Array
from segtransfer._wording import Option
from segtransfer.features.extractor import Extractors, FixedFilters
from segtransfer.io.images.image import Image
from segtransfer.model.segmenter import Segmenter
from segtransfer.model.state import ModelState
from segtransfer.model.surveying import fibres_in, finds_fibres, masks_fibres, tissue_in
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.network.inference import SURE_LOGIT
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.samples.domain import Domain
from segtransfer.tiles.workers import single_threaded_blas

logger = logging.getLogger(__name__)

MISMATCH = "mismatch"  # its kind in the cache
_PATCHES = 8
_MOST_TRIED = 200
_PATCH_SIDE = 96  # grid points
_EVERY = 7  # of so many grid points, one is taken
_PATCHES_OF_LINES = 3  # their filters reach so far that eight would cost as much as a photograph
# In standard deviations. benchmarks/suitability.py shows the distances on either side of it.
_LIMIT = 4.0
_OTHER_SLICING = 2.0  # slices this much thicker or thinner mean another technique: half the limit
_LIMIT_FOR_SLICES = 3.3  # for a slice against a stack, where fewer features can be compared
_FEWEST_SLICES = 3  # of the working grid; a thinner stack is much like a slice
_RIDGE = 0.01  # keeps a direction in which the model's images hardly vary from deciding alone
# Of the texture, relative to the contrast of the lines.
_CLEAR = 0.9  # below it, vessels plainly show
_ONLY_TEXTURE = 2.0  # above it, whatever is found is noise
_LEAST_DENSITY = 0.012  # an eye has about 0.1, and a very hazy one still shows 0.02
_LEAST_SURE = 0.45  # of the vessels; close-ups of eyes have 0.5 to 0.7, other pictures about 0.3
_JUDGED = (1, 1024, 1024)  # grid points
_WIDEST_LINE = 0.03  # of the picture; a wider bright streak is a flare or a dim field


def mismatch(model: ModelState, image: Image) -> float | None:
    """Return how unlike the model's labelled images an image is. Above 1, the model does not suit.

    A blank image gives None. A learnt model needs no encoder for it.
    """
    labelled = [domain for domain in model.domains if len(domain.labelled.labels)]
    domains = labelled[:1] if model.target in labelled else labelled
    if any(domain.index_of(image.fingerprint()) is not None for domain in domains):
        return 0.0
    if _is_judged_by_fibres(model):
        found = fibres_in(model, image)
        return found and found.mismatch
    tissue = tissue_in(model, image)
    # Only the user's own labels can vouch for an image that a tuned encoder is unsure of.
    if tissue and (tissue.mismatch <= 1 or len(labelled) == 1):
        return tissue.mismatch
    # A model's digest does not cover the samples that the image is compared with.
    samples = arrays_digest(*(domain.unlabelled for domain in domains))
    key = (MISMATCH, image.identity, model.digest, samples)
    return CACHE.computed(key, partial(_by_filters, model, image, domains), lambda _: 0)


def _by_filters(model: ModelState, image: Image, domains: list[Domain]) -> float | None:
    calibration, filters = model.target.calibration, Extractors(model.extractors.parts[:1])
    resampled = ResampledImage(image, 0, model.recipe, calibration)
    count = _PATCHES_OF_LINES if resampled.normalisation.by_lines else _PATCHES
    resampled = resampled.for_patches(filters, _PATCH_SIDE, count)
    tried = itertools.islice(resampled.spread_patches(_PATCH_SIDE, count, 0), _MOST_TRIED)
    view = resampled.statistics.field_of_view  # it may fill little of a scanned slide
    shown = (one for one in tried if not view or view.inside(one[1], one[2], resampled.scale).any())
    regions = itertools.islice(shown, count)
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


def _is_judged_by_fibres(model: ModelState) -> bool:
    """Nerves look too different from each other for the filters' responses to tell."""
    return masks_fibres(model) or (finds_fibres(model) and not len(model.target.labelled))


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
            "correct a few objects in the viewer, or give the points of suggest to adapt.",
            image.name or "the image",
            found,
        )
    return found


def refuse_if_ungradable(source: Segmenter) -> None:
    """Refuse a photograph in which no retina can be seen, whose numbers would pass for an eye's.

    A photograph is a single picture that has colours or a field of view.
    """
    image = source.image
    if not (source.recipe.objects.needs_vessels and source.calibration.field_of_view):
        return
    if image.is_3d or image.frames > 1:
        return
    view, name = source.resampled(0).statistics.field_of_view, image.name or "the photograph"
    if (image.is_rgb or view) and not _has_vessels(source):
        fault = "it is too dark, too bright or too blurred to show vessels"
    elif image.is_rgb and source.calibration.diameter and not view and _is_doubted(source):
        fault = "it has no round field, and its lines do not look like vessels"
    else:
        return
    raise InputError(
        "No retina can be seen in %s: %s. Leave it out, or take it again. If it is not meant to be "
        "a whole fundus photograph, add %s.",
        name,
        fault,
        Option("field_of_view", False),
    )


def _is_doubted(source: Segmenter) -> bool:
    """A network finds lines in fur and folds too, but is sure of few of them."""
    if isinstance(source.predictor, Classifier):  # its odds are on another scale
        return False
    resampled = source.resampled(0)
    middle = block_around(np.array(resampled.shape) // 2, _JUDGED, resampled.shape)
    odds = source.predictor.log_odds(resampled, middle)[0].max(axis=0)
    return bool((odds > SURE_LOGIT).sum() <= _LEAST_SURE * (odds > 0).sum())


def _has_vessels(source: Segmenter) -> bool:
    resampled = source.resampled(0)
    view, lines = resampled.statistics.field_of_view, resampled.statistics.lines
    is_wide = (lines.width or 0) > _WIDEST_LINE * max(source.image.spatial_shape)
    if resampled.texture > _ONLY_TEXTURE or (is_wide and lines.darkness < 0):
        return False
    if resampled.texture < _CLEAR or view is None:
        return True
    odds = source.predictor.log_odds(resampled, whole(resampled.shape))[0]
    found = int(np.count_nonzero(odds.max(axis=0) > 0)) * math.prod(resampled.step)
    return found > _LEAST_DENSITY * view.area(*whole(source.image.spatial_shape)[1:])
