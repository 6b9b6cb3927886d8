"""Average values within the structures of an image, and not across their edges."""

from collections.abc import Sequence

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array

_NEIGHBOUR_WEIGHT = np.float32(0.8)


class Diffusion:
    """A few passes, each mixing a voxel with the two that lie one stride away along an axis.

    Growing strides reach far in few passes, and exactly as far as their sum, so tiles agree.

    Parameters
    ----------
    guide : (z, y, x) float32 array
    strides : (z, y, x) ints for each round; 0 skips an axis
    edge : float
        The difference in the guide that cuts a neighbour's weight to a quarter.
    """

    def __init__(self, guide: Array, strides: Sequence[Sequence[int]], edge: float) -> None:
        self._passes = []
        for stride in strides:
            for axis in (2, 1, 0):
                if not 0 < stride[axis] < guide.shape[axis]:
                    continue
                offset = stride[axis] * int(np.prod(guide.shape[axis + 1 :]))
                barriers = 1 + np.square((np.roll(guide, -offset) - guide) / np.float32(edge))
                links = (_NEIGHBOUR_WEIGHT / np.square(barriers)).ravel()
                links.reshape(guide.shape).swapaxes(0, axis)[-stride[axis] :] = 0
                self._passes.append((offset, links))

    def __call__(self, values: Array) -> Array:
        """Return the diffused copy of a float32 array of the guide's shape."""
        current, spare = values.flatten(), np.empty(values.size, np.float32)
        for offset, links in self._passes:
            _mix(current, links, offset, spare)
            current, spare = spare, current
        return current.reshape(values.shape)


@jit()
def _mix(values: Array, links: Array, offset: int, out: Array) -> None:
    one, count = np.float32(1), len(values)
    for i in range(offset):
        ahead = values[i + offset] if i + offset < count else values[i]
        out[i] = (values[i] + links[i] * ahead) / (one + links[i])
    middle, forward, result, later = (
        values[offset:],
        links[offset:],
        out[offset:],
        values[2 * offset :],
    )
    for i in range(len(later)):
        total = middle[i] + forward[i] * later[i] + links[i] * values[i]
        result[i] = total / (one + forward[i] + links[i])
    for i in range(len(later), len(middle)):
        result[i] = (middle[i] + links[i] * values[i]) / (one + links[i])
