"""Use the encoder where an installation has it, do without it elsewhere, and say what it costs."""

import logging
import math
from dataclasses import replace
from operator import itemgetter
from typing import TypeVar

import numpy as np

from segtransfer._wording import Option
from segtransfer.features.extractor import Extractors
from segtransfer.features.pretrained import DINOV2, SAM2, why_unavailable
from segtransfer.io.images.image import Image
from segtransfer.model.state import ModelState
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import Recipe, RecipeSource, load_recipe

logger = logging.getLogger(__name__)

_Model = TypeVar("_Model", bound=ModelState)
_ENCODED_PER_MINUTE = 6 * 10**6  # working pixels, on one core
_TUNED_PER_MINUTE = 10 * 10**6
_OUTLINED_PER_MINUTE = 15 * 10**5
_NOTABLE_MINUTES = 3
_WITHOUT = (
    "Mitochondria are found by filters alone, and those that touch stay joined unless they are "
    "split by their shape, or a network learns their rims from numbered objects"
)


def recipe_to_train(source: RecipeSource) -> Recipe:
    """Return a new model's recipe. The name ``mitochondria`` asks for the best that can be had."""
    if source == "mitochondria" and _is_available(_WITHOUT):
        return load_recipe("mitochondria-encoder")
    return load_recipe(source)


def with_what_is_installed(built_in: _Model) -> _Model:
    """Let a built-in model's small network stand in for a tuned encoder that is missing."""
    if not (built_in.student and uses_tuned_encoder(built_in)):
        return built_in
    if (obstacle := why_unavailable(DINOV2)) is None:
        return built_in
    logger.warning(
        "A small network stands in for the encoder. It misses more mitochondria and takes more "
        "else for them, so check its mask, and correct it with clicks. %s",
        obstacle,
    )
    return replace(built_in, student=replace(built_in.student, in_use=True))


def ready_to_adapt(model: _Model) -> _Model:
    """Return a learnt model without an encoder that is missing, as its network needs none."""
    if not is_learnt(model) or not _has_encoder(model.recipe) or len(model.recipe.features) == 1:
        return model
    if _is_available("The network stays as it is, but beside it there are only filters"):
        return model
    old, filters = model.classifier, itemgetter(np.s_[:, model.extractors.spans[0]])
    extractors = Extractors(model.extractors.parts[:1])
    return replace(
        model,
        recipe=replace(model.recipe, features=model.recipe.features[:1]),
        domains=tuple(domain.with_features(filters) for domain in model.domains),
        classifier=Classifier(extractors, old.machines[:1], old.cleanup, old.threshold),
    )


def uses_encoder(model: ModelState) -> bool:
    """Return whether a model's masks need the encoder."""
    return _has_encoder(model.recipe) and not is_learnt(model)


def uses_tuned_encoder(model: ModelState) -> bool:
    return model.extractors.is_tuned and not is_learnt(model)


def outlines_objects(model: ModelState, image: Image) -> bool:
    """Return whether a model's objects on an image are chosen among SAM 2's proposals."""
    return _wants_proposals(model, image) and why_unavailable(SAM2) is None


def note_missing_proposals(model: ModelState, image: Image) -> None:
    if _wants_proposals(model, image) and (obstacle := why_unavailable(SAM2)):
        logger.warning("Without SAM 2, objects that touch stay joined in the mask. %s", obstacle)


def note_encoding_time(
    model: ModelState, resampled: ResampledImage, title: str, count: int = 1
) -> None:
    """Warn before the encoder spends long on an image, or on ``count`` of its size."""
    pixels = count * resampled.image.frames * math.prod(resampled.shape) * resampled.pool**2
    minutes = pixels / (_TUNED_PER_MINUTE if model.extractors.is_tuned else _ENCODED_PER_MINUTE)
    if outlines_objects(model, resampled.image):
        minutes += pixels / _OUTLINED_PER_MINUTE
    if uses_encoder(model) and minutes > _NOTABLE_MINUTES:
        note = (
            "Segmenting all of %s with the encoder takes about %.0f minutes on one core. A model "
            "made with %s needs no encoder, and is many times as fast."
        )
        logger.warning(note, title, minutes, Option("learn", True), extra={"at_once": True})


def _wants_proposals(model: ModelState, image: Image) -> bool:
    is_wanted = model.recipe.objects.takes_proposals(len(model.class_names))
    return is_wanted and not is_learnt(model) and not image.is_3d


def _has_encoder(recipe: Recipe) -> bool:
    return any(table["kind"] in ("dinov2", "tuned") for table in recipe.features)


def is_learnt(model: ModelState) -> bool:
    """Return whether a network makes the model's masks."""
    return model.student is not None and model.student.in_use


def _is_available(consequence: str) -> bool:
    """Return whether the encoder can be had, and say what follows if it cannot."""
    if obstacle := why_unavailable(DINOV2):
        # Whoever was told of a download must also learn that it failed.
        level = logging.WARNING if obstacle.__cause__ else logging.INFO
        note = "%s. The pretrained encoder gives a better mask from the same clicks: %s"
        logger.log(level, note, consequence, obstacle)
    return obstacle is None
