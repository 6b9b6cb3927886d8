"""What every writer is given: values that are read region by region, and how to write them."""

import colorsys
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._types import Array, Emptiness, Progress, Region, Shape, never_empty, no_progress
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.image import Image
from segtransfer.io.images.stored import ORDER_KEY

Workers: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]
"""Yields a function's results for some items, in order. Closing it stops the work."""


@dataclass(frozen=True)
class Raster:
    """An image, a job's saved tiles, or a picture that is painted on demand.

    Attributes
    ----------
    read
        From a (z, y, x) region and a frame to (c, z, y, x) values, or (z, y, x) of one channel.
    shape, chunks
        Along z, y and x. ``chunks`` are the pieces that are cheapest to read, if there are any.
    axes
        The axes to write. Spatial ones keep their order, so that a mask lies as its image does.
    is_empty
        Whether a region of a frame is known to be 0, and need not be read.
    """

    read: Callable[[Region, int], Array]
    shape: Shape
    dtype: Any
    axes: str
    frames: int = 1
    channels: int = 1
    geometry: Geometry = field(default_factory=Geometry)
    chunks: Shape | None = None
    is_empty: Emptiness = never_empty

    @classmethod
    def like(
        cls, image: Image, read: Callable[[Region, int], Array], dtype: Any, channels: int = 1
    ) -> "Raster":
        """Return other values on an image's grid."""
        axes, geometry = image.axes.replace("c", ""), image.stored.geometry
        return cls(read, image.spatial_shape, dtype, axes, image.frames, channels, geometry)

    @classmethod
    def of(cls, image: Image, *, as_colours: bool) -> "Raster":
        # Three classes' scores must not be taken for grey saved as RGB.
        as_stored = image.channel is None and not as_colours
        read = image.read_stored if as_stored else image.read
        channels = image.stored_channels if as_stored else image.channels
        axes = "".join(axis for axis in "tzyx" if axis in image.axes)
        return replace(cls.like(image, read, image.dtype, channels), axes=axes, chunks=image.chunks)


def in_turn(function: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
    yield from map(function, items)


@dataclass(frozen=True)
class WriteJob:
    """A raster as its file will hold it, with the file's name and what to record in it.

    Shapes and regions here run along the file's pages, rows and columns; ``order`` names those.
    """

    name: str
    raster: Raster
    kind: str
    notes: dict[str, Any]
    ome_zarr_version: str
    progress: Progress
    workers: Workers = in_turn

    @cached_property
    def order(self) -> str:
        """Usually zyx, or else the raster's own order of spatial axes, such as NIfTI's xyz."""
        lengths = dict(zip("zyx", self.raster.shape, strict=True))
        long = "".join(axis for axis in self.raster.axes if lengths.get(axis, 1) > 1)
        return "z" + long if long == "xy" else long if len(long) == 3 else "zyx"

    @property
    def record(self) -> dict[str, Any]:
        """The notes, and the order of the axes, which TIFF and PNG have no place for."""
        order = self.order[self.shape[0] == 1 :]
        return self.notes if self.order == "zyx" else self.notes | {ORDER_KEY: order}

    @property
    def shape(self) -> Shape:
        return self._in_order(self.raster.shape)

    @property
    def chunks(self) -> Shape | None:
        return self.raster.chunks and self._in_order(self.raster.chunks)

    @property
    def sizes(self) -> dict[str, float]:
        """The stated voxel sizes, with z for pages, y for rows and x for columns."""
        sizes = self.raster.geometry.sizes
        # A stack needs a z step, or its readers would take 1 nm.
        if sizes and (self.order[0] != "z" or self.shape[0] > 1):
            sizes = {"z": sizes["x"], **sizes}
        return {new: sizes[a] for new, a in zip("zyx", self.order, strict=True) if a in sizes}

    @property
    def origin(self) -> dict[str, float]:
        """Where the first voxel lies, in voxels, by the same names."""
        origin = self.raster.geometry.origin
        return {new: origin.get(axis, 0.0) for new, axis in zip("zyx", self.order, strict=True)}

    @property
    def channels(self) -> int:
        return 3 if self.kind == "rgb" else self.raster.channels

    @property
    def dtype(self) -> np.dtype[Any]:
        """The raster's type, or the nearest one that viewers open."""
        dtype = np.dtype(self.raster.dtype)
        if dtype.kind == "f":
            return np.dtype(np.float32)
        return np.dtype(np.uint8) if dtype.kind == "b" or self.kind == "mask" else dtype

    @property
    def lengths(self) -> dict[str, int]:
        """The name and length of each axis to write, in order."""
        shape = (self.raster.frames, self.channels, *self.shape)
        return {
            axis: length
            for axis, length in zip("tc" + self.order, shape, strict=True)
            if length > 1 or (axis != "c" and axis in self.raster.axes)
        }

    def read(self, region: Region, frame: int) -> Array:
        """Return the values to write, by channel, page, row and column."""
        source = self._in_raster(region)
        values = self.raster.read(source, frame).reshape(-1, *shape_of(source))
        values = values.transpose(0, *self._in_order((1, 2, 3)))
        if self.kind == "rgb":
            values = np.broadcast_to(values[:3], (3, *values.shape[1:]))
        return values.astype(self.dtype, copy=False)

    def is_empty(self, region: Region, frame: int) -> bool:
        return self.raster.is_empty(self._in_raster(region), frame)

    def map(
        self, function: Callable[["WriteJob", Any], Any], items: Iterable[Any]
    ) -> closing[Generator[Any, None, None]]:
        """Have the workers call ``function(job, item)``. They may be on other computers."""
        portable = replace(self, progress=no_progress, workers=in_turn)
        return closing(self.workers(partial(function, portable), items))

    def _in_raster(self, region: Region) -> Region:
        return tuple(region[self.order.index(axis)] for axis in "zyx")

    def _in_order(self, along_zyx: Shape) -> Shape:
        return tuple(along_zyx["zyx".index(axis)] for axis in self.order)

    def report(self, done: int, total: int) -> None:
        self.progress(f"Writing {self.name}", done, total)


def class_colours() -> Array:
    """Return (256, 3) colours: black for background, then hues that lie far apart."""
    hues = [colorsys.hsv_to_rgb((0.12 + 0.618 * n) % 1, 0.75, 255) for n in range(255)]
    return np.array([(0, 0, 0), *hues], np.uint8)
