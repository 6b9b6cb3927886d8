"""Present a result that is produced by region as an image, which the writers can stream."""

from collections.abc import Callable

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.image import Image
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.spacing import Spacing
from segtransfer.io.images.stored import Stored
from segtransfer.tiles.source import Layer


def computed_image(
    reader: Callable[[Region, int], Array],
    layer: Layer,
    spatial_shape: Shape,
    *,
    frames: int,
    axes: str,
    spacing: Spacing,
    colour: bool = False,
) -> Image:
    """Wrap ``reader(region, frame)``. The image has those of t, z, y and x that ``axes`` names."""
    wanted = axes.replace("c", "") + "c" * (layer.channels > 1)
    lengths = zip("tczyx", (frames, layer.channels, *spatial_shape), strict=True)
    array = _Computed(reader, {axis: n for axis, n in lengths if axis in wanted}, layer)
    return Image(Stored(array, array.axes, spacing, colour))


class _Computed(LazyArray):
    def __init__(
        self, reader: Callable[[Region, int], Array], lengths: dict[str, int], layer: Layer
    ) -> None:
        super().__init__(tuple(lengths.values()), layer.dtype)
        self.reader, self.axes = reader, "".join(lengths)

    def read(self, box: Region) -> Array:
        parts = dict.fromkeys("tczyx", slice(0, 1)) | dict(zip(self.axes, box, strict=True))
        region = tuple(parts[axis] for axis in "zyx")
        blocks = [self.reader(region, t) for t in range(parts["t"].start, parts["t"].stop)]
        if "c" in self.axes:
            blocks = [block[parts["c"]] for block in blocks]
        values = blocks[0] if len(blocks) == 1 else np.stack(blocks)
        return values.astype(self.dtype, copy=False).reshape([p.stop - p.start for p in box])
