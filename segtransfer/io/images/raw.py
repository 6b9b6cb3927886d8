"""Read boxes of uncompressed pixels straight from a file."""

import gzip
import mmap
import shutil
import tempfile
import threading
import weakref
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import reading, shape_text
from segtransfer.io.images.lazy import LazyArray

_WINDOW_BYTES = 16 * 2**20
_unpacking = threading.Lock()


class ScratchFile:
    """A nameless temporary file that goes when the last reference to it does. Thread-safe."""

    def __init__(self, folder: Path | None = None) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        # On Windows, mapping a file moves its position, which would misplace what is appended.
        self._position = threading.Lock()
        weakref.finalize(self, self.file.close)

    def append(self, values: Array) -> int:
        """Store an array in C order and return its offset."""
        with self._position:
            offset = self.file.seek(0, 2)
            self.file.write(np.ascontiguousarray(values).data)
            self.file.flush()
        return offset

    def read(self, offset: int, shape: Shape, dtype: np.dtype[Any], box: Region) -> Array:
        """Read a box of the array that was stored at ``offset``."""
        with self._position:
            return read_box(self.file, offset, shape, dtype, box)


def read_box(
    file: IO[bytes], offset: int, shape: Shape, dtype: np.dtype[Any], box: Region
) -> Array:
    """Read a box of the C-ordered array at ``offset``."""
    strides = [prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]

    def fill(out: Array, start: int) -> None:
        span = dtype.itemsize + sum((n - 1) * s for n, s in zip(out.shape, strides, strict=True))
        if span > _WINDOW_BYTES:  # small, short-lived maps keep resident memory bounded
            axis = next(axis for axis, length in enumerate(out.shape) if length > 1)
            half, before = out.shape[axis] // 2, (slice(None),) * axis
            fill(out[(*before, slice(half))], start)
            fill(out[(*before, slice(half, None))], start + half * strides[axis])
            return
        lead = start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            file.fileno(), lead + span, access=mmap.ACCESS_READ, offset=start - lead
        ) as window:
            out[...] = np.ndarray(out.shape, dtype, window, lead, strides)

    values = np.empty(shape_of(box), dtype.newbyteorder("="))
    fill(values, offset + sum(p.start * s for p, s in zip(box, strides, strict=True)))
    return values


class RawArray(LazyArray):
    """Contiguous pixels in a file. A ``.gz`` file is unpacked once to temporary storage."""

    def __init__(self, path: Path, offset: int, shape: Shape, dtype: Any) -> None:
        super().__init__(shape, dtype)
        self.path, self.offset, self.stored_dtype = path, int(offset), np.dtype(dtype)
        self.zipped = path.suffix.lower() == ".gz"
        room = path.stat().st_size * (1032 if self.zipped else 1)  # deflate's best ratio
        if self.offset + prod(self.shape) * self.dtype.itemsize > room:
            raise InputError(
                f"{path} is too short for the {shape_text(self.shape)} values that its header "
                "announces. Copy or export it again."
            )

    def read(self, box: Region) -> Array:
        with reading(self.path, "an image"):
            if self.zipped:
                with _unpacking:
                    scratch = _unpacked(self.path, self.token)
                return read_box(scratch.file, self.offset, self.shape, self.stored_dtype, box)
            with self.path.open("rb") as file:
                return read_box(file, self.offset, self.shape, self.stored_dtype, box)


@lru_cache(maxsize=8)
def _unpacked(path: Path, token: str) -> ScratchFile:
    scratch = ScratchFile()
    with gzip.open(path) as packed:
        shutil.copyfileobj(packed, scratch.file, 2**20)
    scratch.file.flush()
    return scratch
