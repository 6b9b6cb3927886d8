"""Leica's LIF, by liffile, and Nikon's ND2, by nd2. Both hand out one plane at a time."""

from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from segtransfer._types import Array
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import Mapped, picked
from segtransfer.io.images.pieces import Planes
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.series import Series, pick_part
from segtransfer.io.images.stored import Stored, lettered_axes

_LIF_SEPARATE = {"M": "tile", "A": "rotation", "L": "loop", "N": "sweep", "Q": "run"}
_ND2_SEPARATE = {"P": "position", "U": "loop"}
_ND2_PLANE = "CYXS"


def read(path: Path, series: Series) -> Stored:
    return _lif(path, series) if path.suffix.lower() == ".lif" else _nd2(path, series)


def _lif(path: Path, series: Series) -> Stored:
    with optional_library("liffile", path).LifFile(path) as file:
        images = [(image.path, "".join(image.dims), image.shape) for image in file.images]
        part = pick_part(path, images, _LIF_SEPARATE, series)
        image = file.images[part.image]
        along = {name: image.coords[name] for name in "TZYX" if len(image.coords.get(name, ())) > 1}
        steps = {name.lower(): abs(at[-1] - at[0]) / (len(at) - 1) for name, at in along.items()}
        inner = "".join(image.dims[-3 if "S" in image.dims else -2 :])
        planes = Planes(path, image.sizes, inner, image.dtype, partial(_lif_plane, part.image))
    array, axes = picked(planes, images[part.image][1], part.place)
    geometry = stated_spacing({axis: (step, "m") for axis, step in steps.items()})
    return Stored(
        array, lettered_axes(axes), geometry.timed(steps.get("t"), "s"), colour="S" in axes
    )


def _lif_plane(index: int, path: Path, place: dict[str, int]) -> Array:
    import liffile

    with liffile.LifFile(path) as file:
        return file.images[index].frame(**place)  # type: ignore[attr-defined]


def _nd2(path: Path, series: Series) -> Stored:
    with optional_library("nd2", path).ND2File(path) as file:
        sizes, voxel, dtype = dict(file.sizes), file.voxel_size(), file.dtype
        loops = {loop.type: loop.parameters for loop in file.experiment}
        is_bgr = "S" in sizes and not file.is_legacy  # the older files hold JPEG 2000 pictures
    part = pick_part(path, [("", "".join(sizes), tuple(sizes.values()))], _ND2_SEPARATE, series)
    planes = Planes(path, sizes, _ND2_PLANE, dtype, partial(_nd2_plane, sizes))
    array, axes = picked(planes, "".join(sizes), part.place)
    # The library gives 1 for a size that the file does not state.
    steps = {axis: getattr(voxel, axis) for axis in "zyx" if (voxel.x, voxel.y) != (1, 1)}
    geometry = stated_spacing({axis: (step, "um") for axis, step in steps.items()})
    phases = loops["NETimeLoop"].periods if "NETimeLoop" in loops else [loops.get("TimeLoop")]
    if len(periods := {phase.periodMs for phase in phases if phase}) == 1:
        geometry = geometry.timed(periods.pop(), "ms")
    stored = Stored(array, lettered_axes(axes), geometry, colour="S" in axes)
    if not is_bgr:
        return stored
    rgb = Mapped(array, itemgetter(np.s_[..., 2::-1]), length=3)
    return replace(stored, array=rgb, as_released=array)


def _nd2_plane(sizes: dict[str, int], path: Path, place: dict[str, int]) -> Array:
    lengths = [sizes[name] for name in place]
    number = int(np.ravel_multi_index(list(place.values()), lengths)) if place else 0
    with optional_library("nd2", path).ND2File(path) as file:
        return np.array(file.read_frame(number))  # a copy, since the file is about to be unmapped
