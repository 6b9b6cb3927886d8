"""The voxels of one object in their box: comparing them, and filling in between slices."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from segtransfer._grid import bounding_box, box_of, corner_of, overlap, relative, shape_of, shifted
from segtransfer._types import Array, Region

_ALIKE = 0.8  # as IoU
_OVERLAP = 0.3  # with all others together, each as a share of the shorter stretch


class ObjectMask(NamedTuple):
    """``where`` is true on the object's voxels in a (z, y, x) region."""

    region: Region
    where: Array

    @property
    def voxels(self) -> int:
        return int(np.count_nonzero(self.where))

    def trimmed(self) -> "ObjectMask":
        """Cut the region down to the object's box. The object must have a voxel."""
        box = bounding_box(self.where)
        assert box is not None
        return ObjectMask(shifted(box, self.region), self.where[box].copy())

    def within(self, region: Region) -> Array:
        """Return the object's voxels in another region."""
        where = np.zeros(shape_of(region), bool)
        there, here = overlap(region, self.region)
        if where[there].size:
            where[there] = self.where[here]
        return where

    def holds(self, voxels: Array) -> Array:
        """Return which of some (n, 3) voxels are the object's."""
        places = voxels - corner_of(self.region)
        is_held = np.asarray(((places >= 0) & (places < self.where.shape)).all(axis=1))
        is_held[is_held] = self.where[*places[is_held].T]
        return is_held

    def sections(self) -> list["ObjectMask"]:
        """Return the object in each slice in which it has voxels."""
        return [
            ObjectMask((slice(z, z + 1), *self.region[1:]), plane[None]).trimmed()
            for z, plane in enumerate(self.where, self.region[0].start)
            if plane.any()
        ]

    def deepest_point(self) -> Array:
        """Return the (z, y, x) voxel that lies furthest from the rim within its slice."""
        depths = np.array([depth_in(plane) for plane in self.where])
        return np.unravel_index(depths.argmax(), depths.shape) + corner_of(self.region)


def meet(first: Region, second: Region) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(first, second, strict=True))


def mask_of(voxels: Array) -> ObjectMask:
    """Return the mask that has these (n, 3) voxels."""
    where = np.zeros(shape_of(region := box_of(voxels)), bool)
    where[*(voxels - corner_of(region)).T] = True
    return ObjectMask(region, where)


def cut_faces(window: Region, shape: Sequence[int]) -> Array:
    """Mark the faces of a window beyond which the image goes on."""
    faces = np.zeros(shape_of(window), bool)
    for axis, (part, length) in enumerate(zip(window, shape, strict=True)):
        ends = [end for end, goes_on in ((0, part.start > 0), (-1, part.stop < length)) if goes_on]
        faces.swapaxes(0, axis)[ends] = True
    return faces


def depth_in(plane: Array) -> Array:
    return ndimage.distance_transform_edt(np.pad(plane, 1))[1:-1, 1:-1]


def united(parts: Sequence[ObjectMask]) -> ObjectMask:
    ends = [[(s.start, s.stop - 1) for s in part.region] for part in parts]
    region = box_of(np.transpose(ends, (0, 2, 1)).reshape(-1, 3))
    where = np.zeros(shape_of(region), bool)
    for part in parts:
        where[relative(part.region, region)] |= part.where
    return ObjectMask(region, where)


def distinct(masks: Sequence[ObjectMask]) -> list[int]:
    """Return the places of the masks that are not much like an earlier one."""
    kept: list[int] = []
    for at, mask in enumerate(masks):
        shared = (np.count_nonzero(masks[n].within(mask.region) & mask.where) for n in kept)
        pairs = zip(kept, shared, strict=True)
        if all(both < _ALIKE * (masks[n].voxels + mask.voxels - both) for n, both in pairs):
            kept.append(at)
    return kept


def apart(merits: Sequence[float], covers: Sequence[Array]) -> list[int]:
    """Return the places of the best outlines that cover different points of a stroke."""
    kept: list[int] = []
    for at in np.argsort(np.negative(merits), kind="stable").tolist():
        own, others = covers[at], [covers[n] for n in kept]
        shares = [(own & one).sum() / min(own.sum(), one.sum()) for one in others if own.any()]
        if own.any() and sum(shares) < _OVERLAP:
            kept.append(at)
    return kept


def interpolated(mask: ObjectMask) -> ObjectMask:
    """Fill the empty slices between the others, with shapes that change and move evenly."""
    where = mask.where.copy()
    for low, high in itertools.pairwise(np.flatnonzero(where.any(axis=(1, 2))).tolist()):
        if high - low == 1:
            continue
        drift = np.argwhere(where[high]).mean(axis=0) - np.argwhere(where[low]).mean(axis=0)
        margins = np.abs(drift).astype(int) + 2
        ends = (np.pad(plane, margins[:, None]) for plane in where[[low, high]])
        distances = ndimage.distance_transform_edt
        first, last = (distances(plane) - distances(~plane) for plane in ends)
        inner = tuple(map(slice, margins, -margins))
        for z in range(low + 1, high):
            share = (z - low) / (high - low)
            before = ndimage.shift(first, share * drift, order=1)
            after = ndimage.shift(last, (share - 1) * drift, order=1)
            where[z] = ((1 - share) * before + share * after > 0)[inner]
    return ObjectMask(mask.region, where)
