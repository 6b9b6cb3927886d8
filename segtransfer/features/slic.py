"""SLIC supervoxels: k-means on grey value and position, each centre searching only near itself."""

from collections.abc import Sequence

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.features.connectivity import connect
from segtransfer.features.filters import as_block
from segtransfer.features.lanes import NARROW, if_less, load, multiply_add, store

COMPACTNESS = 1.5
_COUNT, _Z, _Y, _X, _GREY = range(5)  # a centre's columns, padded to one vector


def slic(
    block: Array,
    step: float,
    *,
    spacing: Sequence[float] = (1, 1, 1),
    compactness: float = COMPACTNESS,
    iterations: int = 10,
) -> Array:
    """Divide a block into compact, face-connected regions of like grey value.

    A voxel joins the centre with the least ``grey ** 2 + (compactness * distance / step) ** 2``.

    Parameters
    ----------
    block : (z, y, x) array
        Finite, with about unit deviation. It is neither rescaled nor smoothed; smoothing noisy
        images by about a voxel gives cleaner outlines.
    step : float
        The distance between seeds, in the units of ``spacing``.
    spacing : three floats
        The voxel's size along z, y and x.
    compactness : float
        The grey difference that weighs as much as one step. Raising it gives boxier regions.
    iterations : int

    Returns
    -------
    (z, y, x) int32 array
        Labels from 0 with no gaps.
    """
    block = as_block(block)
    if not (step > 0 and min(spacing) > 0 and compactness > 0):
        raise ValueError(
            f"step, spacing and compactness must be positive, got {step}, {spacing}, {compactness}"
        )
    if not 0 < block.size < 2**31 or not np.isfinite(block).all():
        raise ValueError("a block for SLIC must be finite and have from 1 to 2**31 - 1 voxels")
    shape, voxel = np.array(block.shape), np.array(spacing, float)
    seeds = np.clip(np.rint(shape * voxel / step), 1, shape).astype(np.int64)
    cell = shape / seeds
    weights = (compactness * voxel / step).astype(np.float32)

    # Rows get room for a vector's overrun, and odd strides keep a window's rows apart in cache.
    depth, height, width = block.shape
    padded = (depth, height | 1, NARROW * ((width + 2 * NARROW - 1) // NARROW | 1))
    inside = np.s_[:, :height, :width]
    grey, labels = np.zeros(padded, np.float32), np.zeros(padded, np.int32)
    grey[inside] = block
    z, y, x = np.ix_(*(np.arange(n) * k // n for n, k in zip(shape, seeds, strict=True)))
    np.add((z * seeds[1] + y) * seeds[2], x, out=labels[inside], dtype=np.int32)

    distances = np.empty(padded, np.float32)
    centres = np.empty((seeds.prod(), NARROW), np.float32)
    # Labels travel through float vectors as bit patterns, so that one mask selects both.
    label_bits = np.arange(len(centres), dtype=np.int32).view(np.float32)
    basis, ramp = np.eye(NARROW, dtype=np.float32), np.arange(NARROW, dtype=np.float32)
    for _ in range(iterations):
        centres.fill(0)
        _sum_members(grey, labels, height, width, basis, centres)
        distances.fill(np.inf)
        _assign(grey, centres, label_bits, shape, cell, weights, ramp, distances, labels)
    del grey, distances
    return connect(np.ascontiguousarray(labels[inside]), block, int(cell.prod() / 2) + 1)


@jit(_nrt=False)
def _sum_members(
    grey: Array, labels: Array, height: int, width: int, basis: Array, sums: Array
) -> None:
    """Add (1, z, y, x, grey) of each voxel to its centre's row."""
    unit_x, unit_grey = load(basis, _X * NARROW, NARROW), load(basis, _GREY * NARROW, NARROW)
    stride = 8  # neighbours share a centre, and would wait for each other's sums
    hop = unit_x * stride
    for z in range(len(grey)):
        plane = load(basis, _COUNT * NARROW, NARROW) + load(basis, _Z * NARROW, NARROW) * z
        for y in range(height):
            row = plane + load(basis, _Y * NARROW, NARROW) * y
            for phase in range(stride):
                place = row + unit_x * phase
                for x in range(phase, width, stride):
                    at = labels[z, y, np.uint64(x)] * NARROW
                    member = multiply_add(unit_grey, grey[z, y, np.uint64(x)], place)
                    store(sums, at, load(sums, at, NARROW) + member)
                    place = place + hop


@jit(_nrt=False)
def _window(centre: float, reach: float, length: int) -> tuple[int, int]:
    return max(int(centre - reach + 1), 0), min(int(np.ceil(centre + reach)), length)


@jit(_nrt=False)
def _assign(
    grey: Array,
    sums: Array,
    label_bits: Array,
    shape: Array,
    cell: Array,
    weights: Array,
    ramp: Array,
    distances: Array,
    labels: Array,
) -> None:
    """Give each voxel to the nearest centre within a cell of it; with none, it stays as it is."""
    _, rows, pitch = grey.shape
    z_weight, y_weight, x_weight = weights[0], weights[1], weights[2]
    for k in range(len(sums)):
        count = sums[k, _COUNT]
        if count == 0:
            continue
        at_z, at_y, at_x = sums[k, _Z] / count, sums[k, _Y] / count, sums[k, _X] / count
        mean, label = sums[k, _GREY] / count, label_bits[k]
        z_start, z_stop = _window(at_z, cell[0], shape[0])
        y_start, y_stop = _window(at_y, cell[1], shape[1])
        x_start, x_stop = _window(at_x, cell[2], shape[2])
        for z in range(z_start, z_stop):
            dz = (np.float32(z) - at_z) * z_weight
            for x in range(x_start, x_stop, NARROW):
                columns = load(ramp, 0, NARROW) + x
                dx = (columns - at_x) * x_weight
                apart = if_less(columns, x_stop, multiply_add(dx, dx, dz * dz), np.inf)
                dy = (columns * 0 + y_start - at_y) * y_weight
                i = (z * rows + y_start) * pitch + x
                for _ in range(y_start, y_stop):
                    contrast = load(grey, i, NARROW) - mean
                    distance = multiply_add(contrast, contrast, multiply_add(dy, dy, apart))
                    best, owner = load(distances, i, NARROW), load(labels, i, NARROW)
                    # In the other order LLVM emits a masked store, which is very slow on AMD.
                    store(distances, i, if_less(distance, best, distance, best))
                    store(labels, i, if_less(distance, best, label, owner))
                    dy = dy + y_weight
                    i += pitch
