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
from segtransfer.io.outputs.job import WriteJob


def strips(job: WriteJob, rows: int, scratch_folder: Path) -> Iterator[Array]:
    """Yield (rows, x, samples) strips by frame, slice and channel, reading each chunk once."""
    frames = job.raster.frames
    depth, height, width = job.shape
    budget = max(1, limits.WRITE_BUFFER_BYTES // (job.channels * job.dtype.itemsize))
    block = block_shape(job.shape, job.chunks, budget)
    pages = [slice(0, 3)] if job.kind == "rgb" else [slice(c, c + 1) for c in range(job.channels)]
    for frame, top in product(range(frames), range(0, depth, block[0])):
        slab = slice(top, min(top + block[0], depth))
        read = _load_slab(job, frame, slab, block, scratch_folder)
        for z in range(slab.stop - top):
            for channels, y in product(pages, range(0, height, rows)):
                box = (channels, slice(z, z + 1), slice(y, min(y + rows, height)), slice(0, width))
                yield np.moveaxis(read(box)[:, 0], 0, -1).copy()  # a view would keep the slab alive
            job.report(frame * depth + top + z + 1, frames * depth)
        del read  # before the next slab is loaded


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
