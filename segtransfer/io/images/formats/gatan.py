"""DigitalMicrograph's DM3 and DM4: a tree of tags, of which one holds the plain pixels.

The tree is walked here, since the libraries that read both versions are under the GPL.
"""

import struct
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from segtransfer.io.faults import unsupported
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import Mapped
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.series import Series, pick_series
from segtransfer.io.images.stored import Stored

_TYPES = {2: "h", 3: "i", 4: "H", 5: "I", 6: "f", 7: "d", 8: "?", 9: "B", 10: "b", 11: "q", 12: "Q"}
_PIXELS = {1: "h", 2: "f", 6: "B", 7: "i", 9: "b", 10: "H", 11: "I", 12: "d", 14: "B"}
_STRUCT, _STRING, _ARRAY, _GROUP = 15, 18, 20, 20
_COLOURS = (8, 23)  # blue, green, red and a spare byte
_LONGEST_TEXT = 512  # bytes


class _Tags:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        (version,) = self._read(">i")
        if 4 < version < 10:
            raise unsupported(file.name, f"version {version} of DigitalMicrograph's format")
        if version not in (3, 4):
            raise ValueError("it does not start as a DM3 or DM4 file does")
        self._size = "i" if version == 3 else "q"
        self.order = "<" if self._read(f">{self._size}i")[1] else ">"

    def group(self) -> dict[Any, Any]:
        """Tags with no name go by their number."""
        tags = {}
        for number in range(self._read(f">2x{self._size}")[0]):
            kind, length = self._read(">BH")
            name = self._file.read(length).decode("latin-1") or number
            self._file.seek(8 * (self._size == "q"), 1)
            tags[name] = self.group() if kind == _GROUP else self._value(name)
        return tags

    def _value(self, name: object) -> Any:
        (count,) = self._read(f">4x{self._size}")
        kind, *layout = self._read(f">{count}{self._size}")
        if kind in _TYPES:
            return self._read(self.order + _TYPES[kind])[0]
        if kind == _STRING:
            return self._file.read(layout[0]).decode("latin-1")
        count = 1
        if kind == _ARRAY:
            kind, *layout, count = layout
        fields = layout[3::2] if kind == _STRUCT else [kind]
        size = count * struct.calcsize("=" + "".join(_TYPES[field] for field in fields))
        if fields == [4] and size <= _LONGEST_TEXT and name != "Data":
            encoding = "utf-16-le" if self.order == "<" else "utf-16-be"
            return self._file.read(size).decode(encoding, "replace")
        return self._file.seek(max(size, 0), 1) - size  # an array is skipped, and gives its offset

    def _read(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._file.read(struct.calcsize(layout)))


def read(path: Path, series: Series) -> Stored:
    with path.open("rb") as file:
        tags = _Tags(file)
        root = tags.group()
    listed = list(root["ImageList"].values())
    thumbnails = {one["ImageIndex"] for one in root.get("Thumbnails", {}).values()}
    if "Thumbnails" not in root and len(listed) > 1:  # a thumbnail comes first, and in colour
        thumbnails = {0} if listed[0]["ImageData"]["DataType"] in _COLOURS else set()
    images = [one for number, one in enumerate(listed) if number not in thumbnails]
    shapes = [tuple(one["ImageData"]["Dimensions"].values())[::-1] for one in images]
    names = [str(one.get("Name", number)) for number, one in enumerate(images)]
    index = pick_series(path, list(zip(names, shapes, strict=True)), series)
    data, shape = images[index]["ImageData"], shapes[index]
    if (kind := data["DataType"]) not in (*_PIXELS, *_COLOURS):
        is_complex = kind in (3, 5, 13, 27, 28)
        raise unsupported(path, "complex values" if is_complex else f"the data type {kind}")
    sizes, origin = {}, {}
    with suppress(KeyError):
        for axis, along in zip("xyz", data["Calibrations"]["Dimension"].values(), strict=False):
            sizes[axis], origin[axis] = (along["Scale"], along["Units"]), -along["Origin"]
    axes, geometry = "?" * (len(shape) - 2) + "yx", stated_spacing(sizes).placed(origin)
    if kind in _COLOURS:
        packed = RawArray(path, data["Data"], (*shape, 4), np.uint8)
        rgb = np.s_[..., 2::-1] if tags.order == "<" else np.s_[..., 1:]
        return Stored(Mapped(packed, itemgetter(rgb), length=3), axes + "c", geometry, colour=True)
    return Stored(RawArray(path, data["Data"], shape, tags.order + _PIXELS[kind]), axes, geometry)
