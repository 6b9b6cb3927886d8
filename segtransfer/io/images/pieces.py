"""Serve tiles from compressed pieces without decoding a piece again for every tile.

Decoded pieces stay in the bounded cache. One that is needed again after it was pushed out
goes to temporary storage, so a single pass over a file costs no disk.
"""

import shutil
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import TileGrid, overlap, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.io import limits
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.raw import ScratchFile

_MOST_REMEMBERED = 200_000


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
    """An array stored as a grid of ``chunks`` that can each only be decoded whole."""

    chunks: Shape

    @abstractmethod
    def decode(self, piece: Region) -> Array:
        """Return one piece of the grid, cut at the array's edge."""

    def read(self, box: Region) -> Array:
        values = np.empty(shape_of(box), self.dtype)
        for piece in TileGrid(self.shape, self.chunks).overlapping(box):
            in_values, in_piece = overlap(box, piece)
            key = ("piece", self.token, *(part.start for part in piece))
            values[in_values] = _cache.read(key, in_piece, partial(self.decode, piece))
        return values
