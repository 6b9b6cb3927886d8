"""Lines through voxels, and their length without the staircase."""

import numpy as np
from scipy import ndimage

from segtransfer._types import Array


def arc_positions(path: Array) -> Array:
    """Return how far along (n, 3) points each one lies."""
    return np.r_[0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))]


def arc_length(path: Array) -> float:
    return float(arc_positions(path)[-1])


def smoothed_path(path: Array, steps: Array, sigma: float = 0.0) -> Array:
    """Return evenly spaced points with the same ends, smoothed over at least a voxel's size."""
    along = arc_positions(path)
    count = int(along[-1] / steps.min()) + 2
    places = np.linspace(0, along[-1], count)
    even = np.column_stack([np.interp(places, along, axis) for axis in path.T])
    width = max(sigma, steps.max() + steps.min()) / steps.min()
    reach = int(4 * width) + 1
    # Continued through each end as its mirror image, so that the ends stay.
    longer = np.pad(even, ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(longer, width, axis=0)[reach:-reach]
