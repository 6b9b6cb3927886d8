"""Arrays that read only the box asked for, hold no file open, and pickle by path."""

import operator
import re
from abc import ABC, abstractmethod
from itertools import islice
from typing import Any
from uuid import uuid4

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.stamps import backing_path

_MOST_LISTED = 20_000


class LazyArray(ABC):
    """A read-only array with NumPy's basic indexing, in native byte order.

    ``chunks`` is the shape of the pieces in which it is stored, or None if any box is as cheap.
    """

    def __init__(self, shape: Shape, dtype: Any, chunks: Shape | None = None) -> None:
        self.shape = tuple(map(int, shape))
        self.ndim = len(self.shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
        self.chunks = None if chunks is None else tuple(map(int, chunks))
        self.token = uuid4().hex  # names this opening in caches, also after pickling

    @abstractmethod
    def read(self, box: Region) -> Array:
        """Return a new array of one box, given as a non-empty slice with no step per axis."""

    def stored_chunks(self) -> list[Shape]:
        """Return the positions of the chunks that exist, in a store that leaves out empty ones."""
        return []

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        picks = [
            range(length)[part if isinstance(part, slice) else operator.index(part)]
            for part, length in zip(key, self.shape, strict=True)
        ]
        spans = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
        if all(spans):
            box = tuple(slice(min(s[0], s[-1]), max(s[0], s[-1]) + 1) for s in spans)
            values = self.read(box)[tuple(slice(None, None, s.step) for s in spans)]
        else:
            values = np.empty([len(span) for span in spans], self.dtype)
        return values[tuple(slice(None) if isinstance(p, range) else 0 for p in picks)]


class ForeignArray(LazyArray):
    """The caller's own NumPy, dask, zarr or other sliceable array."""

    def __init__(self, array: Any) -> None:
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        if chunks:
            chunks = tuple(max(c) if isinstance(c, tuple) else c for c in chunks)
        super().__init__(array.shape, getattr(array.dtype, "numpy_dtype", array.dtype), chunks)
        self.array = array

    def stored_chunks(self) -> list[Shape]:
        return stored_zarr_chunks(self.array)

    def read(self, box: Region) -> Array:
        values = np.asarray(self.array[box], dtype=self.dtype)
        # A view would let the reader's in-place arithmetic change the caller's pixels.
        return values if values.flags.owndata and values is not self.array else values.copy()


def stored_zarr_chunks(array: Any) -> list[Shape]:
    """Return the positions of a local zarr array's chunks; of a shard, of some of those in it."""
    folder = backing_path(array)
    if folder is None or not hasattr(array, "shards"):
        return []
    names = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    found = (tuple(map(int, re.findall(r"\d+", name))) for name in islice(names, _MOST_LISTED))
    each = np.floor_divide(array.shards or array.chunks, array.chunks)
    inner = list(np.ndindex(*each))
    return [
        tuple((each * position + offset).tolist())
        for position in sorted(position for position in found if len(position) == array.ndim)
        for offset in inner[:: len(inner) // 64 + 1]
    ]
