"""Fit a model's classifier to new images, or to further clicks on images that it knows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.model.contents import Contents
from segtransfer.model.network_stage import with_network
from segtransfer.predictors.classifier.fitting import Settings, fit_classifier
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.fields import changed
from segtransfer.samples.building import DomainBuilder
from segtransfer.samples.domain import Domain, Labelled
from segtransfer.samples.points import compute_point_features

logger = logging.getLogger(__name__)


def refitted(
    start: Contents, names: Sequence[str], domains: Sequence[Domain], settings: Settings
) -> Contents:
    classifier = fit_classifier(domains, len(names), start.recipe, settings)
    return Contents(
        start.recipe,
        tuple(names),
        tuple(domains),
        settings,
        start.credits,
        start.extractor,
        classifier,
    )


def adapted(
    start: Contents,
    builder: DomainBuilder,
    names: Sequence[str],
    choices: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> Contents:
    """``choices`` are the user's for the calibration, and ``settings`` for the classifier."""
    known = start.domain_of(builder.images)
    chosen = changed(start.settings if known is start.target else Settings(), **settings)
    if start.class_names == (UNNAMED,) and len(names) > 1 and UNNAMED not in names:
        builder, names = _with_reference_class_first(start, builder, names, choices)
    others = [domain for domain in start.domains if domain is not known and len(domain.labelled)]
    if known is None:
        target = builder.new(start.target.calibration, **choices)
    else:
        target = builder.extend(known, **choices)
    model = refitted(start, names, [target, *others], chosen)
    return with_network(start, model, builder.images, builder.progress)


def _with_reference_class_first(
    start: Contents, builder: DomainBuilder, names: Sequence[str], choices: Mapping[str, Any]
) -> tuple[DomainBuilder, list[str]]:
    """An unnamed reference shows the class whose clicks it scores highest, so that becomes 1."""
    points, images = builder.points, builder.images
    unclicked = replace(builder, points=Labelled.none(start.extractor.count))
    alone = adapted(replace(start, learnt=None), unclicked, start.class_names, choices, {})
    features = compute_point_features(
        points,
        lambda number, frame: ResampledImage(
            images[number], frame, start.recipe, alone.target.calibration
        ),
        start.extractor,
        builder.progress,
    ).features
    scores = alone.classifier.expansion.score(alone.classifier.projection(features))[:, 0]
    scores = np.nan_to_num(scores, nan=-1)
    labels = np.setdiff1d(points.labels, [0]).tolist()
    best = max(labels, key=lambda label: scores[points.labels == label].mean(), default=1)
    logger.info(
        "The reference's unnamed class is taken for %r, whose clicks it fits best.", names[best - 1]
    )
    order = [0, best, *(label for label in range(1, len(names) + 1) if label != best)]
    renumbered = replace(points, labels=np.argsort(order)[points.labels])
    return replace(builder, points=renumbered), [names[label - 1] for label in order[1:]]
