"""The ordinary 2D formats: PNG, JPEG, GIF, BMP, PPM and the like."""

import gzip
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageMode

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import check_decodable, reading
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.spacing import Spacing, resolution_spacing
from segtransfer.io.images.stored import PROVENANCE_KEY, Series, Stored, pick_series

_AS_RGB = ("CMYK", "YCbCr", "PA")
_lifting_limit = threading.Lock()


def read(path: Path, series: Series) -> Stored:
    with _opened(path) as picture:
        mode = PIL.ImageMode.getmode("RGB" if picture.mode in _AS_RGB else picture.mode)
        shape, dtype = (picture.height, picture.width), np.dtype(mode.typestr)
        bands = len(mode.bands)
        # Pillow would cut 16-bit colour to its upper 8 bits, and so lose most of a 12-bit image.
        deep = picture.format == "PNG" and bands > 1 and ";16" in str(picture.tile[0].args)
        if deep:
            dtype, bands = np.dtype(np.uint16), len(picture.tile[0].args.split(";")[0])
        check_decodable(path, (*shape, bands), dtype)
        pick_series(path, [("0", shape)], series)
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            raise InputError(f"{path} is an animation, not one picture. Save it as a TIFF stack.")
        provenance = None
        with suppress(KeyError, TypeError, ValueError):
            provenance = dict(json.loads(picture.info[PROVENANCE_KEY]))
        return Stored(
            _Picture(path, (*shape, bands) if bands > 1 else shape, dtype, deep),
            "yxc" if bands > 1 else "yx",
            _spacing(picture),
            colour=bands > 1,
            palette=_palette(picture),
            lossy=picture.format in ("JPEG", "MPO"),
            provenance=provenance,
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


def _spacing(picture: Any) -> Spacing:
    x, y = picture.info.get("dpi", (0, 0))
    return resolution_spacing(float(y), float(x), "inch")


def _palette(picture: Any) -> Array | None:
    if picture.mode != "P":
        return None
    return np.array(picture.getpalette("RGB"), np.uint8).reshape(-1, 3)


class _Picture(PiecewiseArray):
    def __init__(self, path: Path, shape: Shape, dtype: Any, deep: bool) -> None:
        super().__init__(shape, dtype, shape)
        self.path, self.deep = path, deep

    def decode(self, piece: Region) -> Array:
        with reading(self.path, "a picture"):
            if self.deep:
                import imagecodecs

                values = np.asarray(imagecodecs.png_decode(self.path.read_bytes()))
                return values[..., : self.shape[-1]]
            with _opened(self.path) as picture:
                if picture.mode == "1":  # Pillow's own booleans are stored as 255
                    return np.asarray(picture.convert("L")) > 0
                converted = picture.convert("RGB") if picture.mode in _AS_RGB else picture
                return np.asarray(converted, self.dtype).reshape(self.shape)
