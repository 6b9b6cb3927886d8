"""Edits that carry their voxels. They give the same result on any mask, and so they stay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from segtransfer._grid import box_of, corner_of, grow, intersect, relative, shape_of, shifted
from segtransfer._types import Array, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import ObjectMask, depth_in
from segtransfer.filters.runs import compact

_GRAZED = 0.1  # of the smaller of the two; an object that loses less is left as it is otherwise
_NESTED = 0.8  # the share of an object that lies inside an outline around it
_SLIVER = 0.35  # of the depth of the thinner of the two
_IN_SLICE = np.ones((1, 3, 3), bool)


def drawn(objects: CorrectedObjects, edit: Edit) -> CorrectedObjects:
    """Carry out an edit by its outline."""
    assert edit.outline is not None
    frame = int(edit.points[0, 0])
    match edit.action:
        case "redraw":
            return _redrawn(objects, edit, edit.outline)
        case "paint":
            return _painted(objects, frame, edit.outline, edit.label or 1)
        case "delete":
            objects = _without_covered(objects, frame, edit.outline)
        case "unsure":
            return objects
    return _given(objects, frame, edit.outline, 0, 0)


def drawing(action: str, frame: int, mask: ObjectMask, label: int = 0) -> Edit:
    """Return the edit of some voxels, of which there must be one."""
    mask = mask.trimmed()
    first = np.unravel_index(mask.where.argmax(), mask.where.shape) + corner_of(mask.region)
    return Edit(action, np.r_[frame, first][None], label=label, outline=mask)


def confirming(frame: int, region: Region, ids: Array, classes: Array) -> Iterator[Edit]:
    """Yield the edits that make a region hold just these objects, and change nothing outside it."""
    corners = np.c_[[frame] * 2, [corner_of(region), corner_of(region) + shape_of(region) - 1]]
    if not ids.all():
        yield drawing("erase", frame, ObjectMask(region, ids == 0))
    numbers = compact(ids)[0]
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        mask = ObjectMask(shifted(box, region), numbers[box] == number)
        label = int(classes[box][mask.where].max())
        yield replace(drawing("redraw", frame, mask, label), box=corners)


def unsure_voxels(edits: Sequence[Edit], frame: int, region: Region) -> Array:
    where = np.zeros(shape_of(region), bool)
    for edit in edits:
        if edit.action == "unsure" and edit.outline and edit.points[0, 0] == frame:
            where |= edit.outline.within(region)
    return where


def _given(
    objects: CorrectedObjects, frame: int, mask: ObjectMask, number: int | None, label: int
) -> CorrectedObjects:
    """An object that has the voxels already is not touched, and so keeps the model's score."""
    if number is not None:
        mask = mask._replace(where=mask.where & (objects.read_ids(mask.region, frame) != number))
    return objects.with_patch(frame, mask, number, label) if mask.voxels else objects


def _painted(
    objects: CorrectedObjects, frame: int, stroke: ObjectMask, label: int
) -> CorrectedObjects:
    """A stroke joins the object of its class that it touches most, so as to leave no seam."""
    region = grow(stroke.region, (0, 1, 1), objects.spatial_shape)
    is_near = ndimage.binary_dilation(stroke.within(region), _IN_SLICE)
    touched = objects.read_ids(region, frame)[is_near & (objects.read(region, frame) == label)]
    numbers, counts = np.unique(touched, return_counts=True)
    number = int(numbers[counts.argmax()]) if len(numbers) else None
    return _given(objects, frame, stroke, number, label)


def _without_covered(objects: CorrectedObjects, frame: int, mask: ObjectMask) -> CorrectedObjects:
    """Delete the objects that lie mostly under a mask, as far as its slices show."""
    covered = {}
    for number, point, count in _objects_under(objects, frame, mask):
        whole = objects.object_around(point[None], mask.region[0])
        if whole is not None and 2 * count > whole.voxels:
            covered[number] = point
    return objects.with_renamed(covered, 0) if covered else objects


def _objects_under(
    objects: CorrectedObjects, frame: int, mask: ObjectMask
) -> Iterator[tuple[int, Array, int]]:
    """Yield each one's number, one of its covered voxels and their count, the most first."""
    ids, places = objects.read_ids(mask.region, frame)[mask.where], np.flatnonzero(mask.where)
    numbers, firsts, counts = np.unique(ids, return_index=True, return_counts=True)
    for at in np.argsort(-counts, kind="stable"):
        if numbers[at]:
            voxel = np.unravel_index(places[firsts[at]], mask.where.shape) + corner_of(mask.region)
            yield int(numbers[at]), np.r_[frame, voxel], int(counts[at])


def _redrawn(objects: CorrectedObjects, edit: Edit, outline: ObjectMask) -> CorrectedObjects:
    """Carve one object out of whatever is there.

    An object of which only slivers would remain was a rough try at this one, and gives it its
    number. The pieces that remain of a clump become objects of their own.
    """
    frame, label, number = int(edit.points[0, 0]), edit.label or 1, None
    for other, point, count in list(_objects_under(objects, frame, outline)):
        if objects.label_at(point) != label:
            continue
        found = _part_in_reach(objects, edit, point)
        if found is None or count < _GRAZED * min(found.voxels, outline.voxels):
            continue
        rest = found.where & ~outline.within(found.region)
        kept = _without_slivers(found, rest, outline) if rest.any() else rest
        objects = _given(objects, frame, ObjectMask(found.region, rest & ~kept), 0, 0)
        if not kept.any():
            number = number or other
        elif not len(edit.box):
            objects = _with_pieces_apart(objects, frame, ObjectMask(found.region, kept), label)
    return _given(objects, frame, outline, number, label)


def _part_in_reach(objects: CorrectedObjects, edit: Edit, point: Array) -> ObjectMask | None:
    """Return an object as far as it lies in the edit's box, or else in the outline's slices."""
    assert edit.outline is not None
    if not len(edit.box):
        return objects.object_around(point[None], edit.outline.region[0])
    reach = (0, *shape_of(edit.outline.region)[1:])
    around = grow(edit.outline.region, reach, objects.spatial_shape)
    region = intersect(around, box_of(edit.box[:, 1:]))
    where = objects.read_ids(region, int(point[0])) == objects.number_at(point)
    return ObjectMask(region, where) if where.any() else None


def _without_slivers(found: ObjectMask, rest: Array, outline: ObjectMask) -> Array:
    """Open what remains of an object, but only near the outline."""
    reach = max(shape_of(outline.region)[1:]) // 2
    margins = (0, reach, reach)
    around = (slice(p.start - n, p.stop + n) for p, n in zip(outline.region, margins, strict=True))
    near = intersect(tuple(around), found.region)
    inner, inside = relative(near, found.region), outline.within(near)
    widest = int(inside.sum(axis=(1, 2)).argmax())
    depths = (depth_in(one[widest]).max() for one in (inside, found.where[inner]))
    radius, kept = _SLIVER * min(depths), rest.copy()
    for plane, outlined in zip(kept[inner], inside, strict=True):
        if plane.any() and outlined.any():
            core = ndimage.distance_transform_edt(plane) > radius
            is_body = ndimage.distance_transform_edt(~core) <= radius + 1 if core.any() else core
            plane &= is_body | (ndimage.distance_transform_edt(~outlined) > 2 * radius + 1)
    pieces = ndimage.label(kept)[0]
    sizes = np.bincount(pieces.ravel())
    return kept & (sizes >= _GRAZED * min(found.voxels, outline.voxels))[pieces]


def _with_pieces_apart(
    objects: CorrectedObjects, frame: int, rest: ObjectMask, label: int
) -> CorrectedObjects:
    """The largest piece keeps the number, and so do those that may join it in further slices."""
    pieces = ndimage.label(rest.where)[0]
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    stay = {0, int(sizes.argmax())}
    for end, z in ((0, rest.region[0].start - 1), (-1, rest.region[0].stop)):
        if 0 <= z < objects.spatial_shape[0]:
            beyond = objects.read_ids((slice(z, z + 1), *rest.region[1:]), frame)[0]
            stay.update(pieces[end][beyond != 0].tolist())
    for piece in sorted(set(range(len(sizes))) - stay):
        objects = objects.with_patch(frame, ObjectMask(rest.region, pieces == piece), None, label)
    return objects


def unsteered(edit: Edit) -> Edit:
    """Once there is an outline, a box would bound what the edit changes, so it goes."""
    return replace(edit, excluded=edit.excluded[:0], box=edit.box[:0])


def sparing_nested(objects: CorrectedObjects, edit: Edit) -> Edit:
    """Leave out of a new outline the objects of other classes that it encloses, such as an axon.

    One that was clicked in is covered, since the click says that its class is wrong.
    """
    assert edit.outline is not None
    frame, (region, where) = int(edit.points[0, 0]), edit.outline
    clicked, spared = objects.number_at(edit.points[0]), []
    for number, point, count in _objects_under(objects, frame, edit.outline):
        if number != clicked and objects.label_at(point) != edit.label:
            found = objects.object_around(point[None], region[0])
            if found is not None and count >= _NESTED * found.voxels:
                spared.append(number)
    kept = where & ~np.isin(objects.read_ids(region, frame), spared)
    return replace(edit, outline=ObjectMask(region, kept)) if kept.any() else edit
