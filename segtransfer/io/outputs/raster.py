"""What can be written as an image file: values that are read region by region."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from segtransfer._types import Array, Emptiness, Region, Shape, never_empty
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.image import Image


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
    def of(cls, image: Image, *, as_colours: bool) -> "Raster":
        # Three classes' scores must not be taken for grey saved as RGB.
        as_stored = image.channel is None and not as_colours
        return cls(
            image.read_stored if as_stored else image.read,
            image.spatial_shape,
            image.dtype,
            "".join(axis for axis in "tzyx" if axis in image.axes),
            image.frames,
            image.stored_channels if as_stored else image.channels,
            image.stored.geometry,
            image.chunks,
        )
