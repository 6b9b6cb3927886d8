"""Take an xarray's axes from its dimensions' names, and its voxel size from its coordinates."""

from typing import Any

import numpy as np

from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import ForeignArray
from segtransfer.io.images.stored import Stored, known_axes

_SYNONYMS = {
    name: axis
    for axis, names in {
        "t": "time frame",
        "c": "channel channels ch band rgb s",
        "z": "plane pln slice depth",
        "y": "row height",
        "x": "col column width",
    }.items()
    for name in names.split()
}


def stored_xarray(array: Any) -> Stored:
    names = [str(dimension).lower() for dimension in array.dims]
    axes = known_axes([_SYNONYMS.get(name, name) for name in names])
    sizes = {
        axis: _step(array, dimension) for axis, dimension in zip(axes, array.dims, strict=True)
    }
    is_colour = axes.endswith("c") and array.shape[-1] in (3, 4) and array.dtype == np.uint8
    return Stored(ForeignArray(array.data), axes, stated_spacing(sizes), colour=is_colour)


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
