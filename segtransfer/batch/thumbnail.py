"""A small picture of an image beside the same with its mask."""

import io
import math

import numpy as np
import PIL.Image

from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image
from segtransfer.io.outputs.job import class_colours

_SIDE = 360
_MOST_PIXELS_ACROSS = 4096
_OPACITY = 0.65
_COLOURS = np.roll(class_colours()[1:], -2, axis=0)  # green first: it shows on grey and on a retina


def thumbnail(image: Image, mask: Image) -> bytes:
    """Return a JPEG of the middle slice, or of its centre if it is very large."""
    region, frame = _middle(image), image.frames // 2
    step = math.ceil(max(part.stop - part.start for part in region) / _SIDE)
    shown = _for_display(image.read(region, frame)[:, 0], image.is_rgb, step)
    labels = mask.read(region, frame)[0, 0]
    classes = len((mask.stored.provenance or {}).get("class_names") or ())  # type: ignore[arg-type]
    painted = shown.copy()
    for number in range(max(classes, 1)):
        members = labels == number + 1 if classes > 1 else labels != 0
        # Reduced as a coverage, so that lines thinner than a step stay visible.
        coverage = PIL.Image.fromarray(members * np.uint8(255 * _OPACITY)).reduce(step)
        painted.paste(tuple(_COLOURS[number].tolist()), mask=coverage)
    both = PIL.Image.new("RGB", (2 * shown.width, shown.height))
    both.paste(shown)
    both.paste(painted, (shown.width, 0))
    both.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return buffer.getvalue()


def _middle(image: Image) -> Region:
    sides = (1, _MOST_PIXELS_ACROSS, _MOST_PIXELS_ACROSS)
    return tuple(
        slice(max(0, (length - side) // 2), min(length, (length + side) // 2))
        for length, side in zip(image.spatial_shape, sides, strict=True)
    )


def _for_display(planes: Array, is_rgb: bool, step: int) -> PIL.Image.Image:
    """Reduce (c, y, x) values, and stretch them unless they are a photograph's."""
    if is_rgb and planes.dtype == np.uint8:
        return PIL.Image.merge("RGB", [PIL.Image.fromarray(p).reduce(step) for p in planes])
    pictures = (PIL.Image.fromarray(plane.astype(np.float32)) for plane in planes)
    reduced = np.dstack([np.asarray(picture.reduce(step)) for picture in pictures])
    finite = np.isfinite(reduced)
    low, high = np.percentile(reduced[finite], (0.5, 99.5)) if finite.any() else (0, 1)
    values = 255 * (np.where(finite, reduced, low).clip(low, high) - low) / ((high - low) or 1)
    return PIL.Image.fromarray(
        (values if is_rgb else values.mean(axis=2)).astype(np.uint8)
    ).convert("RGB")
