"""A mask to be measured, with what goes with it, wherever each is stored."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import shifted
from segtransfer._types import Array, Emptiness, Region, Shape, never_empty
from segtransfer._wording import Option
from segtransfer.io.images.image import Image
from segtransfer.tiles.sweep import Volume

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(.*?)\s*", re.IGNORECASE)
_SIZE_UNIT = re.compile(r"(nm|[uµμ]m|microns?|mm)(?:\^|\*\*)?([23²³]?)")
_VOXEL_UNITS = ("vx", "vox", "voxel", "voxels", "px", "pixel", "pixels")
Reader: TypeAlias = Callable[[Region, int], Array]
"""From a region and a frame to its values. It must pickle."""

CLASS_BITS = 8
"""The lowest bits of a key hold its class."""


def parse_min_size(min_size: str | float | None, image: Image) -> int:
    """Return the fewest voxels that an object of a given volume, or area in 2D, has.

    The unit is nm, um or mm, cubed or squared (``"0.01um3"``), or ``vx``. A bare number is in the
    object table's unit: micrometres, or voxels if the image has no spacing.
    """
    if min_size is None:
        return 1
    dims = 3 if image.spatial_shape[0] > 1 else 2
    quantity = _QUANTITY.fullmatch(str(min_size))
    unit_text = quantity[2].lower() if quantity else "?"
    spacing = spacing_um(image)
    unit = _SIZE_UNIT.fullmatch(unit_text or "um")
    if quantity and (unit_text in _VOXEL_UNITS or not (unit_text or spacing)):
        voxels = float(quantity[1])
    elif not quantity or not unit or unit[2] not in ("", str(dims), "²³"[dims - 2]):
        raise InputError(
            f"The minimum size {min_size!r} is not {'a volume' if dims == 3 else 'an area'}; "
            f"write it like 0.01um{dims} or 500vx."
        )
    elif spacing is None:
        raise InputError(
            "The minimum size %r has a unit of length, but the image has no voxel size. Add %s, or "
            "give voxels as in 500vx.",
            min_size,
            Option("spacing"),
        )
    else:
        micrometres = {"nm": 1e-3, "mm": 1e3}.get(unit[1], 1.0)
        voxels = float(quantity[1]) * micrometres**dims / math.prod(spacing[-dims:])
    # The tolerance keeps an object of exactly this size, whatever the rounding of the spacing.
    return max(math.ceil(min(voxels, 1e18) * (1 - 1e-9)), 1)


def spacing_um(image: Image) -> tuple[float, ...] | None:
    """Return the voxel's size along z, y and x in micrometres, if it is known."""
    known = dict(image.spacing_nm or {})
    if image.spatial_shape[0] == 1:
        known.setdefault("z", 1000.0)
    return tuple(known[axis] / 1000 for axis in "zyx") if set("zyx") <= set(known) else None


@dataclass(frozen=True)
class Mask:
    """The readers cover ``window``, with their origin at its corner.

    Attributes
    ----------
    image
        Gives the frames and the voxel size.
    classes
        0 for background, and from 1 the classes.
    ids
        The objects' own numbers. Without them, an object is a connected piece.
    regions
        The numbers of cells or fields of view. Where they are 0, nothing is measured.
    scores, greys
        Each voxel's score for its own class, and the image's grey value.
    in_view
        For each frame, how many voxels lie in a camera's field of view, if there is one.
    is_empty
        Tells of regions with no object, where that is quicker than reading them.
    """

    image: Image
    window: Region
    class_names: Sequence[str]
    classes: Reader
    ids: Reader | None = None
    regions: Reader | None = None
    scores: Reader | None = None
    greys: Reader | None = None
    in_view: Sequence[float] | None = None
    is_empty: Emptiness = never_empty

    @property
    def shape(self) -> Shape:
        return tuple(part.stop - part.start for part in self.window)

    @property
    def origin(self) -> Array:
        return np.array([part.start for part in self.window])

    @property
    def dims(self) -> int:
        """3 for a stack, also where only one slice of it is measured, and else 2."""
        return 3 if self.image.is_3d else 2

    @property
    def unit(self) -> str:
        return "um" if spacing_um(self.image) else "px"

    @property
    def steps(self) -> Array:
        """The voxel's size along z, y and x in ``unit``. In 2D, z repeats x."""
        z, y, x = spacing_um(self.image) or self.image.aspect or (1.0, 1.0, 1.0)
        return np.array([z if self.dims == 3 else x, y, x])

    @property
    def voxel_size(self) -> float:
        return math.prod(self.steps[-self.dims :].tolist())

    def volume(self, reader: Reader, frame: int) -> Volume:
        return Volume(reader, self.shape, frame, self.is_empty)

    def keys(self, region: Region, frame: int) -> Array:
        """Return values that are equal where voxels may be of one object, and 0 where none is.

        A voxel's key is the same in every block that holds it, though the dtype may differ.
        """
        keys = (self.ids or self.classes)(region, frame)
        if self.regions is None or not keys.any():
            return keys
        regions = self.regions(region, frame)
        if self.ids is not None or regions.max() <= 1:
            return keys * (regions != 0)
        shifted_regions = (regions.astype(np.int64) - 1) << CLASS_BITS
        return (shifted_regions + keys) * ((keys != 0) & (regions != 0))


def read_window(reader: Reader, window: Region, region: Region, frame: int) -> Array:
    """Read a region that is counted from a window's corner."""
    return reader(shifted(region, window), frame)


def read_greys(image: Image, region: Region, frame: int) -> Array:
    """Return the image's one channel, or the mean of several."""
    values = image.read(region, frame)
    return values[0] if len(values) == 1 else values.mean(axis=0, dtype=np.float32)
