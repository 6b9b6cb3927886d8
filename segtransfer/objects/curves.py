"""Directions in space, the lengths of paths through it, and the widths of tubes around those."""

from functools import cache
from typing import Any

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array


@cache
def directions(dims: int, count: int) -> Array:
    """Return (count, 3) unit vectors, spread evenly over half a sphere or half a circle."""
    spread = (np.arange(count) + 0.5) / count
    heights = spread if dims == 3 else np.zeros(count)
    angles = np.arange(count) * np.pi * (3 - np.sqrt(5)) if dims == 3 else np.pi * spread
    radii = np.sqrt(1 - heights**2)
    return np.stack([heights, radii * np.sin(angles), radii * np.cos(angles)], axis=1)


@jit()
def arc_positions(path: Array) -> Array:
    """Return how far along (n, 3) points each one lies."""
    along = np.zeros(len(path))
    for point in range(1, len(path)):
        square = 0.0
        for axis in range(3):
            square += (path[point, axis] - path[point - 1, axis]) ** 2
        along[point] = along[point - 1] + np.sqrt(square)
    return along


def arc_length(path: Array) -> float:
    return float(arc_positions(path)[-1])


@jit()
def smoothed_path(path: Array, steps: Array, sigma: float) -> Array:
    """Return evenly spaced points with the same ends, smoothed over at least a voxel's size."""
    along, finest = arc_positions(path), min(steps[0], steps[1], steps[2])
    count = int(along[-1] / finest) + 2
    width = max(sigma, max(steps[0], steps[1], steps[2]) + finest) / finest
    reach = int(4 * width + 0.5)
    longer, before = np.empty((count + 2 * reach, 3)), 0
    for point in range(count):
        place = along[-1] * point / (count - 1)
        while before < len(path) - 2 and along[before + 1] <= place:
            before += 1
        after = min(before + 1, len(path) - 1)
        gap = along[after] - along[before]
        share = (place - along[before]) / gap if gap > 0 else 0.0
        for axis in range(3):
            longer[reach + point, axis] = path[before, axis] + share * (
                path[after, axis] - path[before, axis]
            )
    # Continued through each end as its mirror image, so that the ends stay.
    for beyond in range(1, reach + 1):
        for end, outward in ((reach, -beyond), (reach + count - 1, beyond)):
            for axis in range(3):
                longer[end + outward, axis] = 2 * longer[end, axis] - longer[end - outward, axis]
    smooth, total = np.zeros((count, 3)), 0.0
    for tap in range(2 * reach + 1):
        weight = np.exp(-0.5 * ((tap - reach) / width) ** 2)
        total += weight
        for point in range(count):
            for axis in range(3):
                smooth[point, axis] += weight * longer[point + tap, axis]
    return smooth / total


def mean_width(size: Any, length: Any, dims: int) -> Any:
    """The width of the ribbon, or in 3D of the round tube, that has this size and length."""
    section = size / np.where(length > 0, length, np.nan)
    return section if dims == 2 else 2 * np.sqrt(section / np.pi)
