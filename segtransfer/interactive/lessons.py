"""What a model learns from a user's corrections: clicks in each object, or a few voxels."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from segtransfer._grid import corner_of
from segtransfer._types import Array
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import depth_in, mask_of
from segtransfer.interactive.marks import Marks, as_table, click_marks, strokes_by_class
from segtransfer.io.annotations.clicks import Clicks

_MOST_POINTS = 40  # of one section
_MOST_CLICKS = 5  # of one edit, which may delete thousands of specks
_CLICKS_IN_OUTLINE = 3  # far apart, since an object's parts differ in their looks
_INSIDE = 0.3  # of a section's depth; an outline is least sure of its rim
_SILENT = ("clear", "unsure")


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
