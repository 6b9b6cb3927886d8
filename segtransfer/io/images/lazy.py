"""Arrays that read only the box asked for, hold no file open, and pickle by path."""

import operator
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from segtransfer._grid import TileGrid, shape_of, whole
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

    def has_no_chunks(self) -> bool:
        """Whether a store is known to hold no chunk at all under the names that it is read by."""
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
    """Arrays along a new first axis. Each keeps its last ``ndim`` axes, if the others are 1."""

    def __init__(self, parts: Sequence[LazyArray], ndim: int | None = None) -> None:
        first, own = parts[0], slice(-(ndim or parts[0].ndim), None)
        chunks = first.chunks and (1, *first.chunks[own])
        super().__init__((len(parts), *first.shape[own]), first.dtype, chunks)
        self.parts = parts

    def read(self, box: Region) -> Array:
        values = np.empty(shape_of(box), self.dtype)
        for out, array in zip(values, self.parts[box[0]], strict=True):
            out[...] = array.read((*whole(array.shape[: -out.ndim]), *box[1:]))
        return values


class Turned(LazyArray):
    """Another array, with its axes in another ``order``. Of those, ``flipped`` are reversed."""

    def __init__(self, array: LazyArray, order: Sequence[int], flipped: Sequence[int] = ()) -> None:
        super().__init__(tuple(array.shape[axis] for axis in order), array.dtype)
        self.array, self.order, self.flipped = array, list(order), tuple(flipped)

    def read(self, box: Region) -> Array:
        own = list(box)
        for axis in self.flipped:
            own[axis] = slice(self.shape[axis] - box[axis].stop, self.shape[axis] - box[axis].start)
        values = self.array.read(tuple(own[at] for at in np.argsort(self.order)))
        return np.flip(values.transpose(self.order), self.flipped)


class Picked(LazyArray):
    """Another array at one index along some of its axes, which are dropped."""

    def __init__(self, array: LazyArray, indices: Mapping[int, int]) -> None:
        kept = [axis for axis in range(array.ndim) if axis not in indices]
        chunks = array.chunks and tuple(array.chunks[axis] for axis in kept)
        super().__init__(tuple(array.shape[axis] for axis in kept), array.dtype, chunks)
        self.array, self.indices = array, sorted(indices.items())

    def read(self, box: Region) -> Array:
        inner = list(box)
        for axis, index in self.indices:
            inner.insert(axis, slice(index, index + 1))
        return self.array.read(tuple(inner)).reshape(shape_of(box))


def picked(array: LazyArray, axes: str, place: Mapping[str, int]) -> tuple[LazyArray, str]:
    """Return the part of an array at a place along some of its axes, and the axes that remain."""
    indices = {axes.index(axis): index for axis, index in place.items()}
    rest = "".join(axis for axis in axes if axis not in place)
    return Picked(array, indices) if place else array, rest


class ChunkFiles(LazyArray):
    """If ``array`` is a Zarr array on disk, its files tell which chunks were left out as empty."""

    array: Any

    def chunk_files(self) -> Iterator[Shape]:
        """Yield the position of each chunk or shard that has a file."""
        if (root := self._folder) is None:
            return
        for folder, _, names in os.walk(root):
            for key in (Path(folder, name).relative_to(root).as_posix() for name in names):
                at = tuple(map(int, re.findall(r"\d+", key)))
                if len(at) == self.ndim and self.array.metadata.encode_chunk_key(at) == key:
                    yield at

    def stored_chunks(self) -> list[Shape]:
        """Of a shard, only some of the chunks are listed."""
        if not (files := sorted(islice(self.chunk_files(), _MOST_LISTED))):
            return []
        per_file = np.floor_divide(self.array.shards or self.array.chunks, self.array.chunks)
        inner = list(np.ndindex(*per_file))
        offsets = inner[:: len(inner) // 64 + 1]
        return [tuple((per_file * at + offset).tolist()) for at in files for offset in offsets]

    def is_unstored(self, box: Region) -> bool:
        if (folder := self._folder) is None:
            return False
        files = product(*TileGrid(self.shape, self.array.shards or self.array.chunks).spans(box))
        return not any((folder / self.array.metadata.encode_chunk_key(at)).exists() for at in files)

    @property
    def _folder(self) -> Path | None:
        return backing_path(self.array) if hasattr(self.array, "shards") else None


class ForeignArray(ChunkFiles):
    """The caller's own NumPy, dask, zarr or other sliceable array."""

    def __init__(self, array: Any) -> None:
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        if chunks:
            chunks = tuple(max(c) if isinstance(c, tuple) else c for c in chunks)
        super().__init__(array.shape, getattr(array.dtype, "numpy_dtype", array.dtype), chunks)
        self.array = array

    def read(self, box: Region) -> Array:
        values = np.asarray(self.array[box], dtype=self.dtype)
        # A view would let the reader's in-place arithmetic change the caller's pixels.
        return values if values.flags.owndata and values is not self.array else values.copy()
