"""NumPy's ``.npy`` files, and the arrays that callers pass in Python."""

from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import ForeignArray, Turned
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.stored import Stored, known_axes, unknown_axes


def read(path: Path) -> Stored:
    with path.open("rb") as file:
        if b"'descr': '|O'" in file.read(128):  # loading a pickle could run any code
            raise InputError(
                f"{path} holds Python objects, as Cellpose's _seg.npy does, and not an image. "
                "Export the masks as TIFF or PNG, and give that file."
            )
    mapped = np.lib.format.open_memmap(path, mode="r")
    order = range(mapped.ndim)[:: 1 if mapped.flags.c_contiguous else -1]
    array = RawArray(path, mapped.offset, mapped.transpose(order).shape, mapped.dtype)
    return Stored(Turned(array, order), "?" * mapped.ndim)


def read_array(source: Any) -> Stored:
    if not all(hasattr(source, name) for name in ("shape", "dtype", "__getitem__")):
        raise InputError(f"An image must be a path or an array, not {type(source).__name__}.")
    if hasattr(source, "dims") and hasattr(source, "coords"):
        return _xarray(source)
    if np.isnan(source.shape).any():
        raise InputError("The dask array's shape is unknown. Call compute_chunk_sizes() first.")
    return Stored(ForeignArray(source), "?" * len(source.shape))


def _xarray(array: Any) -> Stored:
    axes = known_axes(array.dims)
    sizes = {
        axis: _step(array, dimension) for axis, dimension in zip(axes, array.dims, strict=True)
    }
    is_colour = axes.endswith("c") and array.shape[-1] in (3, 4) and array.dtype == np.uint8
    unknown = unknown_axes(array.dims, array.shape)
    pixels, geometry = ForeignArray(array.data), stated_spacing(sizes)
    return Stored(pixels, axes, geometry, colour=is_colour, unknown_axes=unknown)


def _step(array: Any, dimension: Any) -> tuple[float | None, object]:
    """Return the distance between a dimension's coordinates, and their unit."""
    if dimension not in array.coords:
        return None, None
    coordinate = array.coords[dimension]
    if coordinate.size < 2 or coordinate.dtype.kind not in "iuf":
        return None, None
    step = abs(float(np.median(np.diff(coordinate.values.astype(float)))))
    attributes = array.attrs | coordinate.attrs
    return step, attributes.get("units", attributes.get("unit"))
