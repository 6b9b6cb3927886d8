"""Fit a model to new images, or to further labels on images that it knows, and let it learn."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._options import LearningOptions
from segtransfer._types import Array
from segtransfer._wording import Option
from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.model.label_checks import with_checked_labels
from segtransfer.model.state import ModelState
from segtransfer.predictors.classifier.fitting import FitSettings, fit_classifier
from segtransfer.predictors.network.student import (
    LEAST_SHARING,
    carried_over,
    following,
    sharing_of,
)
from segtransfer.predictors.network.teaching import teach
from segtransfer.predictors.predictor import Predictor
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.fields import changed
from segtransfer.samples.building import DomainBuilder
from segtransfer.samples.domain import Domain, Labelled
from segtransfer.samples.points import compute_point_features

logger = logging.getLogger(__name__)

_LEAST_RANK = 0.7  # of an object among random points, by its score; the background has about 0.5


def refitted(
    start: ModelState, names: Sequence[str], domains: Sequence[Domain], settings: FitSettings
) -> ModelState:
    """Return a model with a new classifier, and no network."""
    classifier = fit_classifier(start.extractors, domains, len(names), start.recipe, settings)
    return ModelState(
        start.recipe, tuple(names), tuple(domains), settings, start.credits, classifier
    )


def adapted(
    start: ModelState,
    builder: DomainBuilder,
    names: Sequence[str],
    choices: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> tuple[ModelState, DomainBuilder]:
    """Return the model, and the builder with its labels as the model has understood them.

    ``choices`` are the user's for the calibration, and ``settings`` for the classifier.
    """
    known = start.domain_of(builder.images)
    chosen = changed(start.settings if known is start.target else FitSettings(), **settings)
    is_unnamed = start.class_names == (UNNAMED,) and UNNAMED not in names
    if is_unnamed and len(names) > 1 and not builder.annotations:
        builder, names = _with_reference_class_first(start, builder, names, choices)
    others = [domain for domain in start.domains if domain is not known and len(domain.labelled)]

    def target_of(builder: DomainBuilder) -> Domain:
        if known is None:
            return builder.new(start.target.calibration, **choices)
        return builder.extend(known, **choices)

    target = target_of(builder)
    checked = with_checked_labels(builder, target.calibration, names, start)
    if checked is not builder:
        builder, target = checked, target_of(checked)
    model = refitted(start, names, [target, *others], chosen)
    student = start.student and carried_over(
        start.student, model.classifier, model.domains, builder
    )
    return replace(model, student=student), builder


def with_new_student(
    model: ModelState, builder: DomainBuilder, learning: LearningOptions
) -> ModelState:
    """Return the model with a network that has just learnt, or as it was if that does worse."""
    used = [model.target]
    for reference, sharing in zip(model.domains[1:], model.classifier.sharing, strict=True):
        if sharing > 0:
            used.append(reference if sharing > LEAST_SHARING else replace(reference, windows=()))
    start = model.student
    if start and not sharing_of(start, model.classifier, model.domains):
        start = None

    def teachers_for(domains: Sequence[Domain]) -> list[Predictor]:
        own, student = model, start
        if domains is not used:
            own = refitted(model, model.class_names, domains, model.settings)
        if student is None or not student.in_use:
            return [own.predictor]
        network = following(student, own.target, builder).corrected
        # A network from other images and the classifier err in different places, so both teach.
        both = [network] if student.images == own.target.images else [network, own.classifier]
        return [one.with_threshold(model.settings.threshold) for one in both]

    class_count = len(model.class_names)
    student = teach(builder, used, class_count, teachers_for, start, learning)
    if student is None:
        return model
    # The student learnt its teachers' masks at the user's threshold, which must not act twice.
    return replace(model, settings=replace(model.settings, threshold=None), student=student)


def check_synonym(
    start: ModelState, builder: DomainBuilder, word: str, choices: Mapping[str, Any]
) -> None:
    """Refuse a new word for the model's only class if its clicks look like any other place."""
    scores, everywhere = _reference_scores(start, builder, choices)
    if np.mean(scores[:, None] > everywhere) < _LEAST_RANK:
        raise InputError(
            "All clicks are labelled %r, but they do not look like the model's class %r. Write "
            "background or 0 for what is no object, and %r or 1 for what is. For a new class, "
            "name both with %s.",
            word,
            *start.class_names * 2,
            Option("classes"),
        )


def _reference_scores(
    start: ModelState, builder: DomainBuilder, choices: Mapping[str, Any]
) -> tuple[Array, Array]:
    """Return the first class's scores before these marks teach: at them, and at random points."""
    unclicked = replace(builder, points=Labelled.none(start.extractors.count), annotations=())
    alone = adapted(replace(start, student=None), unclicked, start.class_names, choices, {})[0]
    features = compute_point_features(
        builder.points,
        lambda number, frame: ResampledImage(
            builder.images[number], frame, start.recipe, alone.target.calibration
        ),
        start.extractors,
        builder.progress,
    ).features
    at_marks, everywhere = (
        alone.classifier.score(alone.classifier.embed(samples.T))[0]
        for samples in (features, alone.target.unlabelled)
    )
    return np.nan_to_num(at_marks, nan=-1), everywhere


def _with_reference_class_first(
    start: ModelState, builder: DomainBuilder, names: Sequence[str], choices: Mapping[str, Any]
) -> tuple[DomainBuilder, list[str]]:
    """An unnamed reference shows the class whose clicks it scores highest, so that becomes 1."""
    points, scores = builder.points, _reference_scores(start, builder, choices)[0]
    labels = np.setdiff1d(points.labels, [0]).tolist()
    best = max(labels, key=lambda label: scores[points.labels == label].mean(), default=1)
    logger.info(
        "The reference's unnamed class is taken for %r, whose clicks it fits best.", names[best - 1]
    )
    order = [0, best, *(label for label in range(1, len(names) + 1) if label != best)]
    renumbered = replace(points, labels=np.argsort(order)[points.labels])
    return replace(builder, points=renumbered), [names[label - 1] for label in order[1:]]
