"""Read an image block by block, and hand it on strip by strip in the order of TIFF's pages."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from segtransfer._grid import TileGrid, overlap, shape_of, whole
from segtransfer._types import Array, Region, Shape
from segtransfer.io import limits
from segtransfer.io.images.raw import ScratchFile
from segtransfer.io.images.regions import block_shape
from segtransfer.io.outputs.raster import WriteJob


def slabs(job: WriteJob) -> list[tuple[int, slice]]:
    """Return the frames and the ranges of slices that are best read together."""
    depth, step = job.shape[0], _block(job)[0]
    places = product(range(job.raster.frames), range(0, depth, step))
    return [(frame, slice(top, min(top + step, depth))) for frame, top in places]


def strips(job: WriteJob, frame: int, slab: slice, rows: int, folder: Path) -> Iterator[Array]:
    """Yield a slab's (rows, x, samples) strips by slice and channel, reading each chunk once."""
    _, height, width = job.shape
    pages = [slice(0, 3)] if job.kind == "rgb" else [slice(c, c + 1) for c in range(job.channels)]
    read = _load_slab(job, frame, slab, _block(job), folder)
    for z, channels, y in product(range(slab.stop - slab.start), pages, range(0, height, rows)):
        box = (channels, slice(z, z + 1), slice(y, min(y + rows, height)), slice(0, width))
        yield np.moveaxis(read(box)[:, 0], 0, -1).copy()  # a view would keep the slab alive


def _block(job: WriteJob) -> Shape:
    budget = max(1, limits.WRITE_BUFFER_BYTES // (job.channels * job.dtype.itemsize))
    return block_shape(job.shape, job.chunks, budget)


def _load_slab(
    job: WriteJob, frame: int, slab: slice, block: Shape, folder: Path
) -> Callable[[Region], Array]:
    """Read whole slices, into memory if they are one block and else into a temporary file."""
    plane = job.shape[1:]
    if prod(block[1:]) == prod(plane):
        return partial(np.ndarray.__getitem__, job.read((slab, *whole(plane)), frame))
    scratch = ScratchFile(folder)
    front = (slice(0, job.channels), slice(0, slab.stop - slab.start))
    depth, dtype = job.shape[0], job.dtype
    blocks = []
    for area in TileGrid(plane, block[1:]):
        blocks.append(((*front, *area), scratch.append(job.read((slab, *area), frame))))
        job.report(frame * depth + slab.start, job.raster.frames * depth)  # a chance to cancel

    def read(box: Region) -> Array:
        values = np.empty(shape_of(box), dtype)
        for place, offset in blocks:
            if place[2].start < box[2].stop and box[2].start < place[2].stop:
                in_values, in_block = overlap(box, place)
                values[in_values] = scratch.read(offset, shape_of(place), dtype, in_block)
        return values

    return read
