"""A bounded sample of a domain's cells with their features, for statistics and suggestions."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._cache import BoundedCache
from segtransfer._errors import InputError
from segtransfer._types import Array, Progress, Region, no_progress
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Look
from segtransfer.preprocess.placement import spread_patches
from segtransfer.preprocess.resampled import Piece, WorkingImage
from segtransfer.recipes.recipe import Recipe
from segtransfer.tiles.threads import map_bounded

_PATCHES = 24
_MOST_FRAMES = 64
_UNLABELLED = 3000
_DRIFT_STEP = 0.5  # standard deviations
_RECENT: BoundedCache[list["Patch"]] = BoundedCache(384 * 2**20)
_RECENT_STATISTICS: BoundedCache[tuple[Array, Array]] = BoundedCache(32 * 2**20)


class Frame(NamedTuple):
    """A working image, and the number of its image among those given."""

    image: int
    working: WorkingImage


class Patch(NamedTuple):
    """``frame`` counts the frames that were sampled."""

    frame: int
    piece: Piece


def sampled_frames(images: Sequence[Image], recipe: Recipe, look: Look) -> list[Frame]:
    """Return all frames of the images, or a bounded number at even intervals."""
    ends = np.cumsum([image.frames for image in images])

    def frame_at(position: int) -> Frame:
        number = int(np.searchsorted(ends, position, side="right"))
        frame = int(position - ends[number] + images[number].frames)
        return Frame(number, WorkingImage(images[number], frame, recipe, look))

    positions = np.linspace(0, ends[-1] - 1, min(ends[-1], _MOST_FRAMES)).round().astype(int)
    return list(map_bounded(frame_at, positions))


def sample_patches(
    frames: Sequence[Frame], recipe: Recipe, seed: int = 0, progress: Progress = no_progress
) -> list[Patch]:
    """Compute the features of patches spread over the frames, passing over blank ones."""
    key = (tuple(frame.working.key for frame in frames), recipe.samples.patch, seed)
    patches = _RECENT.get(key)
    if patches is None:
        patches = _compute(frames, recipe.samples.patch, seed, progress)
        _RECENT.put(key, patches, sum(patch.piece.rows.table.nbytes for patch in patches))
    return patches


def domain_statistics(
    frames: Sequence[Frame], recipe: Recipe, progress: Progress = no_progress
) -> tuple[Array, Array]:
    """Return a domain's ``unlabelled`` and ``drift``. They are kept, as each click asks again."""
    key = (*(frame.working.key for frame in frames), recipe.samples.patch, recipe.learner.drift)
    found = _RECENT_STATISTICS.get(key)
    if found is None:
        patches = sample_patches(frames, recipe, progress=progress)
        found = _unlabelled(patches, recipe.kind.count), _drift(frames, patches, recipe)
        _RECENT_STATISTICS.put(key, found, sum(array.nbytes for array in found))
    return found


def _unlabelled(patches: Sequence[Patch], count: int) -> Array:
    """Return the features of cells drawn evenly from the patches."""
    random = np.random.default_rng(0)
    share = min(1, _UNLABELLED / sum(int(patch.piece.valid.sum()) for patch in patches))
    samples = []
    for _, piece in patches:
        cells = np.flatnonzero(piece.valid)
        chosen = random.choice(cells, math.ceil(share * len(cells)), replace=False)
        samples.append(piece.samples(chosen, count))
    return np.concatenate(samples)


def _drift(frames: Sequence[Frame], patches: Sequence[Patch], recipe: Recipe) -> Array:
    """Return how the features of dark cells change with brightness, if the recipe asks for that."""
    kind = recipe.kind

    def change(patch: Patch) -> Array:
        cells = np.flatnonzero(patch.piece.valid)[::16]
        before = patch.piece.samples(cells, kind.count)
        (brighter,) = frames[patch.frame].working.pieces(patch.piece.region, _DRIFT_STEP)
        darkest = np.argsort(kind.darkness(before), kind="stable")[-len(cells) // 6 :]
        return (brighter.samples(cells, kind.count) - before)[darkest]

    changes = map_bounded(change, patches[:2] if recipe.learner.drift else ())
    return np.concatenate([np.zeros((0, kind.count), np.float32), *changes])


def _compute(frames: Sequence[Frame], size: int, seed: int, progress: Progress) -> list[Patch]:
    def describe(place: tuple[int, Region]) -> list[Patch]:
        pieces = frames[place[0]].working.pieces(place[1])
        return [Patch(place[0], piece) for piece in pieces if piece.valid.any()]

    each = math.ceil(_PATCHES / len(frames))
    streams = [
        spread_patches(frame.working.shape, size, each, seed * len(frames) + number)
        for number, frame in enumerate(frames)
    ]
    patches: list[Patch] = []
    for _ in range(4):
        places = [
            (number, region)
            for number, stream in enumerate(streams)
            for region in itertools.islice(stream, each)
        ]
        for done, found in enumerate(map_bounded(describe, places), 1):
            patches += found
            progress("Sampling features", done, len(places))
        if sum(patch.piece.valid.sum() for patch in patches) > _PATCHES * size**2 / 3:
            break
    if not patches:
        raise InputError(
            f"{frames[0].working.image.name or 'The image'} is blank wherever it was sampled, "
            "but an image with content is needed. Check the file and its channel."
        )
    return patches
