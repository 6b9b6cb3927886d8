"""The ordinary 2D formats: PNG, JPEG, GIF, BMP, PPM and the like."""

import gzip
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageMode

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.faults import note_orientation
from segtransfer.io.images.geometry import Geometry, resolution_spacing
from segtransfer.io.images.lazy import LazyArray, Mapped
from segtransfer.io.images.pieces import Planes
from segtransfer.io.images.stored import PROVENANCE_KEY, Stored, provenance_in

_AS_RGB = ("CMYK", "YCbCr", "PA")
_ORIENTATION = 274
_lifting_limit = threading.Lock()


def read(path: Path) -> Stored:
    with _opened(path) as picture:
        mode = PIL.ImageMode.getmode("RGB" if picture.mode in _AS_RGB else picture.mode)
        dtype, bands = np.dtype(mode.typestr), len(mode.bands)
        # Pillow would cut 16-bit colour to its upper 8 bits, and so lose most of a 12-bit image.
        deep = picture.format == "PNG" and bands > 1 and ";16" in str(picture.tile[0].args)
        if deep:
            dtype, bands = np.dtype(np.uint16), len(picture.tile[0].args.split(";")[0])
        sizes = {"Y": picture.height, "X": picture.width} | ({"S": bands} if bands > 1 else {})
        array: LazyArray = Planes(path, sizes, "YXS", dtype, partial(_decode, bands if deep else 0))
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            raise InputError(f"{path} is an animation, not one picture. Save it as a TIFF stack.")
        if picture.format != "PNG":  # a PNG's EXIF can only be had by decoding the whole picture
            note_orientation(path, picture.getexif().get(_ORIENTATION))
        released, options = None, picture.tile[0].args if picture.format == "PPM" else None
        if picture.mode == "L" and isinstance(options, tuple) and 1 <= options[-1] < 255:
            released, array = array, Mapped(array, partial(_unstretched, options[-1]))
        return Stored(
            array,
            "yxc" if bands > 1 else "yx",
            _spacing(picture),
            colour=bands > 1,
            palette=_palette(picture),
            lossy=picture.format in ("JPEG", "MPO") or _is_lossy_webp(path, picture),
            transparent=_transparent_index(picture),
            as_released=released,
            provenance=provenance_in(picture.info.get(PROVENANCE_KEY), key=None),
        )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        with _lifting_limit:  # EM montages pass Pillow's limit; ours is checked by the caller
            limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
            try:
                picture = PIL.Image.open(file)
            except PIL.UnidentifiedImageError:
                raise ValueError("its content is of no known format") from None
            finally:
                PIL.Image.MAX_IMAGE_PIXELS = limit
        with picture:
            yield picture


def _unstretched(highest: int, values: Array) -> Array:
    """Pillow stretches a PGM's values up to 255, which would renumber classes."""
    return np.rint(values * (highest / 255))


def _is_lossy_webp(path: Path, picture: Any) -> bool:
    return picture.format == "WEBP" and b"VP8L" not in path.read_bytes()[:4096]


def _transparent_index(picture: Any) -> int | None:
    alphas = picture.info.get("transparency") if picture.mode == "P" else None
    if isinstance(alphas, bytes):
        return alphas.index(0) if 0 in alphas else None
    return alphas


def _spacing(picture: Any) -> Geometry:
    x, y = picture.info.get("dpi", (0, 0))
    return resolution_spacing(float(y), float(x), "inch")


def _palette(picture: Any) -> Array | None:
    if picture.mode != "P":
        return None
    return np.array(picture.getpalette("RGB"), np.uint8).reshape(-1, 3)


def _decode(deep_bands: int, path: Path, _place: object) -> Array:
    if deep_bands:
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(path.read_bytes()))[..., :deep_bands]
    with _opened(path) as picture:
        if picture.mode == "1":  # Pillow's own booleans are stored as 255
            return np.asarray(picture.convert("L")) > 0
        return np.asarray(picture.convert("RGB") if picture.mode in _AS_RGB else picture)
