"""Turn clicks and scribbles into samples, reading only around them."""

import logging
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from segtransfer._cache import BoundedCache
from segtransfer._types import Array, Progress
from segtransfer.preprocess.resampled import WorkingImage
from segtransfer.samples.domain import CLICK, SCRIBBLE, Labelled
from segtransfer.tiles.threads import map_bounded

logger = logging.getLogger(__name__)

MOST_CLICKS = 5000
_SCRIBBLE_SPACING = 6  # cells
_SCRIBBLES_PER_CLASS = 150
_NEIGHBOURHOOD = (1, 96, 96)  # points within one are computed together
_RECENT: BoundedCache[Array] = BoundedCache(32 * 2**20)

WorkingImages = Callable[[int, int], WorkingImage]
"""Gives the working image for an image's number and a frame."""


def describe_points(points: Labelled, working: WorkingImages, progress: Progress) -> Labelled:
    """Compute the features at the points' places. Those on blank parts get NaN."""
    count = points.features.shape[1]
    features = np.full((len(points), count), np.nan, np.float32)
    cells, keys = _cells(points, working), []
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for row, (image, frame, *cell) in enumerate(cells.tolist()):
        keys.append((working(image, frame).key, *cell))
        if (known := _RECENT.get(keys[row])) is not None:
            features[row] = known
        else:
            box = working(image, frame).kind.grid or _NEIGHBOURHOOD
            key = (image, frame, *np.floor_divide(cell, box).tolist())
            groups[key].append(row)

    def describe(rows: list[int]) -> None:
        places = cells[rows, 2:]
        region = tuple(map(slice, places.min(axis=0).tolist(), (places.max(axis=0) + 1).tolist()))
        image, frame = cells[rows[0], :2].tolist()
        for piece in working(image, frame).pieces(region):
            local = places - [part.start for part in piece.region]
            here = np.asarray(((local >= 0) & (local < piece.valid.shape)).all(axis=1))
            flat = np.ravel_multi_index(tuple(local[here].T), piece.valid.shape)
            valid = piece.valid.ravel()[flat]
            features[np.array(rows)[here][valid]] = piece.samples(flat[valid], count)
        for row in rows:
            _RECENT.put(keys[row], features[row].copy(), features[row].nbytes + 512)

    for done, _ in enumerate(map_bounded(describe, groups.values()), 1):
        progress("Reading around the clicks", done, len(groups))
    return Labelled(features, points.labels, points.origins, points.places)


def merge_points(old: Labelled, new: Labelled) -> Labelled:
    """Add points in an order of their own; where two are at one place, the later one stands."""
    both = old.joined(new)
    _, last, inverse = np.unique(both.places[::-1], axis=0, return_index=True, return_inverse=True)
    kept = len(both) - 1 - last
    overruled = (both.labels != both.labels[kept[inverse[::-1]]]) & (both.origins == CLICK)
    if overruled.any():
        logger.warning(
            "%d of the clicks are contradicted by a later one at the same place (the first at "
            "t, z, y, x = %s); the later one counts.",
            int(overruled.sum()),
            str(both.places[overruled][0, 1:].tolist()),
        )
    return both[kept]


def thin_points(points: Labelled, working: WorkingImages, seed: int) -> Labelled:
    """Keep all clicks up to a bound, and of scribbles a few well-spaced points per stroke."""
    random = np.random.default_rng(seed)
    clicks = np.flatnonzero(points.origins == CLICK)
    if len(clicks) > MOST_CLICKS:
        logger.warning("Of %d clicks, a random %d are used.", len(clicks), MOST_CLICKS)
        clicks = np.sort(random.choice(clicks, MOST_CLICKS, replace=False))
    kept = [clicks]
    for label in np.unique(points.labels[points.origins == SCRIBBLE]):
        rows = np.flatnonzero((points.origins == SCRIBBLE) & (points.labels == label))
        rows = random.permutation(rows)
        boxes = _cells(points[rows], working) // [1, 1, 1, _SCRIBBLE_SPACING, _SCRIBBLE_SPACING]
        first = np.sort(np.unique(boxes, axis=0, return_index=True)[1])
        kept.append(rows[first[:_SCRIBBLES_PER_CLASS]])
    return points[np.concatenate(kept[::-1])]  # clicks last, so that they overrule scribbles


def _cells(points: Labelled, working: WorkingImages) -> Array:
    cells = points.places.copy()
    for image, frame in np.unique(cells[:, :2], axis=0).tolist():
        rows = (cells[:, 0] == image) & (cells[:, 1] == frame)
        cells[rows, 2:] = working(image, frame).cells_of(cells[rows, 2:])
    return cells
