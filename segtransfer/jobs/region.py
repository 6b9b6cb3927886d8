"""Read the box of an image that ``--roi`` names."""

import re
from collections.abc import Sequence

from segtransfer._errors import InputError
from segtransfer._types import Region
from segtransfer.io.images.image import Image

_RANGE = re.compile(r"(?:([zyx])=)?(\d{0,18}):(\d{0,18})")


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
