"""MRC volumes, tomograms and maps."""

import warnings
from pathlib import Path

import mrcfile
import mrcfile.utils
import numpy as np

from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.spacing import Spacing, stated_spacing
from segtransfer.io.images.stored import Series, Stored, pick_series

_IMOD_STAMP = 1146047817


def read(path: Path, series: Series) -> Stored:
    # Many microscopes leave out the map ID or the machine stamp, which mrcfile warns about.
    # It also sets the dtype of its header in place, which NumPy 2.5 deprecates.
    with (
        warnings.catch_warnings(action="ignore"),
        mrcfile.open(path, header_only=True, permissive=True) as file,
    ):
        header, sizes = file.header, file.voxel_size
    shape = mrcfile.utils.data_shape_from_header(header)
    dtype = mrcfile.utils.data_dtype_from_header(header)
    pick_series(path, [("0", shape)], series)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 152)
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:
        dtype = np.dtype(np.uint8)  # IMOD says whether its bytes are signed
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    axes = "".join("xyz"[at - 1] for at in order) if sorted(order) == [1, 2, 3] else "zyx"
    angstroms = {axis: float(sizes[axis]) for axis in "zyx"}
    spacing = stated_spacing({axis: (size, "angstrom") for axis, size in angstroms.items()})
    return Stored(
        RawArray(path, header.nbytes + int(header.nsymbt), shape, dtype),
        "yx" if len(shape) == 2 else ("t" + axes)[-len(shape) :],
        Spacing() if set(angstroms.values()) == {1.0} else spacing,  # IMOD's "not calibrated"
    )
