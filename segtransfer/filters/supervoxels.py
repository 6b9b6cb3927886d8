"""The supervoxels' graph, their grey histograms and their classes.

``labels`` is a (z, y, x) array of the numbers 0 to n - 1, as from ``slic``.
"""

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.filters.gaussian import as_block
from segtransfer.filters.morphology import erode

BACKGROUND, INSIDE, BOUNDARY = range(3)
_RECENT = 1 << 15  # slots in the table of edges seen lately


def adjacency(labels: Array) -> Array:
    """Return the pairs that share a face as sorted, distinct int32 rows, the lower label first."""
    labels, _ = _as_labels(labels)
    recent, found = np.full(_RECENT, -1, np.int64), np.empty(3 * labels[0].size + 1, np.int64)
    planes = [found[: _list_edges(labels, z, recent, found)].copy() for z in range(len(labels))]
    keys = np.sort(np.concatenate(planes))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF]).astype(np.int32)


def histogram_features(
    block: Array,
    labels: Array,
    edges: Array,
    bins: tuple[int, int] = (10, 10),
    value_range: tuple[float, float] = (-2.5, 2.5),
) -> Array:
    """Return each supervoxel's grey histogram, then the mean histogram of its neighbours.

    Parameters
    ----------
    block, labels : (z, y, x) arrays
    edges : (m, 2) array
        From ``adjacency``. A supervoxel with no neighbour stands in for them itself.
    bins : two ints
        The bins of the two histograms; the second may be 0.
    value_range : two floats
        The outer edges of the bins. Values beyond them count in the first or the last bin.

    Returns
    -------
    (n, sum(bins)) float32 array
        Each histogram sums to 1.
    """
    block = as_block(block)
    labels, count = _as_labels(labels, block.shape)
    low, high = map(float, value_range)
    if bins[0] < 1 or bins[1] < 0 or not low < high:
        raise ValueError(f"need positive bins and a rising range, got {bins} and {value_range}")

    def histograms(size: int) -> Array:
        counts = np.zeros((count, size), np.float32)
        _count_values(block.ravel(), labels.ravel(), low, size / (high - low), counts)
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    own = histograms(bins[0])
    if bins[1] == 0:
        return own
    return np.hstack(
        [own, neighbour_means(own if bins[0] == bins[1] else histograms(bins[1]), edges)]
    )


def neighbour_means(values: Array, edges: Array) -> Array:
    """Average the rows of (n, k) ``values`` over each one's neighbours; with none, keep the row."""
    values, edges = np.ascontiguousarray(values, np.float32), np.ascontiguousarray(edges, np.int32)
    degrees = np.bincount(edges.ravel(), minlength=len(values)).astype(np.float32)[:, np.newaxis]
    if len(degrees) > len(values):
        raise ValueError(f"the edges name {len(degrees)} supervoxels, but there are {len(values)}")
    sums = np.zeros_like(values)
    np.add.at(sums, edges.ravel(), values[edges[:, ::-1].ravel()])
    return np.where(degrees > 0, sums / np.maximum(degrees, 1), values)


def supervoxel_means(block: Array, labels: Array) -> Array:
    """Return each supervoxel's mean value; for a boolean block, its share of true voxels."""
    labels, _ = _as_labels(labels, np.shape(block))
    sums = np.bincount(labels.ravel(), np.ravel(block))
    return (sums / np.maximum(np.bincount(labels.ravel()), 1)).astype(np.float32)


def supervoxel_classes(labels: Array, mask: Array, min_share: float = 0.25) -> Array:
    """Return ``BACKGROUND``, ``INSIDE`` or ``BOUNDARY`` for each supervoxel, as uint8.

    One with less than ``min_share`` of its voxels in the mask is background. Any other is boundary
    if it holds or touches a voxel outside the mask. The block's own border is no boundary.
    """
    foreground = np.asarray(mask) != 0
    share = supervoxel_means(foreground, labels)
    exposed = supervoxel_means(erode(foreground, (1, 1, 1)) == 0, labels) > 0
    classes = np.where(exposed, BOUNDARY, INSIDE)
    return np.where(share < min_share, BACKGROUND, classes).astype(np.uint8)


def _as_labels(labels: Array, shape: tuple[int, ...] | None = None) -> tuple[Array, int]:
    """Check what the kernels take on trust, and count the supervoxels."""
    labels = np.ascontiguousarray(labels, np.int32)
    if labels.ndim != 3 or shape not in (None, labels.shape) or labels.min() < 0:
        raise ValueError(f"need labels from 0 of shape {shape or '(z, y, x)'}, got {labels.shape}")
    return labels, int(labels.max()) + 1


@jit(_nrt=False)
def _list_edges(labels: Array, z: int, recent: Array, found: Array) -> int:
    """List one plane's edges as 64-bit keys, without most repeats, and return their count."""
    _, height, width = labels.shape
    count = 0
    for y in range(height):
        for near_z, near_y, shift in ((z, y, 1), (z, max(y - 1, 0), 0), (max(z - 1, 0), y, 0)):
            for x in range(width - shift):
                a = np.int64(labels[z, y, x])
                b = np.int64(labels[near_z, near_y, np.uint64(x + shift)])
                key = min(a, b) << 32 | max(a, b)
                slot = np.uint64((min(a, b) * 40503 + max(a, b)) & (_RECENT - 1))
                found[np.uint64(count)] = key
                count += (a != b) & (recent[slot] != key)
                recent[slot] = key
    return count


@jit(_nrt=False)
def _count_values(values: Array, labels: Array, low: float, scale: float, counts: Array) -> None:
    last = counts.shape[1] - 1.0
    for i in range(len(values)):
        position = (values[i] - low) * scale
        counts[labels[i], int(min(position, last)) if position > 0 else 0] += 1
