"""Zeiss's CZI, by czifile. Each scene or view is an image of its own, put together from tiles."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import overlap, shape_of
from segtransfer._types import Array, Region
from segtransfer.io.faults import reading, unsupported
from segtransfer.io.images.geometry import Geometry, stated_spacing
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.series import Series, pick_part
from segtransfer.io.images.stored import Stored, lettered_axes

_SEPARATE = {"V": "view", "R": "rotation", "I": "illumination", "H": "phase", "B": "block"}
_SEPARATE |= {"M": "tile"}
_BY_CZIFILE = (0, 1, 4)  # uncompressed, JPEG and JPEG XR
_LZW, _ZSTD, _ZSTD_WITH_HEADER = 2, 5, 6


def read(path: Path, series: Series) -> Stored:
    with optional_library("czifile", path).CziFile(path) as file:
        about = ElementTree.fromstring(file.metadata() or "<a/>")
        scenes: dict[int, list[Any]] = {}
        for block in file.filtered_subblock_directory:
            if block.stored_shape == block.shape:  # and so not of a pyramid's coarser level
                scenes.setdefault(_start(block).get("S", 0), []).append(block)
    groups = [scenes[number] for number in sorted(scenes)]
    indices = [_indices(blocks) for blocks in groups]
    images = []
    for blocks, apart in zip(groups, indices, strict=True):
        scene = _Scene(path, blocks)
        sizes = dict(zip(scene.axes, scene.shape, strict=True))
        sizes = sizes | {axis: len(found) for axis, found in apart.items() if len(found) > 1}
        images.append(("", "".join(sizes), tuple(sizes.values())))
    part = pick_part(path, images, _SEPARATE, series)
    wanted = {axis: indices[part.image][axis][at] for axis, at in part.place.items()}
    blocks = [block for block in groups[part.image] if wanted.items() <= _start(block).items()]
    for block in blocks:
        if block.compression not in (*_BY_CZIFILE, _LZW, _ZSTD, _ZSTD_WITH_HEADER):
            raise unsupported(path, f"CZI's compression {block.compression}")
        if block.file_part:
            raise unsupported(path, "several files for one image")
    array = _Scene(path, blocks)
    return Stored(array, lettered_axes(array.axes), _geometry(about), colour="S" in array.axes)


def _start(block: Any) -> dict[str, int]:
    return dict(zip(block.axes, block.start, strict=True)) | {"M": block.mosaic_index or 0}


def _indices(blocks: list[Any]) -> dict[str, list[int]]:
    """Return the indices that occur along each axis which may separate images."""
    starts = [_start(block) for block in blocks]
    # Tiles are put together, unless the file gives several the same place.
    are_piled = len({block.start for block in blocks}) < len(blocks)
    axes = [a for a in starts[0] if a in (*_SEPARATE, "C") and (a != "M" or are_piled)]
    return {axis: sorted({start[axis] for start in starts}) for axis in axes}


def _geometry(about: Any) -> Geometry:
    distances = about.findall(".//Scaling/Items/Distance")
    sizes = {one.get("Id", "").lower(): (one.findtext("Value"), "m") for one in distances}
    geometry, times = stated_spacing(sizes), ".//Image/Dimensions/T/Positions"
    with suppress(ValueError):
        if len(offsets := np.array(about.findtext(f"{times}/List/Offsets", "").split(), float)) > 1:
            return geometry.timed(np.median(np.diff(offsets)), "s")
        return geometry.timed(about.findtext(f"{times}/Interval/Increment"), "s")
    return geometry


class _Scene(LazyArray):
    """Blocks at their places. Axes of length 1 are dropped, and S is for the colours."""

    def __init__(self, path: Path, blocks: list[Any]) -> None:
        starts, shapes = (np.array([getattr(b, key) for b in blocks]) for key in ("start", "shape"))
        starts -= starts.min(axis=0)
        lengths, names = (starts + shapes).max(axis=0), blocks[0].axes.replace("0", "S")
        kept = [axis for axis, name in enumerate(names) if lengths[axis] > 1 or name in "YX"]
        dtype = np.result_type(*{np.dtype(block.dtype).base for block in blocks})
        super().__init__(tuple(lengths[kept]), dtype, tuple(shapes[0, kept]))
        self.starts, self.stops = starts[:, kept], (starts + shapes)[:, kept]
        self.axes = "".join(names[axis] for axis in kept)
        self.path, self.positions = path, [block.file_position for block in blocks]

    def read(self, box: Region) -> Array:
        values = np.zeros(shape_of(box), self.dtype)
        low, high = np.array([(part.start, part.stop) for part in box]).T
        is_met = ((self.starts < high) & (self.stops > low)).all(axis=1)
        for number in np.flatnonzero(is_met).tolist():
            own = tuple(map(slice, self.starts[number].tolist(), self.stops[number].tolist()))
            in_values, in_block = overlap(box, own)
            values[in_values] = self._block(number).reshape(shape_of(own))[in_block]
        return values

    def _block(self, number: int) -> Array:
        def decode() -> Array:
            import czifile

            with reading(self.path, "CZI"), czifile.CziFile(self.path) as file:
                segment = czifile.czifile.Segment(file._fh, self.positions[number])  # noqa: SLF001
                return _decoded(segment.data())

        return CACHE.computed(("czi", self.token, number), decode, lambda block: block.nbytes)


def _decoded(block: Any) -> Array:
    """czifile knows no Zstandard, which ZEN now writes, and its LZW fails with NumPy 2."""
    entry = block.directory_entry
    if entry.compression in _BY_CZIFILE:
        return np.array(block.data())
    data, is_split = block.data(raw=True), False
    if entry.compression == _ZSTD_WITH_HEADER:  # whose first byte is its length
        is_split, data = data[0] == 3 and data[2] & 1, data[data[0] :]
    decode = imagecodecs.lzw_decode if entry.compression == _LZW else imagecodecs.zstd_decode
    values = np.frombuffer(decode(data), np.uint8)
    if is_split:  # all low bytes come first, and then all high ones
        values = values.reshape(2, -1).T.ravel()
    values = values.view(np.dtype(entry.dtype).base).reshape(entry.stored_shape)
    return values[..., [2, 1, 0, 3][: values.shape[-1]]] if values.shape[-1] > 1 else values
