"""Read no more of an image than a tile needs: each deep chunk once, and none of the padding."""

import math

import numpy as np

from segtransfer._grid import (
    TileGrid,
    block_shape,
    bounding_box,
    grow,
    intersect,
    shape_of,
    shifted,
)
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.image import Image
from segtransfer.preprocess.sampling import grey_values

_MOST_BYTES_AHEAD = 2**28
_VOXELS_PER_READ = 2**23


class SlabReader:
    """Gives the grey values of regions that follow each other along z, up to ``end``.

    While they have one plane, each layer of chunks is decoded once. They must not be changed.
    """

    def __init__(self, image: Image, frame: int, channel: int | None, end: int) -> None:
        self._image, self._frame, self._channel, self._end = image, frame, channel, end
        self._held: Region = (slice(0, 0),)
        self._slab: Array = np.zeros(0)

    def read(self, region: Region) -> Array:
        image, (wanted, *plane), z = self._image, region, region[0].start
        depth, parts = image.chunks[0] if image.chunks else 1, list[Array]()
        if depth == 1:
            return self._read(region)
        slice_bytes = math.prod(shape_of(region)[1:]) * image.stored_channels * image.dtype.itemsize
        while z < wanted.stop:
            slices, *held = self._held
            if held != plane or not slices.start <= z < slices.stop:
                parts, self._slab = [part.copy() for part in parts], np.zeros(0)  # frees the slab
                ahead = min(z + _MOST_BYTES_AHEAD // slice_bytes, self._end)
                slices = slice(z, min(z - z % depth + depth, max(ahead, wanted.stop)))
                self._held = (slices, *plane)
                self._slab = self._read(self._held)
            parts.append(self._slab[z - slices.start : wanted.stop - slices.start])
            z = slices.stop
        return np.concatenate(parts) if parts[1:] else parts[0]

    def _read(self, region: Region) -> Array:
        return grey_values(self._image.read(region, self._frame), self._channel)


def unpadded(
    image: Image, frame: int, channel: int | None, padding: float, region: Region, margin: int
) -> Region | None:
    """Return the box of a region's voxels that have content within ``margin`` in their plane."""
    shape, reach = image.spatial_shape, (0, margin, margin)

    def differs(part: Region) -> Array:
        values = grey_values(image.read(part, frame), channel)
        if values.dtype.kind == "f":
            return (values != padding) & np.isfinite(values)
        return values != (np.nan if np.isnan(padding) else int(padding))

    def differs_at(*voxel: int) -> bool:
        return bool(differs(tuple(slice(at, at + 1) for at in voxel)).item())

    if differs_at(*(s.start for s in region)) and differs_at(*(s.stop - 1 for s in region)):
        return region
    outer, corners = grow(region, reach, shape), list[Shape]()
    blocks = TileGrid(shape, block_shape(shape_of(outer), image.chunks, _VOXELS_PER_READ))
    for block in (intersect(block, outer) for block in blocks.overlapping(outer)):
        if image.is_unstored(block, frame) and not differs_at(*(s.start for s in block)):
            continue
        if box := bounding_box(differs(block)):
            corners += zip(*((s.start, s.stop) for s in shifted(box, block)), strict=True)
    if not corners:
        return None
    box = tuple(map(slice, np.min(corners, axis=0).tolist(), np.max(corners, axis=0).tolist()))
    return intersect(grow(box, reach, shape), region)
