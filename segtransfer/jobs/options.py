"""Read the text of ``--roi``, ``--memory`` and ``--min-size``."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from segtransfer._errors import InputError
from segtransfer._types import Region

if TYPE_CHECKING:
    from segtransfer.io.images.image import Image

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(.*?)\s*", re.IGNORECASE)
_RANGE = re.compile(r"(?:([zyx])=)?(\d{0,18}):(\d{0,18})")
_BYTE_UNIT = re.compile(r"(?:([kmgt])(i?))?b?")
_SIZE_UNIT = re.compile(r"(nm|[uµμ]m|microns?|mm)(?:\^|\*\*)?([23²³]?)")
_VOXEL_UNITS = ("vx", "vox", "voxel", "voxels", "px", "pixel", "pixels")
_LEAST_MEMORY = 10**6


def parse_roi(roi: str | Sequence[slice] | None, image: Image) -> Region:
    """Return the region that ``"z0:z1,y0:y1,x0:x1"``, ``"y=0:512"`` or a tuple of slices names.

    Ranges count voxels from 0 and leave out their end. An end or an axis left out means all of it.
    """
    axes = "zyx" if image.is_3d else "yx"
    lengths = dict(zip("zyx", image.spatial_shape, strict=True))
    ranges = {} if roi is None else _ranges(roi, axes)
    region = []
    for axis, length in lengths.items():
        given = ranges.get(axis, slice(None))
        start, stop = given.start or 0, length if given.stop is None else given.stop
        if not 0 <= start < stop <= length or given.step not in (None, 1):
            raise InputError(
                f"The region asks for {axis} = {start}:{stop}, but the image has 0:{length}; give "
                "a range inside it, with the start below the end and no step."
            )
        region.append(slice(int(start), int(stop)))
    return tuple(region)


def _ranges(roi: str | Sequence[slice], axes: str) -> dict[str, slice]:
    names: Sequence[str | None] = []
    parts: Sequence[slice] = []
    if not isinstance(roi, str):
        names, parts = [None] * len(roi), roi
    else:
        texts = "".join(roi.lower().split()).strip("[]").split(",")
        matches = [match for text in texts if (match := _RANGE.fullmatch(text))]
        if len(matches) == len(texts):
            names = [match[1] for match in matches]
            parts = [slice(*(int(n) if n else None for n in m.groups()[1:])) for m in matches]
    if not any(names) and len(parts) in (len(axes), 3):
        names = list("zyx"[-len(parts) :])
    ranges = {n: p for n, p in zip(names, parts, strict=True) if n and isinstance(p, slice)}
    if not parts or len(ranges) != len(parts):
        example = ",".join("0:64" if axis == "z" else "0:512" for axis in axes)
        raise InputError(
            f"The region {roi!r} is not one START:END for each of {', '.join(axes)}; write it like "
            f"{example}, or name the axes as in y=0:512."
        )
    return ranges


def parse_memory(memory: str | float) -> int:
    """Return the bytes in ``"2GB"``, ``"1.5 GiB"``, ``"500M"`` or a number of bytes."""
    size = 0.0
    quantity = _QUANTITY.fullmatch(str(memory))
    if quantity and (unit := _BYTE_UNIT.fullmatch(quantity[2].lower())):
        size = float(quantity[1]) * (1024 if unit[2] else 1000) ** " kmgt".index(unit[1] or " ")
    if not _LEAST_MEMORY <= size < math.inf:
        raise InputError(
            f"The memory budget {memory!r} is not a usable size; give a number and a unit, such as "
            "2GB or 1500MiB."
        )
    return int(size)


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
            f"The minimum size {min_size!r} is physical, but the image has no voxel size; add "
            "--spacing, or give voxels as in 500vx."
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
