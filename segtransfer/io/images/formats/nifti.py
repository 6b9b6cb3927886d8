"""NIfTI-1 and NIfTI-2, in voxel order: the orientation matrix is not applied."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from segtransfer._types import Array, Region
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.spacing import stated_spacing
from segtransfer.io.images.stored import Series, Stored, pick_series


def read(path: Path, series: Series) -> Stored:
    volume: Any = nibabel.load(path)
    proxy, header = volume.dataobj, volume.header
    pick_series(path, [("0", proxy.shape)], series)
    array: LazyArray = RawArray(path, proxy.offset, proxy.shape, proxy.dtype, fortran=True)
    if (proxy.slope, proxy.inter) != (1, 0):
        array = _Rescaled(array, float(proxy.slope), float(proxy.inter))
    axes, unit = "xyztc"[: array.ndim], header.get_xyzt_units()[0]
    sizes = {axis: (size, unit) for axis, size in zip(axes, header.get_zooms(), strict=False)}
    return Stored(array, axes, stated_spacing(sizes))


class _Rescaled(LazyArray):
    def __init__(self, array: LazyArray, slope: float, intercept: float) -> None:
        super().__init__(array.shape, np.result_type(array.dtype, np.float32))
        self.array, self.slope, self.intercept = array, slope, intercept

    def read(self, box: Region) -> Array:
        return (self.array.read(box) * self.slope + self.intercept).astype(self.dtype)
