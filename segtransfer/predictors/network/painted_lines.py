"""Made-up ridges with exact outlines, to paint over the patches that a network is taught from.

A teacher that learnt from clicks misses faint, thin lines, and its pupil would learn to miss them
too. Painted ones show what they look like on the images' own background.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from segtransfer._types import Array

SIDE = 192
_SHEETS, _LINES_PER_SHEET = 40, 6
_FARTHEST = 10.0


def painted_sheets(random: np.random.Generator) -> Array:
    """Return (sheets, 2, y, x): how much each pixel is darkened, and its share of line."""
    sheets = np.zeros((_SHEETS, 2, SIDE, SIDE), np.float32)
    for sheet in sheets:
        for number in range(_LINES_PER_SHEET):
            # Widths are in working pixels. Thin lines are many, as in a tree.
            width = np.exp(random.uniform(np.log(1.5), np.log(4 if number else 9)))
            np.maximum(sheet, _line(width, random), out=sheet)
    return sheets


def _line(width: float, random: np.random.Generator) -> Array:
    count = random.integers(150, 500)
    bends = gaussian_filter1d(random.normal(size=count), 8) * random.uniform(0.02, 0.2)
    angles = random.uniform(0, 2 * np.pi) + np.cumsum(bends)
    path = np.cumsum(np.column_stack([np.sin(angles), np.cos(angles)]), axis=0) / 2
    path += random.uniform(0, SIDE, 2) - path.mean(axis=0)
    pixels = np.indices((SIDE, SIDE)).reshape(2, -1).T
    distance, nearest = KDTree(path).query(pixels, distance_upper_bound=_FARTHEST)
    distance, nearest = np.minimum(distance, 2 * _FARTHEST), np.minimum(nearest, count - 1)

    def wavering(amount: float) -> Array:
        slow = gaussian_filter1d(random.normal(size=count), 15, mode="wrap")
        return np.exp(7 * amount * slow)[nearest]

    radius = width / 2 * wavering(0.12)
    contrast = 0.17 * width**0.7 * np.exp(random.normal(0, 0.35)) * wavering(0.3)
    profile = 0.5 ** ((distance / radius) ** 2.5)  # the outline lies at half the contrast
    if width > 4 and random.random() < 0.5:  # a wide vessel may shine along its middle
        profile *= 1 - random.uniform(0, 0.5) * np.exp(-((distance / radius / 0.4) ** 2))
    share = np.clip(np.maximum(radius, 1) - distance + 0.5, 0, 1)
    return np.stack([contrast * profile, share]).reshape(2, SIDE, SIDE)
