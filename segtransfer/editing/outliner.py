"""Outline an object from a click: SAM 2 proposes, the model's scores choose, slices follow."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from scipy import ndimage

from segtransfer._grid import block_around, box_of, corner_of, shape_of
from segtransfer._types import Array, Progress, Region, no_progress
from segtransfer.editing.crossing import Crossed, crossed_in, piece_at
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import (
    ObjectMask,
    apart,
    cut_faces,
    depth_in,
    distinct,
    interpolated,
    united,
)
from segtransfer.editing.region_growing import RegionGrower, until_flood
from segtransfer.features.pretrained import WeightsUnavailable
from segtransfer.features.sam import (
    FIRST_CORNER,
    LAST_CORNER,
    NOT_THIS,
    THIS,
    Embedding,
    Sam,
    load_sam,
    mask_of,
)
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model
from segtransfer.model.segmenter import segmenter_for
from segtransfer.objects.mask import read_greys

logger = logging.getLogger(__name__)

# The numbers were chosen with benchmarks/outlining.py --development.
_USUAL_SIDE, _USUAL_NM, _LARGEST_SIDE = 192, 900, 3072  # of the first crop, in pixels and in nm
_SIDES_PER_OBJECT = 2.2  # a crop that shows an object with its surroundings
_SURE_QUALITY = 0.7
_WIDER_HANDICAP = 0.1  # for each larger crop, which may show the whole cell as one object
_PART_HANDICAP = 0.2  # for each halving below half the usual width, as of a crista
_SMOOTHING = 0.2  # as a share of the object's radius
_STEPS_PER_WIDTH = 9
_SIDES_PER_SECTION = 2.5
_STROKE_SIDES = (1.4, 2.5)  # of its crops, in usual sides
_GROWN_EVERY = 12  # pixels of a stroke, without SAM 2
_TIDIED_SIDE = 256  # up to which a mask is smoothed pixel by pixel
_LEAST_BRANCH = 0.2  # the share of a part that must lie on the section before
_LEAST_QUALITY = 0.75  # of a further section; below it, the object has ended


class _Proposal(NamedTuple):
    """One of SAM 2's masks, on its whole crop. ``merit`` starts as the IoU that SAM 2 expects."""

    mask: ObjectMask
    merit: float

    @property
    def extent(self) -> int:
        return max(shape_of(self.mask.trimmed().region))


class Outliner:
    """Gives an edit its outline. Vessels, and anything without SAM 2's weights, are grown."""

    def __init__(
        self, image: Image, model: Model | None = None, *, trusts_scores: bool = True
    ) -> None:
        self.image, self._trusts_scores = image, trusts_scores
        self._segmenter = segmenter_for(model, image, ("scores",), None) if model else None
        self.grower = RegionGrower(image, self._segmenter)
        self._crops: LRUCache[str, Embedding] = LRUCache(64)
        self._scores: LRUCache[str, Array] = LRUCache(4)

    @cached_property
    def sam(self) -> Sam | None:
        """SAM 2, if it serves here. Its first use in a process takes seconds."""
        if self.grower.follows_ridges:
            return None
        try:
            return load_sam()
        except WeightsUnavailable as error:
            logger.warning("Objects are outlined by region growing, which is rougher. %s", error)
            return None

    def outlined(
        self,
        edit: Edit,
        is_taken: Callable[[Region], Array],
        progress: Progress = no_progress,
        *,
        is_flat: bool = False,
        reading: int = 0,
        usual_width: float = 0,
    ) -> Iterator[Edit]:
        """Yield the edit with its outline: in the clicked slice, then unless flat in all slices.

        Nothing is yielded if no object stands out. A higher ``reading`` gives a less likely
        outline, such as an inner or an outer one, and after the last the first comes again.
        ``usual_width`` is that of such objects in pixels, if any are known.
        """
        z = int(edit.points[0, 1])
        if (sam := self.sam) is None:
            if grown := self.grower.grown(edit, is_taken):
                mask, label = grown
                is_flooded = False
                if not self.grower.follows_ridges:
                    greys = read_greys(self.image, mask.region, int(edit.points[0, 0]))
                    mask, is_flooded = until_flood(mask, greys, edit.points[0, 1:], self._aspect)
                region = (slice(z, z + 1), *mask.region[1:]) if is_flat else mask.region
                mask = ObjectMask(region, mask.within(region))
                if mask.voxels:
                    yield replace(edit, outline=mask.trimmed(), label=label, is_flooded=is_flooded)
            return
        if not (readings := self._in_clicked_slice(sam, edit, usual_width)):
            return
        seed = readings[reading % len(readings)].mask
        yield (edit := replace(edit, outline=seed.trimmed(), label=self._label(edit, seed)))
        if self.image.is_3d and not is_flat:
            yield self._in_stack(sam, edit, progress)

    def along(
        self, stroke: Edit, progress: Progress = no_progress, usual_width: float = 0
    ) -> Iterator[list[Edit]]:
        """Yield an edit for each object that a stroke crosses: in its slice, then in all."""
        edits: list[Edit] = []
        if (sam := self.sam) is None:
            for point in stroke.points[::_GROWN_EVERY]:
                if not any(edit.covers(point) for edit in edits):
                    edits += self.outlined(replace(stroke, points=point[None]), nothing_taken)
            yield edits
            return
        for mask in self._crossed(sam, stroke, usual_width):
            point = np.r_[stroke.points[0, 0], mask.deepest_point()]
            edits.append(replace(stroke, points=point[None], outline=mask))
        yield edits
        for at in range(len(edits)) if self.image.is_3d else ():
            edits = [*edits[:at], self._in_stack(sam, edits[at], progress), *edits[at + 1 :]]
            yield edits

    def _in_stack(self, sam: Sam, edit: Edit, progress: Progress) -> Edit:
        assert edit.outline is not None
        sections = [edit.outline]
        for direction in (1, -1):
            for section in self._followed(sam, edit, edit.outline, direction):
                sections.append(section)
                progress("Following the object", len(sections), 0)
        return replace(edit, outline=interpolated(united(sections)))

    def _crossed(self, sam: Sam, stroke: Edit, usual_width: float) -> list[ObjectMask]:
        """Return the objects along a stroke in its slice, the surest last."""
        path, shape, found = stroke.points[:, 1:], self.image.spatial_shape, list[Crossed]()
        usual_side = self._usual_side(usual_width)
        width = usual_width or usual_side / _SIDES_PER_SECTION
        for side in np.multiply(_STROKE_SIDES, usual_side):
            count = min(math.ceil(len(path) * _SIDES_PER_SECTION / side), len(path))
            for part in np.array_split(path, count):
                window = self._window(int(path[0, 0]), part[len(part) // 2, 1:], side)
                found += crossed_in(
                    sam, self._crop(sam, stroke, window), window, shape, path, part, width
                )
        masks = []
        for at in apart([one.merit for one in found], [one.covers for one in found])[::-1]:
            _, window, logits, point, _ = found[at]
            inside = piece_at(_tidied(mask_of(logits, shape_of(window)[1:])), point)
            masks += [ObjectMask(window, inside[None]).trimmed()] if inside.any() else []
        return masks

    def _usual_side(self, usual_width: float) -> float:
        pixel_nm = (self.image.spacing_nm or {}).get("x", math.inf)
        side = max(_USUAL_SIDE, _USUAL_NM / pixel_nm, usual_width * _SIDES_PER_SECTION)
        return min(side, _LARGEST_SIDE / 2)

    @property
    def _aspect(self) -> float:
        """The distance between slices, in pixels."""
        z, _, x = self.image.aspect or (1, 1, 1)
        return z / x

    def _in_clicked_slice(self, sam: Sam, edit: Edit, usual_width: float = 0) -> list[_Proposal]:
        """Try two sizes of crop, and larger ones for as long as the best mask may be a part.

        Return the masks that differ, the best first.
        """
        z = int(edit.points[0, 1])
        points, kinds = _prompts(edit, z)
        span = box_of(points[kinds != NOT_THIS])
        usual_width *= FIRST_CORNER not in kinds  # a box gives the size itself
        side = self._usual_side(usual_width)
        extent = max(shape_of(span))
        sides = [side, side / 2]
        if FIRST_CORNER in kinds:
            sides = [max(extent * _SIDES_PER_OBJECT, side / 2)]
        # One click keeps its crops while it is steered, so that they are encoded once.
        centre = points[0] if FIRST_CORNER not in kinds else points[:2].mean(axis=0)
        if FIRST_CORNER not in kinds and extent > side / 4:
            centre, sides = corner_of(span) + np.divide(shape_of(span), 2), [max(side, 2 * extent)]
        proposals: list[_Proposal] = []
        scores = self._scores_on(edit, self._window(z, centre, sides[0]))
        handicap = 0.0
        while True:
            for side in sides:
                window = self._window(z, centre, side)
                for one in self._proposals(sam, edit, window, points, kinds):
                    agreement = 0.0 if scores is None else _agreement(one.mask, *scores)
                    halvings = math.log2(max(usual_width / 2 / math.sqrt(one.mask.voxels), 1))
                    merit = one.merit + agreement / 2 - handicap - _PART_HANDICAP * halvings
                    proposals.append(one._replace(merit=merit))
            best = max(proposals, key=lambda one: one.merit, default=None)
            side = max(sides)
            if side >= min(max(self.image.spatial_shape[1:]), _LARGEST_SIDE):
                break
            # What is far smaller than the usual objects may be a part of one, as a crista is.
            if best is not None and (handicap or 2 * math.sqrt(best.mask.voxels) > usual_width):
                # A mask that is doubtful but small gains nothing from a wider view.
                is_small = best.merit > 0.3 and best.extent < 0.3 * side
                if is_small or (best.merit > _SURE_QUALITY and best.extent < 0.6 * side):
                    break
            sides, handicap = [2 * side], handicap + _WIDER_HANDICAP
        ranked = sorted(proposals, key=lambda one: -one.merit)
        ranked = [one for one in ranked if one.merit > 0] or ranked[:1]
        return [ranked[at] for at in distinct([one.mask for one in ranked])]

    def _followed(
        self, sam: Sam, edit: Edit, seed: ObjectMask, direction: int
    ) -> Iterator[ObjectMask]:
        """Yield the object's sections in some of the further slices, until it ends."""
        z, before = int(edit.points[0, 1]), seed
        memories = [self._memory(sam, edit, before, self._around(before, z))]
        ends = [0, self.image.spatial_shape[0] - 1]
        if len(edit.box) and np.ptp(edit.box[:, 1]):
            ends = sorted(edit.box[:, 1].tolist())
        steered = {*edit.points[:, 1].tolist(), *edit.excluded[:, 1].tolist(), *ends}
        step = max(int(math.sqrt(before.voxels) / _STEPS_PER_WIDTH / self._aspect), 1)
        while (ends[direction > 0] - z) * direction > 0:
            gaps = [(other - z) * direction for other in steered]
            gap = min(step, *(gap for gap in gaps if gap > 0))
            found = self._next_section(sam, edit, before, z + direction * gap, memories)
            if found is None and gap > 2:  # look for the object's tip
                gap = step = gap // 2
                found = self._next_section(sam, edit, before, z + direction * gap, memories)
            if found is None:
                # A further click on the object carries the outline over a gap.
                later = [at for at in edit.points[:, 1].tolist() if (at - z) * direction > 0]
                if not later:
                    return
                gap = min(abs(at - z) for at in later)
                found = self._next_section(sam, edit, before, z + direction * gap, memories)
            z += direction * gap
            if found is not None:
                memories.append(self._memory(sam, edit, found, self._around(before, z)))
                yield (before := found)

    def _next_section(
        self, sam: Sam, edit: Edit, before: ObjectMask, z: int, memories: Sequence[Any]
    ) -> ObjectMask | None:
        """Return the object in a further slice, or None if it has ended."""
        before = ObjectMask((slice(z, z + 1), *before.region[1:]), before.where)
        points, kinds = _prompts(replace(edit, box=edit.box[:0]), z)
        if THIS in kinds:
            clicked = self._in_clicked_slice(sam, _starting_in(edit, z))
            return clicked[0].mask.trimmed() if clicked else None
        if NOT_THIS in kinds and _depth_at(before, points) > 0.5:
            return None
        window = self._around(before, z)
        masks = sam.decode(self._crop(sam, edit, window), points[:0], kinds[:0], memories)
        mask, quality = max(masks, key=lambda pair: pair[1])
        pieces = ndimage.label(_tidied(mask))[0]
        sizes = np.bincount(pieces.ravel())
        shared = np.bincount(pieces[before.within(window)[0]], minlength=len(sizes))
        shared[0] = 0
        inside = (shared > np.minimum(_LEAST_BRANCH * sizes, max(shared.max() - 1, 0)))[pieces]
        refused = points - corner_of(window[1:])
        refused = refused[((refused >= 0) & (refused < inside.shape)).all(axis=1)]
        if inside[*refused.T].any():
            middle = before.deepest_point()[None, 1:] - corner_of(window[1:])
            inside = _without_points(inside, middle, refused)
        goes_on = quality > _LEAST_QUALITY and inside.any()
        return ObjectMask(window, inside[None]).trimmed() if goes_on else None

    def _memory(self, sam: Sam, edit: Edit, section: ObjectMask, window: Region) -> Any:
        if not section.within(window).any():  # a further click has moved the outline
            window = self._around(section, window[0].start)
        return sam.remember(self._crop(sam, edit, window), section.within(window)[0])

    def _around(self, section: ObjectMask, z: int) -> Region:
        lengths = np.array(section.where.shape[1:])
        side = max(lengths.max() * _SIDES_PER_SECTION, _USUAL_SIDE * 2 / 3)
        return self._window(z, corner_of(section.region[1:]) + lengths / 2, side)

    def _crop(self, sam: Sam, edit: Edit, window: Region) -> Embedding:
        frame = int(edit.points[0, 0])
        if (crop := self._crops.get(key := repr((frame, window)))) is None:
            crop = self._crops[key] = sam.encode(read_greys(self.image, window, frame)[0])
        return crop

    def _window(self, z: int, centre: Array, side: float) -> Region:
        return block_around(np.r_[z, centre], (1, int(side), int(side)), self.image.spatial_shape)

    def _proposals(
        self, sam: Sam, edit: Edit, window: Region, points: Array, kinds: Array
    ) -> list[_Proposal]:
        """Return the masks that hold a point, with less merit if they defy a prompt or are cut."""
        crop = self._crop(sam, edit, window)
        points = points - corner_of(window[1:])
        is_seen = ((points >= 0) & (points < crop.shape)).all(axis=1)
        wanted, refused = (points[is_seen & (kinds == kind)] for kind in (THIS, NOT_THIS))
        is_asked = is_seen | (kinds >= FIRST_CORNER)
        rim = cut_faces(window[1:], self.image.spatial_shape[1:])
        allowed = np.ones(crop.shape, bool)
        if FIRST_CORNER in kinds and window[0].start == edit.points[0, 1]:
            box = box_of(np.c_[[window[0].start] * 2, points[:2] + corner_of(window[1:])])
            allowed = ObjectMask(box, np.ones(shape_of(box), bool)).within(window)[0]
        proposals = []
        for mask, quality in sam.decode(crop, points[is_asked], kinds[is_asked]):
            pieces = ndimage.label(_tidied(mask) & allowed)[0]
            held = pieces[*wanted.T]
            if FIRST_CORNER in kinds and not held.any() and pieces.any():
                held = np.array([np.bincount(pieces[pieces > 0]).argmax()])
            inside = np.isin(pieces, held[held > 0])
            faults = np.count_nonzero(held == 0) + np.count_nonzero(inside[*refused.T])
            if inside[*refused.T].any():
                inside = _without_points(inside, wanted, refused)
            if inside.any():
                merit = quality - 0.3 * faults - (inside & rim).any()
                proposals.append(_Proposal(ObjectMask(window, inside[None]), merit))
        return proposals

    def _scores_on(self, edit: Edit, window: Region) -> tuple[Region, Array] | None:
        """Return the model's (classes, 1, y, x) probabilities: of the edit's class, or of all."""
        if self._segmenter is None or not self._trusts_scores:
            return None
        frame = int(edit.points[0, 0])
        if (scores := self._scores.get(key := repr((frame, window)))) is None:
            scores = self._segmenter.compute(frame, window, flat=True)["scores"]
            scores = self._scores[key] = scores.reshape(-1, *shape_of(window))
        if edit.label > len(scores):  # a class that the model has yet to learn
            return None
        return window, scores[edit.label - 1 : edit.label] if edit.label else scores

    def _label(self, edit: Edit, mask: ObjectMask) -> int:
        if edit.label or self._segmenter is None or len(self._segmenter.class_names) == 1:
            return edit.label or 1
        frame, is_flat = int(edit.points[0, 0]), not self.image.is_3d
        scores = self._segmenter.compute(frame, mask.region, flat=is_flat)["scores"]
        return int(scores[:, mask.where].mean(axis=1).argmax()) + 1


def nothing_taken(region: Region) -> Array:
    return np.zeros(shape_of(region), bool)


def _prompts(edit: Edit, z: int) -> tuple[Array, Array]:
    """Return the (y, x) points of a slice and their kinds, the corners of a box first."""
    wanted, refused = (points[points[:, 1] == z, 2:] for points in (edit.points, edit.excluded))
    points = np.vstack([wanted, refused])
    kinds = np.repeat([THIS, NOT_THIS], [len(wanted), len(refused)])
    if len(edit.box) and np.ptp(edit.box[:, 2:], axis=0).all():
        corners = np.sort(edit.box[:, 2:], axis=0)
        return np.vstack([corners, points]), np.r_[FIRST_CORNER, LAST_CORNER, kinds]
    return points, kinds


def _starting_in(edit: Edit, z: int) -> Edit:
    return replace(edit, points=edit.points[edit.points[:, 1] == z], box=edit.box[:0])


def _depth_at(section: ObjectMask, points: Array) -> float:
    """Return how near to a section's middle some (y, x) points come, from 0 at its rim to 1."""
    depth = depth_in(section.where[0])
    places = points - corner_of(section.region[1:])
    inside = places[((places >= 0) & (places < depth.shape)).all(axis=1)]
    return float(depth[*inside.T].max(initial=0) / depth.max())


def _tidied(mask: Array) -> Array:
    """Fill pinholes, but not the inside of a sheath, and smooth the rim."""
    step = math.ceil(max(mask.shape) / _TIDIED_SIDE)
    small = mask[step // 2 :: step, step // 2 :: step]
    holes = ndimage.label(ndimage.binary_fill_holes(small) & ~small)[0]
    is_small = np.bincount(holes.ravel(), minlength=1) < 0.1 * np.count_nonzero(small)
    small = small | (is_small[holes] & (holes > 0))
    if not small.any() or small.all():
        return mask | small.any()
    smooth = ndimage.gaussian_filter(small.astype(np.float32), _SMOOTHING * depth_in(small).max())
    smooth -= np.quantile(smooth, 1 - small.mean())  # which keeps the area
    return mask_of(
        np.pad(smooth, [(0, max(small.shape) - n) for n in small.shape], "edge"), mask.shape
    )


def _without_points(inside: Array, wanted: Array, refused: Array) -> Array:
    """Cut off the parts that hold refused points, at the necks where there are any."""
    from skimage.segmentation import watershed

    markers = np.zeros(inside.shape, np.int32)
    markers[*wanted.T], markers[*refused.T] = 1, 2
    return watershed(-depth_in(inside), markers, mask=inside, compactness=0.01) == 1


def _ring(inside: Array) -> Array:
    distances = ndimage.distance_transform_edt(~inside) / max(inside.shape)
    return (distances > 0.01) & (distances < 0.05)


def _agreement(mask: ObjectMask, window: Region, scores: Array) -> float:
    """Return by how much a class is likelier in a mask than around it; 0 if the model is blind."""
    inside = mask.within(window)
    around = _ring(inside[0])[None]
    if not inside.any() or not around.any():
        return 0.0
    return float((scores[:, inside].mean(axis=1) - scores[:, around].mean(axis=1)).max())
