"""Finished tiles on disk, so that a job can resume and can stream its results in any order.

A tile is one file with one writer: a CRC-32 of the rest, the length of a JSON header, the header,
and each plane compressed on its own. Labels are kept as runs, so that any part of a plane is cheap.
"""

import json
import os
import struct
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, overlap, shape_of, shifted
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, runs_of
from segtransfer.tiles.source import Layer

_WORD = struct.Struct("<I")
_PIECE_BYTES = 1 << 22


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
    ) -> None:
        """Save a tile, whole or not at all, with a few numbers about it. None stands for zeros."""
        packed = [b""] * self.layer.channels * shape_of(tile)[0]
        if isinstance(block, Runs):
            packed = list(map(_pack_runs, block.by_planes(shape_of(tile))))
        elif block is not None:
            block = np.ascontiguousarray(block, self.layer.dtype)
            packed = list(map(_pack, block.reshape(len(packed), *shape_of(tile)[1:])))
        ends = list(accumulate(map(len, packed), initial=0))
        as_runs = _is_labels(self.layer.dtype)
        header = json.dumps({"ends": ends, "runs": as_runs, "notes": dict(notes or {})}).encode()
        body = b"".join([_WORD.pack(len(header)), header, *packed])

        path = self._path(frame, tile)
        # Never the parents: a worker that cannot see the job's folder must fail, not make its own.
        path.parent.mkdir(exist_ok=True)
        temporary = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        try:
            with temporary.open("wb") as file:
                file.writelines([_WORD.pack(zlib.crc32(body)), body])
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
                checksum = zlib.crc32(piece, checksum)
            if recorded != _WORD.pack(checksum) or file.tell() <= _WORD.size:
                return None
            return _read_header(file)["notes"]

    def read(self, region: Region, frame: int = 0, dtype: Any = None) -> Array:
        """Return a region of the window, as (z, y, x) or with channels (c, z, y, x)."""
        region = shifted(region, self.window)
        block = np.zeros((self.layer.channels, *shape_of(region)), dtype or self.layer.dtype)
        for tile in self.grid.overlapping(region):
            in_block, in_tile = overlap(region, tile)
            with self._opened(frame, tile) as file:
                target, header = block[:, *in_block], _read_header(file)
                for place, start, size in self._planes(header, tile, in_tile[0]):
                    file.seek(start)
                    data = imagecodecs.zstd_decode(file.read(size))
                    if header.get("runs"):
                        gaps, lengths, values = np.frombuffer(data, "<i8").reshape(3, -1)
                        starts = np.cumsum(gaps)
                        runs = Runs(starts, starts + lengths, values.copy())
                        runs.paint(shape_of(tile)[2], in_tile[1:], target[place])
                    else:
                        plane = np.frombuffer(data, self.layer.dtype).reshape(shape_of(tile)[1:])
                        target[place] = plane[in_tile[1:]]
        return block if self.layer.channels > 1 else block[0]

    def is_empty(self, region: Region, frame: int = 0) -> bool:
        """Whether the tiles' headers show that a region of the window is all 0."""
        region = shifted(region, self.window)
        for tile in self.grid.overlapping(region):
            with self._opened(frame, tile) as file:
                if self._planes(_read_header(file), tile, overlap(region, tile)[1][0]):
                    return False
        return True

    def _planes(self, header: Any, tile: Region, slices: slice) -> list[tuple[Shape, int, int]]:
        """Return the channel and slice, the offset and the size of each plane that is not 0."""
        ends, depth = header["ends"], shape_of(tile)[0]
        planes: list[tuple[Shape, int, int]] = []
        for channel, z in np.ndindex(self.layer.channels, slices.stop - slices.start):
            index = channel * depth + slices.start + z
            if size := ends[index + 1] - ends[index]:
                planes.append(((channel, z), header["start"] + ends[index], size))
        return planes

    @contextmanager
    def _opened(self, frame: int, tile: Region) -> Iterator[Any]:
        try:
            with self._path(frame, tile).open("rb") as file:
                yield file
        except (FileNotFoundError, ValueError, struct.error, imagecodecs.ZstdError) as error:
            raise InputError(
                f"The saved tile {self._path(frame, tile)} was removed or damaged during the "
                "job; run the same command again to compute it anew."
            ) from error

    def _path(self, frame: int, tile: Region) -> Path:
        z, y, x = (part.start for part in tile)
        return self.folder / f"{frame}-{z}" / f"{y}-{x}.tile"


def packed_size(block: Array) -> int:
    """Return about how many bytes a block takes in a store."""
    planes = np.ascontiguousarray(block).reshape(-1, *block.shape[-2:])
    return sum(len(_pack(plane)) for plane in planes)


def _is_labels(dtype: Any) -> bool:
    return np.dtype(dtype).kind != "f"


def _pack(plane: Array) -> bytes:
    return _pack_runs(runs_of(plane)) if _is_labels(plane.dtype) else _compressed(plane)


def _pack_runs(runs: Runs) -> bytes:
    columns = np.array([runs.starts, runs.stops - runs.starts, runs.values], "<i8")
    columns[0, 1:] -= runs.starts[:-1]
    return _compressed(columns)


def _compressed(values: Array) -> bytes:
    raw: Any = values.view(np.uint8)
    return bytes(imagecodecs.zstd_encode(raw, level=1)) if raw.max(initial=0) else b""


def _read_header(file: Any) -> Any:
    file.seek(_WORD.size)
    (length,) = _WORD.unpack(file.read(_WORD.size))
    return json.loads(file.read(length)) | {"start": file.tell()}
