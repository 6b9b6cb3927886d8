"""Teach a network from a model and its labels, and keep it only if it passes a check."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid
from segtransfer._types import Array
from segtransfer._wording import Option, counted
from segtransfer.model.adapting import refitted
from segtransfer.model.contents import Contents
from segtransfer.model.lessons import Place, lesson_places, log_odds_at, read_lessons
from segtransfer.model.network_stage import architecture_for, dice, new_stage, with_network
from segtransfer.model.segmenter import segmenter_for
from segtransfer.predictors.network.lessons import Lesson
from segtransfer.recipes.fields import changed
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.building import DomainBuilder
from segtransfer.samples.domain import CLICK, DENSE, SCRIBBLE, Labelled
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

_HELD_OUT_CLICKS, _HELD_OUT_SQUARES = 6, 10  # one in so many
_SQUARE = (1, 48, 48)
_LEAST_OVERLAP = 0.75  # with the teacher, as Dice


@dataclass(frozen=True)
class Learning:
    """The user's choices for one run of ``--learn``."""

    steps: int | None
    device: str


def learning_asked(
    recipe: Recipe, learn: bool, steps: int | None, device: str | None
) -> Learning | None:
    """Refuse what cannot be done before any work is; return None if no learning is wanted."""
    if not learn:
        if steps is not None or device is not None:
            raise InputError(
                "%s and %s are for learning. Add %s, or leave them out.",
                Option("steps"),
                Option("device"),
                Option("learn", True),
            )
        return None
    changed(recipe.network, steps=steps)
    if recipe.samples.target != "object":
        raise InputError(
            "A network learns whole objects, but the recipe %s has the target %r. Use another "
            "recipe, or leave out %s.",
            recipe.name,
            recipe.samples.target,
            Option("learn", True),
        )
    if find_spec("torch") is None:
        raise InputError(
            'Learning needs PyTorch, which is missing. In a checkout, run: pip install ".[learn]". '
            "On Linux with no GPU, docs/learning.md shows how to get its much smaller CPU build."
        )
    from segtransfer.predictors.network.training import check_device

    check_device(device or "cpu")
    return Learning(steps, device or "cpu")


def learnt(model: Contents, builder: DomainBuilder, learning: Learning) -> Contents:
    """Return the model with a new network, or as it was if that network does worse."""
    from segtransfer.predictors.network.training import train_network

    images, progress, recipe = builder.images, builder.progress, model.recipe
    random = np.random.default_rng(builder.seed)
    is_held = np.zeros(len(model.target.labelled), bool)
    if not builder.annotations:
        is_held = _clicks_to_hold_out(model.target.labelled, random)
    earlier = _without(model, is_held, builder)
    points = earlier.target.renumbered(earlier.target.labelled, images)
    strokes = builder.points[builder.points.origins == SCRIBBLE]  # the model keeps only a few
    points = _places_only(strokes).joined(_places_only(points[points.origins != DENSE]))

    architecture = architecture_for(recipe, len(model.class_names))
    places = lesson_places(model, images, builder.annotations, points, builder.seed)
    teachers = _teachers(earlier)
    lessons, answers = read_lessons(
        places, architecture, teachers, builder.annotations, points, progress
    )
    counts = [lesson.weights > 0 for lesson in lessons]
    labelled = _hold_out_labels(lessons) if builder.annotations else None
    network = train_network(
        lessons,
        architecture,
        changed(recipe.network, steps=learning.steps),
        start=model.learnt.extractor.arrays() if model.learnt else {},
        device=learning.device,
        seed=builder.seed,
        progress=progress,
    )

    def on_network(base: Contents) -> Contents:
        stage = new_stage(base, network, images, progress)
        settings = replace(base.settings, threshold=None)  # the teacher's is in what was learnt
        return replace(base, settings=settings, learnt=stage, uses_network=True)

    pupil = on_network(earlier)
    found = _classes_at(pupil, places)
    if labelled is not None:
        truth = [_classes(one.chances - (1 - one.chances.sum(axis=0))) for one in lessons]
        has_helped, finding = _check_labels(found, _classes_at(earlier, places), truth, labelled)
    else:
        held = model.target.renumbered(model.target.labelled[is_held], images)
        overlap = _dice(found, [_classes(logits) for logits in answers], counts)
        has_helped, finding = _check_clicks(pupil, earlier, held, builder, overlap)
    if has_helped:
        logger.info("Learnt a network. %s", finding)
        return on_network(model)
    logger.warning(
        "Learning did not help, so the earlier model is kept. %s Try more labels or steps.",
        finding,
    )
    return model


def _clicks_to_hold_out(labelled: Labelled, random: np.random.Generator) -> Array:
    is_held = np.zeros(len(labelled), bool)
    for label in np.unique(labelled.labels):
        rows = np.flatnonzero((labelled.labels == label) & (labelled.origins == CLICK))
        is_held[random.permutation(rows)[: len(rows) // _HELD_OUT_CLICKS]] = True
    return is_held


def _without(model: Contents, is_held: Array, builder: DomainBuilder) -> Contents:
    """Return the model as it would be without some of its target's samples."""
    if not is_held.any():
        return model
    target = replace(model.target, labelled=model.target.labelled[~is_held])
    fewer = refitted(model, model.class_names, [target, *model.domains[1:]], model.settings)
    if not model.uses_network:
        return fewer
    return with_network(model, fewer, builder.images, builder.progress, is_used=True)


def _teachers(model: Contents) -> list[Contents]:
    """A network from other images and the filters err in different places, so both teach."""
    if (
        model.learnt
        and model.uses_network
        and model.learnt.domains[-1].images != model.target.images
    ):
        return [model, replace(model, uses_network=False)]
    return [model]


def _places_only(samples: Labelled) -> Labelled:
    return replace(samples, features=samples.features[:, :0])


def _hold_out_labels(lessons: Sequence[Lesson]) -> list[Array]:
    """Take some labelled squares out of the lessons, as rich in objects as the rest."""
    squares = [
        (lesson.chances[:, *square][:, known].sum(), number, square)
        for number, lesson in enumerate(lessons)
        for square in TileGrid(lesson.weights.shape, _SQUARE)
        if (known := lesson.is_given[square] & (lesson.weights[square] > 0)).any()
    ]
    squares.sort(key=lambda entry: -entry[0])
    held = [np.zeros(lesson.weights.shape, bool) for lesson in lessons]
    chosen = squares[_HELD_OUT_SQUARES // 2 :: _HELD_OUT_SQUARES]
    if not any(objects for objects, _, _ in chosen):  # too few to spare any: check on them all
        return [lesson.is_given & (lesson.weights > 0) for lesson in lessons]
    for _, number, square in chosen:
        lesson = lessons[number]
        held[number][square] = lesson.is_given[square] & (lesson.weights[square] > 0)
        lesson.weights[square] = 0
    return held


def _classes(logits: Array) -> Array:
    return np.where(logits.max(axis=0) > 0, logits.argmax(axis=0) + 1, 0).astype(np.uint8)


def _classes_at(model: Contents, places: Sequence[Place]) -> list[Array]:
    return list(map_bounded(lambda place: _classes(log_odds_at(model, place)), places))


def _dice(first: Sequence[Array], second: Sequence[Array], where: Sequence[Array]) -> float:
    one, other = (
        np.concatenate([a[w] for a, w in zip(maps, where, strict=True)]) for maps in (first, second)
    )
    return dice(one, other)


def _check_labels(
    found: Sequence[Array], before: Sequence[Array], truth: Sequence[Array], held: Sequence[Array]
) -> tuple[bool, str]:
    new, old = _dice(found, truth, held), _dice(before, truth, held)
    return (
        new > 0 and new >= old,
        f"On the labels checked, F1 is {new:.2f} with it and {old:.2f} without.",
    )


def _check_clicks(
    pupil: Contents, earlier: Contents, held: Labelled, builder: DomainBuilder, overlap: float
) -> tuple[bool, str]:
    """A few clicks reveal only a gross fault, so the pupil must also stay near its teacher."""

    def right(model: Contents) -> int:
        def is_right(row: int) -> bool:
            image, frame, *voxel = held.places[row].tolist()
            source = segmenter_for(model, builder.images[image], ["mask"], None)
            mask = source.compute(frame, tuple(slice(at, at + 1) for at in voxel))["mask"]
            return bool(mask.item() == held.labels[row])

        return sum(map_bounded(is_right, range(len(held))))

    new, old = right(pupil), right(earlier)
    chance = max(2.0, np.sqrt(len(held)))
    finding = f"Its mask overlaps the earlier one by {overlap:.0%}."
    if len(held):
        finding += f" Of {counted(len(held), 'held-out click')} it gets {new} right"
        finding += f", and the earlier model {old}."
    is_near = overlap >= _LEAST_OVERLAP or new > old + chance
    return is_near and new >= old - chance, finding
