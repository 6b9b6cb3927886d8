"""TIFF pixels: direct reads where they are contiguous, else cached strips and tiles."""

import threading
from functools import lru_cache
from math import prod
from pathlib import Path, PureWindowsPath
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, shape_of, whole
from segtransfer._types import Array, Region
from segtransfer.io.faults import unsupported
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.raw import RawArray, read_box

_PIECE_BYTES = 2**18  # thin strips are decoded and cached in groups of about this size
_parsing = threading.Lock()


def open_tiff(path: Path) -> Any:
    """Open a TIFF. One of an OME set may leave its metadata to a companion file, or to another."""
    tiff = tifffile.TiffFile(path)
    if (other := metadata_file(tiff)) is None or not other.is_file():
        return tiff
    tiff.close()
    if other.name.lower().endswith((".ome", ".xml")):
        return tifffile.TiffFile(path, omexml=other.read_text("utf-8-sig"), is_ome=True)
    return tifffile.TiffFile(other)


def metadata_file(tiff: Any) -> Path | None:
    """Return the file beside it to which an OME-TIFF refers for its metadata, if it does."""
    if "BinaryOnly" not in (tiff.ome_metadata or ""):
        return None
    reference = ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")
    name = "" if reference is None else PureWindowsPath(reference.get("MetadataFile", "")).name
    return Path(tiff.filehandle.dirname, name) if name else None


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
    if page.dtype is None:
        raise unsupported(
            path, f"samples of {page.bitspersample} bits in format {page.sampleformat}"
        )
    if series.dataoffset is not None and page.is_final and series.dtype != bool:
        dtype = series.dtype.newbyteorder(page.parent.byteorder)
        return RawArray(Path(page.parent.filehandle.path), series.dataoffset, series.shape, dtype)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unsupported(
            path, f"TIFF's compression {getattr(page.compression, 'name', page.compression)}"
        )
    if page.predictor not in tifffile.TIFF.UNPREDICTORS:
        raise unsupported(path, f"TIFF's predictor {page.predictor}")
    last = series[len(series) - 1]
    if last is not None:
        ends = (at + n for at, n in zip(last.dataoffsets, last.databytecounts, strict=True))
        if max(ends) > last.parent.filehandle.size:
            raise InputError(f"{path} ends before its last slice does. Copy or export it again.")
    return _Pages(path, index, level, series)


class _Pages(PiecewiseArray):
    """A series whose leading axes number its pages, and whose last ones lie within a page.

    tifffile gives every page five axes: separate sample, depth, y, x and interleaved sample.
    """

    def __init__(self, path: Path, index: int, level: int, series: Any) -> None:
        page, shape = series.keyframe, series.shape
        width, samples = page.shaped[3:]
        if page.is_tiled:
            self.segment = (page.tiledepth, page.tilelength, page.tilewidth)
            rows = page.tilelength
        else:
            self.segment = (1, page.rowsperstrip, width)
            row_bytes = width * samples * series.dtype.itemsize
            rows = page.rowsperstrip * max(1, _PIECE_BYTES // (row_bytes * page.rowsperstrip))
        long = [axis for axis, length in enumerate(shape) if length > 1]
        in_page = [axis for axis, length in enumerate(page.shaped) if length > 1]
        self.leading = long[: len(long) - len(in_page)]
        self.in_page = dict(zip(long[len(self.leading) :], in_page, strict=True))
        piece, chunks = (1, self.segment[0], rows, self.segment[2], samples), [1] * len(shape)
        for ours, theirs in self.in_page.items():
            if shape[ours] != page.shaped[theirs]:
                raise ValueError(f"its pages do not make up the shape {shape}")
            chunks[ours] = min(piece[theirs], shape[ours])
        is_raw = page.is_final and series.dtype != bool
        super().__init__(path, shape, series.dtype, None if is_raw else tuple(chunks))
        self.index, self.level, self.page_shape = index, level, page.shaped
        self.grid = TileGrid(page.shaped[:4], (1, *self.segment)).counts
        if prod(self.grid) > len(page.dataoffsets):
            raise InputError(f"{path} has fewer pixels than its header says. Export it again.")

    def decode(self, piece: Region) -> Array:
        inner, numbers = list(whole(self.page_shape)), [0]
        for ours, theirs in self.in_page.items():
            inner[theirs] = piece[ours]
        for axis in self.leading:
            span = range(piece[axis].start, piece[axis].stop)
            numbers = [number * self.shape[axis] + at for number in numbers for at in span]
        values = np.zeros((len(numbers), *shape_of(box := tuple(inner))), self.dtype)
        for out, number in zip(values, numbers, strict=True):
            page = self._page(number)
            with Path(page.parent.filehandle.path).open("rb") as file:
                if self.chunks:
                    self._decompress(page, file, box, out[0])
                else:
                    dtype = self.dtype.newbyteorder(page.parent.byteorder)
                    out[...] = read_box(file, page.dataoffsets[0], self.page_shape, dtype, box)
        return values.reshape(shape_of(piece))

    def _decompress(self, page: Any, file: IO[bytes], box: Region, out: Array) -> None:
        """Fill ``out`` from one tile, or from a run of strips."""
        sample, z, y, x, _ = (part.start for part in box)
        depth, rows, columns = self.segment
        tables = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
        for top in range(y, box[2].stop, rows):
            position = (sample, z // depth, top // rows, x // columns)
            at = int(np.ravel_multi_index(position, self.grid))
            if page.databytecounts[at]:  # a sparse file leaves out empty tiles
                file.seek(page.dataoffsets[at])
                data = file.read(min(page.databytecounts[at], page.parent.filehandle.size))
                part = out[:, top - y : top - y + rows]
                part[...] = page.keyframe.decode(data, at, **tables)[0][whole(part.shape)]

    def _page(self, number: int) -> Any:
        with _parsing:
            series = _parsed(self.path, self.token, self.index, self.level)
            handle = series.parent.filehandle
            handle.open()
            try:
                page = series[number]
                _ = page.keyframe.decode  # made on first use, which may read from the file
                return page
            finally:
                handle.close()


@lru_cache(maxsize=512)
def _parsed(path: Path, token: str, index: int, level: int) -> Any:
    with open_tiff(path) as tiff:
        return list_series(tiff)[index].levels[level]
