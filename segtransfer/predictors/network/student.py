"""A model's network: where it learnt, the clicks that correct it, and whether it suits images."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer._wording import Option
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.classifier.references import SAME_MICROSCOPE, unlikeness
from segtransfer.predictors.cleanup import cleaned_log_odds, dice, result_layers
from segtransfer.predictors.correction import (
    Anchors,
    ClickCorrection,
    draw_anchors,
    fit_correction,
    scores_at,
)
from segtransfer.predictors.network.inference import Network
from segtransfer.predictors.predictor import Predictor
from segtransfer.predictors.settling import settled_clicks
from segtransfer.preprocess.resampled import FeatureBlock, ResampledImage
from segtransfer.samples.domain import Domain, KnownImage, Labelled
from segtransfer.samples.labelled_images import LabelledImages
from segtransfer.samples.patches import Patch, sample_patches
from segtransfer.samples.points import compute_point_features
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

_LEAST_SHARING = 0.5  # below this, the clicks speak against a reference
_LEAST_RANK = 0.65  # of clicked objects among all points, by the network; 0.5 is chance
_AGREEMENT_IF_ALIKE = 0.75  # Dice with the filters; on its own microscope a network is the better
"""Of the masks, as Dice. An EPFL network has 0.80 on that set's other stack, and 0.41 and 0.53 on
other microscopes'. The recipe's ``agreement`` holds there, and is set above all three."""


class EmbeddedMarks(NamedTuple):
    """A domain's clicks and scribbles, whose features are the network's embedding."""

    images: tuple[KnownImage, ...]
    labelled: Labelled


@dataclass(frozen=True, eq=False)
class Student:
    """A network that has learnt.

    Attributes
    ----------
    source, images
        The name and the images of the domain that it learnt from.
    marks
        The target's come first.
    corrected
        The network with those marks on top.
    in_use
        False where it does not suit the target. It is then only a start for learning.
    held_out_f1
        Its score on dense labels that were held out of the learning, if there were any.
    settles
        Whether clicks settle their own objects. Sessions of earlier releases keep their masks.
    """

    network: Network
    source: str
    images: tuple[KnownImage, ...]
    anchors: Anchors
    marks: tuple[EmbeddedMarks, ...]
    corrected: ClickCorrection
    in_use: bool = True
    held_out_f1: float | None = None
    settles: bool = True


def new_student(network: Network, domains: Sequence[Domain], given: LabelledImages) -> Student:
    """Put the domains' marks on top of a network that has just learnt from the given images."""
    target, frames = domains[0], given.calibrated.frames
    patches = sample_patches(frames, given.recipe, network.operator, progress=given.progress)
    tables = [patch.block.features.table[:, patch.block.valid.ravel()] for patch in patches]
    anchors = draw_anchors(network, network.embed(np.concatenate(tables, axis=1)))
    first, *others = (_embedded(network, domain, None, given) for domain in domains)
    marks = (first, *(some for some in others if len(some.labelled)))
    corrected = corrected_network(network, marks, anchors)
    return Student(network, target.name, target.images, anchors, marks, corrected)


def student_with_marks(student: Student, target: Domain, given: LabelledImages) -> Student:
    """Return the student in use, corrected by the marks that a target now has."""
    network = student.network
    known = next((m for m in student.marks if _share_an_image(m.images, target.images)), None)
    others = (some for some in student.marks if some is not known and len(some.labelled))
    marks = (_embedded(network, target, known, given), *others)
    corrected = corrected_network(network, marks, student.anchors, student.settles)
    return replace(student, marks=marks, corrected=corrected, in_use=True)


def corrected_network(
    network: Network, marks: Sequence[EmbeddedMarks], anchors: Anchors, settles: bool = True
) -> ClickCorrection:
    """Fit all marks on top of a network, and let the target's clicks settle their own objects."""
    corrected = fit_correction(network, [m.labelled for m in marks], anchors, network.settings)
    if not settles:
        return corrected
    images, samples = marks[0]
    scores = scores_at(network, samples.features)
    return corrected.with_settled(settled_clicks(images, samples, scores))


def student_for_target(
    student: Student,
    classifier: Classifier,
    domains: Sequence[Domain],
    given: LabelledImages,
    without_marks: Callable[[], Classifier],
) -> Student:
    """Return the student for a new classifier and its domains, in use if it suits the images.

    ``without_marks`` fits the classifier that the target would have before its first click.
    """
    if classifier.class_count != student.network.class_count:
        if student.in_use:
            logger.warning(
                "The network does not know the new class, so the filters take over. Learn "
                "again to teach it."
            )
        return replace(student, in_use=False)
    if classifier.extractors.is_tuned and not student.in_use:  # it knows less than the encoder
        return student
    target, marked = domains[0], student_with_marks(student, domains[0], given)
    if _share_an_image(student.images, target.images):
        return marked
    source = next((d for d in domains if _share_an_image(d.images, student.images)), None)
    least = given.recipe.network.agreement
    if source is not None and unlikeness(source, target) < SAME_MICROSCOPE:
        least = min(least, _AGREEMENT_IF_ALIKE)
    is_trusted = sharing_of(student, classifier, domains) > _LEAST_SHARING
    if is_trusted and _agreement(classifier, marked.corrected, given) >= least:
        return marked
    # Corrections all lie where the network errs. They mislead the filters, and do not refute it.
    if student.in_use and not target.is_dense and _knows_marked_objects(marked):
        views = (frame.resampled.statistics.field_of_view for frame in given.calibrated.frames)
        if student.network.cleanup.redraw and all(view and view.is_orange for view in views):
            return marked  # a network of the fundus beats the filters on any camera
        if len(target.marks) and _agreement(without_marks(), student.network, given) >= least:
            return marked
    logger.info(
        "The reference's network does not suit these images, so %s the mask. "
        "%s teaches a network these images.",
        "the encoder makes" if classifier.extractors.is_tuned else "filters make",
        Option("learn", True),
    )
    return replace(student, in_use=False)


def _knows_marked_objects(student: Student) -> bool:
    """Whether the network all but finds the objects that are marked, which are then no new kind."""
    marks = student.marks[0].labelled
    if not (is_object := marks.labels > 0).any():
        return True
    objects, everywhere = (
        scores_at(student.network, samples).max(axis=0)
        for samples in (marks.features[is_object], student.anchors.unlabelled)
    )
    return bool(np.mean(objects[:, None] > everywhere) > _LEAST_RANK)


def sharing_of(student: Student, classifier: Classifier, domains: Sequence[Domain]) -> float:
    """Return the sharing of the domain that a student learnt from, which is 1 for the target.

    A model drops a domain that has no labels. The references that taught there then stand for it.
    """
    for domain, sharing in zip(domains, (1.0, *classifier.sharing), strict=True):
        if _share_an_image(domain.images, student.images):
            return sharing
    return max(classifier.sharing, default=0)


def _embedded(
    network: Network, domain: Domain, earlier: EmbeddedMarks | None, given: LabelledImages
) -> EmbeddedMarks:
    """Marks on images that are not at hand keep their ``earlier`` embedding, if they have one."""
    calibrated = given.calibrated.recalibrated(domain.calibration)
    numbers = (domain.index_of(image.fingerprint()) for image in given.images)
    at_hand = {own: number for number, own in enumerate(numbers) if own is not None}

    def resampled(number: int, frame: int) -> ResampledImage:
        return calibrated.resampled(at_hand[number], frame)

    here = domain.marks[np.isin(domain.marks.places[:, 0], list(at_hand))]
    labelled = compute_point_features(here, resampled, network.operator, given.progress)
    labelled = replace(labelled, features=network.embed(labelled.features.T).T)
    if earlier is not None and earlier.images == domain.images[: len(earlier.images)]:
        elsewhere = ~np.isin(earlier.labelled.places[:, 0], list(at_hand))
        labelled = labelled.joined(earlier.labelled[elsewhere])
    return EmbeddedMarks(domain.images, labelled[np.isfinite(labelled.features[:, 0])])


def _share_an_image(some: Sequence[KnownImage], others: Sequence[KnownImage]) -> bool:
    return bool({image.fingerprint for image in some} & {image.fingerprint for image in others})


def _agreement(classifier: Classifier, network: Predictor, given: LabelledImages) -> float:
    """Return the Dice overlap of two masks, on the patches that the classifier has sampled.

    Each patch is cleaned up on its own, with no slices around it.
    """
    frames = given.calibrated.frames
    patches = sample_patches(frames, given.recipe, classifier.operator, progress=given.progress)

    def mask(predictor: Predictor, block: FeatureBlock, scores: Array) -> Array:
        odds = cleaned_log_odds(scores, block.guide, block.valid, predictor.cleanup, None)
        return result_layers(odds, predictor.threshold, ["mask"])["mask"][block.valid]

    def masks(patch: Patch) -> tuple[Array, Array]:
        number, block = patch
        of_network = network.scores_on(frames[number].resampled, block.region)
        return mask(classifier, block, classifier.scores_of(block)), mask(
            network, block, of_network
        )

    return dice(*map(np.concatenate, zip(*map_bounded(masks, patches), strict=True)))
