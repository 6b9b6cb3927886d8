"""Enlarge log-odds to a mask at full resolution, at the cost of its foreground.

A voxel's log-odds lie between those of the grid points around it. So where none of those is above
the threshold, no voxel needs to be computed.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.filters.resample import Taps
from segtransfer.filters.runs import Runs
from segtransfer.predictors.cleanup import RIM_ODDS, probabilities

_ROUNDING = 1e-3  # by which a mean of log-odds may come out above the highest of them


class Foreground(NamedTuple):
    """The mask's classes, those of its voxels that lie on rims, and each voxel's own score."""

    mask: Runs
    rims: Runs
    scores: Array


def foreground_of(
    odds: Array,
    taps: Sequence[Taps],
    classes: int,
    threshold: float,
    with_scores: bool,
    blanks: Iterable[Array] | None = None,
) -> Foreground:
    """``odds`` are (classes, z, y, x), with those of the rims as one more class if they are wanted.

    ``blanks`` marks what is left out of each slice.
    The arithmetic is that of ``resample``, so the mask agrees with the layer of scores exactly.
    """
    z, y, x = taps
    area, limit = len(y.indices) * len(x.indices), np.float32(math.log(threshold / (1 - threshold)))
    odds = np.ascontiguousarray(odds, np.float32)
    firsts = np.searchsorted(x.indices.min(axis=1), np.arange(odds.shape[3] + 1))
    runs, values = np.empty((2, area, 3), np.int64), np.empty((classes, area), np.float32)
    along_x = x.indices.T.copy(), x.weights.T.copy()
    masks, rims, scores = [], [], [np.zeros(0, np.float32)]
    blanks = repeat(np.zeros((0, 0), bool), len(z.indices)) if blanks is None else blanks
    for number, (*across, blank) in enumerate(zip(z.indices, z.weights, blanks, strict=True)):
        in_mask, in_rims, voxels = _slice_runs(
            odds,
            (*across, *y[1:], *along_x),
            firsts,
            limit,
            np.ascontiguousarray(blank),
            number * area,
            runs,
            values,
        )
        masks.append(runs[0, :in_mask].T.copy())
        rims.append(runs[1, :in_rims].T.copy())
        if with_scores:
            scores.append(probabilities(values[:, :voxels])[0].max(axis=0))
    return Foreground(Runs(*np.hstack(masks)), Runs(*np.hstack(rims)), np.concatenate(scores))


@jit()
def _slice_runs(
    odds: Array,
    taps: tuple[Array, ...],
    firsts: Array,
    limit: np.float32,
    blank: Array,
    start: int,
    runs: Array,
    values: Array,
) -> tuple[int, int, int]:
    """Fill in the runs of the mask and of the rims, and the log-odds of the mask's voxels.

    ``firsts`` has for each grid point the first x that takes nothing from any before it.
    """
    z_indices, z_weights, y_indices, y_weights, x_indices, x_weights = taps
    classes, points, (reach, width) = len(values), odds.shape[3], x_indices.shape
    lines, fine = (
        np.empty((len(odds), points), np.float32),
        np.empty((len(odds), width), np.float32),
    )
    is_high, labels = np.zeros(points // 8 * 8 + 16, np.bool_), np.empty(width, np.int32)
    mask, rims, best = runs[0], runs[1], np.empty(width, np.float32)
    low, in_mask, in_rims, voxels = np.float32(limit - _ROUNDING), 0, 0, 0
    for y in range(len(y_indices)):
        is_high[:] = False
        for layer in range(len(odds)):
            line = lines[layer]
            line[:] = 0
            for i in range(len(z_indices)):
                for j in range(y_indices.shape[1]):
                    weight = z_weights[i] * y_weights[y, j]
                    row = odds[layer, z_indices[i], y_indices[y, j]]
                    for point in range(points):
                        line[point] += weight * row[point]
            for point in range(points if layer < classes else 0):
                is_high[point] |= line[point] > low
        first, end = _next_span(is_high, 0, points, reach)
        while first < end:
            left, right = firsts[max(first + 1 - reach, 0)], firsts[end]
            count, corner = right - left, start + y * width + left
            _enlarge(lines, x_indices, x_weights, left, count, fine)
            best[:count], labels[:count] = limit, 0
            for layer in range(classes):
                for x in range(count):
                    labels[x] = layer + 1 if fine[layer, x] > best[x] else labels[x]
                    best[x] = max(best[x], fine[layer, x])
            for x in range(count if len(blank) else 0):
                labels[x] *= not blank[y, left + x]
            added, in_mask = in_mask, _add_runs(labels, count, corner, mask, in_mask)
            for run in range(added, in_mask):
                at, length = mask[run, 0] - corner, mask[run, 1] - mask[run, 0]
                for layer in range(classes):
                    for x in range(length):
                        values[layer, np.uint64(voxels + x)] = fine[layer, np.uint64(at + x)]
                voxels += length
            if len(lines) > classes:
                for x in range(count):
                    labels[x] = (labels[x] > 0) & (fine[classes, x] > RIM_ODDS)
                in_rims = _add_runs(labels, count, corner, rims, in_rims)
            first, end = _next_span(is_high, end, points, reach)
    return in_mask, in_rims, voxels


@jit(_nrt=False, forceinline=True)
def _next_span(is_high: Array, first: int, points: int, reach: int) -> tuple[int, int]:
    """Return the next high points, across gaps so short that the voxels around them could touch."""
    eights = is_high.view(np.uint64)
    while first < points and not is_high[first]:
        first += 1 if eights[first // 8] else 8 - first % 8
    end = ahead = first
    while ahead < min(end + 2 * reach, points):
        ahead += 1
        end = ahead if is_high[ahead - 1] else end
    return first, end


@jit(_nrt=False, forceinline=True)
def _enlarge(
    lines: Array, indices: Array, weights: Array, left: int, count: int, fine: Array
) -> None:
    """Interpolate ``count`` voxels from ``left`` on. The taps are (taps, x)."""
    for layer in range(len(lines)):
        for x in range(count):
            fine[layer, x] = 0
        for tap in range(len(indices)):
            for x in range(count):
                at = np.uint64(left + x)
                fine[layer, x] += weights[tap, at] * lines[layer, indices[tap, at]]


@jit(_nrt=False, forceinline=True)
def _add_runs(labels: Array, length: int, corner: int, runs: Array, count: int) -> int:
    """Add some labels' runs to ``count`` rows of start, stop and value, and count them all."""
    first = 0
    for x in range(1, length + 1):
        if x == length or labels[x] != labels[first]:
            if labels[first]:
                runs[count, 0], runs[count, 1] = corner + first, corner + x
                runs[count, 2], count = labels[first], count + 1
            first = x
    return count
