"""Teach a network from labels and a model's predictors, and keep it only if it passes a check."""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid
from segtransfer._options import LearningOptions
from segtransfer._types import Array
from segtransfer._wording import Option, counted, install_advice
from segtransfer.filters.resample import resample
from segtransfer.predictors.cleanup import best_classes, dice, result_layers
from segtransfer.predictors.network.architecture import Architecture
from segtransfer.predictors.network.blocks import (
    Site,
    TrainingBlock,
    choose_sites,
    log_odds_at,
    read_blocks,
)
from segtransfer.predictors.network.inference import Network, UNet
from segtransfer.predictors.network.student import Student, new_student
from segtransfer.predictors.predictor import Predictor
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.recipes.fields import changed
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.building import DomainBuilder
from segtransfer.samples.domain import CLICK, DENSE, SCRIBBLE, Domain, Labelled, Window
from segtransfer.samples.patches import Frame
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

_HELD_OUT_CLICKS, _HELD_OUT_SQUARES = 6, 10  # one in so many
_SQUARE = (1, 48, 48)
_FEWEST_AT_WINDOWS = 0.25  # of the examples; the rest have pseudo-labels
_SURE = 0.99  # the probability from which a pseudo-label counts beside windows
_FEWEST_CHECKED = 30  # grid points of objects
_CHANCE = 0.03  # by how much F1 varies on a few parts of windows
_LEAST_OVERLAP = 0.75  # with the teacher, as Dice


def check_learning(recipe: Recipe, learning: LearningOptions) -> None:
    """Refuse what cannot be done before any work is."""
    if not learning.learn:
        if learning != LearningOptions():
            options = (Option("steps"), Option("device"), Option("learn", True))
            raise InputError("%s and %s are for learning. Add %s, or leave them out.", *options)
        return
    changed(recipe.network, steps=learning.steps)
    if recipe.samples.target != "object":
        raise InputError(
            "A network learns whole objects, but the recipe %s has the target %r. Use another "
            "recipe, or leave out %s.",
            recipe.name,
            recipe.samples.target,
            Option("learn", True),
        )
    if find_spec("torch") is None:
        raise InputError(f"Learning needs PyTorch, which is missing. {install_advice('learn')}")
    from segtransfer.predictors.network.training import check_device

    check_device(learning.device or "cpu")


def teach(
    builder: DomainBuilder,
    domains: Sequence[Domain],
    class_count: int,
    teachers_for: Callable[[Sequence[Domain]], list[Predictor]],
    start: Student | None,
    learning: LearningOptions,
) -> Student | None:
    """Return a new student of the builder's images, or None if it does worse than its teacher.

    ``teachers_for`` fits predictors to some domains; the first of them makes the model's mask.
    """
    from segtransfer.predictors.network.training import train_network  # it imports PyTorch

    images, progress, recipe, target = builder.images, builder.progress, builder.recipe, domains[0]
    if builder.annotations and not _are_all_classes_drawn(target, class_count):
        # Only pseudo-labels can teach the other classes, so the labels count as windows.
        builder = replace(builder, annotations=())
    pairs = zip(images, builder.annotations, strict=False)
    complete = {target.index_of(image.fingerprint()) for image, one in pairs if one.boxes is None}
    held_out = [] if complete else _windows_to_hold_out(target, builder)
    is_held = np.zeros(len(target.labelled), bool)
    if held_out:
        is_held = np.any([one.holds(target.labelled.places) for one in held_out], axis=0)
    elif not builder.annotations:
        is_held = _clicks_to_hold_out(target.labelled, np.random.default_rng(builder.seed))
    shown = [replace(target, labelled=target.labelled[~is_held]), *domains[1:]]
    teachers = teachers_for(shown if is_held.any() else domains)
    architecture = Architecture.of(recipe, teachers[0].class_count)
    # Those of images with complete labels are in the other blocks already.
    own = [TrainingBlock.of(w, architecture) for w in target.windows if w.place[0] not in complete]
    others = _reference_windows(domains[1:], own)
    windows = [*own, *(TrainingBlock.of(window, architecture) for window in others)]
    labelled_points = sum(np.count_nonzero(one.weights) for one in own if not one.unknown.any())
    at_windows = min(_FEWEST_AT_WINDOWS + labelled_points / recipe.network.enough_labels, 1)
    sites, blocks, taught = list[Site](), list[TrainingBlock](), list[Array]()
    if at_windows < 1 or not held_out:  # enough windows teach better alone than with pseudo-labels
        sites, blocks, taught = _pseudo_labelled_blocks(builder, shown, teachers)
    counts = [block.weights > 0 for block in blocks]
    for block in blocks if held_out else ():  # windows know the outlines better than the teacher
        shares = block.probabilities
        is_sure = np.maximum(shares.max(axis=0), 1 - shares.sum(axis=0)) > _SURE
        block.weights *= is_sure | block.is_labelled
    checked = _hold_out_labels(blocks) if complete else None
    for one in held_out:
        own[one.number].weights[one.where] = 0
    scores: list[float] = []

    def check_on_windows(unet: UNet) -> None:
        """Windows are too few to leave any unused, so the last round learns the held-out parts."""
        where, places = [one.where for one in held_out], [one.site for one in held_out]
        truth = [_true_classes(own[one.number]) for one in held_out]
        for predictor in (Network(unet, recipe.network), teachers[0]):
            found = map(
                _where_known, _classes_at(predictor, places), (own[h.number] for h in held_out)
            )
            scores.append(_dice(list(found), truth, where))
        for one in held_out:
            own[one.number].weights[0] = target.windows[one.number].weights

    unet = train_network(
        [*blocks, *windows],
        architecture,
        changed(recipe.network, steps=learning.steps),
        start=start.network.unet.weights if start else {},
        device=learning.device or "cpu",
        at_windows=at_windows,
        seed=builder.seed,
        progress=progress,
        before_last_round=check_on_windows if held_out else None,
    )
    network = Network(unet, recipe.network)
    student = new_student(network, shown, builder).corrected
    if checked is not None:
        truth = list(map(_true_classes, blocks))
        for predictor in (student, teachers[0]):
            found = list(map(_where_known, _classes_at(predictor, sites), blocks))
            scores.append(_dice(found, truth, checked))
    if scores:
        has_helped = scores[0] > 0 and scores[0] >= scores[1] - (_CHANCE if held_out else 0)
        finding = "On the labels checked, F1 is {:.2f} with it and {:.2f} without.".format(*scores)
    else:
        held = target.renumbered(target.labelled[is_held], images)
        new, old = (_count_right(one, held, target, builder) for one in (student, teachers[0]))
        overlap = _dice(_classes_at(student, sites), list(map(best_classes, taught)), counts)
        has_helped, finding = _check_clicks(new, old, len(held), overlap)
    if not has_helped:
        note = "Learning did not help, so the earlier model is kept. %s Try more labels or steps."
        logger.warning(note, finding)
        return None
    logger.info("Learnt a network. %s", finding)
    return replace(
        new_student(network, domains, builder), held_out_f1=scores[0] if scores else None
    )


def _are_all_classes_drawn(target: Domain, class_count: int) -> bool:
    return bool(target.labelled.covered(class_count).any(axis=0).all())


def _reference_windows(references: Sequence[Domain], own: Sequence[TrainingBlock]) -> list[Window]:
    """Return the references' corrected windows, and some pieces of their fully labelled images.

    Those pieces may be hundreds, so they get no more labelled points than the ``own`` windows have.
    """
    windows = [window for domain in references for window in domain.windows if window.box]
    room = sum(np.count_nonzero(block.weights) for block in own) or math.inf
    for pieces in itertools.zip_longest(*(domain.windows for domain in references)):
        for piece in pieces:
            if piece is not None and not piece.box and room > 0:
                windows.append(piece)
                room -= np.count_nonzero(piece.weights)
    return windows


def _where_known(classes: Array, block: TrainingBlock) -> Array:
    """Take a class for background where the labels leave it unknown, as it is no error there."""
    is_unknown = np.take_along_axis(block.unknown, np.maximum(classes, 1)[None] - 1, axis=0)[0]
    return classes * ~(is_unknown & (_true_classes(block) == 0))


def _pseudo_labelled_blocks(
    builder: DomainBuilder, domains: Sequence[Domain], teachers: Sequence[Predictor]
) -> tuple[list[Site], list[TrainingBlock], list[Array]]:
    images, recipe = builder.images, builder.recipe
    first, *others = (_places_only(d.renumbered(d.labelled, images)) for d in domains)
    samples = first.joined(*others)
    strokes = builder.points[builder.points.origins == SCRIBBLE]  # the domains keep only a sample
    points = _places_only(strokes).joined(samples[samples.origins != DENSE])
    # The samples of dense labels favour objects, and so show where those are.
    known = (samples if builder.annotations else points).places
    sites = choose_sites(images, recipe, domains[0].calibration, known, builder.seed)
    return sites, *read_blocks(
        sites, recipe, teachers, builder.annotations, points, builder.progress
    )


class _HeldOut(NamedTuple):
    """A part of one of the target's windows, and that window's place on an image at hand."""

    number: int
    window: Window
    site: Site
    where: Array

    def holds(self, places: Array) -> Array:
        local = self.site.frame.resampled.grid_points_of(places[:, 2:]) - self.window.place[2:]
        is_inside = (places[:, :2] == self.window.place[:2]).all(axis=1)
        is_inside &= ((local >= 0) & (local < self.where.shape)).all(axis=1)
        is_inside[is_inside] = self.where[*local[is_inside].T]
        return is_inside


def _windows_to_hold_out(target: Domain, builder: DomainBuilder) -> list[_HeldOut]:
    """Take a quarter of every other window. The newest come first, and no network has seen them."""
    at_hand = {target.index_of(image.fingerprint()): n for n, image in enumerate(builder.images)}
    newest = sum(len(one.boxes or ()) for one in builder.annotations) or len(target.windows)
    held = []
    for number, window in list(enumerate(target.windows))[:newest:2]:
        if (image := at_hand.get(int(window.place[0]))) is not None:
            grid = ResampledImage(
                builder.images[image], int(window.place[1]), builder.recipe, target.calibration
            )
            site = Site(Frame(image, grid), window.region)
            held.append(_HeldOut(number, window, site, _typical_quarter(window)[None]))
    objects = sum(one.window.shares[:, one.where[0]].sum(dtype=float) for one in held)
    return held if objects >= _FEWEST_CHECKED else []


def _typical_quarter(window: Window) -> Array:
    """Return the quarter of the labelled points that has the second most objects."""
    (y, x), quarters = np.nonzero(window.weights), np.full(window.weights.shape, -1)
    quarters[y, x] = 2 * (y > np.median(y)) + (x > np.median(x))
    objects = np.bincount(quarters[y, x], window.shares[:, y, x].sum(axis=0), 4)
    return quarters == np.argsort(objects)[2]


def _true_classes(block: TrainingBlock) -> Array:
    return best_classes(block.probabilities - (1 - block.probabilities.sum(axis=0)))


def _clicks_to_hold_out(labelled: Labelled, random: np.random.Generator) -> Array:
    is_held = np.zeros(len(labelled), bool)
    for label in np.unique(labelled.labels):
        rows = np.flatnonzero((labelled.labels == label) & (labelled.origins == CLICK))
        is_held[random.permutation(rows)[: len(rows) // _HELD_OUT_CLICKS]] = True
    return is_held


def _places_only(samples: Labelled) -> Labelled:
    return replace(samples, features=samples.features[:, :0])


def _hold_out_labels(blocks: Sequence[TrainingBlock]) -> list[Array]:
    """Take some labelled squares out of the blocks, as rich in objects as the rest."""
    squares = [
        (block.probabilities[:, *square][:, known].sum(), number, square)
        for number, block in enumerate(blocks)
        for square in TileGrid(block.weights.shape, _SQUARE)
        if (known := block.is_labelled[square] & (block.weights[square] > 0)).any()
    ]
    squares.sort(key=lambda entry: -entry[0])
    held = [np.zeros(block.weights.shape, bool) for block in blocks]
    chosen = squares[_HELD_OUT_SQUARES // 2 :: _HELD_OUT_SQUARES]
    if not any(objects for objects, _, _ in chosen):  # too few to spare any: check on them all
        return [block.is_labelled & (block.weights > 0) for block in blocks]
    for _, number, square in chosen:
        block = blocks[number]
        held[number][square] = block.is_labelled[square] & (block.weights[square] > 0)
        block.weights[square] = 0
    return held


def _classes_at(predictor: Predictor, sites: Sequence[Site]) -> list[Array]:
    return list(map_bounded(lambda site: best_classes(log_odds_at(predictor, site)), sites))


def _dice(first: Sequence[Array], second: Sequence[Array], where: Sequence[Array]) -> float:
    one, other = (
        np.concatenate([a[w] for a, w in zip(maps, where, strict=True)]) for maps in (first, second)
    )
    return dice(one, other)


def _count_right(
    predictor: Predictor, clicks: Labelled, domain: Domain, builder: DomainBuilder
) -> int:
    def is_right(row: int) -> bool:
        image, frame, *voxel = clicks.places[row].tolist()
        grid = ResampledImage(builder.images[image], frame, builder.recipe, domain.calibration)
        taps = grid.taps_to(tuple(slice(at, at + 1) for at in voxel))
        odds = predictor.log_odds(grid, tuple(along.source for along in taps))[0]
        odds = np.stack([resample(plane, taps) for plane in odds])
        return bool(
            result_layers(odds, predictor.threshold, ["mask"])["mask"] == clicks.labels[row]
        )

    return sum(map_bounded(is_right, range(len(clicks))))


def _check_clicks(new: int, old: int, held: int, overlap: float) -> tuple[bool, str]:
    """A few clicks reveal only a gross fault, so the student must also stay near its teacher."""
    chance = max(2.0, np.sqrt(held))
    finding = f"Its mask overlaps the earlier one by {overlap:.0%}."
    if held:
        finding += f" Of {counted(held, 'held-out click')} it gets {new} right"
        finding += f", and the earlier model {old}."
    is_near = overlap >= _LEAST_OVERLAP or new > old + chance
    return is_near and new >= old - chance, finding
