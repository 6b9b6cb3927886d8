"""Warn of dense labels that cover only a part of their image, or that do not fit it."""

import itertools
import logging
import math
from collections.abc import Sequence

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import spread_order, whole
from segtransfer._types import Array
from segtransfer._wording import Option
from segtransfer.io.annotations.label_values import PaintedLabels
from segtransfer.io.images.image import Image
from segtransfer.model.state import ModelState
from segtransfer.samples.dense import Annotated
from segtransfer.samples.domain import Domain
from segtransfer.samples.patches import Frame, sample_patches, sampled_frames

logger = logging.getLogger(__name__)

_MOST_SCANNED_VOXELS = 2**27
_MOST_BOXES = 200
_LEAST_COVERED = 0.5
_LEAST_FIT = 0.2  # the correlation of a linear fit with labels that it has not seen
_POINTS_PER_PATCH = 1500
_SQUARE = 24  # grid points; squares take turns to be fitted and to be checked
# What would mend the labels: whether x and y were swapped, and then the axes that were flipped.
_TURNS = {
    "flipped top to bottom": (False, (1,)),
    "flipped left to right": (False, (2,)),
    "turned by 180 degrees": (False, (1, 2)),
    "reversed in the order of their slices": (False, (0,)),
    "transposed, with x and y swapped": (True, ()),
    "turned by 90 degrees clockwise": (True, (2,)),
    "turned by 90 degrees anticlockwise": (True, (1,)),
}


def check_labels(
    model: ModelState, images: Sequence[Image], annotations: Sequence[Annotated]
) -> None:
    frames = sampled_frames(images, model.recipe, model.target.calibration)
    if unknown := {v for one in annotations for v in getattr(one.labels, "unknown", ())}:
        values = ", ".join(f"{value:g}" for value in sorted(unknown))
        logger.info(
            "The labels' value %s is declared unknown, so those voxels are left out.", values
        )
    if any(one.boxes is not None for one in annotations):
        _warn_of_windows(annotations)
    elif not _warn_of_misfit(model, frames, annotations):
        _warn_of_partial_labels(frames, annotations)


def require_two_classes(domains: Sequence[Domain]) -> None:
    labels = np.concatenate([domain.labelled.labels for domain in domains])
    if labels.all() or not labels.any():
        raise InputError(
            "The labels show no %s where the image has content and they count, but both are "
            "needed. Check the labels. If only a few slices are labelled, mark those with %s; give "
            "sparse labels as scribbles.",
            "background" if labels.any() else "foreground",
            Option("mask"),
        )


def _warn_of_windows(annotations: Sequence[Annotated]) -> None:
    """Windows of one class are labels too, but more often the mask misses what was drawn."""
    seen = {
        label
        for one in annotations
        for frame, box in (one.boxes or ())[:_MOST_BOXES]
        for labels, counts in [one.read(box, frame)]
        for label in np.unique(labels[counts]).tolist()
    }
    if len(seen) == 1 and all(one.boxes is not None for one in annotations):
        logger.warning(
            "Within the mask, everything is labelled %s, and is learnt as that. Labels outside "
            "the mask do not count. If that is not meant, correct the mask and run again.",
            "as background" if seen == {0} else "as one object",
        )


def _warn_of_partial_labels(frames: Sequence[Frame], annotations: Sequence[Annotated]) -> None:
    """Judge the images together, since one of many may simply have few objects."""
    shares = [
        _covered(annotations[number], resampled.frame, _MOST_SCANNED_VOXELS // len(frames))
        / max(1 - resampled.statistics.left_out, 0.01)
        for number, resampled in frames
        if isinstance(annotations[number].labels, PaintedLabels)
        and not annotations[number].is_partial
    ]
    if shares and 0 < (share := float(np.mean(shares))) < _LEAST_COVERED:
        logger.warning(
            "All labelled objects lie in one box or a few slices, about %.0f%% of the image. The "
            "rest is taken for background. If it was not labelled, give %s an image that is "
            "non-zero where the labels are complete.",
            max(100 * share, 1),
            Option("mask"),
        )


def _covered(annotated: Annotated, frame: int, most_voxels: int) -> float:
    """Return the share of the slices that have objects, times that of the box around them."""
    depth, *plane = annotated.labels.spatial_shape
    slices = list(itertools.islice(spread_order(depth), most_voxels // math.prod(plane)))
    rows, columns, labelled = np.zeros(plane[0], bool), np.zeros(plane[1], bool), 0
    for z in slices:
        labels = annotated.labels.read((slice(z, z + 1), *whole(tuple(plane))), frame)[0]
        rows |= labels.any(axis=1)
        columns |= labels.any(axis=0)
        labelled += bool(labels.any())
    if not labelled:
        return float(not slices)  # too large to scan
    spans = [(np.ptp(np.flatnonzero(along)) + 1) / len(along) for along in (rows, columns)]
    return labelled / len(slices) * math.prod(spans)


def _warn_of_misfit(
    model: ModelState, frames: Sequence[Frame], annotations: Sequence[Annotated]
) -> bool:
    patches = sample_patches(frames, model.recipe, model.extractors)
    random = np.random.default_rng(0)
    points = [
        random.permutation(np.flatnonzero(p.block.valid))[:_POINTS_PER_PATCH] for p in patches
    ]
    pairs = list(zip(patches, points, strict=True))
    features = np.concatenate(
        [patch.block.samples(some, model.extractors.count) for patch, some in pairs]
    )
    places = [patch.block.places(some) for patch, some in pairs]
    is_fitted = np.concatenate([(at[:, 1:] // _SQUARE).sum(axis=1) % 2 == 0 for at in places])

    def fit(swapped: bool, flipped: Sequence[int]) -> float:
        found = [
            _labels_at(frames[patch.frame], annotations, at, swapped, flipped)
            for patch, at in zip(patches, places, strict=True)
        ]
        labels, counts = map(np.concatenate, zip(*found, strict=True))
        return _correlation(features[counts], labels[counts] > 0, is_fitted[counts])

    if not (as_given := fit(False, ())) < 2.5 * _LEAST_FIT:  # also where it cannot be told
        return False
    is_square = all(np.ptp(f.resampled.image.spatial_shape[1:]) == 0 for f in frames)
    fits = {name: fit(*turn) for name, turn in _TURNS.items() if is_square or not turn[0]}
    best = max(fits, key=lambda name: np.nan_to_num(fits[name]))
    if fits[best] > max(as_given, _LEAST_FIT) + _LEAST_FIT:
        logger.warning(
            "The labels do not fit the image, but would if they were %s. Correct them and train "
            "again.",
            best,
        )
        return True
    if as_given < _LEAST_FIT:
        logger.warning(
            "The labels can hardly be learnt from the image. Check that they belong to it and lie "
            "on it. If only a part is labelled, mark that part with %s.",
            Option("mask"),
        )
    return as_given < _LEAST_FIT


def _labels_at(
    frame: Frame,
    annotations: Sequence[Annotated],
    grid_points: Array,
    swapped: bool,
    flipped: Sequence[int],
) -> tuple[Array, Array]:
    """Return the labels that the points would have after a turn, and whether those count."""
    voxels = frame.resampled.voxels_of(grid_points)
    for axis in flipped:
        voxels[:, axis] = frame.resampled.image.spatial_shape[axis] - 1 - voxels[:, axis]
    voxels = voxels[:, [0, 2, 1]] if swapped else voxels
    first = voxels.min(axis=0)
    region = tuple(map(slice, first.tolist(), (voxels.max(axis=0) + 1).tolist()))
    labels, counts = annotations[frame.image].read(region, frame.resampled.frame)
    return labels[*(voxels - first).T], counts[*(voxels - first).T]


def _correlation(features: Array, is_object: Array, is_fitted: Array) -> float:
    """Fit a linear function to some samples. Return how it fits the others; NaN for too few."""
    if min(np.bincount(2 * is_fitted + is_object, minlength=4)) < 30:
        return math.nan
    standard = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    known, target = (
        standard[is_fitted].astype(float),
        is_object[is_fitted] - is_object[is_fitted].mean(),
    )
    ridge = 0.05 * len(known) * np.eye(known.shape[1])
    predicted = standard[~is_fitted] @ np.linalg.solve(known.T @ known + ridge, known.T @ target)
    return float(np.corrcoef(predicted, is_object[~is_fitted])[0, 1]) if predicted.std() else 0.0
