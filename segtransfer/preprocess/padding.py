"""Find the part of a region that is not padding, so that the rest need not be computed."""

import numpy as np

from segtransfer._grid import TileGrid, bounding_box, grow, intersect, shape_of, shifted
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.image import Image
from segtransfer.io.images.regions import block_shape
from segtransfer.preprocess.sampling import grey_values

_VOXELS_PER_READ = 2**23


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
