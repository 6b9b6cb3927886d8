"""Physical sizes of objects, as users write them."""

import math
import re

from segtransfer._errors import InputError
from segtransfer.io.images.image import Image

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(.*?)\s*", re.IGNORECASE)
_SIZE_UNIT = re.compile(r"(nm|[uµμ]m|microns?|mm)(?:\^|\*\*)?([23²³]?)")
_VOXEL_UNITS = ("vx", "vox", "voxel", "voxels", "px", "pixel", "pixels")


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
            f"The minimum size {min_size!r} has a unit of length, but the image has no voxel size. "
            "Add --spacing, or give voxels as in 500vx."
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
