"""Place a bounded number of patches evenly over images of any size."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from segtransfer._grid import TileGrid
from segtransfer._types import Array, Region, Shape

# Multiples of these, modulo 1, fill the unit cube evenly however few are taken.
_STEPS = 1.2207440846057594 ** -np.arange(1.0, 4.0)


def spread_patches(shape: Shape, size: int, wanted: int, seed: int) -> Iterator[Region]:
    """Yield square patches of one slice, well spread from the first on.

    If ``wanted`` patches can cover everything, they do so once and end; else they never end.
    """
    grid = TileGrid(shape, (1, size, size))
    if len(grid) <= wanted:
        yield from grid
        return
    start = np.random.default_rng(seed).random(3)
    for number in itertools.count():
        yield block_around((start + number * _STEPS) % 1 * shape, (1, size, size), shape)


def block_around(centre: Sequence[float] | Array, sides: Shape, shape: Shape) -> Region:
    """Return the block about a (z, y, x) point, moved to lie within the shape."""
    region = []
    for middle, length, side in zip(centre, shape, sides, strict=True):
        first = max(0, min(int(middle) - side // 2, length - side))
        region.append(slice(first, min(first + side, length)))
    return tuple(region)


def spread_order(count: int) -> Iterator[int]:
    """Yield each number below ``count`` once, well spread from the first on."""
    step = max(1, round(count * 0.618))
    while math.gcd(step, count) > 1:
        step += 1
    return ((count // 2 + number * step) % count for number in range(count))
