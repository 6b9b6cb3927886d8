"""SLIC supervoxels: k-means on grey value and position, each centre searching only near itself."""

from collections.abc import Sequence

import numpy as np

from segtransfer._jit import jit
from segtransfer._lanes import NARROW, if_less, load, multiply_add, nearer, store
from segtransfer._types import Array
from segtransfer.filters.gaussian import as_block
from segtransfer.filters.runs import connected, runs_of

COMPACTNESS = 1.0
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

    depth, height, width = block.shape
    padded = (depth, height, NARROW * (width // NARROW + 2))  # room for a vector's overrun
    inside = np.s_[..., :width]
    grey, labels = np.zeros(padded, np.float32), np.zeros(padded, np.int32)
    grey[inside] = block
    z, y, x = np.ix_(*(np.arange(n) * k // n for n, k in zip(shape, seeds, strict=True)))
    np.add((z * seeds[1] + y) * seeds[2], x, out=labels[inside], dtype=np.int32)

    distances = np.empty(padded[1:], np.float32)
    sums = np.empty((seeds.prod(), NARROW), np.float32)
    basis, ramp = np.eye(NARROW, dtype=np.float32), np.arange(NARROW, dtype=np.float32)
    for _ in range(iterations):
        sums.fill(0)
        _sum_members(grey, labels, width, basis, sums)
        alive = np.flatnonzero(sums[:, _COUNT]).astype(np.int32)
        centres = sums.take(alive, axis=0)
        centres /= centres[:, [_COUNT]]
        # Labels travel through float vectors as bit patterns, so that one comparison selects both.
        _assign(
            grey, width, centres, alive.view(np.float32), cell, weights, ramp, distances, labels
        )
    del grey
    return connect(np.ascontiguousarray(labels[inside]), block, int(cell.prod() / 2) + 1)


@jit(_nrt=False)
def _sum_members(grey: Array, labels: Array, width: int, basis: Array, sums: Array) -> None:
    """Add (1, z, y, x, grey) of each voxel to its centre's row."""
    unit_x, unit_grey = load(basis, _X * NARROW, NARROW), load(basis, _GREY * NARROW, NARROW)
    stride = 8  # neighbours share a centre, and would wait for each other's sums
    hop = unit_x * stride
    for z in range(len(grey)):
        plane = load(basis, _COUNT * NARROW, NARROW) + load(basis, _Z * NARROW, NARROW) * z
        for y in range(grey.shape[1]):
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


@jit()
def _assign(
    grey: Array,
    width: int,
    centres: Array,
    label_bits: Array,
    cell: Array,
    weights: Array,
    ramp: Array,
    distances: Array,
    labels: Array,
) -> None:
    """Give each voxel to the nearest centre within a cell of it; with none, it stays as it is.

    Going plane by plane, not centre by centre, keeps the voxels in cache.
    """
    depth, height, pitch = grey.shape
    z_weight, y_weight, x_weight = weights[0], weights[1], weights[2]
    first, last = np.full(depth, len(centres)), np.full(depth, -1)  # the centres that may reach
    for k in range(len(centres)):
        z_start, z_stop = _window(centres[k, _Z], cell[0], depth)
        for z in range(z_start, z_stop):
            first[z], last[z] = min(first[z], k), k
    for z in range(depth):
        distances.fill(np.inf)
        plane = z * height * pitch
        for k in range(first[z], last[z] + 1):
            dz = np.float32(z) - centres[k, _Z]
            if abs(dz) >= cell[0]:
                continue
            dz *= z_weight
            at_y, at_x, mean, label = (
                centres[k, _Y],
                centres[k, _X],
                centres[k, _GREY],
                label_bits[k],
            )
            y_start, y_stop = _window(at_y, cell[1], height)
            x_start, x_stop = _window(at_x, cell[2], width)
            for x in range(x_start, x_stop, NARROW):
                columns = load(ramp, 0, NARROW) + x
                dx = (columns - at_x) * x_weight
                apart = if_less(columns, x_stop, multiply_add(dx, dx, dz * dz), np.inf)
                dy = (columns * 0 + y_start - at_y) * y_weight
                i = y_start * pitch + x
                for _ in range(y_start, y_stop):
                    contrast = load(grey, plane + i, NARROW) - mean
                    distance = multiply_add(contrast, contrast, multiply_add(dy, dy, apart))
                    best, owner = load(distances, i, NARROW), load(labels, plane + i, NARROW)
                    # A selection stored first would become a masked store, very slow on AMD.
                    store(distances, i, nearer(distance, best))
                    store(labels, plane + i, if_less(distance, best, label, owner))
                    dy = dy + y_weight
                    i += pitch


def connect(clusters: Array, block: Array, min_size: int) -> Array:
    """Return face-connected regions labelled from 0 with no gaps.

    A cluster's largest piece stays, and so does any piece of ``min_size`` voxels. Each other piece
    joins the touching region that is nearest in mean grey value.
    """
    _, height, width = clusters.shape
    runs = runs_of(clusters + 1)
    run_pieces, lengths = connected(runs, clusters.shape).values - 1, runs.stops - runs.starts
    pieces = np.repeat(run_pieces.astype(np.int32), lengths)
    sizes = np.bincount(run_pieces, lengths).astype(np.int64)
    sums = np.bincount(run_pieces, np.add.reduceat(block.ravel(), runs.starts, dtype=np.float64))
    count, owners = len(sizes), np.empty(len(sizes), np.int64)
    owners[run_pieces] = runs.values

    largest = np.zeros(owners.max() + 1, np.int64)
    np.maximum.at(largest, owners, sizes * count + np.arange(count))  # the index breaks ties
    kept = sizes >= min_size
    kept[largest[largest > 0] % count] = True
    regions = np.where(kept, np.arange(count), -1).astype(np.int32)
    means = (sums / sizes).astype(np.float32)
    strays = np.flatnonzero((~kept).take(pieces))
    while len(strays):  # a piece that touches only strays waits for the next round
        choices, gaps = regions.copy(), np.full(count, np.inf, np.float32)
        _choose_regions(pieces, height, width, strays, means, regions, choices, gaps)
        regions = choices
        strays = strays[regions[pieces[strays]] < 0]
    numbers = np.cumsum(kept, dtype=np.int32) - 1
    return numbers[regions].take(pieces).reshape(clusters.shape)


@jit(_nrt=False)
def _choose_regions(
    pieces: Array,
    height: int,
    width: int,
    strays: Array,
    means: Array,
    regions: Array,
    choices: Array,
    gaps: Array,
) -> None:
    area = height * width
    for stray in range(len(strays)):
        i = strays[stray]
        piece, x, in_plane = pieces[i], i % width, i % area
        for offset, exists in (
            (-1, x > 0),
            (1, x < width - 1),
            (-width, in_plane >= width),
            (width, in_plane < area - width),
            (-area, i >= area),
            (area, i < len(pieces) - area),
        ):
            region = regions[pieces[i + offset]] if exists else -1
            if region >= 0:
                gap = abs(means[region] - means[piece])
                if gap < gaps[piece] or choices[piece] < 0:
                    choices[piece], gaps[piece] = region, gap
