"""Windows: rectangles of one slice within which a user corrects every pixel, and their CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import intersect, overlap, shape_of, whole
from segtransfer._types import Array, PathLike, Region
from segtransfer._wording import html_table
from segtransfer.io.annotations.clicks import image_keys, read_rows
from segtransfer.io.images.image import Image
from segtransfer.io.tables import write_table


@dataclass(frozen=True, eq=False)
class Windows:
    """Places to correct in full. They serve as the ``mask`` of ``train`` and ``adapt``.

    Attributes
    ----------
    image
        The name of each window's image, or None for an array.
    corners : (n, 4)
        The t, z, y and x of each window's first pixel.
    sizes : (n, 2)
        The heights and widths, in the image's pixels.

    Examples
    --------
    >>> from segtransfer import examples, load_model
    >>> picture, _ = examples.vessels("target")
    >>> load_model("retina").suggest_windows(picture, 2, size=50).sizes.tolist()
    [[50, 50], [50, 50]]
    """

    image: tuple[str | None, ...]
    corners: Array
    sizes: Array

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def regions(self) -> list[Region]:
        """Each window's slices along z, y and x."""
        pairs = zip(self.corners.tolist(), self.sizes.tolist(), strict=True)
        return [
            (slice(z, z + 1), slice(y, y + h), slice(x, x + w)) for (_, z, y, x), (h, w) in pairs
        ]

    def save(self, path: PathLike) -> None:
        """Write rows of ``image,z,y,x,height,width``, with ``t`` if any is in a later frame."""
        write_table(path, *self._table())

    def masks(self, images: Sequence[Image]) -> list["WindowMask"]:
        keys, names = image_keys(images), list(self.image)
        if len(keys) == len(set(names)) == 1 and None in (*keys, *names):  # an array has no name
            names = keys * len(self)
        if unknown := [name for name in names if name not in keys]:
            raise InputError(f"A window lies on {unknown[0]}, which was not given. Add that image.")
        rows = list(zip(names, self.corners[:, 0].tolist(), self.regions, strict=True))
        return [
            WindowMask(image, [row[1:] for row in rows if row[0] == key])
            for image, key in zip(images, keys, strict=True)
        ]

    def _table(self) -> tuple[list[str], list[list[Any]]]:
        first = 0 if self.corners[:, 0].any() else 1
        numbers = np.c_[self.corners[:, first:], self.sizes].tolist()
        header = ["image", *"tzyx"[first:], "height", "width"]
        return header, [[name, *row] for name, row in zip(self.image, numbers, strict=True)]

    def _repr_html_(self) -> str:
        header, rows = self._table()
        return html_table([header, *rows])


class WindowMask:
    """``Labels`` that are 1 within one image's windows, which are listed by frame and region."""

    class_names: tuple[str, ...] = ("window",)

    def __init__(self, image: Image, boxes: Sequence[tuple[int, Region]]) -> None:
        self.spatial_shape, self.frames = image.spatial_shape, image.frames
        inside = ((t, intersect(box, whole(self.spatial_shape))) for t, box in boxes)
        self.boxes = [(t, box) for t, box in inside if t < self.frames and all(shape_of(box))]

    def read(self, region: Region, frame: int = 0) -> Array:
        block = np.zeros(shape_of(region), np.uint8)
        for box in (box for t, box in self.boxes if t == frame):
            block[overlap(region, box)[0]] = 1
        return block


def read_windows(source: Any, images: Sequence[Image]) -> Windows:
    corners, rows = read_rows(source, list(images), (), numbers=("height", "width"))
    sizes = [[row.numbers.get("height"), row.numbers.get("width")] for row in rows]
    for row, size in zip(rows, sizes, strict=True):
        if not all(side and 1 <= side < 2**31 and side % 1 == 0 for side in size):
            raise InputError(
                f"{row.where} needs a height and a width in whole pixels. The columns of a list of "
                "windows are image,z,y,x,height,width."
            )
    return Windows(corners.image, corners.points, np.array(sizes, np.int64).reshape(-1, 2))
