"""Find what a ring encloses, as a sheath does its axon, and tell it from a gap between rings."""

import numpy as np

from segtransfer._types import Array
from segtransfer.filters.morphology import dilate, erode

_WIDEST = 96  # grid points across the largest lumen
_GAP = 2  # a wall may have a gap of twice as many grid points
_RIM = 3  # grid points inside the wall, whose slopes are judged
_CONCENTRIC = 0.82  # of the slopes' length points along the ellipse's normal; by chance 0.64
LUMEN_REACH = _WIDEST + 3 * _GAP
"""How many grid points away a lumen can depend on."""


def find_lumens(is_wall: Array, grey: Array, least_area: int) -> Array:
    """Number the pockets of a (y, x) plane whose edges run around them, as an ellipse does.

    The image's border closes a pocket too, since a lumen that it cuts is still one.
    """
    from scipy import ndimage

    lumens = np.zeros(is_wall.shape, np.int32)
    if min(is_wall.shape) < 2:
        return lumens
    slopes, radius = np.array(np.gradient(grey)), (0, _GAP, _GAP)
    cores, _ = ndimage.label(erode(~is_wall[None], radius, octagon=True)[0])
    for number, tight in enumerate(ndimage.find_objects(cores), 1):
        if max(part.stop - part.start for part in tight) > _WIDEST:
            continue
        box = tuple(slice(max(part.start - _GAP - 1, 0), part.stop + _GAP + 1) for part in tight)
        pocket = dilate((cores[box] == number)[None], radius, octagon=True)[0] > 0
        if np.count_nonzero(pocket) >= least_area and _is_concentric(pocket, slopes[:, *box]):
            lumens[box][pocket] = number
    return lumens


def _is_concentric(pocket: Array, slopes: Array) -> bool:
    points = np.argwhere(pocket)
    moments = np.cov(points.T) + np.eye(2) / 12  # a grid point has an extent of its own
    rim = pocket & (erode(pocket[None], (0, _RIM, _RIM), octagon=True)[0] == 0)
    normals = np.linalg.solve(moments, (np.argwhere(rim) - points.mean(axis=0)).T)
    normals /= np.maximum(np.hypot(*normals), 1e-9)
    along = np.abs((slopes[:, rim] * normals).sum(axis=0))
    return bool(along.sum() > _CONCENTRIC * np.hypot(*slopes[:, rim]).sum())
