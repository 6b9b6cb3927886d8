"""Pick the points whose labels would teach the model most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array, Progress
from segtransfer.classifier.classifier import Classifier
from segtransfer.features.morphology import dilate, erode
from segtransfer.io.images.image import Image
from segtransfer.learn.kernels import squared_distances
from segtransfer.model.contents import Contents
from segtransfer.samples.domain import DENSE
from segtransfer.samples.patches import Frame, Patch, sample_patches, sampled_frames
from segtransfer.tiles.threads import map_bounded, single_threaded_blas

_UNCERTAIN_SHARE = 0.03
_CANDIDATES = 600
_NOISE = 0.15
_EDGE_CONTRAST = 1.0  # in scores, over 3x3 grid points
_SPACING = 8  # grid points


class _Candidates(NamedTuple):
    """``places`` are image, t, z, y and x; ``cell_size`` is in voxels."""

    places: Array
    point_size: Array
    grid_points: Array
    certainty: Array


def suggest_points(
    model: Contents,
    images: Sequence[Image],
    skipped: Array,
    count: int,
    seed: int,
    progress: Progress,
) -> Array:
    """Return up to ``count`` places as (image, t, z, y, x), the most useful first.

    Of the points nearest to the decision boundary, each pick is the one that tells most about the
    others. Places that have a label or were ``skipped`` are kept away from.
    """
    target, classifier = model.target, model.classifier
    labelled = target.labelled[target.labelled.origins != DENSE]
    taken = np.r_[target.renumbered(labelled, images).places, skipped]
    frames = sampled_frames(images, model.recipe, target.calibration)
    # A fresh sample now and then, so that a long session sees more of a large volume.
    patches = sample_patches(frames, model.recipe, model.extractor, len(taken) // 40, progress)
    found = list(map_bounded(lambda p: _candidates(frames[p.frame], p, classifier), patches))
    owners = np.repeat(np.arange(len(patches)), [len(part.grid_points) for part in found])
    candidates = _Candidates(*map(np.concatenate, zip(*found, strict=True)))
    wanted = max(_UNCERTAIN_SHARE * sum(patch.block.valid.sum() for patch in patches), 30 * count)
    rows = np.argsort(candidates.certainty, kind="stable")[: int(wanted)]
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[: max(_CANDIDATES, 2 * count)])
    places, point_size, grid_points, _ = (column[rows] for column in candidates)
    features = [
        patch.block.samples(grid_points[owners[rows] == number], model.extractor.count)
        for number, patch in enumerate(patches)
    ]

    def crowding(place: Array) -> Array:
        """0 far from the place, 1 near it, and more at it."""
        offset = np.abs(places - place)
        near = (offset[:, 2:] <= _SPACING * point_size).all(axis=1) & ~offset[:, :2].any(axis=1)
        return near + 1e9 * ~offset.any(axis=1)

    crowded = np.sum([np.zeros(len(places)), *map(crowding, taken)], axis=0)
    picks: list[Array] = []
    with single_threaded_blas():
        samples = classifier.projection(np.concatenate(features))
        covariance = _unexplained(
            samples, classifier.projection(labelled.features[-1000:]), classifier
        )
        while len(picks) < count and (crowded < 1e9).any():
            gain = np.square(covariance).sum(axis=0) / (covariance.diagonal() + _NOISE)
            best = int(np.argmax(np.where(crowded < 1e9, (gain + 1e-9) / (1 + 100 * crowded), -1)))
            picks.append(places[best])
            crowded += crowding(places[best])
            row = covariance[best]
            covariance = covariance - np.outer(row, row / (row[best] + _NOISE))
    return np.array(picks, np.int64).reshape(-1, 5)


def _candidates(frame: Frame, patch: Patch, classifier: Classifier) -> _Candidates:
    block, resampled = patch.block, frame.resampled
    scores = block.per_point(classifier.score(classifier.projection.planes(block.features.table)))
    first, second = np.zeros_like(scores[0]), np.full_like(scores[0], -np.inf)
    for plane in scores:
        first, second = np.maximum(first, plane), np.maximum(second, np.minimum(first, plane))
    certainty = first - second
    # Where sure foreground meets sure background, nobody can say which one a pixel is.
    top = scores.max(axis=0)
    contrast = np.minimum(dilate(top, (0, 1, 1)), -erode(top, (0, 1, 1)))
    certainty += 10 * (2 * contrast > _EDGE_CONTRAST)
    grid_points = np.flatnonzero(block.valid)
    most = min(max(len(grid_points) // 5, 1000), len(grid_points))
    grid_points = np.sort(
        grid_points[np.argpartition(certainty.ravel()[grid_points], most - 1)[:most]]
    )
    corner = [part.start for part in block.region]
    voxels = resampled.voxels_of(np.column_stack(np.unravel_index(grid_points, top.shape)) + corner)
    return _Candidates(
        np.column_stack([np.tile([frame.image, resampled.frame], (len(grid_points), 1)), voxels]),
        np.tile(np.divide(resampled.step, (resampled.depth or 1, 1, 1)), (len(grid_points), 1)),
        grid_points,
        certainty.ravel()[grid_points],
    )


def _unexplained(samples: Array, labelled: Array, classifier: Classifier) -> Array:
    """Return the covariance that a Gaussian process has left after seeing the labelled samples."""
    both, seen = np.concatenate([labelled, samples]), len(labelled)
    gram = np.exp(-squared_distances(both, both) / (2 * classifier.expansion.sigma**2))
    explained = np.linalg.solve(gram[:seen, :seen] + _NOISE * np.eye(seen), gram[:seen, seen:])
    return gram[seen:, seen:] - gram[seen:, :seen] @ explained
