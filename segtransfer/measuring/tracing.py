"""Write the centrelines of vessels or neurites as an SWC file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.swc import write_swc
from segtransfer.io.faults import shape_text
from segtransfer.measuring.frames import FrameMeasures
from segtransfer.objects.mask import Mask

_FARTHEST_ROOT = 10  # pixels outside the outline


def root_place(root: str | Sequence[float], mask: Mask) -> Array:
    """Return the place of a voxel that is given as ``([z,] y, x)``."""
    axes, shape = ",".join("zyx"[-mask.dims :]), mask.shape[-mask.dims :]
    try:
        voxel = np.array(
            re.split(r"[,\s]+", root.strip()) if isinstance(root, str) else root, float
        )
    except (TypeError, ValueError):
        voxel = np.zeros(0)
    if voxel.shape != (mask.dims,) or not ((voxel >= 0) & (voxel < shape)).all():
        raise InputError(
            f"The root {root!r} is no voxel of the mask, which is {shape_text(shape)}. Give it as "
            f"{axes}, in pixels from 0."
        )
    return np.r_[np.zeros(3 - mask.dims), voxel] * mask.steps


def write_tracing(path: Path, mask: Mask, found: FrameMeasures, place: Array | None) -> None:
    vessels, root = found.vessels, None
    assert vessels is not None
    if place is not None:
        root, gap = vessels.nearest(place) or (None, np.inf)
        if gap > _FARTHEST_ROOT * mask.steps[2]:
            raise InputError(
                "There is no vessel or neurite at the root. Give a voxel on it, with the row "
                "before the column, in pixels from 0."
            )
    # With no voxel size, tracing programs count z in slices.
    unit, scale = ("micrometres", 1.0) if mask.unit == "um" else ("pixels", mask.steps)
    nodes = ((at / scale, radius, parent) for at, radius, parent in vessels.trees(root))
    write_swc(path, nodes, unit)
