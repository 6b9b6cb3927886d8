"""Judge SAM 2's masks along a stroke: an object is whole, smooth and crossed near its middle."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from segtransfer._grid import corner_of, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.editing.masks import ObjectMask, cut_faces, depth_in
from segtransfer.features.sam import THIS, Embedding, Sam, mask_of
from segtransfer.predictors.proposals import smoothness

_POINTS = 5  # that are tried in one crop
_COARSE_SIDE = 128  # at which masks are judged
_MOST_CUT = 2  # points of an outline on its crop's edge
_LEAST_RADIUS = 1 / 3  # of the usual width; a thinner mask may be a part, such as a crista
_LEAST_MERIT = 0.3


class Crossed(NamedTuple):
    """A mask as coarse log-odds in a window, the point that gave it, and the stroke's on it."""

    merit: float
    window: Region
    logits: Array
    point: Array
    covers: Array


def crossed_in(
    sam: Sam, crop: Embedding, window: Region, shape: Shape, path: Array, part: Array, width: float
) -> Iterator[Crossed]:
    """Yield the likely masks at a part of a (z, y, x) path, where objects are ``width`` wide."""
    points = (part - corner_of(window))[
        len(part) * np.arange(1, 2 * _POINTS, 2) // (2 * _POINTS), 1:
    ]
    step = max(max(crop.shape) // _COARSE_SIDE, 1)
    coarse = tuple(slice(side.start // step, side.stop // step) for side in window[1:])
    rim = cut_faces(coarse, [length // step for length in shape[1:]])
    places = (path - corner_of(window)) // step
    answers = sam.logits(crop, points[:, None], np.full((len(points), 1), THIS))
    for point, planes, qualities in zip(points, *answers, strict=True):
        at = np.minimum(point // step, np.subtract(shape_of(coarse), 1))
        for logits, quality in zip(planes, qualities.tolist(), strict=True):
            if quality < _LEAST_MERIT or not rim.size:
                continue
            inside = ndimage.binary_fill_holes(piece_at(mask_of(logits, rim.shape), at))
            covers = ObjectMask(np.s_[0:1, 0 : len(rim), 0 : rim.shape[1]], inside[None]).holds(
                places
            )
            if not covers.any() or np.count_nonzero(inside & rim) > _MOST_CUT:
                continue
            radius = (depth := depth_in(inside)).max()
            merit = (
                quality * smoothness(inside, radius) * depth[*places[covers, 1:].T].max() / radius
            )
            if (merit := merit * min(radius * step / (_LEAST_RADIUS * width), 1)) > _LEAST_MERIT:
                yield Crossed(merit, window, logits, point, covers)


def piece_at(mask: Array, point: Array) -> Array:
    pieces = ndimage.label(mask)[0]
    return mask & (pieces == pieces[*point])
