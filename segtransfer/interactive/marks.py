"""A user's clicks and strokes on one image: their history, and the files that outlive a crash."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_data_path

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.clicks import (
    Clicks,
    click_rows,
    read_clicks,
    read_rows,
    write_clicks,
)
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading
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


def stroke_marks(table: Clicks, strokes: Sequence[str] = ()) -> Marks:
    """Split scribbled voxels into strokes: as they are numbered, or else where the line jumps."""
    jumps = np.abs(np.diff(table.points, axis=0)).max(axis=1, initial=0) > 1
    if any(strokes):
        jumps = np.array(strokes[1:]) != np.array(strokes[:-1])
    starts = np.flatnonzero(jumps | (np.diff(table.labels) != 0)) + 1
    parts = zip(np.split(table.labels, starts), np.split(table.points, starts), strict=True)
    return tuple(Mark(int(labels[0]), points, True) for labels, points in parts if len(labels))


def strokes_by_class(table: Clicks) -> Marks:
    labels = np.unique(table.labels).tolist()
    return tuple(Mark(label, table.points[table.labels == label], True) for label in labels)


def read_strokes(path: Path, image: Image, class_names: Sequence[str] = ()) -> Marks:
    table, rows = read_rows(path, [image], class_names, ("stroke",))
    marks = stroke_marks(table, [row.further.get("stroke", "") for row in rows])
    return tuple(mark for mark in marks if mark.label >= 0)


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


def rubbed_out(marks: Marks, voxels: Array) -> Marks:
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


def without_repeats(marks: Marks) -> Marks:
    """Of the clicks on one voxel, keep the last."""
    last = {tuple(mark.points[0]): mark for mark in marks if not mark.is_stroke}
    return tuple(mark for mark in marks if mark.is_stroke or last[tuple(mark.points[0])] is mark)


def autosave_root() -> Path:
    return Path(os.environ.get("SEGTRANSFER_AUTOSAVE") or user_data_path("segtransfer") / "clicks")


def set_aside(path: Path, reason: str) -> Path:
    """Rename a file or folder in place of deleting it."""
    number = len(list(path.parent.glob(f"{path.name}*")))
    return path.rename(f"{path}-{reason}-{number}")


class Autosave:
    """Keeps an image's marks as clicks CSV files, in a folder named after the image's content."""

    def __init__(self, image: Image) -> None:
        self.folder = autosave_root() / image.fingerprint()
        self._image = image
        self.unnamed = Image(image.stored, channel=image.channel)  # it may have been renamed
        self._saved: dict[str, object] = {}

    def load(self) -> tuple[Marks, dict[int, str]]:
        """Return the marks and the names of added classes. Unreadable files are set aside."""
        marks: Marks = ()
        names: dict[int, str] = {}
        try:
            if (path := self.folder / "scribbles.csv").exists():
                marks += read_strokes(path, self.unnamed)
            if (path := self.folder / "clicks.csv").exists():
                marks += click_marks(read_clicks(path, self.unnamed))
            if (path := self.folder / "classes.json").exists():
                with reading(path, "a list of classes"):
                    names = {int(n): str(name) for n, name in json.loads(path.read_bytes()).items()}
        except InputError as error:
            aside = set_aside(self.folder, "damaged")
            raise InputError(f"The saved clicks were moved to {aside}, because: {error}") from None
        self._saved = self._contents(marks, names)
        return marks, names

    def save(self, marks: Sequence[Mark], names: dict[int, str]) -> None:
        """Write the files that changed, each whole or not at all."""
        for name, content in self._contents(marks, names).items():
            path = self.folder / name
            if content == self._saved.get(name):
                continue
            if not content:
                path.unlink(missing_ok=True)
            elif name == "scribbles.csv":
                write_strokes(path, marks, self._image)
            elif isinstance(content, Clicks):
                write_clicks(path, content, self._image)
            else:
                with atomic_path(path) as temporary:
                    temporary.write_text(json.dumps(content), encoding="utf-8")
            self._saved[name] = content

    def _contents(self, marks: Sequence[Mark], names: dict[int, str]) -> dict[str, object]:
        return {
            "clicks.csv": as_table(marks, strokes=False),
            "scribbles.csv": as_table(marks, strokes=True),
            "classes.json": dict(names),
        }
