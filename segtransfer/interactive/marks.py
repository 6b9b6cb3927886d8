"""A user's clicks and strokes on one image: as tables, as files, and under a brush."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from segtransfer._types import Array
from segtransfer.editing.edit_list import Edit
from segtransfer.io.annotations.clicks import (
    Clicks,
    click_rows,
    read_rows,
)
from segtransfer.io.images.image import Image
from segtransfer.io.tables import write_table


@dataclass(frozen=True, eq=False)
class Mark:
    """One click, or one stroke of a scribble; ``points`` are (n, 4) voxels along t, z, y and x."""

    label: int
    points: Array
    is_stroke: bool = False


Marks = tuple[Mark, ...]


def as_table(marks: Iterable[Mark], *, strokes: bool) -> Clicks:
    """Return the clicks among the marks, or else the voxels of the strokes."""
    chosen = [mark for mark in marks if mark.is_stroke == strokes]
    points = np.concatenate([np.zeros((0, 4), int), *(mark.points for mark in chosen)])
    labels = np.repeat([mark.label for mark in chosen], [len(mark.points) for mark in chosen])
    return Clicks((None,) * len(points), points, labels)


def click_marks(table: Clicks) -> Marks:
    rows = zip(table.labels.tolist(), table.points, strict=True)
    return tuple(Mark(label, point[None]) for label, point in rows)


def strokes_by_class(table: Clicks) -> Marks:
    labels = np.unique(table.labels).tolist()
    return tuple(Mark(label, table.points[table.labels == label], True) for label in labels)


def read_strokes(path: Path, image: Image) -> Marks:
    """Split scribbled voxels into strokes: as they are numbered, or else where the line jumps."""
    table, rows = read_rows(path, [image], (), ("stroke",))
    numbers = np.array([row.further.get("stroke", "") for row in rows])
    jumps = np.abs(np.diff(table.points, axis=0)).max(axis=1, initial=0) > 1
    if any(numbers):
        jumps = numbers[1:] != numbers[:-1]
    starts = np.flatnonzero(jumps | (np.diff(table.labels) != 0)) + 1
    parts = zip(np.split(table.labels, starts), np.split(table.points, starts), strict=True)
    return tuple(Mark(int(own[0]), points, True) for own, points in parts if (own >= 0).any())


def write_strokes(path: Path, marks: Iterable[Mark], image: Image) -> None:
    """Write the strokes' voxels as clicks, with a further column that numbers the strokes."""
    strokes = [mark for mark in marks if mark.is_stroke]
    numbers = [number for number, mark in enumerate(strokes, 1) for _ in mark.points]
    write_table(path, *click_rows(as_table(strokes, strokes=True), [image], {"stroke": numbers}))


def thickened(voxels: Array, size: int, axes: Sequence[int], lengths: Array) -> Array:
    """Return the voxels under a round brush that is ``size`` wide along two of t, z, y and x."""
    if size <= 1:
        return voxels
    disc = np.argwhere(np.ones((size, size))) - (size - 1) / 2
    offsets = np.zeros((size * size, 4), np.int64)
    offsets[:, list(axes)] = np.floor(disc)
    offsets = offsets[np.linalg.norm(disc, axis=1) <= size / 2]
    covered = (voxels[:, None] + offsets).reshape(-1, 4)
    covered = covered[((covered >= 0) & (covered < lengths)).all(axis=1)]
    flat = np.unique(np.ravel_multi_index(tuple(covered.T), tuple(lengths)))
    return np.column_stack(np.unravel_index(flat, tuple(lengths)))


def without_voxels(marks: Marks, voxels: Array) -> Marks:
    """Take some voxels out of the marks."""
    erased, kept = set(map(tuple, voxels.tolist())), []
    for mark in marks:
        stays = np.array([tuple(point) not in erased for point in mark.points.tolist()])
        if stays.any():
            kept.append(mark if stays.all() else Mark(mark.label, mark.points[stays], True))
    return tuple(kept)


def line_between(start: Array, end: Array) -> Array:
    """Return the voxels after ``start`` on a gapless line to ``end``."""
    steps = int(np.abs(end - start).max())
    return np.linspace(start, end, steps + 1)[1:].round().astype(np.int64)


def rectangle(first: Array, last: Array) -> Array:
    """Return the voxels on the sides of a box in the plane of y and x."""
    corners = [first, np.r_[first[:3], last[3]], np.r_[first[:2], last[2:]]]
    corners += [np.r_[first[:2], last[2], first[3]], first]
    return np.vstack([first, *(line_between(*side) for side in pairwise(corners))])


@lru_cache(maxsize=1)  # the same marks are not drawn again
def prompt_marks(prompts: Edit | None) -> Marks:
    """Return what steers an outline, to be drawn like marks."""
    if prompts is None:
        return ()
    label = prompts.label or 1
    marks = [Mark(label, point[None]) for point in prompts.points]
    marks += [Mark(0, point[None]) for point in prompts.excluded]
    if len(prompts.box):
        marks.append(Mark(label, rectangle(*prompts.box), is_stroke=True))
    return tuple(marks)


def without_repeats(marks: Marks) -> Marks:
    """Of the clicks on one voxel, keep the last."""
    last = {tuple(mark.points[0]): mark for mark in marks if not mark.is_stroke}
    return tuple(mark for mark in marks if mark.is_stroke or last[tuple(mark.points[0])] is mark)
