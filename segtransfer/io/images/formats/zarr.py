"""OME-Zarr 0.4 and 0.5, and plain Zarr."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import reading
from segtransfer.io.images.formats.chunked import ChunkedArray, described
from segtransfer.io.images.formats.ngff import level_paths, pyramid
from segtransfer.io.images.lazy import lacks_zarr_chunks, stored_zarr_chunks
from segtransfer.io.images.names import natural_key
from segtransfer.io.images.registry import is_zarr
from segtransfer.io.images.stored import Series, Stored, pick_series
from segtransfer.io.zarr_array import ZarrArray

_DEEPEST = 8


def read(path: Path, series: Series) -> Stored:
    if not is_zarr(path):
        raise InputError(
            f"{path} has no Zarr metadata, so it is unfinished or only partly copied. "
            "Finish the run that writes it, or copy it again."
        )
    found = list(_images(path, path))
    index = pick_series(path, [(name, stored.array.shape) for name, stored in found], series)
    return found[index][1]


def _images(root: Path, path: Path) -> Iterator[tuple[str, Stored]]:
    name = path.relative_to(root).as_posix() if path != root else "0"
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        if node.ndim >= 2:
            yield name, _level_of_pyramid(path) or _plain(path, node)
    elif level_paths(node.attrs):
        yield name, _pyramid(path, node)
    elif len(path.relative_to(root).parts) < _DEEPEST:
        for child in sorted(filter(is_zarr, path.iterdir()), key=natural_key):
            yield from _images(root, child)


def _plain(path: Path, array: Any) -> Stored:
    names = getattr(array.metadata, "dimension_names", None)
    return described(_Array(path, array), array.attrs, names)


def _level_of_pyramid(path: Path) -> Stored | None:
    """Give ``image.zarr/1`` the axes and voxel size that a group above records for it."""
    for folder in filter(is_zarr, path.parents[:3]):
        group, own = zarr.open(folder, mode="r"), path.relative_to(folder).as_posix()
        if own in (paths := level_paths(group.attrs)):
            return _pyramid(folder, group, paths.index(own))
    return None


def _pyramid(path: Path, group: Any, first: int = 0) -> Stored:
    return pyramid(group.attrs, lambda name: (_Array(path, group[name]), group[name].attrs), first)


class _Array(ChunkedArray):
    def __init__(self, path: Path, array: Any) -> None:
        super().__init__(path, array.shape, array.dtype, array.chunks)
        self.array, self._boxes = array, ZarrArray(array)

    def stored_chunks(self) -> list[Shape]:
        return stored_zarr_chunks(self.array)

    def is_unstored(self, box: Region) -> bool:
        return lacks_zarr_chunks(self.array, box)

    def decode(self, piece: Region) -> Array:
        with reading(self.path, "Zarr"):
            return np.asarray(self._boxes.read(piece), self.dtype)
