"""Zeiss's CZI, by czifile. Each scene is an image of its own, put together from its tiles."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import overlap, shape_of
from segtransfer._types import Array, Region
from segtransfer.io.faults import reading
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.stored import Series, Stored, known_axes, pick_series


def read(path: Path, series: Series) -> Stored:
    with optional_library("czifile", path).CziFile(path) as file:
        names, dtype, about = (
            file.axes,
            file.dtype,
            ElementTree.fromstring(file.metadata() or "<a/>"),
        )
        blocks = [one for one in file.filtered_subblock_directory if one.stored_shape == one.shape]
        scenes: dict[int, list[Any]] = {}
        for block in blocks:  # those of a pyramid's coarser levels were left out
            scenes.setdefault(block.start[names.index("S")] if "S" in names else 0, []).append(
                block
            )
        arrays = [_Scene(path, scenes[number], names, dtype) for number in sorted(scenes)]
    array = arrays[pick_series(path, [(str(n), one.shape) for n, one in enumerate(arrays)], series)]
    distances = about.findall(".//Scaling/Items/Distance")
    sizes = {one.get("Id", "").lower(): (one.findtext("Value"), "m") for one in distances}
    kept = [names[axis] for axis in array.kept]
    axes = known_axes(["c" if name == "0" else name for name in kept])
    return Stored(array, axes, stated_spacing(dict(sizes)), colour="0" in kept)


class _Scene(LazyArray):
    """Axes of length 1 are dropped; ``kept`` are the others."""

    def __init__(self, path: Path, blocks: list[Any], names: str, dtype: Any) -> None:
        starts, shapes = (np.array([getattr(b, key) for b in blocks]) for key in ("start", "shape"))
        self.starts = starts - starts.min(axis=0)
        self.stops = self.starts + shapes
        lengths = self.stops.max(axis=0)
        self.kept = [axis for axis, name in enumerate(names) if lengths[axis] > 1 or name in "YX"]
        self.starts, self.stops = self.starts[:, self.kept], self.stops[:, self.kept]
        super().__init__(tuple(lengths[self.kept]), dtype, tuple(shapes[0, self.kept]))
        self.path, self.positions = path, [block.file_position for block in blocks]

    def read(self, box: Region) -> Array:
        values = np.zeros(shape_of(box), self.dtype)
        low, high = np.array([(part.start, part.stop) for part in box]).T
        for number in np.flatnonzero(
            ((self.starts < high) & (self.stops > low)).all(axis=1)
        ).tolist():
            own = tuple(map(slice, self.starts[number].tolist(), self.stops[number].tolist()))
            in_values, in_block = overlap(box, own)
            values[in_values] = self._block(number).reshape(shape_of(own))[in_block]
        return values

    def _block(self, number: int) -> Array:
        def decode() -> Array:
            import czifile

            with reading(self.path, "CZI"), czifile.CziFile(self.path) as file:
                segment = czifile.czifile.Segment(file._fh, self.positions[number])  # noqa: SLF001
                return np.array(segment.data().data())

        return CACHE.computed(("czi", self.token, number), decode, lambda block: block.nbytes)
