"""Numbered objects with corrections laid over them. The objects themselves stay on disk."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from segtransfer._grid import grow, intersect, relative, shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import compact
from segtransfer.io.annotations.clicks import Clicks
from segtransfer.objects.mask import Reader

_MOST_VOXELS = 2**27
_MOST_PER_EDIT = 20_000


class Relabelling(NamedTuple):
    """Some voxels of a region get an object's number, or 0."""

    frame: int
    region: Region
    where: Array
    number: int


class Move(NamedTuple):
    """Voxels that went from one object to another, with 0 for the background.

    ``voxels`` is None where the whole object went. ``centre`` is then a point in it.
    """

    frame: int
    source: int
    target: int
    voxels: int | None
    centre: Array


@dataclass(frozen=True, eq=False)
class CorrectedObjects:
    """Labels with edits. An edit returns a new one, so undoing is going back to the earlier one.

    Attributes
    ----------
    base, classes
        The objects' numbers and their classes before any edit.
    highest
        No object has ever had a higher number.
    renamed, labels
        By frame and number: what a deleted or merged object now is, and a new object's class.
    """

    base: Reader
    classes: Reader
    spatial_shape: Shape
    frames: int
    class_names: tuple[str, ...]
    highest: int
    patches: tuple[Relabelling, ...] = ()
    renamed: Mapping[tuple[int, int], int] = field(default_factory=dict)
    labels: Mapping[tuple[int, int], int] = field(default_factory=dict)
    moves: tuple[Move, ...] = ()
    has_object_ids = True

    def read_ids(self, region: Region, frame: int = 0) -> Array:
        ids = self.base(region, frame).astype(np.promote_types(self.dtype, np.uint32))
        for patch in self.patches:
            shared = intersect(patch.region, region)
            if patch.frame == frame and 0 not in shape_of(shared):
                where = patch.where[relative(shared, patch.region)]
                ids[relative(shared, region)][where] = patch.number
        if not self.renamed:
            return ids
        small, values = compact(ids)
        numbers = [self.renamed.get((frame, n), n) for n in values.tolist()]
        return np.array(numbers, ids.dtype)[small]

    def read(self, region: Region, frame: int = 0) -> Array:
        """Return the classes."""
        ids = self.read_ids(region, frame)
        if len(self.class_names) == 1:
            return (ids != 0).view(np.uint8)
        small, values = compact(ids)
        given = np.array([self.labels.get((frame, n), 0) for n in values.tolist()], np.uint8)[small]
        return np.where(given, given, self.classes(region, frame).clip(1)) * (ids != 0)

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return np.promote_types(np.min_scalar_type(self.highest), np.uint16)

    def number_at(self, point: Array) -> int:
        return int(self.read_ids(box_of(point[None, 1:]), int(point[0])).item())

    def label_at(self, point: Array) -> int:
        return int(self.read(box_of(point[None, 1:]), int(point[0])).item())

    def object_around(self, points: Array) -> tuple[Region, Array] | None:
        """Return the box and the voxels of the first point's object, or None if it is huge."""
        number, frame = self.number_at(points[0]), int(points[0, 0])
        region = grow(box_of(points[:, 1:]), (8, 48, 48), self.spatial_shape)
        while math.prod(shape_of(region)) <= _MOST_VOXELS:
            inside = self.read_ids(region, frame) == number
            wider = tuple(
                slice(
                    max(part.start - length // 2 * inside.take(0, axis).any(), 0),
                    min(part.stop + length // 2 * inside.take(-1, axis).any(), end),
                )
                for axis, (part, length, end) in enumerate(
                    zip(region, inside.shape, self.spatial_shape, strict=True)
                )
            )
            if wider == region:
                return trimmed(region, inside)
            region = wider
        return None

    def with_renamed(self, point: Array, new: int) -> "CorrectedObjects":
        """Give the whole object under a point another number."""
        frame, old = int(point[0]), self.number_at(point)
        renamed = {
            key: new if (key[0], value) == (frame, old) else value
            for key, value in self.renamed.items()
        }
        moves = (*self.moves, Move(frame, old, new, None, point[1:]))
        return replace(self, renamed=renamed | {(frame, old): new}, moves=moves)

    def with_patch(
        self, frame: int, region: Region, where: Array, number: int | None, label: int
    ) -> "CorrectedObjects":
        """Give some voxels to an object of class ``label``; with None, to a new one."""
        region, where = trimmed(region, where)
        number = self.highest + 1 if number is None else number
        centre = np.argwhere(where).mean(axis=0) + [part.start for part in region]
        sources = zip(
            *np.unique(self.read_ids(region, frame)[where], return_counts=True), strict=True
        )
        moves = (Move(frame, int(old), number, int(count), centre) for old, count in sources)
        return replace(
            self,
            highest=max(self.highest, number),
            patches=(*self.patches, Relabelling(frame, region, where, number)),
            labels={**self.labels, (frame, number): label},
            moves=(*self.moves, *moves),
        )


def box_of(voxels: Array) -> Region:
    return tuple(map(slice, voxels.min(axis=0).tolist(), (voxels.max(axis=0) + 1).tolist()))


def trimmed(region: Region, where: Array) -> tuple[Region, Array]:
    """Cut a block down to the box of its true voxels."""
    ends = [np.flatnonzero(where.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    inner = tuple(slice(int(at[0]), int(at[-1]) + 1) for at in ends)
    pairs = zip(inner, region, strict=True)
    return tuple(slice(r.start + s.start, r.start + s.stop) for s, r in pairs), where[inner].copy()


def corrected_voxels(objects: CorrectedObjects) -> Clicks:
    """Return, as scribbles, an even sample of the voxels that entered or left the mask."""
    unedited = replace(objects, patches=(), renamed={})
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
