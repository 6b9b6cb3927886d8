"""TIFF pixels: direct reads where they are contiguous, else cached strips and tiles."""

import threading
from functools import lru_cache
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from segtransfer._errors import InputError
from segtransfer._grid import shape_of, whole
from segtransfer._types import Array, Region
from segtransfer.io.faults import check_decodable, reading
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.raw import RawArray, read_box

_PIECE_BYTES = 2**18  # thin strips are decoded and cached in groups of about this size
_parsing = threading.Lock()


def list_series(tiff: Any) -> list[Any]:
    """Return a file's images, without thumbnails, and with loose pages of one size as a stack."""
    found = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series
    loose = all(s.kind == "shaped" and not s.name and s.shape == s.keyframe.shape for s in found)
    if len(found) > 1 and loose and len({(s.shape, s.dtype) for s in found}) == 1:
        pages = [s.keyframe for s in found]  # appended slice by slice
        shape, axes = (len(pages), *pages[0].shape), "I" + pages[0].axes
        return [tifffile.TiffPageSeries(pages, shape, pages[0].dtype, axes)]
    return found


def level_array(path: Path, index: int, level: int, series: Any) -> LazyArray:
    """Return the pixels of one pyramid level of one series."""
    page = series.keyframe
    if series.dataoffset is not None and page.is_final and series.dtype != bool:
        dtype = series.dtype.newbyteorder(page.parent.byteorder)
        return RawArray(Path(page.parent.filehandle.path), series.dataoffset, series.shape, dtype)
    last = series[len(series) - 1]
    if last is not None:
        ends = (at + n for at, n in zip(last.dataoffsets, last.databytecounts, strict=True))
        if max(ends) > last.parent.filehandle.size:
            raise InputError(f"{path} ends before its last slice does. Copy or export it again.")
    return _Reshaped(_Segments(path, index, level, series), series.shape)


class _Segments(PiecewiseArray):
    """A series in TIFF's own layout: page, separate sample, depth, y, x, interleaved sample."""

    def __init__(self, path: Path, index: int, level: int, series: Any) -> None:
        page = series.keyframe
        width, samples = page.shaped[3:]
        if page.is_tiled:
            self.segment = (page.tiledepth, page.tilelength, page.tilewidth)
            rows = page.tilelength
        else:
            self.segment = (1, page.rowsperstrip, width)
            row_bytes = width * samples * series.dtype.itemsize
            rows = page.rowsperstrip * max(1, _PIECE_BYTES // (row_bytes * page.rowsperstrip))
        self.direct = bool(page.is_final) and series.dtype != bool
        chunks = (1, 1, self.segment[0], rows, self.segment[2], samples)
        if not self.direct:
            check_decodable(path, chunks[3:], series.dtype)
        pages = prod(series.shape) // prod(page.shaped)
        super().__init__((pages, *page.shaped), series.dtype, chunks)
        self.path, self.index, self.level = path, index, level
        across = zip(page.shaped[1:4], self.segment, strict=True)
        self.grid = (page.shaped[0], *(ceil(length / step) for length, step in across))
        if prod(self.grid) > len(page.dataoffsets):
            raise InputError(f"{path} has fewer pixels than its header says. Export it again.")

    def read(self, box: Region) -> Array:
        if not self.direct:
            return super().read(box)
        values = np.empty(shape_of(box), self.dtype)
        with reading(self.path, "TIFF"):
            for out, number in zip(values, range(box[0].start, box[0].stop), strict=True):
                page, _ = self._page(number)
                dtype = self.dtype.newbyteorder(page.parent.byteorder)
                with Path(page.parent.filehandle.path).open("rb") as file:
                    out[...] = read_box(file, page.dataoffsets[0], self.shape[1:], dtype, box[1:])
        return values

    def decode(self, piece: Region) -> Array:
        number, sample, z, y, x, _ = (part.start for part in piece)
        values = np.zeros(shape_of(piece), self.dtype)
        depth, rows, columns = self.segment
        with reading(self.path, "TIFF"):
            page, decode = self._page(number)
            with Path(page.parent.filehandle.path).open("rb") as file:
                for top in range(y, piece[3].stop, rows):
                    position = (sample, z // depth, top // rows, x // columns)
                    at = int(np.ravel_multi_index(position, self.grid))
                    if not page.databytecounts[at]:  # a sparse file leaves out empty tiles
                        continue
                    file.seek(page.dataoffsets[at])
                    data = file.read(min(page.databytecounts[at], page.parent.filehandle.size))
                    segment = decode(
                        data, at, jpegtables=page.jpegtables, jpegheader=page.keyframe.jpegheader
                    )[0]
                    out = values[0, 0, :, top - y : top - y + rows]
                    out[...] = segment[whole(out.shape)]
        return values

    def _page(self, number: int) -> tuple[Any, Any]:
        with _parsing:
            series = _parsed(self.path, self.token, self.index, self.level)
            handle = series.parent.filehandle
            handle.open()
            try:
                page = series[number]
                return page, page.keyframe.decode
            finally:
                handle.close()


@lru_cache(maxsize=512)
def _parsed(path: Path, token: str, index: int, level: int) -> Any:
    with tifffile.TiffFile(path) as tiff:
        return list_series(tiff)[index].levels[level]


class _Reshaped(LazyArray):
    """The series' own axes over TIFF's layout, where all leading axes are one run of pages."""

    def __init__(self, segments: _Segments, shape: tuple[int, ...]) -> None:
        self.segments = segments
        self.in_page = [axis for axis in range(1, 6) if segments.shape[axis] > 1]
        long = [axis for axis, length in enumerate(shape) if length > 1]
        self.in_series = long[len(long) - len(self.in_page) :]
        self.leading = long[: len(long) - len(self.in_page)]
        chunks = [1] * len(shape)
        for ours, theirs in zip(self.in_series, self.in_page, strict=True):
            if shape[ours] != segments.shape[theirs]:
                raise ValueError(f"its pages do not make up the shape {shape}")
            chunks[ours] = min(segments.chunks[theirs], shape[ours])
        super().__init__(shape, segments.dtype, None if segments.direct else tuple(chunks))

    def read(self, box: Region) -> Array:
        inner = list(whole(self.segments.shape))
        for ours, theirs in zip(self.in_series, self.in_page, strict=True):
            inner[theirs] = box[ours]
        numbers = [0]
        for axis in self.leading:
            span = range(box[axis].start, box[axis].stop)
            numbers = [number * self.shape[axis] + at for number in numbers for at in span]
        if numbers[-1] - numbers[0] + 1 == len(numbers):
            values = self.segments.read((slice(numbers[0], numbers[-1] + 1), *inner[1:]))
        else:
            values = np.stack([self.segments.read((slice(n, n + 1), *inner[1:])) for n in numbers])
        return values.reshape(shape_of(box))
