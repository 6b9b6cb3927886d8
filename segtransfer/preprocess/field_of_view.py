"""Find the disc in which a fundus camera, or an eyepiece, shows anything."""

import numpy as np

from segtransfer._types import Array
from segtransfer.features.filters import gaussian
from segtransfer.features.morphology import opening


def find_field_of_view(thumbnail: Array) -> Array | None:
    """Return the share of each pixel of a small (y, x) image that is in view, or None if all is.

    There is a field of view if the corners are plain and a sharp, convex rim parts them from the
    middle. Only differences of grey values are used, so it may be darker or brighter than they are.
    """
    height, width = thumbnail.shape
    if min(height, width) < 32 or not np.isfinite(thumbnail).all():
        return None
    dy, dx = height // 16, width // 16
    ends_y, ends_x = (slice(dy), slice(-dy, None)), (slice(dx), slice(-dx, None))
    corners = np.array([thumbnail[y, x].ravel() for y in ends_y for x in ends_x])
    middle = thumbnail[height // 4 : -height // 4, width // 4 : -width // 4]
    surround = np.median(corners)
    contrast = np.median(middle) - surround
    if contrast == 0:
        return None
    level = (thumbnail - surround) / contrast
    # Three corners must be plain; the fourth may hold a label.
    stray = np.sort(np.quantile((corners - surround) / contrast, 0.9, axis=1))[2]
    if stray > 0.35 or np.quantile((middle - surround) / contrast, 0.02) < 0.2:
        return None
    # A sharp rim leaves a valley in the histogram, between the surround and the dimmest content.
    cuts = max(stray, 0) + np.linspace(0.04, 0.3, 14)
    below = np.searchsorted(np.sort(level, axis=None), [cuts - 0.03, cuts + 0.03]) / level.size
    valley = int(np.argmin(below[1] - below[0] + 0.01 * cuts))
    # The opening removes print, and the tab that some cameras put on the rim.
    lit = opening((level > cuts[valley])[None], (0, dy, dy), octagon=True)[0] > 0
    inside = _between_extremes(lit) & _between_extremes(lit.T).T
    sharp = below[1, valley] - below[0, valley] < 0.025
    if not (sharp and 0.25 < inside.mean() < 0.97 and lit.sum() > 0.95 * inside.sum()):
        return None
    return gaussian(inside[None], (0, 1.0, 1.0))[0]


def _between_extremes(mask: Array) -> Array:
    rightward = np.logical_or.accumulate(mask, axis=1)
    return rightward & np.logical_or.accumulate(mask[:, ::-1], axis=1)[:, ::-1]
