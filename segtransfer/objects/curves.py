"""Directions in space, the lengths of paths through it, and the widths of tubes around those."""

from functools import cache
from typing import Any

import numpy as np

from segtransfer._types import Array


@cache
def directions(dims: int, count: int) -> Array:
    """Return (count, 3) unit vectors, spread evenly over half a sphere or half a circle."""
    spread = (np.arange(count) + 0.5) / count
    heights = spread if dims == 3 else np.zeros(count)
    angles = np.arange(count) * np.pi * (3 - np.sqrt(5)) if dims == 3 else np.pi * spread
    radii = np.sqrt(1 - heights**2)
    return np.stack([heights, radii * np.sin(angles), radii * np.cos(angles)], axis=1)


def arc_positions(path: Array) -> Array:
    """Return how far along (n, 3) points each one lies."""
    return np.r_[0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))]


def arc_length(path: Array) -> float:
    return float(arc_positions(path)[-1])


def smoothed_path(path: Array, steps: Array, sigma: float = 0.0) -> Array:
    """Return evenly spaced points with the same ends, smoothed over at least a voxel's size."""
    from scipy.ndimage import gaussian_filter1d

    along = arc_positions(path)
    count = int(along[-1] / steps.min()) + 2
    places = np.linspace(0, along[-1], count)
    even = np.column_stack([np.interp(places, along, axis) for axis in path.T])
    width = max(sigma, steps.max() + steps.min()) / steps.min()
    reach = int(4 * width) + 1
    # Continued through each end as its mirror image, so that the ends stay.
    longer = np.pad(even, ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(longer, width, axis=0)[reach:-reach]


def mean_width(size: Any, length: Any, dims: int) -> Any:
    """The width of the ribbon, or in 3D of the round tube, that has this size and length."""
    section = size / np.where(length > 0, length, np.nan)
    return section if dims == 2 else 2 * np.sqrt(section / np.pi)
