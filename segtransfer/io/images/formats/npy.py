"""NumPy's ``.npy``."""

from pathlib import Path

import numpy as np

from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.stored import Series, Stored, pick_series


def read(path: Path, series: Series) -> Stored:
    mapped = np.lib.format.open_memmap(path, mode="r")
    pick_series(path, [("0", mapped.shape)], series)
    fortran = not mapped.flags.c_contiguous
    array = RawArray(path, mapped.offset, mapped.shape, mapped.dtype, fortran=fortran)
    return Stored(array, "?" * mapped.ndim)
