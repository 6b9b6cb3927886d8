"""The part of an image that a job works on: the box of ``--roi``, and the mask of ``--within``."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from segtransfer._errors import InputError
from segtransfer._grid import bounding_box, shifted
from segtransfer._types import Array, Region
from segtransfer.io.annotations.labels import Regions
from segtransfer.io.images.image import Image
from segtransfer.jobs.record import digest
from segtransfer.tiles.source import TileSource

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


@dataclass(frozen=True)
class Within:
    """A ``TileSource`` that is 0 outside the regions, and computes nothing there."""

    source: TileSource
    regions: Regions

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "source":  # asked while it is being unpickled
            raise AttributeError(name)
        return getattr(self.source, name)

    @property
    def identity(self) -> str:
        return digest([self.source.identity, self.regions.image.stamp()])

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {**self.source.metadata, "within": self.regions.image.name}

    def content(self, frame: int, region: Region) -> Region | None:
        box = bounding_box(self.regions.inside(region, frame))
        return box and self.source.content(frame, shifted(box, region))

    def compute(self, frame: int, region: Region) -> Mapping[str, Array]:
        inside = self.regions.inside(region, frame)
        return {name: part * inside for name, part in self.source.compute(frame, region).items()}
