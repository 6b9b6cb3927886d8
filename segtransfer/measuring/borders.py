"""Make up for the border, which cuts large objects more often than small ones."""

import numpy as np

from segtransfer._types import Array
from segtransfer.objects.mask import Mask


def border_weights(sides: Array, room: Array, is_cut: Array) -> Array:
    """Miles and Lantuejoul's weights: one over the chance that each object's box is not cut.

    ``sides`` are the (objects, axes) lengths of the boxes by which objects are judged to be cut,
    and ``room`` those of the image, in voxels.
    """
    return (room / np.maximum(room - sides - 1, 1)).prod(axis=1) * ~is_cut


def shown_box(mask: Mask) -> tuple[Array, Array]:
    """Return the first voxel and the end of the picture, which padding or an info bar may frame."""
    top, bottom, left, right = mask.framing.margins
    return np.array([0, top, left]), np.subtract(mask.shape, (0, bottom, right))


def unbiased_counts(rows: Array, mask: Mask) -> Array:
    """The mean of the unbiased counting frame over its placings: each border halves an object.

    A region's edge counts as the image's does where it runs along the axes, and else as one border.
    """
    first, last, before, after = (rows[key] for key in ("first", "last", "cut_before", "cut_after"))
    is_oblique = ((before > first) | (after < last)).max(axis=1, keepdims=True)
    start, stop = shown_box(mask)
    low = (first <= start) | ((before == first) & ~is_oblique)
    high = (last + 1 >= stop) | ((after == last) & ~is_oblique)
    return (1 - low / 2 - high / 2)[:, -mask.dims :].prod(axis=1) / (1 + is_oblique[:, 0])
