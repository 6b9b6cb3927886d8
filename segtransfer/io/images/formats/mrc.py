"""MRC volumes, tomograms and maps."""

import json
import logging
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import mrcfile
import mrcfile.utils
import numpy as np

from segtransfer._types import Array, Shape
from segtransfer._wording import Option
from segtransfer.io.images.geometry import Geometry, stated_spacing
from segtransfer.io.images.lazy import LazyArray, Mapped
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.stored import PROVENANCE_KEY, Series, Stored, pick_series

logger = logging.getLogger(__name__)

IMOD_STAMP = 1146047817
_RGB, _FOUR_BITS = 16, 101
_SERIES_SUFFIXES = (".mrcs", ".st", ".ali")


def read(path: Path, series: Series) -> Stored:
    # Many microscopes leave out the map ID or the machine stamp, which mrcfile warns about.
    # It also sets the dtype of its header in place, which NumPy 2.5 deprecates.
    with (
        warnings.catch_warnings(action="ignore"),
        mrcfile.open(path, header_only=True, permissive=True) as file,
    ):
        header, sizes = file.header, file.voxel_size
    shape = mrcfile.utils.data_shape_from_header(header)
    pick_series(path, [("0", shape)], series)
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    axes = "".join("xyz"[at - 1] for at in order) if sorted(order) == [1, 2, 3] else "zyx"
    if path.suffix.lower() in _SERIES_SUFFIXES and len(shape) == 3:
        logger.info(
            "%s is read as slices. If it is a tilt series or separate images, pass %s.",
            path.name,
            Option("axes", "tyx"),
        )
    angstroms, geometry = {axis: float(sizes[axis]) for axis in "zyx"}, Geometry()
    if {angstroms["y"], angstroms["x"]} != {1.0} or angstroms["z"] not in (0, 1):  # IMOD's "none"
        origin = {a: float(header.origin[a]) / size for a, size in angstroms.items() if size > 0}
        geometry = stated_spacing({a: (size, "angstrom") for a, size in angstroms.items()})
        geometry = geometry.placed(origin)
    array, released = _values(path, header, shape)
    is_rgb, provenance = header.mode == _RGB, None
    with suppress(ValueError, KeyError, TypeError):
        provenance = dict(json.loads(header.label.tobytes().strip(b"\0 "))[PROVENANCE_KEY])
    axes = "yx" if len(shape) == 2 else ("t" + axes)[-len(shape) :]
    return Stored(
        array,
        axes + "c" * bool(is_rgb),
        geometry,
        colour=bool(is_rgb),
        provenance=provenance,
        as_released=released,
    )


def _values(path: Path, header: Any, shape: Shape) -> tuple[LazyArray, LazyArray | None]:
    """Return the values as IMOD reads them, and as they were once read if that differs."""
    raw = partial(RawArray, path, header.nbytes + int(header.nsymbt))
    if header.mode == _RGB:
        return raw((*shape, 3), np.uint8), None
    if header.mode == _FOUR_BITS:
        packed = raw((*shape[:-1], (shape[-1] + 1) // 2), np.uint8)
        return Mapped(packed, _nibbles, length=shape[-1]), None
    stored = raw(shape, mrcfile.utils.data_dtype_from_header(header))
    if stored.dtype != np.int8:
        return stored, None
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 152)
    if stamp == IMOD_STAMP and flags & 1:  # it stores each byte less 128
        return Mapped(raw(shape, np.uint8), partial(np.bitwise_xor, np.uint8(128))), stored
    if stamp == IMOD_STAMP:
        return raw(shape, np.uint8), None
    # Before 2014 bytes were mostly unsigned, which the header's own maximum gives away.
    return (raw(shape, np.uint8), stored) if header.dmax > 127 else (stored, None)


def _nibbles(rows: Array) -> Array:
    return np.stack([rows & 15, rows >> 4], axis=-1).reshape(*rows.shape[:-1], -1)
