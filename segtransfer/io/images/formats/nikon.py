"""Nikon's ND2, by nd2. Each position of the stage is an image of its own."""

from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._types import Array
from segtransfer.io.images.formats.planes import Planes
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.stored import Series, Stored, pick_series

_INNER = "CYXS"


def read(path: Path, series: Series) -> Stored:
    with optional_library("nd2", path).ND2File(path) as file:
        sizes, voxel, dtype = dict(file.sizes), file.voxel_size(), file.dtype
        periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    own = {name: length for name, length in sizes.items() if name != "P"}
    positions = [(str(number), tuple(own.values())) for number in range(sizes.get("P", 1))]
    plane = partial(_plane, sizes, pick_series(path, positions, series))
    array = Planes(path, own, _INNER, dtype, plane)
    # The library gives 1 for a size that the file does not state.
    steps = {axis: getattr(voxel, axis) for axis in "zyx" if (voxel.x, voxel.y) != (1, 1)}
    geometry = stated_spacing({axis: (step, "um") for axis, step in steps.items()})
    geometry = geometry.placed({}, periods[0] / 1000 if periods else None)
    return Stored(array, array.axes, geometry, colour="S" in own)


def _plane(sizes: dict[str, int], position: int, path: Path, place: dict[str, int]) -> Array:
    outer = {name: length for name, length in sizes.items() if name not in _INNER}
    index = [place.get(name, position) for name in outer]
    with optional_library("nd2", path).ND2File(path) as file:
        number = int(np.ravel_multi_index(index, list(outer.values()))) if outer else 0
        return np.array(file.read_frame(number))  # a copy, since the file is about to be unmapped
