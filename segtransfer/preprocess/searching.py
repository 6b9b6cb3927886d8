"""Find the content of a volume that is almost all empty, reading a bounded part of it."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from segtransfer._grid import TileGrid, relative, shape_of, spread_order
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.image import Image

_SIDE = 192  # of a patch, in pixels
_MOST_SCANNED_VOXELS = 2**30  # in each way of searching, which bounds the wait
_MOST_SEEDS = 8  # patches with content, around which more are sought
_MOST_PLACES = 64  # enough for an image's statistics
_MOST_TRIED = 400  # patches around the seeds, or in one hint


def find_content(
    image: Image,
    frame: int,
    read: Callable[[Region], Array],
    has_content: Callable[[Array], bool],
) -> tuple[Region, ...]:
    """Return some one-slice patches with content. ``read`` gives a region's (y, x) grey values.

    It looks in the chunks that are stored, then through whole slices, then at the image's hints.
    Hints come last so that they change a result only where there would be none without them.
    """
    grid = TileGrid(image.spatial_shape, (1, _SIDE, _SIDE))
    for blocks in (_stored_blocks(image, frame), _slices(image), _hinted(image, frame, grid)):
        seeds = list(itertools.islice(_hits(blocks, image, grid, read, has_content), _MOST_SEEDS))
        if seeds:
            return _grown(seeds, grid, lambda patch: has_content(read(patch)))
    return ()


def _hits(
    blocks: Iterator[Region],
    image: Image,
    grid: TileGrid,
    read: Callable[[Region], Array],
    has_content: Callable[[Array], bool],
) -> Iterator[Region]:
    """Yield a patch with content from each block that has one."""
    scanned, chunk_depth = 0, image.chunks[0] if image.chunks else 1
    for block in blocks:
        patches = list(grid.overlapping(block))
        block = tuple(slice(a.start, b.stop) for a, b in zip(patches[0], patches[-1], strict=True))
        values = read(block)
        if values.min() != values.max():
            found = (p for p in patches if has_content(values[relative(p, block)[1:]]))
            yield from itertools.islice(found, 1)
        scanned += chunk_depth * math.prod(shape_of(block))
        if scanned > _MOST_SCANNED_VOXELS:
            return


def _stored_blocks(image: Image, frame: int) -> Iterator[Region]:
    chunks = image.stored_chunks(frame)
    for number in spread_order(len(chunks)):
        z, y, x = chunks[number]
        for at in itertools.islice(spread_order(z.stop - z.start), 4):
            yield slice(z.start + at, z.start + at + 1), y, x


def _slices(image: Image) -> Iterator[Region]:
    depth, *plane = image.spatial_shape
    for z in spread_order(depth):
        yield from ((slice(z, z + 1), *part) for part in TileGrid(tuple(plane), (8 * _SIDE,) * 2))


def _hinted(image: Image, frame: int, grid: TileGrid) -> Iterator[Region]:
    for _, region in (hint for hint in image.hints if hint[0] == frame):
        spans = grid.spans(region)
        counts = tuple(map(len, spans))
        for number in itertools.islice(spread_order(math.prod(counts)), _MOST_TRIED):
            places = np.unravel_index(number, counts)
            yield grid.region([span[at] for span, at in zip(spans, places, strict=True)])


def _grown(
    seeds: list[Region], grid: TileGrid, has_content: Callable[[Region], bool]
) -> tuple[Region, ...]:
    """Add the patches around those that have content, nearest first."""
    steps = np.diag((max(1, min(grid.shape[0] // 64, 16)), 1, 1))
    waiting: deque[Shape] = deque(tuple(span[0] for span in grid.spans(seed)) for seed in seeds)
    tried: set[Shape] = set()
    found: list[Region] = []
    while waiting and len(found) < _MOST_PLACES and len(tried) < _MOST_TRIED:
        position = waiting.popleft()
        is_inside = all(0 <= at < count for at, count in zip(position, grid.counts, strict=True))
        if is_inside and position not in tried:
            tried.add(position)
            if has_content(grid.region(position)):
                found.append(grid.region(position))
                waiting += map(tuple, (position + np.r_[steps, -steps]).tolist())
    return tuple(found)
