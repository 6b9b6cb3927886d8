"""What Zarr and HDF5 share: chunks of any shape, and attributes by convention."""

import json
from collections.abc import Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import check_decodable
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.stored import Stored, known_axes

_TILE_EDGE = 512


class ChunkedArray(PiecewiseArray):
    """Chunks wider than a tile are cached; the format's library reads smaller ones directly."""

    def __init__(self, path: Path, shape: Shape, dtype: Any, chunks: Shape | None) -> None:
        super().__init__(shape, dtype, chunks)
        check_decodable(path, chunks or (), dtype)
        self.path = path
        self.cached = chunks is not None and max(chunks) > _TILE_EDGE and prod(chunks) >= 2**16

    def read(self, box: Region) -> Array:
        return super().read(box) if self.cached else self.decode(box)


def described(array: LazyArray, attributes: Mapping[str, Any], names: Any = None) -> Stored:
    """Take axes and voxel size from the attributes of ilastik, Fiji, CREMI or xarray."""
    names = names or attributes.get("_ARRAY_DIMENSIONS") or ()
    with suppress(KeyError, TypeError, ValueError):
        names = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    axes = known_axes([str(name) for name in names])
    sizes: dict[str, tuple[Any, object]] = {}
    origin: dict[str, float] = {}
    with suppress(KeyError, TypeError, ValueError):  # in nanometres, as in CREMI and funlib
        steps = np.ravel(attributes.get("voxel_size", attributes.get("resolution")))[::-1].astype(
            float
        )
        units = np.ravel(attributes.get("units", ["nm"] * 3))[::-1]
        if len(steps) > 1 and not (steps == 1).all():
            sizes = dict(zip("xyz", zip(steps, units, strict=False), strict=False))
            offset = np.ravel(attributes.get("offset", 0))[::-1] / np.where(steps, steps, 1)
            origin = dict(zip("xyz", offset, strict=False))
    with suppress(KeyError, TypeError, ValueError):
        steps = np.ravel(attributes["element_size_um"])[::-1]
        sizes = {axis: (float(step), "um") for axis, step in zip("xyz", steps, strict=False)}
    return Stored(
        array,
        axes if len(axes) == array.ndim else "?" * array.ndim,
        stated_spacing(sizes).placed(origin),
        unknown=unknown_value(attributes),
    )


def unknown_value(*owners: Mapping[str, Any]) -> float | None:
    """Return the value that CellMap's convention declares unlabelled, in an array or its group."""
    for attributes in owners:
        with suppress(KeyError, TypeError, ValueError):
            kind = attributes["cellmap"]["annotation"]["annotation_type"]
            return float(kind["encoding"]["unknown"])
    return None
