"""Serve tiles from compressed pieces without decoding a piece again for every tile.

Decoded pieces stay in a bounded memory cache. One that is needed again after it was pushed out
goes to temporary storage, so a single pass over a file costs no disk.
"""

import shutil
import tempfile
import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.io import limits
from segtransfer.io.images.lazy import LazyArray, overlap
from segtransfer.io.images.raw import ScratchFile, read_box
from segtransfer.io.images.regions import shape_of

_MOST_REMEMBERED = 200_000


class PieceCache:
    """A thread-safe cache of decoded pieces, in memory and then on disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spilling = threading.Lock()
        self._decoding = [threading.Lock() for _ in range(64)]
        self._memory: OrderedDict[Hashable, Array] = OrderedDict()
        self._bytes = 0
        self._evicted: set[Hashable] = set()
        self._spilled: dict[Hashable, Callable[[Region], Array]] = {}
        self._scratch: ScratchFile | None = None
        self._room = 0

    def read(self, key: Hashable, box: Region, decode: Callable[[], Array]) -> Array:
        """Return a box of one piece, possibly as a view that must not be changed."""
        with self._decoding[hash(key) % len(self._decoding)]:
            with self._lock:
                if key in self._memory:
                    self._memory.move_to_end(key)
                    return self._memory[key][box]
            spilled = self._spilled.get(key)
            if spilled is None:
                piece = decode()
                if key in self._evicted or piece.nbytes > limits.CACHE_BYTES:
                    with self._spilling, suppress(OSError):  # a full disk only costs time
                        self._spill(key, piece)
                else:
                    self._keep(key, piece)
                return piece[box]
        return spilled(box)

    def _keep(self, key: Hashable, piece: Array) -> None:
        with self._lock:
            self._memory[key] = piece
            self._bytes += piece.nbytes
            if len(self._evicted) > _MOST_REMEMBERED:
                self._evicted.clear()
            while self._bytes > limits.CACHE_BYTES:
                old_key, old = self._memory.popitem(last=False)
                self._bytes -= old.nbytes
                self._evicted.add(old_key)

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
        self._spilled[key] = lambda box: read_box(scratch.file, *layout, box)


_cache = PieceCache()


class PiecewiseArray(LazyArray):
    """An array stored as a grid of ``chunks`` that can each only be decoded whole."""

    chunks: Shape

    @abstractmethod
    def decode(self, piece: Region) -> Array:
        """Return one piece of the grid, cut at the array's edge."""

    def read(self, box: Region) -> Array:
        values = np.empty(shape_of(box), self.dtype)
        along = [
            [slice(at, min(at + step, n)) for at in range(p.start - p.start % step, p.stop, step)]
            for p, step, n in zip(box, self.chunks, self.shape, strict=True)
        ]
        for piece in product(*along):
            in_values, in_piece = overlap(box, piece)
            key = (self.token, *(part.start for part in piece))
            values[in_values] = _cache.read(key, in_piece, partial(self.decode, piece))
        return values
