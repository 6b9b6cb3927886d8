"""The parts of a model that stand on a network, and how they follow the parts on filters."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from segtransfer._types import Array, Progress
from segtransfer._wording import Option
from segtransfer.features.extractor import Extractor
from segtransfer.io.images.image import Image
from segtransfer.model.contents import Contents
from segtransfer.predictors.classifier.cleanup import log_odds, result_layers
from segtransfer.predictors.classifier.fitting import Settings, fit_on_network
from segtransfer.predictors.network.architecture import Architecture
from segtransfer.predictors.network.extractor import SURE_LOGIT, NetworkFeatures
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.recipe import Cleanup, Learner, Recipe
from segtransfer.samples.domain import DENSE, Domain, Labelled
from segtransfer.samples.patches import Frame, Patch, sample_patches, sampled_frames
from segtransfer.samples.points import compute_point_features
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

_SHARING = 0.95
_ANCHORS_PER_CLASS = 500
# On other images the network is used if it agrees this well with the filters (Dice).
# Less will do for ridges, and for images whose features are spread as those that it learnt from.
_AGREEMENT, _AGREEMENT_IF_ALIKE = 0.85, 0.75
_SAME_MICROSCOPE = 0.3


def architecture_for(recipe: Recipe, class_count: int) -> Architecture:
    specification = recipe.specification
    return Architecture(
        recipe.network.widths, specification.pool, specification.is_ridges, class_count
    )


def network_recipe(recipe: Recipe) -> Recipe:
    """Return the recipe with the learner and the clean-up that a network's scores need."""
    own = recipe.network
    learner = Learner("evidence", _SHARING, own.click_cost, own.reference_cost, own.gamma)
    return replace(
        recipe, learner=learner, cleanup=Cleanup(across=own.across, blend=1.0, slope=SURE_LOGIT)
    )


def new_stage(
    model: Contents, network: NetworkFeatures, images: Sequence[Image], progress: Progress
) -> Contents:
    """Put the model's clicks on top of a network that has just learnt from these images."""
    frames = sampled_frames(images, model.recipe, model.target.calibration)
    patches = sample_patches(frames, model.recipe, network, progress=progress)
    features = np.concatenate([p.block.features.table[:, p.block.valid.ravel()].T for p in patches])
    unlabelled = features[:: len(features) // 3000 + 1]
    anchors = _anchors(features, len(model.class_names))
    home = replace(model.target, labelled=anchors, unlabelled=unlabelled, drift=unlabelled[:0])
    target = _following(model, network, home, None, images, progress)
    return _fitted(model, network, [target, home])


def with_network(
    start: Contents,
    model: Contents,
    images: Sequence[Image],
    progress: Progress,
    *,
    is_used: bool = False,
) -> Contents:
    """Give a model that was adapted from ``start`` its network, in use if it suits the images."""
    stage = start.learnt
    if stage is None:
        return model
    unused = replace(model, learnt=stage, uses_network=False)
    if len(model.class_names) != len(stage.class_names):
        if start.uses_network:
            logger.warning(
                "The network does not know the new class, so the filters take over. Learn "
                "again to teach it."
            )
        return unused
    *clicked, home = stage.domains
    known = next((d for d in clicked if _share_an_image(d, model.target)), None)
    target = _following(model, stage.extractor, home, known, images, progress)
    others = [d for d in clicked if d is not known and len(d.labelled)]
    learnt = _fitted(model, stage.extractor, [target, *others, home])
    is_used = is_used or _share_an_image(home, model.target)
    if is_used or (any(model.classifier.sharing) and _agrees(model, learnt, images, progress)):
        return replace(model, learnt=learnt, uses_network=True)
    logger.info(
        "The reference's network does not suit these images, so filters make the mask. %s teaches "
        "it these images.",
        Option("learn", True),
    )
    return unused


def _fitted(model: Contents, network: Extractor, domains: Sequence[Domain]) -> Contents:
    """The last of the domains holds the network's own answers."""
    recipe = network_recipe(model.recipe)
    classifier = fit_on_network(domains, len(model.class_names), recipe.learner)
    return Contents(recipe, model.class_names, tuple(domains), Settings(), (), network, classifier)


def _anchors(features: Array, class_count: int) -> Labelled:
    """Draw points of each class that the network is sure of, mostly those that only just are."""
    scores = features[:, :class_count]
    labels = np.where(scores.max(axis=1) > 0, scores.argmax(axis=1) + 1, 0)
    certainty, random, rows = np.abs(scores.max(axis=1)), np.random.default_rng(0), []
    for label in np.unique(labels):
        own = certainty[labels == label]
        members = np.flatnonzero((labels == label) & (certainty >= min(0.9, np.median(own))))
        chances = np.exp(-2 * certainty[members].astype(float)) + 1e-9
        count = min(len(members), _ANCHORS_PER_CLASS, 3000 // (class_count + 1))
        rows.append(random.choice(members, count, replace=False, p=chances / chances.sum()))
    chosen = np.concatenate(rows)
    origins, places = np.full(len(chosen), DENSE, np.int64), np.zeros((len(chosen), 5), np.int64)
    return Labelled(features[chosen], labels[chosen].astype(np.int64), origins, places)


def _following(
    model: Contents,
    network: Extractor,
    home: Domain,
    earlier: Domain | None,
    images: Sequence[Image],
    progress: Progress,
) -> Domain:
    """Return the model's target with the network's features at its clicks and scribbles.

    Those on images that are not at hand keep their ``earlier`` features, if they have any.
    """
    target = model.target
    points = target.labelled[target.labelled.origins != DENSE]
    numbers = ((target.index_of(image.fingerprint()), image) for image in images)
    at_hand = {number: image for number, image in numbers if number is not None}

    @cache
    def resampled(number: int, frame: int) -> ResampledImage:
        return ResampledImage(at_hand[number], frame, model.recipe, target.calibration)

    here = points[np.isin(points.places[:, 0], list(at_hand))]
    labelled = compute_point_features(here, resampled, network, progress)
    if earlier is not None and earlier.images == target.images[: len(earlier.images)]:
        labelled = labelled.joined(
            earlier.labelled[~np.isin(earlier.labelled.places[:, 0], list(at_hand))]
        )
    labelled = labelled[np.isfinite(labelled.features[:, 0])]
    return replace(target, labelled=labelled, unlabelled=home.unlabelled, drift=home.drift)


def _share_an_image(one: Domain, other: Domain) -> bool:
    return any(other.index_of(image.fingerprint) is not None for image in one.images)


def _agrees(model: Contents, learnt: Contents, images: Sequence[Image], progress: Progress) -> bool:
    home = next((d for d in model.domains if _share_an_image(d, learnt.domains[-1])), None)
    is_alike = home is not None and _unlikeness(home, model.target) < _SAME_MICROSCOPE
    least = _AGREEMENT_IF_ALIKE if is_alike or model.recipe.is_ridges else _AGREEMENT
    return agreement(model, learnt, images, progress) >= least


def _unlikeness(one: Domain, other: Domain) -> float:
    """Return how far the features' means and spreads differ, in units of that spread."""
    both = (one.deviation > 0) & (other.deviation > 0)
    first, second = one.deviation[both], other.deviation[both]
    shift = np.abs(one.mean - other.mean)[both] / np.sqrt(first * second)
    return float(np.mean(shift + np.abs(np.log(first / second))))


def agreement(
    first: Contents, second: Contents, images: Sequence[Image], progress: Progress
) -> float:
    """Return the Dice overlap of two stages' masks on a sample of the images."""
    frames = sampled_frames(images, first.recipe, first.target.calibration)
    return dice(*(_sampled_mask(stage, frames, progress) for stage in (first, second)))


def dice(one: Array, other: Array) -> float:
    """Return the overlap of two masks, in which a voxel counts as shared if its class is."""
    both = int(np.count_nonzero((one == other) & (one > 0)))
    return 2 * both / max(int(np.count_nonzero(one) + np.count_nonzero(other)), 1)


def _sampled_mask(stage: Contents, frames: Sequence[Frame], progress: Progress) -> Array:
    """Each patch is cleaned up on its own, with no slices around it."""
    classifier = stage.classifier

    def mask(patch: Patch) -> Array:
        block = patch.block
        scores = block.per_point(
            classifier.score(classifier.projection.planes(block.features.table))
        )
        odds = log_odds(scores, block.guide, block.valid, stage.recipe.cleanup, None)
        return result_layers(odds, classifier.threshold, ["mask"])["mask"][block.valid]

    patches = sample_patches(frames, stage.recipe, stage.extractor, progress=progress)
    return np.concatenate(list(map_bounded(mask, patches)))
