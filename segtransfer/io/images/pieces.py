"""Serve tiles from compressed pieces without decoding a piece again for every tile.

Decoded pieces stay in the bounded cache. One that is needed again after it was pushed out
goes to temporary storage, so a single pass over a file costs no disk.
"""

import shutil
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import TileGrid, overlap, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.io import limits
from segtransfer.io.faults import check_decodable, reading
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.raw import ScratchFile

_MOST_REMEMBERED = 200_000
_TILE_EDGE = 512


class PieceCache:
    """Thread-safe. Keeps decoded pieces in the process's cache, and then on disk."""

    def __init__(self) -> None:
        self._spilling = threading.Lock()
        self._decoding = [threading.Lock() for _ in range(64)]
        self._decoded_before: set[Hashable] = set()
        self._spilled: dict[Hashable, Callable[[Region], Array]] = {}
        self._scratch: ScratchFile | None = None
        self._room = 0

    def read(self, key: Hashable, box: Region, decode: Callable[[], Array]) -> Array:
        """Return a box of one piece, possibly as a view that must not be changed."""
        with self._decoding[hash(key) % len(self._decoding)]:
            piece, spilled = CACHE.get(key), self._spilled.get(key)
            if piece is None and spilled is None:
                piece = decode()
                self._keep(key, piece)
        return spilled(box) if spilled else piece[box]

    def _keep(self, key: Hashable, piece: Array) -> None:
        if key in self._decoded_before or piece.nbytes >= CACHE.limit:
            with self._spilling, suppress(OSError):  # a full disk only costs time
                self._spill(key, piece)
            return
        if len(self._decoded_before) > _MOST_REMEMBERED:
            self._decoded_before.clear()
        self._decoded_before.add(key)
        CACHE.put(key, piece, piece.nbytes)

    def _spill(self, key: Hashable, piece: Array) -> None:
        if piece.nbytes > self._room or len(self._spilled) > _MOST_REMEMBERED:
            # Tiles move on through the volume, so the old pieces are dropped all at once.
            self._spilled, self._scratch = {}, None
            free = shutil.disk_usage(tempfile.gettempdir()).free
            self._room = min(limits.SPILL_BYTES, free // 2)
            if piece.nbytes > self._room:
                return
        scratch = self._scratch = self._scratch or ScratchFile()
        self._room -= piece.nbytes
        layout = scratch.append(piece), piece.shape, piece.dtype
        self._spilled[key] = lambda box: scratch.read(*layout, box)


_cache = PieceCache()


class PiecewiseArray(LazyArray):
    """An array in a file, stored as a grid of ``chunks`` that can each only be decoded whole.

    With ``any_box``, the format's library decodes any box, and only chunks wider than a tile are
    worth caching.
    """

    def __init__(
        self, path: Path, shape: Shape, dtype: Any, chunks: Shape | None, *, any_box: bool = False
    ) -> None:
        super().__init__(shape, dtype, chunks)
        check_decodable(path, chunks or (), dtype)
        is_wide = chunks is not None and max(chunks) > _TILE_EDGE and prod(chunks) >= 2**16
        self.path, self.is_cached = path, is_wide or not any_box

    @abstractmethod
    def decode(self, piece: Region) -> Array:
        """Return one piece of the grid, cut at the array's edge."""

    def read(self, box: Region) -> Array:
        with reading(self.path, "an image"):
            if not (self.is_cached and self.chunks):
                return np.asarray(self.decode(box), self.dtype)
            values = np.empty(shape_of(box), self.dtype)
            for piece in TileGrid(self.shape, self.chunks).overlapping(box):
                in_values, in_piece = overlap(box, piece)
                key = ("piece", self.token, *(part.start for part in piece))
                values[in_values] = _cache.read(key, in_piece, partial(self.decode, piece))
            return values


class Planes(PiecewiseArray):
    """For a library that hands out one plane at a time, which spans the ``inner`` axes.

    ``sizes`` are the names and lengths of all axes. ``read_plane`` gets the path and the index
    along each other axis, and must pickle.
    """

    def __init__(
        self,
        path: Path,
        sizes: Mapping[str, int],
        inner: str,
        dtype: Any,
        read_plane: Callable[[Path, dict[str, int]], Array],
    ) -> None:
        chunks = tuple(length if name in inner else 1 for name, length in sizes.items())
        super().__init__(path, tuple(sizes.values()), dtype, chunks)
        self.names, self.inner, self.read_plane = list(sizes), inner, read_plane

    def decode(self, piece: Region) -> Array:
        along = zip(self.names, piece, strict=True)
        place = {name: part.start for name, part in along if name not in self.inner}
        return np.asarray(self.read_plane(self.path, place), self.dtype).reshape(shape_of(piece))
