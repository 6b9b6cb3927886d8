"""MRC volumes, tomograms and maps."""

import logging
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mrcfile
import mrcfile.utils
import numpy as np

from segtransfer._types import Array, Shape
from segtransfer._wording import Option
from segtransfer.io.faults import unsupported
from segtransfer.io.images.geometry import Geometry, MrcPlacing, grid_geometry
from segtransfer.io.images.lazy import LazyArray, Mapped, Turned
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.stored import Stored, provenance_in

logger = logging.getLogger(__name__)

IMOD_STAMP = 1146047817
_RGB, _FOUR_BITS = 16, 101
_MODES = (0, 1, 2, 6, 12, _RGB, _FOUR_BITS)
_SIGNED_BYTES, _STANDARD_ORIGIN = 1, 4  # IMOD's flags
_SERIES_SUFFIXES = (".st", ".ali")  # tilt series, but also serial sections


def read(path: Path) -> Stored:
    # Many microscopes leave out the map ID or the machine stamp, which mrcfile warns about.
    # It also sets the dtype of its header in place, which NumPy 2.5 deprecates.
    with (
        warnings.catch_warnings(action="ignore"),
        mrcfile.open(path, header_only=True, permissive=True) as file,
    ):
        header, sizes = file.header, file.voxel_size
    if 0 <= header.mode < 256 and header.mode not in _MODES:
        what = "complex values" if header.mode in (3, 4) else f"MRC's mode {header.mode}"
        raise unsupported(path, what)
    shape = mrcfile.utils.data_shape_from_header(header)
    order = [int(header.maps), abs(int(header.mapr)), int(header.mapc)]
    axes = "".join("xyz"[at - 1] for at in order) if sorted(order) == [1, 2, 3] else "zyx"
    if path.suffix.lower() in _SERIES_SUFFIXES and len(shape) == 3:
        logger.info(
            "%s is read as slices. If it is a tilt series, pass %s.",
            path.name,
            Option("axes", "tyx"),
        )
    geometry = _geometry(header, sizes.tolist(), axes)
    array, released = _values(path, header, shape)
    is_rgb = bool(header.mode == _RGB)
    axes = "yx" if len(shape) == 2 else ("t" + axes)[-len(shape) :]
    if path.suffix.lower() == ".mrcs" and axes == "zyx":  # the ending says separate pictures
        axes = "tyx"
    return Stored(
        array,
        axes + "c" * is_rgb,
        geometry,
        colour=is_rgb,
        provenance=provenance_in(header.label.tobytes().strip(b"\0 ")),
        as_released=released,
    )


def _imod_flags(header: Any) -> int | None:
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 152)
    return int(flags) if stamp == IMOD_STAMP else None


def _geometry(header: Any, angstroms: tuple[float, ...], axes: str) -> Geometry:
    """Read the origin as IMOD does, whose sign was the opposite of MRC2014's before IMOD 4.7."""
    flags, offsets = _imod_flags(header), np.array(header.origin.tolist())
    is_standard = header.nversion >= 20140 or bool((flags or 0) & _STANDARD_ORIGIN)
    # Before 2000, z, x and y of the origin lay where the word MAP and the machine stamp now do.
    is_old = not bytes(header.map).startswith(b"MAP") and header.machst[0] not in (0x44, 0x11)
    if is_old:
        offsets = np.frombuffer(header.tobytes(), header.dmin.dtype, 3, 208)[[1, 2, 0]]
    is_opposite = not is_standard and (is_old or flags is not None)
    has_size = angstroms not in ((1, 1, 1), (1, 1, 0))  # IMOD writes 1 where it knows none
    unit = "angstrom" if has_size else None
    geometry = grid_geometry("xyz", angstroms, unit, -offsets if is_opposite else offsets)
    start = dict(zip(axes, map(int, (header.nzstart, header.nystart, header.nxstart)), strict=True))
    start_is_origin = not geometry.origin
    geometry = geometry.placed(geometry.origin or start)
    # Thermo Fisher's programs store the top row first, so IMOD reverses the rows of their files.
    is_thermo = bytes(header.exttyp).startswith(b"FEI") and header.nversion == 20140
    mirror = None
    if flags is None and (is_thermo or header.mapr == -2):
        mirror = 2 * geometry.origin.get("y", 0) + int(header.ny) - 1
    version = 20140 if is_standard or is_opposite or mirror is not None else 0
    placing = MrcPlacing(start, start_is_origin, mirror, version, is_by_imod=flags is not None)
    return replace(geometry, mrc=placing)


def rows_as_its_image(labels: Stored, image: Stored) -> Stored:
    """Reverse the rows of labels that IMOD wrote for an image whose rows it had reversed."""
    own, other = labels.geometry.mrc, image.geometry.mrc
    if not (own and other and own.is_by_imod) or other.mirror is None or labels.provenance:
        return labels
    array = Turned(labels.array, range(labels.array.ndim), [labels.axes.index("y")])
    return replace(labels, array=array, as_released=None)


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
    flags = _imod_flags(header)
    if flags is not None and flags & _SIGNED_BYTES:  # they are the value less 128
        return Mapped(raw(shape, np.uint8), partial(np.bitwise_xor, np.uint8(128))), stored
    if flags is not None:
        return raw(shape, np.uint8), None
    # Before 2014 bytes were mostly unsigned, which the header's own maximum gives away.
    return (raw(shape, np.uint8), stored) if header.dmax > 127 else (stored, None)


def _nibbles(rows: Array) -> Array:
    return np.stack([rows & 15, rows >> 4], axis=-1).reshape(*rows.shape[:-1], -1)
