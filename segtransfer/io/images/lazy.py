"""Arrays that read only the box asked for, hold no file open, and pickle by path."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice, product
from typing import Any
from uuid import uuid4

import numpy as np

from segtransfer._grid import TileGrid
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.stamps import backing_path

_MOST_LISTED = 20_000


class LazyArray(ABC):
    """A read-only array with NumPy's basic indexing, in native byte order.

    ``chunks`` is the shape of the pieces in which it is stored, or None if any box is as cheap.
    """

    cache_bytes = 0
    """How much its library may keep in memory, beside the process's own cache."""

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

    def is_unstored(self, box: Region) -> bool:
        """Whether a box is known to have no stored chunk, and so has one value throughout."""
        return False

    def prefetch(self, box: Region) -> None:  # noqa: B027 (most arrays have nothing to wait for)
        """Start to fetch a box that will soon be read."""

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


class Mapped(LazyArray):
    """Another array's values, changed by a function that pickles.

    With ``length``, the function gets the whole last axis, and makes it that long.
    """

    def __init__(
        self,
        array: LazyArray,
        function: Callable[[Array], Array],
        dtype: Any = None,
        length: int | None = None,
    ) -> None:
        shape = (*array.shape[:-1], length or array.shape[-1])
        super().__init__(shape, dtype or array.dtype, array.chunks)
        self.array, self.function, self.needs_rows = array, function, length is not None

    def read(self, box: Region) -> Array:
        if not self.needs_rows:
            return self.function(self.array.read(box)).astype(self.dtype, copy=False)
        rows = self.array.read((*box[:-1], slice(0, self.array.shape[-1])))
        return self.function(rows)[..., box[-1]].astype(self.dtype)


class Stacked(LazyArray):
    """Arrays of one shape along a new first axis."""

    def __init__(self, parts: list[LazyArray]) -> None:
        first = parts[0]
        super().__init__(
            (len(parts), *first.shape), first.dtype, first.chunks and (1, *first.chunks)
        )
        self.parts = parts

    def read(self, box: Region) -> Array:
        values = np.empty([part.stop - part.start for part in box], self.dtype)
        for out, array in zip(values, self.parts[box[0]], strict=True):
            out[...] = array.read(box[1:])
        return values


class Turned(LazyArray):
    """Another array, with its axes in another ``order`` and some of the new ones reversed."""

    def __init__(self, array: LazyArray, order: Sequence[int], flipped: Sequence[bool]) -> None:
        super().__init__(tuple(array.shape[axis] for axis in order), array.dtype)
        self.array, self.order, self.flipped = array, list(order), list(flipped)

    def read(self, box: Region) -> Array:
        along = zip(box, self.shape, self.flipped, strict=True)
        own = [slice(n - s.stop, n - s.start) if flip else s for s, n, flip in along]
        values = self.array.read(tuple(own[at] for at in np.argsort(self.order)))
        flipped = tuple(axis for axis, flip in enumerate(self.flipped) if flip)
        return np.flip(values.transpose(self.order), flipped).copy()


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

    def is_unstored(self, box: Region) -> bool:
        return lacks_zarr_chunks(self.array, box)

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


def lacks_zarr_chunks(array: Any, box: Region) -> bool:
    """Whether a local zarr array has no file for any part of a box."""
    folder = backing_path(array)
    if folder is None or not hasattr(array, "shards"):
        return False
    positions = product(*TileGrid(array.shape, array.shards or array.chunks).spans(box))
    return not any((folder / array.metadata.encode_chunk_key(at)).exists() for at in positions)
