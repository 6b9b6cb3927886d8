"""Draw a mask at full resolution from values on a coarser grid."""

from collections.abc import Sequence

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array, Shape
from segtransfer.filters.resample import Taps
from segtransfer.filters.runs import Runs, run_place

_BELOW, _ABOVE = 1, 2
_SPAN = 16  # output columns that are ruled in or out together
_ROUNDING = np.float32(1e-4)


def is_enlargement(taps: Sequence[Taps]) -> bool:
    """Whether each voxel has at most two sources along each axis."""
    return all(along.indices.shape[1] <= 2 for along in taps)


def enlarged_at(block: Array, taps: Sequence[Taps], runs: Runs) -> Array:
    """Return the block's interpolated values at the voxels of some runs."""
    shape = tuple(len(along.indices) for along in taps)
    return _interpolate(block, tuple(array for along in taps for array in along[1:]), runs, shape)


@jit()
def _interpolate(block: Array, taps: tuple[Array, ...], runs: Runs, shape: Shape) -> Array:
    slices, z_weights, rows, y_weights, columns, x_weights = taps
    values = np.zeros((runs.stops - runs.starts).sum(), np.float32)
    line, voxel = np.empty(block.shape[2], np.float32), 0
    for run in range(len(runs.starts)):
        z, y, left, last = run_place(runs, run, shape)
        for column in range(int(columns[left].min()), int(columns[last].max()) + 1):
            line[column] = 0
            for j in range(rows.shape[1]):
                across = np.float32(0)
                for i in range(slices.shape[1]):
                    across += z_weights[z, i] * block[slices[z, i], rows[y, j], column]
                line[column] += y_weights[y, j] * across
        for x in range(left, last + 1):
            for k in range(columns.shape[1]):
                values[voxel] += x_weights[x, k] * line[columns[x, k]]
            voxel += 1
    return values


def enlarged_above(block: Array, taps: Sequence[Taps], level: np.float32) -> Array:
    """Return as uint8 where a block, interpolated in the plane and then along z, exceeds a level.

    It interpolates only where the sources lie on both sides of the level, which is at outlines.
    """
    block = np.require(block, np.float32, ["C", "W"])
    pairs: list[Array] = []
    for _, indices, weights in taps:
        missing = ((0, 0), (0, 2 - indices.shape[1]))
        pairs += map(
            np.ascontiguousarray, (np.pad(indices, missing, "edge"), np.pad(weights, missing))
        )
    out = np.zeros([len(along.indices) for along in taps], np.uint8)
    firsts = np.arange(0, len(pairs[4]), _SPAN)
    starts = np.minimum.reduceat(pairs[4].min(axis=1), firsts)
    sources = np.c_[starts, np.maximum.reduceat(pairs[4].max(axis=1), firsts) + 1].astype(np.uint64)
    lows, highs = _span_ranges(block, sources)
    below, above = highs < level - _ROUNDING, lows > level + _ROUNDING
    sides = below.view(np.uint8) * np.uint8(_BELOW) + above.view(np.uint8) * np.uint8(_ABOVE)
    lines = np.empty((2, block.shape[2]), np.float32)
    _enlarge(block, tuple(pairs), level, sides, sources, lines, out)
    return out


@jit(_nrt=False)
def _enlarge(
    block: Array,
    taps: tuple[Array, ...],
    level: np.float32,
    sides: Array,
    sources: Array,
    lines: Array,
    out: Array,
) -> None:
    z_indices, z_weights, y_indices, y_weights, x_indices, x_weights = taps
    near, far = lines[0], lines[1]
    for z in range(out.shape[0]):
        z0, z1 = z_indices[z, 0], z_indices[z, 1]
        near_weight, far_weight = z_weights[z, 0], z_weights[z, 1]
        for y in range(out.shape[1]):
            y0, y1, row = y_indices[y, 0], y_indices[y, 1], out[z, y]
            upper, lower = y_weights[y, 0], y_weights[y, 1]
            for span in range(len(sources)):
                side = sides[z0, y0, span] & sides[z0, y1, span]
                side &= sides[z1, y0, span] & sides[z1, y1, span]
                if side == _BELOW:
                    continue
                columns = range(
                    np.uint64(span * _SPAN), np.uint64(min((span + 1) * _SPAN, len(row)))
                )
                if side == _ABOVE:
                    for x in columns:
                        row[x] = 1
                    continue
                for at in range(sources[span, 0], sources[span, 1]):
                    near[at] = upper * block[z0, y0, at] + lower * block[z0, y1, at]
                    far[at] = upper * block[z1, y0, at] + lower * block[z1, y1, at]
                for x in columns:
                    x0, x1 = x_indices[x, 0], x_indices[x, 1]
                    left, right = x_weights[x, 0], x_weights[x, 1]
                    value = near_weight * (left * near[x0] + right * near[x1])
                    row[x] = value + far_weight * (left * far[x0] + right * far[x1]) > level


@jit()
def _span_ranges(block: Array, sources: Array) -> tuple[Array, Array]:
    """Return each row's lowest and highest value, in the source columns of each span."""
    count = len(sources)
    lows = np.full((block.shape[0], block.shape[1], count), np.inf, np.float32)
    highs = -lows
    for z in range(block.shape[0]):
        for y in range(block.shape[1]):
            for span in range(count):
                for column in range(sources[span, 0], sources[span, 1]):
                    lows[z, y, span] = min(lows[z, y, span], block[z, y, column])
                    highs[z, y, span] = max(highs[z, y, span], block[z, y, column])
    return lows, highs
