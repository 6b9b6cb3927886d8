"""HDF5, with ilastik's ``axistags``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import reading
from segtransfer.io.images.formats.chunked import ChunkedArray, described
from segtransfer.io.images.stored import Series, Stored, pick_series


def read(path: Path, series: Series) -> Stored:
    with h5py.File(path, "r") as file:
        found: dict[str, Any] = {}

        def collect(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset) and node.ndim >= 2 and node.dtype.kind in "buif":
                found[name] = node

        file.visititems(collect)
        if isinstance(series, str) and series and series in file:  # links are not visited
            collect(series.strip("/"), file[series])
        index = pick_series(path, [(name, node.shape) for name, node in found.items()], series)
        name, dataset = list(found.items())[index]
        labels = [dimension.label for dimension in dataset.dims]
        stored = described(_Dataset(path, name, dataset), dataset.attrs, labels)
        return replace(stored, other_files=_other_files(path, dataset))


def _other_files(path: Path, dataset: Any) -> tuple[Path, ...]:
    """Return the targets of a link, the parts of a virtual data set, and raw files."""
    home = Path(dataset.file.filename)
    names = [source.file_name for source in dataset.virtual_sources()] if dataset.is_virtual else []
    names += [name for name, _, _ in dataset.external or ()]
    files = {home, *(home.parent / name for name in names if name != ".")}
    return tuple(sorted(files - {path}))


class _Dataset(ChunkedArray):
    def __init__(self, path: Path, name: str, dataset: Any) -> None:
        super().__init__(path, dataset.shape, dataset.dtype, dataset.chunks)
        self.name = name

    def stored_chunks(self) -> list[Shape]:
        if self.chunks is None:
            return []
        corners: list[Shape] = []
        with reading(self.path, "HDF5"), h5py.File(self.path, "r") as file:
            file[self.name].id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        return [tuple(np.floor_divide(corner, self.chunks).tolist()) for corner in corners]

    def decode(self, piece: Region) -> Array:
        with reading(self.path, "HDF5"), h5py.File(self.path, "r") as file:
            return np.asarray(file[self.name][piece], self.dtype)
