"""Measures of objects that can be gathered piece by piece and then merged."""

import functools
import itertools

import numpy as np
from scipy.optimize import nnls

from segtransfer._jit import jit
from segtransfer._types import Array, Region

MEASURES = np.dtype(
    [
        ("number", np.int64),
        ("label", np.int64),
        ("voxels", np.int64),
        ("position_sum", np.int64, 3),
        ("first", np.int64, 3),
        ("last", np.int64, 3),
        ("surface", np.float64),
        ("score_sum", np.float64),
        ("length", np.float64),
        ("branches", np.int64),
    ]
)
_SUMMED = ("voxels", "position_sum", "surface", "score_sum", "length", "branches")


def no_measures(count: int) -> Array:
    """Return rows that merging with leaves any row unchanged."""
    rows = np.zeros(count, MEASURES)
    rows["first"] = np.iinfo(np.int64).max
    return rows


def merge_into(totals: Array, indices: Array, rows: Array) -> None:
    """Add each piece's row to the row of its object."""
    for name in _SUMMED:
        np.add.at(totals[name], indices, rows[name])
    np.minimum.at(totals["first"], indices, rows["first"])
    for name in ("number", "label", "last"):
        np.maximum.at(totals[name], indices, rows[name])


def measure_pieces(
    pieces: Array, count: int, padded_mask: Array, region: Region, spacing: Array, is_3d: bool
) -> Array:
    """Return a row for each value of ``pieces`` below ``count``. The mask has a halo of 1."""
    steps, areas = crofton_weights(tuple(spacing), is_3d)
    rows = no_measures(count)
    names = ("label", "voxels", "position_sum", "first", "last", "surface")
    columns = [rows[name].copy() for name in names]
    origin = np.array([part.start for part in region])
    _accumulate(pieces, padded_mask, origin, steps, areas, *columns)
    for name, column in zip(names, columns, strict=True):
        rows[name] = column
    return rows


@functools.cache
def crofton_weights(spacing: tuple[float, ...], is_3d: bool) -> tuple[Array, Array]:
    """Return the steps to a voxel's neighbours, and the surface to count for leaving along each.

    By Crofton's formula, a surface's area follows from how often lines of all directions cross it.
    The grid has 13 directions, or 4 in 2D, where the result is a perimeter. They are weighted so
    that a flat patch measures as nearly as possible the same however it is tilted, and right on
    average. Counting voxel faces would overstate a sphere by half.
    """
    dims = 3 if is_3d else 2
    steps = np.array([s for s in itertools.product((-1, 0, 1), repeat=3) if any(s)])
    steps = steps if is_3d else steps[steps[:, 0] == 0]
    half = steps[: len(steps) // 2]  # the other half mirrors it, in reverse order

    spread = (np.arange(2000) + 0.5) / 2000
    heights = spread if is_3d else np.zeros_like(spread)
    angles = np.arange(2000) * np.pi * (3 - np.sqrt(5)) if is_3d else np.pi * spread
    radii = np.sqrt(1 - heights**2)
    normals = np.stack([heights, radii * np.sin(angles), radii * np.cos(angles)], axis=1)

    crossings_per_area = np.abs(normals @ (half * spacing).T) / np.prod(spacing[-dims:])
    scale = crossings_per_area.mean()
    areas = nnls(crossings_per_area / scale, np.ones(len(normals)))[0]
    areas /= (crossings_per_area @ areas).mean()
    return steps, np.concatenate([areas, areas[::-1]])


@jit()
def _accumulate(
    pieces: Array,
    padded: Array,
    origin: Array,
    steps: Array,
    areas: Array,
    labels: Array,
    voxels: Array,
    position_sums: Array,
    firsts: Array,
    lasts: Array,
    surfaces: Array,
) -> None:
    flat = padded.ravel()
    row, plane = padded.shape[2], padded.shape[1] * padded.shape[2]
    offsets = np.empty(len(steps), np.int64)
    for k in range(len(steps)):
        offsets[k] = steps[k, 0] * plane + steps[k, 1] * row + steps[k, 2]
    for z in range(pieces.shape[0]):
        for y in range(pieces.shape[1]):
            for x in range(pieces.shape[2]):
                piece = pieces[z, y, x]
                if piece == 0:
                    continue
                here = (z + 1) * plane + (y + 1) * row + x + 1
                label = flat[here]
                for k in range(len(offsets)):
                    if flat[here + offsets[k]] != label:
                        surfaces[piece] += areas[k]
                labels[piece] = label
                voxels[piece] += 1
                for axis, place in enumerate((z + origin[0], y + origin[1], x + origin[2])):
                    position_sums[piece, axis] += place
                    firsts[piece, axis] = min(firsts[piece, axis], place)
                    lasts[piece, axis] = max(lasts[piece, axis], place)
