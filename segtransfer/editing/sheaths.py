"""Which myelin belongs to which axon, so that a fibre is replaced or deleted as a whole."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from segtransfer._grid import box_of, corner_of, grow, shape_of
from segtransfer._types import Array, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import ObjectMask
from segtransfer.editing.redrawing import drawing

_CLAIM = 1.4  # times a sheath's thickness, up to which myelin is its axon's
_CONTEXT = 48  # pixels, within which the neighbouring axons are sought
_LEAST_REST = 0.3  # of a new axon's area, for what is left of an earlier try to be another axon
_REACH = 0.7  # of a new fibre's radius, within which the remains of an earlier try go


class FibreClasses(NamedTuple):
    axon: int
    myelin: int


def thickness(myelin: Array, distances: Array) -> float:
    """Return the distance from an axon at which its myelin has fallen to half."""
    rings = np.ceil(distances).astype(int).ravel()
    shares = (np.bincount(rings, myelin.ravel()) / np.bincount(rings).clip(1))[1:]
    return float(np.argmax(np.r_[shares[1:], 0] <= shares[:3].max(initial=0) / 2)) + 1.5


def with_fibre(
    objects: CorrectedObjects, frame: int, axon: ObjectMask, sheath: ObjectMask, of: FibreClasses
) -> list[Edit]:
    """Return the edits that put a fibre in place of what was there, and spare other axons."""
    reach = _REACH * max(sheath.where.shape) / 2
    region = _around(objects, sheath.region, int(reach))
    classes, inner, ring = objects.read(region, frame), axon.within(region), sheath.within(region)
    is_axon, is_outside = classes == of.axon, ~(inner | ring)
    # An earlier try at this axon may have leaked, or have been joined to its neighbour.
    tries, rests = (ndimage.label(where)[0] for where in (is_axon, is_axon & is_outside))
    is_try = is_axon & np.isin(tries, tries[inner])
    is_large = np.bincount(rests.ravel()) > _LEAST_REST * axon.voxels
    is_other = (is_axon & ~is_try) | ((rests > 0) & is_large[rests])
    is_near = ndimage.distance_transform_edt(is_outside) <= reach
    remains = is_outside & (
        (_bare(classes == of.myelin, is_other) & is_near) | (is_try & ~is_other)
    )
    # Sheaths touch, so one is painted: an outline would trim those of its neighbours.
    parts = [
        ("erase", remains, 0),
        ("paint", ring & ~is_other, of.myelin),
        ("redraw", inner, of.axon),
    ]
    return [drawing(a, frame, ObjectMask(region, where), n) for a, where, n in parts if where.any()]


def without_sheath(
    objects: CorrectedObjects, frame: int, axon: ObjectMask, of: FibreClasses
) -> list[Edit]:
    """Return the edit that erases the myelin that belongs to this axon alone, if there is any."""
    region = _around(objects, axon.region, max(axon.where.shape) // 2)
    classes, inner = objects.read(region, frame), axon.within(region)
    myelin, axons = classes == of.myelin, classes == of.axon
    own = _bare(myelin, axons & ~inner) & ~_bare(myelin, inner)
    return [drawing("erase", frame, ObjectMask(region, own))] if own.any() else []


def stray_myelin(objects: CorrectedObjects, point: Array, of: FibreClasses) -> ObjectMask | None:
    """Return the piece of myelin at a (t, z, y, x) point, if that lies around no axon."""
    region = _around(objects, box_of(point[1:]), _CONTEXT)
    classes = objects.read(region, int(point[0]))
    pieces = ndimage.label(_bare(classes == of.myelin, classes == of.axon))[0]
    own = pieces[*(point[1:] - corner_of(region))]
    return ObjectMask(region, pieces == own) if own else None


def _around(objects: CorrectedObjects, region: Region, reach: int) -> Region:
    return grow(region, (0, reach + _CONTEXT, reach + _CONTEXT), objects.spatial_shape)


def _bare(myelin: Array, axons: Array) -> Array:
    """Mark the (z, y, x) myelin that is no part of the sheath of any of these axons."""
    bare = myelin.copy()
    for plane, own, free in zip(myelin, axons, bare, strict=True):
        numbers = ndimage.label(own)[0]
        for number, box in enumerate(ndimage.find_objects(numbers), 1):
            near = grow(box, max(shape_of(box)) + 4, plane.shape)
            distances = ndimage.distance_transform_edt(numbers[near] != number)
            free[near] &= distances > _CLAIM * thickness(plane[near], distances)
    return bare
