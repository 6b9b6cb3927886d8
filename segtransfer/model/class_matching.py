"""Match the words that label clicks to a reference's class, by how that scores the clicks."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer._wording import Option
from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.model.adapting import adapted_model
from segtransfer.model.state import ModelState
from segtransfer.samples.labelled_images import LabelledImages
from segtransfer.samples.points import compute_point_features

logger = logging.getLogger(__name__)

_LEAST_RANK = 0.7  # of an object among random points, by its score; the background has about 0.5


def check_synonym(start: ModelState, given: LabelledImages, word: str) -> None:
    """Refuse a new word for the model's only class if its clicks look like any other place."""
    scores, everywhere = _reference_scores(start, given)
    if np.mean(scores[:, None] > everywhere) < _LEAST_RANK:
        raise InputError(
            "All clicks are labelled %r, but they do not look like the model's class %r. Write "
            "background or 0 for what is no object, and %r or 1 for what is. For a new class, "
            "name both with %s.",
            word,
            *start.class_names * 2,
            Option("classes"),
        )


def with_reference_class_first(
    start: ModelState, given: LabelledImages, names: Sequence[str]
) -> tuple[LabelledImages, tuple[str, ...]]:
    """An unnamed reference shows the class whose clicks it scores highest, so that becomes 1."""
    is_unnamed = start.class_names == (UNNAMED,) and UNNAMED not in names
    if not is_unnamed or len(names) == 1 or given.annotations:
        return given, tuple(names)
    points, scores = given.points, _reference_scores(start, given)[0]
    labels = np.setdiff1d(points.labels, [0]).tolist()
    best = max(labels, key=lambda label: scores[points.labels == label].mean(), default=1)
    logger.info(
        "The reference's unnamed class is taken for %r, whose clicks it fits best.", names[best - 1]
    )
    order = [0, best, *(label for label in range(1, len(names) + 1) if label != best)]
    renumbered = replace(points, labels=np.argsort(order)[points.labels])
    return replace(given, points=renumbered), tuple(names[label - 1] for label in order[1:])


def _reference_scores(start: ModelState, given: LabelledImages) -> tuple[Array, Array]:
    """Return the first class's scores before these marks teach: at them, and at random points."""
    unclicked = replace(given, points=given.points[:0], annotations=())
    alone = adapted_model(replace(start, student=None), unclicked, start.class_names, {})
    resampled = given.calibrated.resampled
    marks = compute_point_features(given.points, resampled, given.extractors, given.progress)
    at_marks, everywhere = (
        alone.classifier.score(alone.classifier.embed(samples.T))[0]
        for samples in (marks.features, alone.target.unlabelled)
    )
    return np.nan_to_num(at_marks, nan=-1), everywhere
