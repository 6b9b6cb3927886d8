"""Cut an image into regions for streaming and for sampling."""

from itertools import product
from math import prod

import numpy as np

from segtransfer._types import Region, Shape


def block_shape(shape: Shape, chunks: Shape | None, voxels: int) -> Shape:
    """Return the largest block of whole chunks within ``voxels``, grown from the last axis.

    A chunk far above that budget is ignored, so that memory stays bounded.
    """
    block = [min(c, n) for c, n in zip(chunks or (1,) * len(shape), shape, strict=True)]
    if prod(block) > 4 * voxels:
        block = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        block[axis] = min(shape[axis], block[axis] * max(1, voxels // prod(block)))
    return tuple(block)


def sample_regions(shape: Shape, frames: int) -> list[tuple[int, Region]]:
    """Return frames and regions spread over an image: 16 M voxels at most, set by shape alone."""
    depth, height, width = shape

    def windows(length: int) -> list[slice]:
        if length <= 1024 or height * width <= 2**20:
            return [slice(0, length)]
        return [slice(at, at + 256) for at in _spread(length - 255, 4)]

    planes = (divmod(plane, depth) for plane in _spread(frames * depth, 16))
    return [
        (frame, (slice(z, z + 1), y, x))
        for (frame, z), y, x in product(planes, windows(height), windows(width))
    ]


def _spread(length: int, count: int) -> list[int]:
    return sorted({int(at) for at in (np.arange(count) + 0.5) * length / count})
