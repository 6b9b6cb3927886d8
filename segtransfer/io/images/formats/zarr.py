"""OME-Zarr 0.4 and 0.5, and plain Zarr."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import reading
from segtransfer.io.images.formats.chunked import ChunkedArray, described, unknown_value
from segtransfer.io.images.lazy import stored_zarr_chunks
from segtransfer.io.images.names import natural_key
from segtransfer.io.images.registry import is_zarr
from segtransfer.io.images.spacing import stated_spacing
from segtransfer.io.images.stored import PROVENANCE_KEY, Series, Stored, known_axes, pick_series

_BY_TYPE = {"time": "t", "channel": "c"}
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
    elif _ome(node).get("multiscales"):
        yield name, _pyramid(path, node)
    elif len(path.relative_to(root).parts) < _DEEPEST:
        for child in sorted(filter(is_zarr, path.iterdir()), key=natural_key):
            yield from _images(root, child)


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _plain(path: Path, array: Any) -> Stored:
    names = getattr(array.metadata, "dimension_names", None)
    return described(_Array(path, array), array.attrs, names)


def _level_of_pyramid(path: Path) -> Stored | None:
    """Give ``image.zarr/1`` the axes and voxel size that its parent records for it."""
    if is_zarr(path.parent):
        parent = zarr.open(path.parent, mode="r")
        for multiscale in _ome(parent).get("multiscales", [])[:1]:
            paths = [dataset["path"] for dataset in multiscale["datasets"]]
            if path.name in paths:
                return _pyramid(path.parent, parent, paths.index(path.name))
    return None


def _pyramid(path: Path, group: Any, first: int = 0) -> Stored:
    multiscale = _ome(group)["multiscales"][0]
    datasets = multiscale["datasets"][first:]
    levels = [_Array(path, group[dataset["path"]]) for dataset in datasets]
    # Before 0.4 the axes were bare names, and before 0.3 always these five.
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    letters = known_axes([_BY_TYPE.get(axis.get("type", ""), axis["name"]) for axis in axes])
    if len(letters) != levels[0].ndim:
        raise ValueError(f"it names {len(letters)} axes for {levels[0].ndim} dimensions")
    scale = np.ones(len(axes))
    for owner in (datasets[0], multiscale):
        for transform in owner.get("coordinateTransformations") or []:
            scale *= transform.get("scale", 1)
    sizes = zip(letters, scale, axes, strict=True)
    tints = [str(c.get("color")).upper() for c in _ome(group).get("omero", {}).get("channels", [])]
    return Stored(
        levels[0],
        letters,
        stated_spacing({letter: (size, axis.get("unit")) for letter, size, axis in sizes}),
        colour=tints == ["FF0000", "00FF00", "0000FF"] and levels[0].dtype == np.uint8,
        coarser=tuple(levels[1:]),
        unknown=unknown_value(levels[0].array.attrs, group.attrs),
        provenance=group.attrs.get(PROVENANCE_KEY),
    )


class _Array(ChunkedArray):
    def __init__(self, path: Path, array: Any) -> None:
        super().__init__(path, array.shape, array.dtype, array.chunks)
        self.array = array

    def stored_chunks(self) -> list[Shape]:
        return stored_zarr_chunks(self.array)

    def decode(self, piece: Region) -> Array:
        with reading(self.path, "Zarr"):
            return np.asarray(self.array[piece], self.dtype)
