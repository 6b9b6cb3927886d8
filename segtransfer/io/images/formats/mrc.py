"""MRC volumes, tomograms and maps."""

import logging
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import mrcfile
import mrcfile.utils
import numpy as np

from segtransfer._types import Array, Shape
from segtransfer._wording import Option
from segtransfer.io.images.geometry import Geometry, grid_geometry
from segtransfer.io.images.lazy import LazyArray, Mapped
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.stored import Series, Stored, pick_series, provenance_in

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
    angstroms, geometry = sizes.tolist(), Geometry()
    if angstroms not in ((1, 1, 1), (1, 1, 0)):  # IMOD writes 1 where it knows no size
        geometry = grid_geometry("xyz", angstroms, "angstrom", header.origin.tolist())
    array, released = _values(path, header, shape)
    is_rgb = bool(header.mode == _RGB)
    axes = "yx" if len(shape) == 2 else ("t" + axes)[-len(shape) :]
    return Stored(
        array,
        axes + "c" * is_rgb,
        geometry,
        colour=is_rgb,
        provenance=provenance_in(header.label.tobytes().strip(b"\0 ")),
        as_released=released,
    )


def _values(path: Path, header: Any, shape: Shape) -> tuple[LazyArray, LazyArray | None]:
    """Return the values as IMOD reads them, and as release a04305d did where that differs."""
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
    if stamp == IMOD_STAMP and flags & 1:  # IMOD's signed bytes are the value less 128
        return Mapped(raw(shape, np.uint8), partial(np.bitwise_xor, np.uint8(128))), stored
    if stamp == IMOD_STAMP:
        return raw(shape, np.uint8), None
    # Before 2014 bytes were mostly unsigned, which the header's own maximum gives away.
    return (raw(shape, np.uint8), stored) if header.dmax > 127 else (stored, None)


def _nibbles(rows: Array) -> Array:
    return np.stack([rows & 15, rows >> 4], axis=-1).reshape(*rows.shape[:-1], -1)
