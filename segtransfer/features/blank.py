"""Find the parts of an image that show nothing, and continue the image across them."""

from collections.abc import Sequence

import numpy as np

from segtransfer._types import Array
from segtransfer.features.filters import gaussian, gaussian_radius
from segtransfer.features.morphology import dilate, erode

_FLAT_RADIUS = 7
_FILL_SIGMAS = (2.5, 8.0)
FLAT_REACH = 2 * _FLAT_RADIUS + 1
FILL_REACH = sum(map(gaussian_radius, _FILL_SIGMAS))


def flat_areas(block: Array, tolerance: float, natural: Sequence[float] = ()) -> Array:
    """Mark what lies in or beside a 15x15 square of one value, unless that value is ``natural``."""
    if not (np.abs(block[:, 1:, ::4] - block[:, :-1, ::4]) <= tolerance).any():
        return np.zeros(block.shape, bool)
    radius = (0, _FLAT_RADIUS, _FLAT_RADIUS)
    centres = dilate(block, radius) - erode(block, radius) <= tolerance
    for value in natural:
        centres &= np.abs(block - np.float32(value)) > 2 * tolerance
    if not centres.any():
        return centres
    return dilate(centres, (0, _FLAT_RADIUS + 1, _FLAT_RADIUS + 1)) > 0


def fill_blanks(block: Array, valid: Array) -> Array:
    """Replace invalid pixels by the mean of the valid ones nearby, fading to 0 far from any.

    Otherwise filters would see the rim of a field of view, or of padding, as a strong structure.
    """
    filled, known = np.where(valid, block, np.float32(0)), valid.astype(np.float32)
    for sigma in _FILL_SIGMAS:
        weight = gaussian(known, (0, sigma, sigma))
        reached = (known == 0) & (weight > 0.01)
        filled[reached] = gaussian(filled, (0, sigma, sigma))[reached] / weight[reached]
        known[reached] = 1
    return filled
