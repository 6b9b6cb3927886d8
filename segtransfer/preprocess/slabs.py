"""Read a column of an image slice after slice, without decoding a deep chunk for each of them."""

import math

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image
from segtransfer.preprocess.sampling import grey_values

_MOST_BYTES_AHEAD = 2**28


class SlabReader:
    """Gives the grey values of regions that have one plane, and follow each other up to ``end``."""

    def __init__(self, image: Image, frame: int, channel: int | None, end: int) -> None:
        self._image, self._frame, self._channel, self._end = image, frame, channel, end
        self._slices: dict[int, Array] = {}

    def read(self, region: Region) -> Array:
        image, (wanted, *plane) = self._image, region
        depth = image.chunks[0] if image.chunks else 1
        if depth == 1 or (wanted.stop >= self._end and not self._slices):
            return self._read(region)
        slice_bytes = math.prod(shape_of(region)[1:]) * image.stored_channels * image.dtype.itemsize
        for z in range(wanted.start, wanted.stop):
            if z not in self._slices:  # copies let go of the slab that they were views of
                self._slices = {at: self._slices[at].copy() for at in range(wanted.start, z)}
                ahead = min(z - z % depth + depth, z + _MOST_BYTES_AHEAD // slice_bytes, self._end)
                stop = max(ahead, min(wanted.stop, z - z % depth + depth))
                self._slices.update(enumerate(self._read((slice(z, stop), *plane)), z))
        return np.stack([self._slices[z] for z in range(wanted.start, wanted.stop)])

    def _read(self, region: Region) -> Array:
        return grey_values(self._image.read(region, self._frame), self._channel)
