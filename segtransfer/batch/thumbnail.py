"""A small picture of an image beside the same with its mask."""

import math

import numpy as np

from segtransfer._grid import shape_of
from segtransfer.io.images.image import Image
from segtransfer.io.outputs.display import Display, as_jpeg, central_slice, painted, reduced

_SIDE = 360


def thumbnail(image: Image, mask: Image) -> bytes:
    """Return a JPEG of the middle slice, or of its centre if it is very large."""
    region, frame = central_slice(image.spatial_shape), image.frames // 2
    step = math.ceil(max(shape_of(region)) / _SIDE)
    shown, labels = Display.of(image).read(region, frame)[0], mask.read(region, frame)[0, 0]
    classes = len((mask.stored.provenance or {}).get("class_names") or ())  # type: ignore[arg-type]
    marked = painted(shown, labels if classes > 1 else labels != 0, outlined=False)
    return as_jpeg(np.hstack([reduced(shown, step), reduced(marked, step)]))
