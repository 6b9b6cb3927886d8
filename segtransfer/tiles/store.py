"""Finished tiles on disk, so that a job can resume and can stream its results in any order.

A tile is one file with one writer: a CRC-32 of the rest, the length of a JSON header, the header,
and the planes one after another, so that any of them can be read alone. Labels are kept as runs.
Fractions are compressed, or kept only along some runs.
"""

import json
import math
import os
import struct
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, overlap, relative, shape_of, shifted
from segtransfer._jit import jit
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, joined_runs, runs_of
from segtransfer.tiles.source import Layer

_WORD = struct.Struct("<I")
_PIECE_BYTES = 1 << 22
_VOXELS_AT_ONCE = 1 << 20
_RUN = np.dtype([("start", "<u4"), ("stop", "<u4"), ("value", "<i8")])


@dataclass(frozen=True)
class TileStore:
    """One layer's tiles in an existing folder.

    Attributes
    ----------
    window
        The part of the grid that ``read`` shows, with its own origin.
    durable
        Whether each tile is forced to the disk, which only pays on a long job.
    """

    folder: Path
    grid: TileGrid
    layer: Layer
    window: Region
    durable: bool = True

    def write(
        self,
        frame: int,
        tile: Region,
        block: Array | Runs | None,
        notes: Mapping[str, float] | None = None,
        support: Runs | None = None,
    ) -> None:
        """Save a tile, whole or not at all, with a few numbers about it. None stands for zeros.

        A block of fractions that is 0 outside some runs, its ``support``, is kept only there,
        and may be given as just those values.
        """
        shape, coding = shape_of(tile), "runs"
        if isinstance(block, np.ndarray) and _is_labels(self.layer.dtype):
            block = runs_of(block)
        elif isinstance(block, np.ndarray) and support is None and _is_sparse(block):
            support = runs_of(block != 0)
        pieces: list[Any]  # bytes or arrays, which are written as they are
        if block is None:
            pieces, ends = [], [0] * (self.layer.channels * shape[0] + 1)
        elif isinstance(block, Runs):
            data, ends = _pack_runs(block, shape)
            pieces = [data]
        elif support is None:
            planes = np.ascontiguousarray(block, self.layer.dtype).reshape(-1, *shape[1:])
            coding, pieces = "compressed", list(map(_compressed, planes))
            ends = list(accumulate(map(len, pieces), initial=0))
        else:
            block = np.ascontiguousarray(block, self.layer.dtype)
            values = block if block.ndim == 1 else block.take(support.voxels())
            coding, pieces = "sparse", list(_pack_sparse(values, support.by_planes(shape)))
            ends = list(accumulate((piece.nbytes for piece in pieces), initial=0))[::2]
        header = json.dumps({"ends": ends, "coding": coding, "notes": dict(notes or {})}).encode()
        pieces, checksum = [_WORD.pack(len(header)), header, *pieces], 0
        for piece in pieces:
            checksum = _crc32(piece, checksum)

        path = self._path(frame, tile)
        # Never the parents: a worker that cannot see the job's folder must fail, not make its own.
        path.parent.mkdir(exist_ok=True)
        temporary = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        try:
            with temporary.open("wb") as file:
                file.writelines([_WORD.pack(checksum), *pieces])
                if self.durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)

    def verified_notes(self, frame: int, tile: Region) -> dict[str, float] | None:
        """Return what was saved with a tile, or None if the tile is missing or damaged."""
        try:
            file = self._path(frame, tile).open("rb")
        except FileNotFoundError:
            return None
        with file:
            recorded, checksum = file.read(_WORD.size), 0
            while piece := file.read(_PIECE_BYTES):
                checksum = _crc32(piece, checksum)
            if recorded != _WORD.pack(checksum) or file.tell() <= _WORD.size:
                return None
            return _read_header(file)["notes"]

    def read(self, region: Region, frame: int = 0, dtype: Any = None) -> Array:
        """Return a region of the window, as (z, y, x) or with channels (c, z, y, x)."""
        region = shifted(region, self.window)
        block = np.zeros((self.layer.channels, *shape_of(region)), dtype or self.layer.dtype)
        for tile in self.grid.overlapping(region):
            in_block, in_tile = overlap(region, tile)
            for channel, target in enumerate(block[:, *in_block]):
                planes = self._planes(frame, tile, in_tile[0], channel)
                with self._decoding(frame, tile):
                    _unpack(*planes, self.layer.dtype, shape_of(tile), in_tile, target)
        return block if self.layer.channels > 1 else block[0]

    def read_runs(self, region: Region, frame: int = 0) -> Runs:
        """Return a region of labels, at the cost of its foreground."""
        asked, region, parts = region, shifted(region, self.window), []
        for tile in self.grid.overlapping(region):
            coding, data, _ = self._planes(frame, tile, overlap(region, tile)[1][0])
            if coding != "runs":
                return runs_of(self.read(asked, frame))
            if data:
                corner = [part.start for part in relative(tile, region)]
                runs, shape = _unpack_runs(data), shape_of(tile)
                parts.append(
                    runs if tile == region else runs.placed(shape, corner, shape_of(region))
                )
        return joined_runs(parts, shape_of(region)[2])

    def read_along(self, runs: Runs, region: Region, frame: int = 0) -> Array:
        """Return the fractions at the voxels of a region's runs. Only a few planes are whole."""
        (depth, *plane), parts = shape_of(region), [np.zeros(0, self.layer.dtype)]
        area = math.prod(plane)
        for slab in TileGrid((depth, *plane), (max(_VOXELS_AT_ONCE // area, 1), *plane)):
            first, end = slab[0].start * area, slab[0].stop * area
            here = slice(*np.searchsorted(runs.starts, (first, end)))
            if here.start < here.stop:
                values = self.read(shifted(slab, region), frame).ravel()
                parts.append(_gather(runs.starts[here] - first, runs.stops[here] - first, values))
        return np.concatenate(parts)

    def is_empty(self, region: Region, frame: int = 0) -> bool:
        """Whether the tiles' headers show that a region of the window is all 0."""
        region = shifted(region, self.window)
        for tile in self.grid.overlapping(region):
            with self._decoding(frame, tile), self._path(frame, tile).open("rb") as file:
                ends = _read_header(file)["ends"]
            slices, depth = overlap(region, tile)[1][0], shape_of(tile)[0]
            firsts = range(0, len(ends) - 1, depth)
            if any(ends[first + slices.start] != ends[first + slices.stop] for first in firsts):
                return False
        return True

    def _planes(
        self, frame: int, tile: Region, slices: slice, channel: int = 0
    ) -> tuple[str, memoryview, list[int]]:
        """Return the coding and the bytes of some planes, and where each of them ends."""
        with self._decoding(frame, tile), self._path(frame, tile).open("rb") as file:
            header, first = _read_header(file), channel * shape_of(tile)[0]
            ends = header["ends"][first + slices.start : first + slices.stop + 1]
            file.seek(ends[0], os.SEEK_CUR)
            data = file.read(ends[-1] - ends[0])
            if len(data) != ends[-1] - ends[0]:
                raise ValueError("The file is cut short.")
        # Unfinished jobs of earlier releases name no coding.
        coding = header.get("coding") or ("compressed runs" if header.get("runs") else "compressed")
        return coding, memoryview(data), [end - ends[0] for end in ends]

    @contextmanager
    def _decoding(self, frame: int, tile: Region) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, ValueError, struct.error, imagecodecs.ZstdError) as error:
            raise InputError(
                f"The saved tile {self._path(frame, tile)} was removed or damaged during the "
                "job; run the same command again to compute it anew."
            ) from error

    def _path(self, frame: int, tile: Region) -> Path:
        z, y, x = (part.start for part in tile)
        return self.folder / f"{frame}-{z}" / f"{y}-{x}.tile"


def packed_size(block: Array | Runs) -> int:
    """Return about how many bytes a block takes in a store."""
    if isinstance(block, Runs):
        return len(block.starts) * _RUN.itemsize
    if block.ndim == 1:
        return block.nbytes
    if _is_labels(block.dtype):
        return packed_size(runs_of(block))
    return sum(
        map(len, map(_compressed, np.ascontiguousarray(block).reshape(-1, *block.shape[-2:])))
    )


def _crc32(data: Any, start: int) -> int:
    """That of zlib-ng is the same as zlib's, and many times as fast."""
    return int(imagecodecs.zlibng_crc32(data, start)) if len(data) else start


def _is_labels(dtype: Any) -> bool:
    return np.dtype(dtype).kind != "f"


def _is_sparse(block: Array) -> bool:
    """Its runs are then far quicker to read than compressed planes, and hardly larger."""
    return block.ndim == 3 and 2 * int(np.count_nonzero(block)) < block.size


def _pack_runs(runs: Runs, shape: Shape) -> tuple[bytes, list[int]]:
    rows = np.empty(len(runs.starts), _RUN)
    rows["start"], rows["stop"], rows["value"] = runs
    ends = np.searchsorted(runs.starts, np.arange(shape[0] + 1) * shape[1] * shape[2])
    return rows.tobytes(), (ends * _RUN.itemsize).tolist()


def _unpack_runs(data: memoryview) -> Runs:
    rows = np.frombuffer(data, _RUN)
    return Runs(*(rows[name].astype(np.int64) for name in ("start", "stop", "value")))


def _pack_sparse(values: Array, planes: Iterable[Runs]) -> Iterator[Array]:
    """Of each plane: the number of runs, their starts, their stops, and their voxels' values."""
    for starts, stops, _ in planes:
        own, values = np.split(values, [(stops - starts).sum()])
        places = np.concatenate([[len(starts)], starts, stops]).astype("<u4")
        yield places if len(starts) else places[:0]
        yield own


def _unpack(
    coding: str, data: Any, ends: list[int], dtype: Any, shape: Shape, part: Region, target: Array
) -> None:
    """Write a part of a tile, given that part's planes, into a target that holds 0."""
    _, y, x = part
    if coding == "runs":
        _unpack_runs(data).paint(shape, part, target)
    elif coding == "sparse":
        places, values = np.frombuffer(data, "<u4"), np.frombuffer(data, dtype)
        _scatter(places, values, np.array(ends) // 4, shape[2], y.start, x.start, target)
    else:
        for plane, (start, end) in zip(target, pairwise(ends), strict=True):
            if start < end:
                _decompress(coding, data[start:end], dtype, shape, (y, x), plane)


def _decompress(
    coding: str, data: Any, dtype: Any, shape: Shape, part: Region, target: Array
) -> None:
    if coding == "compressed runs":
        gaps, lengths, values = np.frombuffer(imagecodecs.zstd_decode(data), "<i8").reshape(3, -1)
        runs = Runs(gaps.cumsum(), gaps.cumsum() + lengths, values.copy())
        runs.paint((1, *shape[1:]), (slice(0, 1), *part), target[None])
    else:
        target[...] = np.frombuffer(imagecodecs.zstd_decode(data), dtype).reshape(shape[1:])[part]


@jit()
def _scatter(
    places: Array, values: Array, ends: Array, width: int, top: int, left: int, target: Array
) -> None:
    """``places`` and ``values`` are the same words, as whole numbers and as fractions."""
    for z in range(len(target)):
        first = ends[z] + 1
        count = int(places[ends[z]]) if first < ends[z + 1] else 0
        taken = first + 2 * count
        if taken > ends[z + 1] + 1:
            raise ValueError("A plane has more runs than words.")
        for run in range(first, first + count):
            y, x = divmod(int(places[run]), width)
            y, x, length = y - top, x - left, int(places[run + count] - places[run])
            if 0 <= y < target.shape[1] and taken + length <= len(values):
                for at in range(max(x, 0), min(x + length, target.shape[2])):
                    target[z, y, np.uint64(at)] = values[np.uint64(taken + at - x)]
            taken += length


@jit()
def _gather(starts: Array, stops: Array, values: Array) -> Array:
    out, taken = np.empty((stops - starts).sum(), values.dtype), 0
    for run in range(len(starts)):
        for at in range(starts[run], stops[run]):
            out[np.uint64(taken)] = values[np.uint64(at)]
            taken += 1
    return out


def _compressed(values: Array) -> bytes:
    raw: Any = values.view(np.uint8)
    return bytes(imagecodecs.zstd_encode(raw, level=1)) if raw.max(initial=0) else b""


def _read_header(file: Any) -> Any:
    file.seek(_WORD.size)
    (length,) = _WORD.unpack(file.read(_WORD.size))
    return json.loads(file.read(length))
