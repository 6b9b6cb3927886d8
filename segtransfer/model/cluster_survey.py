"""Let a cluster's worker read the samples that a job starts with, since it is nearer the image."""

from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from segtransfer._cache import CACHE
from segtransfer._options import Resources
from segtransfer._types import Progress
from segtransfer.io.images.image import Image
from segtransfer.model.encoder_use import uses_tuned_encoder
from segtransfer.model.state import ModelState
from segtransfer.model.suitability import MISMATCH, mismatch
from segtransfer.model.surveying import calibration_for
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.preprocess.statistics import STATISTICS
from segtransfer.tiles.scheduling import open_runner, scheduler_of
from segtransfer.tiles.sweep import SWEEP_BYTES


def survey_on_cluster(
    model: ModelState, image: Image, resources: Resources, progress: Progress
) -> None:
    """Keep what a worker finds, as if it had been computed here.

    A tuned encoder surveys here, since it goes on to teach here and the workers may lack it.
    """
    if scheduler_of(resources) is None or uses_tuned_encoder(model):
        return
    place = Path(uuid4().hex)  # the output's is not locked yet, and may be a running job's
    with open_runner(resources, place, SWEEP_BYTES, progress) as runner:
        ((known, entries),) = runner.map("Surveying", partial(_survey, model, image), [0], 1)
    image.known.update(known)
    for key, entry in entries.items():
        CACHE.put(key, *entry)


def _survey(
    model: ModelState, image: Image, frame: int
) -> tuple[dict[str, str], dict[Hashable, tuple[Any, int]]]:
    (image,) = model.with_hints([image])
    ResampledImage(image, frame, model.recipe, calibration_for(model, image))
    mismatch(model, image)
    return image.known, CACHE.entries((STATISTICS, image.identity), (MISMATCH, image.identity))
