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
from segtransfer.io.annotations.clicks import Clicks, read_clicks, write_clicks
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading
from segtransfer.io.images.image import Image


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


def stroke_marks(table: Clicks) -> Marks:
    """Split scribbled voxels into strokes, wherever the class changes or the line jumps."""
    jumps = np.abs(np.diff(table.points, axis=0)).max(axis=1) > 1
    starts = np.flatnonzero(jumps | (np.diff(table.labels) != 0)) + 1
    parts = zip(np.split(table.labels, starts), np.split(table.points, starts), strict=True)
    return tuple(Mark(int(labels[0]), points, True) for labels, points in parts if len(labels))


def line_between(start: Array, end: Array) -> Array:
    """Return the voxels after ``start`` on a gapless line to ``end``."""
    steps = int(np.abs(end - start).max())
    return np.linspace(start, end, steps + 1)[1:].round().astype(np.int64)


def without_repeats(marks: Marks) -> Marks:
    """Of the clicks on one voxel, keep the last."""
    last = {tuple(mark.points[0]): mark for mark in marks if not mark.is_stroke}
    return tuple(mark for mark in marks if mark.is_stroke or last[tuple(mark.points[0])] is mark)


class Autosave:
    """Keeps an image's marks as clicks CSV files, in a folder named after the image's content."""

    def __init__(self, image: Image) -> None:
        root = os.environ.get("SEGTRANSFER_AUTOSAVE") or user_data_path("segtransfer") / "clicks"
        self.folder = Path(root) / image.fingerprint()
        self._image = image
        self._saved: dict[str, object] = {}

    def load(self) -> tuple[Marks, dict[int, str]]:
        """Return the marks and the names of added classes. Unreadable files are set aside."""
        unnamed = Image(self._image.stored, channel=self._image.channel)  # it may have been renamed
        marks: Marks = ()
        names: dict[int, str] = {}
        try:
            for name, split in (("scribbles.csv", stroke_marks), ("clicks.csv", click_marks)):
                if (self.folder / name).exists():
                    marks += split(read_clicks(self.folder / name, unnamed))
            if (path := self.folder / "classes.json").exists():
                with reading(path, "a list of classes"):
                    names = {int(n): str(name) for n, name in json.loads(path.read_bytes()).items()}
        except InputError as error:
            number = len(list(self.folder.parent.glob(f"{self.folder.name}*")))
            aside = self.folder.rename(f"{self.folder}-damaged-{number}")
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
