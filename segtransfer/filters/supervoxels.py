"""The supervoxels' graph, their grey histograms and their classes.

``labels`` is a (z, y, x) array of the numbers 0 to n - 1, as from ``slic``.
"""

import numpy as np

from segtransfer._types import Array
from segtransfer.filters.morphology import erode
from segtransfer.filters.runs import runs_of, touching

BACKGROUND, INSIDE, BOUNDARY = range(3)
_HIGHEST_GREY = 2.5  # the outer edge of the bins; values beyond it count in the outer ones
_LEAST_SHARE = 0.25  # of a supervoxel's voxels in the mask, below which it is background


def adjacency(labels: Array) -> Array:
    """Return the pairs that share a face as sorted, distinct rows, the lower label first."""
    runs, count = runs_of(labels + 1), int(labels.max()) + 1
    first, second = runs.values[touching(runs, labels.shape, equal=False)].T - 1
    keys = np.sort(np.minimum(first, second) * count + np.maximum(first, second))
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) != 0], count))


def histogram_features(block: Array, labels: Array, bins: tuple[int, int] = (10, 10)) -> Array:
    """Return each supervoxel's grey histogram, then the mean histogram of its neighbours.

    ``bins`` are those of the two, and the second may be 0. Each histogram sums to 1. A supervoxel
    with no neighbour stands in for them itself.
    """
    own = _histograms(block, labels, bins[0])
    if bins[1] == 0:
        return own
    values = own if bins[0] == bins[1] else _histograms(block, labels, bins[1])
    edges = adjacency(labels)
    degrees = np.bincount(edges.ravel(), minlength=len(values)).astype(np.float32)[:, np.newaxis]
    sums = np.zeros_like(values)
    np.add.at(sums, edges.ravel(), values[edges[:, ::-1].ravel()])
    return np.hstack([own, np.where(degrees > 0, sums / np.maximum(degrees, 1), values)])


def _histograms(block: Array, labels: Array, size: int) -> Array:
    positions = (block.astype(np.float64) + _HIGHEST_GREY) * (size / (2 * _HIGHEST_GREY))
    cells = labels * size + positions.clip(0, size - 1).astype(np.int32)
    counts = np.bincount(cells.ravel(), minlength=(labels.max() + 1) * size)
    counts = counts.reshape(-1, size).astype(np.float32)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def supervoxel_means(block: Array, labels: Array) -> Array:
    """Return each supervoxel's mean value; for a boolean block, its share of true voxels."""
    sums = np.bincount(labels.ravel(), block.ravel())
    return (sums / np.maximum(np.bincount(labels.ravel()), 1)).astype(np.float32)


def supervoxel_classes(labels: Array, mask: Array) -> Array:
    """Return ``BACKGROUND``, ``INSIDE`` or ``BOUNDARY`` for each supervoxel, as uint8.

    One with few of its voxels in the mask is background. Any other is boundary if it holds or
    touches a voxel outside the mask. The block's own border is no boundary.
    """
    foreground = np.asarray(mask) != 0
    share = supervoxel_means(foreground, labels)
    exposed = supervoxel_means(erode(foreground, (1, 1, 1)) == 0, labels) > 0
    classes = np.where(exposed, BOUNDARY, INSIDE)
    return np.where(share < _LEAST_SHARE, BACKGROUND, classes).astype(np.uint8)
