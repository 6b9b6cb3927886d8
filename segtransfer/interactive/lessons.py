"""What a model learns from a user's corrections, and from what they have left standing around them.

Corrections lie just where the model errs. On their own they would refute the reference, and lose
the objects that it had found.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from segtransfer._grid import corner_of, shifted
from segtransfer._types import Array, Progress, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import ObjectMask, depth_in, mask_of
from segtransfer.filters.runs import compact
from segtransfer.interactive.marks import Mark, Marks, as_table, click_marks, strokes_by_class
from segtransfer.interactive.preview import Previewer
from segtransfer.io.annotations.clicks import Clicks
from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model

_MOST_POINTS = 40  # of one section
_MOST_CLICKS = 5  # of one edit, which may delete thousands of specks
_CLICKS_IN_OUTLINE = 3  # far apart, since an object's parts differ in their looks
_INSIDE = 0.3  # of a section's depth; an outline is least sure of its rim
_SILENT = ("clear", "unsure")
_MOST_STANDING = 12  # objects that teach, the largest
_TOUCHED = 0.1  # the share of an object from which it counts as corrected
_THRESHOLDS = np.arange(1, 49) / 50


@dataclass(frozen=True, eq=False)
class Scene:
    """The (1, y, x) objects of a part of a slice. ``is_drawn`` marks what the user gave them."""

    frame: int
    region: Region
    ids: Array
    classes: Array
    is_drawn: Array

    @classmethod
    def of(
        cls, objects: CorrectedObjects, edits: Sequence[Edit], frame: int, region: Region
    ) -> "Scene":
        ids = objects.read_ids(region, frame)
        is_drawn = np.zeros(ids.shape, bool)
        for edit in edits:
            if edit.outline is not None and edit.points[0, 0] == frame:
                is_drawn |= edit.outline.within(region)
        return cls(frame, region, ids, objects.read(region, frame), is_drawn & (ids > 0))

    @classmethod
    def read(cls, path: Path) -> "Scene":
        with np.load(path) as saved:
            (frame, *corner), ids = saved["place"].tolist(), saved["ids"]
            region = tuple(slice(at, at + n) for at, n in zip(corner, ids.shape, strict=True))
            return cls(frame, region, ids, saved["classes"], saved["is_drawn"])

    def write(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in ("ids", "classes", "is_drawn")}
        with atomic_path(path) as temporary:
            np.savez_compressed(temporary, place=[self.frame, *corner_of(self.region)], **arrays)

    @cached_property
    def clicks(self) -> Marks:
        """One in each of the largest objects that the user has not corrected."""
        numbers = compact(self.ids)[0]
        sizes, boxes = np.bincount(numbers.ravel()), ndimage.find_objects(numbers)
        is_standing = np.bincount(numbers.ravel(), self.is_drawn.ravel()) < _TOUCHED * sizes
        largest = [n for n in np.argsort(-sizes, kind="stable").tolist() if n and is_standing[n]]
        clicks = []
        for number in largest[:_MOST_STANDING]:
            where = numbers[box := boxes[number - 1]] == number
            point = ObjectMask(shifted(box, self.region), where).deepest_point()
            clicks.append(Mark(int(self.classes[box][where].max()), np.r_[self.frame, point][None]))
        return tuple(clicks)

    def threshold_for(self, model: Model, image: Image, progress: Progress) -> float:
        """Return the threshold, from the model's own up, at which it best agrees with the scene.

        The more the user had to draw, the more objects may still be missing, and the less it
        counts against a threshold that it finds further ones.
        """
        if not (is_object := self.ids > 0).any():
            return model.threshold
        layers = Previewer(image).view(
            model, self.region, self.frame, ["scores"], progress, rough=True
        )
        scores = layers["scores"].reshape(-1, *is_object.shape).max(axis=0)
        levels = np.r_[model.threshold, _THRESHOLDS[model.threshold < _THRESHOLDS]]
        kept, gained = (
            part.size - np.searchsorted(np.sort(part), levels)
            for part in (scores[is_object], scores[~is_object])
        )
        weight = 1 - self.is_drawn.sum() / is_object.sum()
        return float(levels[np.argmax(kept / (is_object.sum() + weight * gained))])


def lessons_of(edits: Sequence[Edit], *, is_dense: bool = False) -> Marks:
    """A later edit overrules an earlier one, and what the user is unsure of teaches nothing.

    A whole object teaches as clicks, unless ``is_dense``. Many voxels of one class would
    outweigh the reference, so that deleting false objects would erode the true ones.
    """
    rows = np.zeros((0, 6), np.int64)  # t, z, y, x, the class, and whether it is a click
    for edit in sorted(edits, key=lambda one: one.action == "unsure"):
        if edit.outline is not None:
            rows = rows[~(edit.outline.holds(rows[:, 1:4]) & (rows[:, 0] == edit.points[0, 0]))]
        is_click = edit.action in ("delete", "redraw") and not len(edit.box) and not is_dense
        voxels = _clicked(edit) if is_click else _sampled(edit)
        label = 0 if edit.action in ("delete", "erase") else edit.label or 1
        rows = np.vstack([rows, np.c_[voxels, np.tile([label, is_click], (len(voxels), 1))]])
    strokes, clicks = (
        Clicks((None,) * len(part), part[:, :4], part[:, 4])
        for part in (rows[rows[:, 5] == 0], rows[rows[:, 5] == 1])
    )
    return strokes_by_class(strokes) + click_marks(clicks)


def are_same(first: Marks, second: Marks) -> bool:
    def rows(marks: Marks) -> Array:
        tables = (as_table(marks, strokes=strokes) for strokes in (True, False))
        return np.vstack([np.c_[table.points, table.labels] for table in tables])

    return np.array_equal(rows(first), rows(second))


@lru_cache(maxsize=4096)
def _clicked(edit: Edit) -> Array:
    if edit.outline is None:
        return edit.points[:: math.ceil(len(edit.points) / _MOST_CLICKS)]
    widest = max(edit.outline.sections(), key=lambda section: section.voxels)
    depth = depth_in(widest.where[0])[None]
    inside = np.argwhere(depth >= _INSIDE * depth.max()) + corner_of(widest.region)
    chosen, gaps = [widest.deepest_point()], np.full(len(inside), np.inf)
    for _ in range(_CLICKS_IN_OUTLINE - 1 if edit.action == "redraw" else 0):
        gaps = np.minimum(gaps, np.linalg.norm(inside - chosen[-1], axis=1))
        chosen.append(inside[gaps.argmax()])
    return np.c_[np.full(len(chosen), edit.points[0, 0]), chosen]


@lru_cache(maxsize=4096)
def _sampled(edit: Edit) -> Array:
    """Return (t, z, y, x) voxels from up to three slices of an edit."""
    mask = mask_of(edit.painted[:, 1:]) if len(edit.painted) else edit.outline
    if mask is None or edit.action in _SILENT:
        return edit.points if edit.action == "delete" else edit.points[:0]
    sections, random, voxels = mask.sections(), np.random.default_rng(0), []
    for at in sorted({len(sections) * quarter // 4 for quarter in (1, 2, 3)}):
        region, where = sections[at]
        depth = depth_in(where[0])
        inside = np.argwhere((depth >= _INSIDE * depth.max())[None]) + corner_of(region)
        count = min(math.ceil(math.sqrt(len(inside)) / 2), _MOST_POINTS)
        voxels.append(random.choice(inside, count, replace=False))
    chosen = np.vstack(voxels)
    return np.c_[np.full(len(chosen), edit.points[0, 0]), chosen]
