"""Gather a bounded part of the images for a network to learn from, with what is known of it."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._grid import TileGrid, block_around, grow, relative, shape_of
from segtransfer._types import Array, Progress, Region
from segtransfer.filters.resample import axis_taps, resample
from segtransfer.io.images.image import Image
from segtransfer.model.contents import Contents
from segtransfer.model.segmenter import segmenter_for
from segtransfer.predictors.network.architecture import Architecture
from segtransfer.predictors.network.lessons import Lesson
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.samples.dense import Annotated
from segtransfer.samples.domain import CLICK, Labelled
from segtransfer.samples.patches import Frame, sampled_frames
from segtransfer.tiles.workers import map_bounded

_MOST_PIXELS = 12_000_000
_BLOCK_3D, _BLOCK_2D = (12, 192, 192), (1, 384, 384)
_CLICK_WEIGHT, _SCRIBBLE_WEIGHT = 15.0, 2.0
_SEAM_WEIGHT = 3.0
_MOST_LABEL_BLOCKS = 400


class Place(NamedTuple):
    """A region of one frame's working grid."""

    frame: Frame
    region: Region


def lesson_places(
    model: Contents,
    images: Sequence[Image],
    annotations: Sequence[Annotated],
    points: Labelled,
    seed: int,
) -> list[Place]:
    """Cover the images if they are small. Otherwise go to the labels first, and then anywhere."""
    frames = sampled_frames(images, model.recipe, model.target.calibration)
    random, pool = np.random.default_rng(seed), model.recipe.specification.pool
    grids = [_even_grid(frame.resampled) for frame in frames]
    budget = _MOST_PIXELS // pool**2
    if sum(math.prod(grid.shape) for grid in grids) <= budget:
        return [
            Place(frame, region)
            for frame, grid in zip(frames, grids, strict=True)
            for region in grid
        ]

    def around(frame: Frame, centre: Array) -> Place:
        tile = _even_grid(frame.resampled).tile_shape
        return Place(frame, block_around(centre, tile, frame.resampled.shape))

    count = max(2, budget // max(math.prod(grid.tile_shape) for grid in grids))
    places: list[Place] = []
    # The samples of dense labels favour objects, and so show where those are.
    known = model.target.renumbered(model.target.labelled, images) if annotations else points
    for image, t, *voxel in random.permutation(known.places)[:_MOST_LABEL_BLOCKS].tolist():
        frame = Frame(
            image, ResampledImage(images[image], t, model.recipe, model.target.calibration)
        )
        centre = frame.resampled.grid_points_of(np.array(voxel))
        if len(places) < count * 2 // 3 and not any(
            _holds(place, frame, centre) for place in places
        ):
            places.append(around(frame, centre))
    streams = [frame.resampled.spread_patches(1, 0, seed + n) for n, frame in enumerate(frames)]
    for number in itertools.islice(
        itertools.cycle(random.permutation(len(frames))), count - len(places)
    ):
        places.append(
            around(frames[number], np.array([part.start for part in next(streams[number])]))
        )
    return places


def read_lessons(
    places: Sequence[Place],
    architecture: Architecture,
    teachers: Sequence[Contents],
    annotations: Sequence[Annotated],
    points: Labelled,
    progress: Progress,
) -> tuple[list[Lesson], list[Array]]:
    """Return a lesson for each place, and the teachers' mean log-odds on it."""

    def read(place: Place) -> tuple[Lesson, Array]:
        resampled, pool = place.frame.resampled, architecture.pool
        outer = grow(place.region, (0, *[architecture.reach] * 2), resampled.shape)
        values, valid, _ = resampled.pixels(outer)
        z, y, x = relative(place.region, outer)
        inner = (z, *(slice(part.start * pool, part.stop * pool) for part in (y, x)))
        valid = valid[inner][:, ::pool, ::pool]
        logits = np.mean([log_odds_at(teacher, place) for teacher in teachers], axis=0)
        lesson = Lesson(
            np.ascontiguousarray(architecture.prepared(values)[inner]),
            resampled.depth,
            np.zeros_like(logits),
            valid.astype(np.float32),
            np.zeros(valid.shape, bool),
            np.zeros((0, 3), np.int64),
        )
        lesson.teach(logits)
        if annotations:
            _add_labels(lesson, place, annotations[place.frame.image])
        _add_points(lesson, place, points, radius=0 if architecture.is_ridges else 1)
        return lesson, logits

    lessons, answers = [], []
    for done, (lesson, logits) in enumerate(map_bounded(read, places), 1):
        lessons.append(lesson)
        answers.append(logits)
        progress("Reading what to learn from", done, len(places))
    return lessons, answers


def log_odds_at(model: Contents, place: Place) -> Array:
    """Return a model's (classes, z, y, x) log-odds, shifted so that its threshold lies at 0."""
    resampled = place.frame.resampled
    source = segmenter_for(model, resampled.image, ["mask"], None)
    odds = source.log_odds(resampled.frame, place.region)[0]
    return np.clip(odds - np.float32(math.log(source.threshold / (1 - source.threshold))), -6, 6)


def _even_grid(resampled: ResampledImage) -> TileGrid:
    largest = _BLOCK_2D if resampled.depth is None else _BLOCK_3D
    sides = (
        math.ceil(n / math.ceil(n / side)) for n, side in zip(resampled.shape, largest, strict=True)
    )
    return TileGrid(resampled.shape, tuple(sides))


def _holds(place: Place, frame: Frame, point: Array) -> bool:
    same = (place.frame.image, place.frame.resampled.frame) == (frame.image, frame.resampled.frame)
    return same and all(s.start <= at < s.stop for s, at in zip(place.region, point, strict=True))


def _add_labels(lesson: Lesson, place: Place, annotated: Annotated) -> None:
    """Give each grid point the shares of the classes among its labelled voxels."""
    resampled = place.frame.resampled
    lengths = resampled.image.spatial_shape
    y, x = (axis_taps(place.region[axis], resampled.step[axis], lengths[axis]) for axis in (1, 2))
    for at, z in enumerate(range(place.region[0].start, place.region[0].stop)):
        taps = (axis_taps(slice(z, z + 1), resampled.step[0], lengths[0]), y, x)
        labels, counts = annotated.read(tuple(along.source for along in taps), resampled.frame)
        known = resample(counts.view(np.uint8), taps)[0]
        lesson.is_given[at] = is_given = known > 1e-3
        for number, chances in enumerate(lesson.chances, 1):
            share = resample(((labels == number) & counts).view(np.uint8), taps)[0]
            chances[at][is_given] = share[is_given] / known[is_given]
        if not resampled.normalisation.as_ridges and getattr(
            annotated.labels, "has_object_ids", False
        ):
            voxels = tuple(along.source for along in taps)
            ids = annotated.labels.read_ids(voxels, resampled.frame)  # type: ignore[attr-defined]
            is_seam = resample(_contacts(ids, resampled.step[2]).view(np.uint8), taps)[0] > 0.3
            lesson.chances[:, at, is_seam & is_given] = 0
            lesson.weights[at, is_seam & is_given] *= _SEAM_WEIGHT


def _contacts(ids: Array, width: float) -> Array:
    """Return where two objects lie within a grid step, which the network is to keep apart."""
    size = (1, *[2 * math.ceil(width / 2) + 1] * 2)
    from scipy import ndimage  # only now, since `segment` starts without it

    highest = ndimage.maximum_filter(ids, size)
    lowest = ndimage.minimum_filter(np.where(ids != 0, ids, ids.max()), size)
    return lowest < highest


def _add_points(lesson: Lesson, place: Place, points: Labelled, radius: int) -> None:
    resampled, shape = place.frame.resampled, shape_of(place.region)
    points = points[(points.places[:, :2] == (place.frame.image, resampled.frame)).all(axis=1)]
    local = resampled.grid_points_of(points.places[:, 2:]) - [part.start for part in place.region]
    inside = np.asarray(((local >= 0) & (local < shape)).all(axis=1))
    points, local = points[inside], local[inside]
    classes = np.arange(1, len(lesson.chances) + 1)[:, None]
    is_click = points.origins == CLICK
    strokes = tuple(local[~is_click].T)
    lesson.chances[:, *strokes] = classes == points.labels[~is_click]
    lesson.is_given[strokes], lesson.weights[strokes] = True, _SCRIBBLE_WEIGHT
    for point, label in zip(local[is_click].tolist(), points.labels[is_click], strict=True):
        box = grow(tuple(slice(at, at + 1) for at in point), (0, radius, radius), shape)
        lesson.chances[:, *box] = (classes == label)[..., None, None]
        lesson.is_given[box], lesson.weights[box] = True, _CLICK_WEIGHT / (2 * radius + 1)
    lesson.clicks = np.r_[local[is_click], local[~is_click][::50]]
