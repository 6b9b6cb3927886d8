"""Turn corrections into labels for the next learning."""

import math

import numpy as np

from segtransfer._types import Array, Region
from segtransfer.editing.edited import Edited
from segtransfer.io.annotations.clicks import Clicks

_MOST_PER_EDIT = 20_000


def corrected_voxels(objects: Edited) -> Clicks:
    """Return, as scribbles, an even sample of the voxels that entered or left the mask."""
    unedited = Edited(
        objects.base, objects.classes, objects.spatial_shape, objects.frames, ("",), objects.highest
    )
    boxes: list[tuple[int, Region]] = [(patch.frame, patch.region) for patch in objects.patches]
    for move in (move for move in objects.moves if move.voxels is None):
        point: Array = np.r_[move.frame, move.centre][None]
        if unedited.number_at(point[0]) and (found := unedited.object_around(point)):
            boxes.append((move.frame, found[0]))
    rows = [np.zeros((0, 5), np.int64)]
    for frame, region in boxes:
        now = objects.read(region, frame)
        changed = (now != 0) != (objects.base(region, frame) != 0)
        step = math.ceil(math.sqrt(np.count_nonzero(changed) / _MOST_PER_EDIT)) or 1
        voxels = np.argwhere(changed[:, ::step, ::step]) * (1, step, step)
        places = voxels + np.array([part.start for part in region])
        rows.append(np.column_stack([np.full(len(voxels), frame), places, now[*voxels.T]]))
    table = np.unique(np.concatenate(rows), axis=0)
    return Clicks((None,) * len(table), table[:, :4], table[:, 4])
