"""How a model that knows its objects surveys an image, to calibrate it and to judge it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segtransfer._wording import Option
from segtransfer.features.tuned import TunedFeatures
from segtransfer.io.images.image import Image
from segtransfer.model.encoder_use import is_learnt, uses_tuned_encoder
from segtransfer.model.state import ModelState
from segtransfer.predictors.fibres import FibreSurvey, survey_fibres
from segtransfer.predictors.predictor import Predictor
from segtransfer.predictors.ringed import AXON, Ringed
from segtransfer.predictors.tissue_survey import TissueSurvey, survey_tissue
from segtransfer.preprocess.calibration import Calibration, usable_pixel_nm
from segtransfer.preprocess.resampled import ResampledImage

logger = logging.getLogger(__name__)

_MOST_SURVEYED = 5  # of a domain's images
_LEAST_SIZES = {2: 0.008, 3: 0.001}  # of a mitochondrion, in square and in cubic micrometres
_SAME_SCALE = 1.6  # the network does as well at scales that differ by less than this factor


def finds_fibres(model: ModelState) -> bool:
    """Whether the model has a network that knows myelin and axons, in use or not."""
    student, has_fibres = model.student, model.recipe.objects.measures == "fibres"
    return has_fibres and student is not None and student.network.class_count >= AXON


def masks_fibres(model: ModelState) -> bool:
    """Whether such a network makes the mask."""
    return finds_fibres(model) and is_learnt(model)


def fibres_in(
    model: ModelState, image: Image, calibration: Calibration | None = None
) -> FibreSurvey | None:
    """Return the survey of an image, or None if it is blank or the model makes none."""
    if model.student is None or not finds_fibres(model):
        return None
    unet = model.student.network.unet
    return survey_fibres(unet, image, model.recipe, calibration or model.target.calibration)


def tissue_in(
    model: ModelState, image: Image, calibration: Calibration | None = None
) -> TissueSurvey | None:
    """Return the survey of an image, or None if it is blank or no tuned encoder is in use."""
    tuned = model.extractors.parts[-1]
    if not (isinstance(tuned, TunedFeatures) and uses_tuned_encoder(model)):
        return None
    return survey_tissue(tuned, image, model.recipe, calibration or model.target.calibration)


def calibration_for(model: ModelState, image: Image) -> Calibration:
    """Return the target's calibration, or the one that a survey of the image finds."""
    usual = model.target.calibration
    if model.domain_of([image]) is not model.target and (tissue := tissue_in(model, image)):
        return usual.as_surveyed(tissue.polarity, tissue.scale, image)
    if not masks_fibres(model):
        return usual
    # The network sees across large axons. Filling what a sheath rings would only add false ones.
    usual = replace(usual, sheaths=())
    found = fibres_in(model, image)
    if found is None or not found.has_fibres:
        return usual
    if model.domain_of([image]) is model.target:  # its clicks were fitted at the usual one
        fitted = ResampledImage(image, 0, model.recipe, usual)
        is_near = abs(math.log(fitted.scale / found.scale)) < math.log(_SAME_SCALE)
        if is_near and fitted.polarity == found.polarity:
            return usual
    return usual.as_surveyed(found.polarity, found.scale, image)


def least_size(model: ModelState, image: Image) -> str | None:
    """Return the minimum size that holds unless the user gives one.

    A tuned encoder leaves specks, and no mitochondrion is under about 100 nm wide. Where the image
    does not state its voxel size, the size is in voxels of the scale that the model works at.
    """
    working_nm = model.recipe.resolution.pixel_nm
    if not (model.extractors.is_tuned and working_nm):
        return None
    dims = 3 if image.is_3d else 2
    if set("zyx"[-dims:]) <= set(image.spacing_nm or ()):
        return f"{_LEAST_SIZES[dims]}um{dims}"
    calibration = calibration_for(model, image)
    resampled = ResampledImage(image, 0, model.recipe, calibration)
    pixel_um = (usable_pixel_nm(image, model.recipe) or working_nm / resampled.scale) / 1000
    aspect = calibration.aspect_for(image, resampled.statistics) if image.is_3d else 1
    return f"{math.ceil(_LEAST_SIZES[dims] / (aspect * pixel_um**dims))}vx"


def as_fibres(predictor: Predictor, model: ModelState, image: Image) -> Predictor:
    """Let a network of fibres keep only the axons that are part of one, or that were clicked."""
    if not masks_fibres(model):
        return predictor
    domain = model.domain_of([image]) or model.target
    marks = domain.renumbered(domain.marks, [image])
    return Ringed(predictor, marks.places[marks.labels == AXON, 1:])


def calibrated_by_survey(
    model: ModelState, images: Sequence[Image], measured: Calibration
) -> Calibration:
    """Calibrate a new domain by the surveyed image of middling scale, if there is any."""
    suited: list[tuple[FibreSurvey | TissueSurvey, Image]] = []
    for image in _some_of(images):
        if tissue := tissue_in(model, image, measured):
            suited.append((tissue, image))
        elif (fibres := fibres_in(model, image, measured)) and fibres.has_fibres:
            suited.append((fibres, image))
    if not suited:
        return measured
    sizes = [found.scale * (image.spacing_nm or {"x": 1})["x"] for found, image in suited]
    found, image = suited[np.argsort(sizes)[len(sizes) // 2]]
    return measured.as_surveyed(found.polarity, found.scale, image)


def suits_network(start: ModelState, adapted: ModelState, images: Sequence[Image]) -> bool:
    """Whether a network of fibres is to make the mask. Even an unsure one beats the filters."""
    if start.student is None or not finds_fibres(start):
        return False
    if len(adapted.class_names) != start.student.network.class_count:
        return False
    target = adapted.target
    surveys = (fibres_in(start, image, target.calibration) for image in _some_of(images))
    return not len(target.labelled) or any(found and found.has_fibres for found in surveys)


def note_fibres(model: ModelState, resampled: ResampledImage, title: str) -> None:
    """Log what the survey found. The viewer shows this in place of a warning."""
    image = resampled.image
    found = fibres_in(model, image)
    if found and found.mismatch > 1 and not len(model.target.marks):
        note = "Few clear fibres show in %s. If it has some, click their myelin and their axons."
        logger.info(note, title)
    elif found and found.has_fibres:
        logger.info(
            "%s has %s myelin, and axons about %.0f pixels wide, so its scale is %g. Set %s if "
            "that is wrong.",
            *(title, resampled.polarity, found.width, resampled.scale, Option("scale")),
        )
    if image.spacing_nm is None:
        note = "%s gives no pixel size, so diameters are in pixels. %s gives them in micrometres."
        logger.info(note, title, Option("spacing"))


def _some_of(images: Sequence[Image]) -> Sequence[Image]:
    return images[:: math.ceil(len(images) / _MOST_SURVEYED)]
