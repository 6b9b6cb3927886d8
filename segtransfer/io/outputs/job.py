"""What every writer is given."""

import colorsys
from dataclasses import dataclass
from typing import Any

import numpy as np

from segtransfer._types import Array, Progress, Region
from segtransfer.io.images.image import Image


@dataclass(frozen=True)
class WriteJob:
    """An image, the name that it will have, and what to record with it."""

    name: str
    image: Image
    kind: str
    record: dict[str, Any]
    ome_zarr_version: str
    progress: Progress

    @property
    def channels(self) -> int:
        return 3 if self.kind == "rgb" else self.image.stored_channels if self._as_stored else 1

    @property
    def dtype(self) -> np.dtype[Any]:
        """The image's type, or the nearest one that viewers open."""
        dtype = self.image.dtype
        if dtype.kind == "f":
            return np.dtype(np.float32)
        return np.dtype(np.uint8) if dtype.kind == "b" or self.kind == "mask" else dtype

    @property
    def lengths(self) -> dict[str, int]:
        """The length of each axis to write, in the order t, c, z, y, x."""
        shape = (self.image.frames, self.channels, *self.image.spatial_shape)
        return {
            axis: length
            for axis, length in zip("tczyx", shape, strict=True)
            if length > 1 or (axis != "c" and axis in self.image.axes)
        }

    @property
    def _as_stored(self) -> bool:
        return self.image.channel is None

    def read(self, region: Region, frame: int) -> Array:
        """Return (c, z, y, x) values to write."""
        if self.kind == "rgb":
            values = self.image.read(region, frame)
            values = np.broadcast_to(values[:3], (3, *values.shape[1:]))
        elif self._as_stored:  # three classes' scores must not be taken for grey saved as RGB
            values = self.image.read_stored(region, frame)
        else:
            values = self.image.read(region, frame)
        return values.astype(self.dtype, copy=False)

    def report(self, done: int, total: int) -> None:
        self.progress(f"Writing {self.name}", done, total)


def class_colours() -> Array:
    """Return (256, 3) colours: black for background, then hues that lie far apart."""
    hues = [colorsys.hsv_to_rgb((0.12 + 0.618 * n) % 1, 0.75, 255) for n in range(255)]
    return np.array([(0, 0, 0), *hues], np.uint8)
