"""What a gesture means, as edits that carry their voxels and so stay on any later mask.

Each function takes the objects as the user saw them last. Points are (t, z, y, x).
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from segtransfer._grid import box_of, corner_of, grow, shape_of
from segtransfer._types import Array, Region
from segtransfer.editing.actions import NotApplicable, applied, numbers_at
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.cutting import cut_along_membrane
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import ObjectMask, cut_faces, mask_of
from segtransfer.editing.redrawing import drawing
from segtransfer.editing.sheaths import FibreClasses, stray_myelin, without_sheath
from segtransfer.interactive.found_objects import voxel_steps
from segtransfer.interactive.object_table import ObjectRow
from segtransfer.interactive.proofreading import ONLY_IN_VIEW
from segtransfer.io.images.image import Image
from segtransfer.objects.mask import read_greys

_STRETCH = 20  # pixels to either side of a click on a vessel
_SAME_AXON = 2  # times its area; a larger one was a clump, or leaked


def stroke(path: Array, width: int, plane: Sequence[int], lengths: Array) -> ObjectMask:
    """Return what a round brush covers along two of the four axes, which have these lengths."""
    halo = [width // 2 * (axis in plane) for axis in (1, 2, 3)]
    region = grow(box_of(path[:, 1:]), halo, tuple(lengths[1:].tolist()))
    gaps = ndimage.distance_transform_edt(~mask_of(path[:, 1:]).within(region))
    return ObjectMask(region, gaps <= max(width - 1, 0) / 2 + 0.25)


def polygon(corners: Array, label: int) -> Edit:
    from skimage.draw import polygon2mask

    region = box_of(corners[:, 1:])
    if len(corners) < 3 or shape_of(region)[0] > 1:
        raise NotApplicable("A polygon needs three corners in one slice. Draw it again.")
    places = (corners[:, 2:] - corner_of(region[1:])).astype(float)
    if np.abs(np.diff(places, axis=0)).max() <= 1:  # a drag, which was rounded to the pixels
        places = ndimage.gaussian_filter1d(places, 1, axis=0, mode="nearest")
    if not (where := polygon2mask(shape_of(region)[1:], places)).any():
        raise NotApplicable("The polygon encloses nothing. Draw it again.")
    return drawing("redraw", int(corners[0, 0]), ObjectMask(region, where[None]), label)


def traced(edit: Edit, fibre: FibreClasses | None, objects: CorrectedObjects) -> list[Edit]:
    """When an axon is traced anew, what it gives up goes to its sheath."""
    assert edit.outline is not None
    point = np.r_[edit.points[0, 0], edit.outline.deepest_point()]
    if fibre is None or objects.label_at(point) != fibre.axon:
        return [edit]
    old = objects.object_around(point[None], edit.outline.region[0])
    if old is None or old.voxels > _SAME_AXON * edit.outline.voxels:
        return [edit]
    rest = old._replace(where=old.where & ~edit.outline.within(old.region))
    return [drawing("paint", int(point[0]), rest, fibre.myelin), edit] if rest.voxels else [edit]


def deleted_along(
    path: Array,
    is_vessel: bool,
    fibre: FibreClasses | None,
    image: Image,
    objects: CorrectedObjects,
) -> list[Edit]:
    """Delete what a click or a stroke touches. An axon takes its sheath along."""
    edits: list[Edit] = []
    is_myelin = [fibre is not None and objects.label_at(point) == fibre.myelin for point in path]
    for point in path[np.argsort(is_myelin, kind="stable")]:
        frame, label = int(point[0]), objects.label_at(point)
        if not label:
            continue
        if fibre is None or label != fibre.myelin:
            own = deleted(point, is_vessel, objects)
            if fibre and label == fibre.axon and own[0].outline:
                own += without_sheath(objects, frame, own[0].outline, fibre)
        elif stray := stray_myelin(objects, point, fibre):
            own = [drawing("erase", frame, stray)]
        else:  # a stroke cannot help grazing the neighbours' sheaths
            own = deleted(point, True, objects) if len(path) == 1 else []
        for edit in own:
            objects = applied(objects, edit, voxel_steps(image))
        edits += own
    if not edits:
        numbers_at(objects, path[:1])  # which says so, unless the stroke starts on a sheath
        raise NotApplicable("That myelin lies around an axon. Click it, or delete the axon.")
    return edits


def deleted(point: Array, is_network: bool, objects: CorrectedObjects) -> list[Edit]:
    """Of a network, as vessels and sheaths form, only a stretch goes."""
    (number,), frame = numbers_at(objects, point[None]), int(point[0])
    found = objects.object_around(point[None])
    is_long = found is None or max(found.where.shape) > 6 * _STRETCH
    if is_long and is_network:
        region = grow(box_of(point[1:]), _STRETCH, objects.spatial_shape)
        pieces = ndimage.label(objects.read_ids(region, frame) == number, np.ones((3, 3, 3)))[0]
        own = pieces == pieces[*(point[1:] - corner_of(region))]
        return [drawing("erase", frame, ObjectMask(region, own))]
    return [Edit("delete", point[None], outline=found)]


def deleted_row(row: ObjectRow, objects: CorrectedObjects) -> list[Edit]:
    point = objects.point_in(row.frame, row.number, row.box)
    return [] if point is None else deleted(point, False, objects)


def deleted_rows(rows: Sequence[ObjectRow], objects: CorrectedObjects) -> list[Edit]:
    """There may be thousands, so they are named by a point each."""
    inside = (objects.point_in(row.frame, row.number, row.box) for row in rows)
    points = np.array([point for point in inside if point is not None]).reshape(-1, 4)
    return [Edit("delete", points[points[:, 0] == frame]) for frame in np.unique(points[:, 0])]


def confirmed(row: ObjectRow, objects: CorrectedObjects) -> list[Edit]:
    point = objects.point_in(row.frame, row.number, row.box)
    return [] if point is None else _as_it_is(objects, point[None])


def regrouped(
    action: str, points: Array, image: Image, is_whole: bool, objects: CorrectedObjects
) -> list[Edit]:
    """Split, merge or interpolate. ``is_whole`` says that the objects are known in all slices."""
    edit = Edit(action, points)
    if action == "interpolate" and not is_whole:
        raise NotApplicable(ONLY_IN_VIEW)
    if action == "split" and is_whole and (parts := _cut_in_two(objects, points, image)):
        return parts
    after = applied(objects, edit, voxel_steps(image))
    if not is_whole:  # the points will name the whole objects once those are found
        return [edit]
    groups = points[::-1, None] if action == "split" else [points]
    return [one for group in groups for one in _as_it_is(after, group)] or [edit]


def filled(point: Array, label: int, view: Region, objects: CorrectedObjects) -> list[Edit]:
    """Give the object under a point, or the gap that objects enclose there, to a class."""
    frame = int(point[0])
    if objects.number_at(point):
        found = objects.object_around(point[None])
        return [] if found is None else [drawing("redraw", frame, found, label)]
    pieces = ndimage.label(objects.read_ids(view, frame) == 0)[0]
    gap = pieces == pieces[*(point[1:] - corner_of(view))]
    rim = cut_faces(view[1:], objects.spatial_shape[1:])
    if (gap & rim).any() or 2 * gap.sum() > gap.size:
        raise NotApplicable("That gap is open. Close it with the brush, or zoom out to see it all.")
    return [drawing("paint", frame, ObjectMask(view, gap), label)]


def _as_it_is(objects: CorrectedObjects, points: Array) -> list[Edit]:
    """Return the edit that fixes the object under some points, unless that is huge."""
    found, label = objects.object_around(points), objects.label_at(points[0])
    return [] if found is None else [drawing("redraw", int(points[0, 0]), found, label)]


def _cut_in_two(objects: CorrectedObjects, points: Array, image: Image) -> list[Edit]:
    frame, label = int(points[0, 0]), objects.label_at(points[0])
    if len(set(numbers_at(objects, points))) > 1 or points[0, 1] != points[1, 1]:
        return []
    if (found := objects.object_around(points)) is None:
        return []
    greys = np.nan_to_num(read_greys(image, found.region, frame))
    if (parts := cut_along_membrane(found, greys, points[:, 1:])) is None:
        return []
    # The part that is drawn last keeps the number.
    return [drawing("redraw", frame, found._replace(where=parts == n), label) for n in (2, 1)]
