"""Spare a large volume the tuned encoder, by letting that teach the small network on a sample."""

import io
import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from segtransfer._cache import kept_on_disk
from segtransfer._types import Array
from segtransfer.io.images.image import Image
from segtransfer.jobs.record import digest
from segtransfer.model.encoder_use import uses_tuned_encoder
from segtransfer.model.file import model_bytes, model_in
from segtransfer.model.state import ModelState
from segtransfer.model.surveying import calibration_for
from segtransfer.preprocess.resampled import ResampledImage

logger = logging.getLogger(__name__)

_LARGE = 60 * 10**6  # working pixels, which take the encoder longer than teaching takes
_STEPS = 1000  # the network knows mitochondria already, and has only to learn this tissue


def for_whole_image(
    model: ModelState, image: Image, learn: Callable[[int], ModelState]
) -> ModelState:
    """Return the model that is to segment all of an image. ``learn`` takes a number of steps.

    The network is kept in the user's cache, so that a resumed job or an audit meets the same mask.
    """
    if not uses_tuned_encoder(model):
        return model
    resampled = ResampledImage(image, 0, model.recipe, calibration_for(model, image))
    if image.frames * math.prod(resampled.shape) * resampled.pool**2 < _LARGE:
        return model

    def taught() -> Array:
        note = "%s is large, so a quick network first learns from a sample of it, with no labels."
        logger.warning(note, image.name or "The image", extra={"at_once": True})
        return np.frombuffer(model_bytes(learn(_STEPS).without_pixels()), np.uint8)

    seen = digest([image.identity, image.spacing_nm, image.axes, image.channel])
    name = f"network-{model.digest}{seen}"
    packed = kept_on_disk(name, taught)
    return model_in(io.BytesIO(packed.tobytes()), Path(name))
