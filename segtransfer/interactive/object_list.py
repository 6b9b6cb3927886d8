"""The light table of objects that a viewer shows, which follows edits by arithmetic alone."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer.editing.corrected import Edited
from segtransfer.io.tables import read_table


class Listed(NamedTuple):
    """``score`` is the model's mean probability, or None once the user has edited the object."""

    frame: int
    number: int
    class_name: str
    voxels: int
    score: float | None
    centre: Array

    @property
    def doubt(self) -> float:
        """Size counts a little, or the list would start with specks."""
        return 0.0 if self.score is None else (1.001 - self.score) * self.voxels**0.25


ObjectList = dict[tuple[int, int], Listed]


def read_object_list(path: Path, steps: Array) -> ObjectList:
    header, rows = read_table(path)
    centre = [next((key for key in header if key.startswith(f"centroid_{a}")), "") for a in "zyx"]
    return _by_key(
        Listed(
            int(row.get("frame", 0)),
            int(row["id"]),
            row["class"],
            int(row.get("voxels") or row["pixels"]),
            float(row["mean_score"]),
            np.array([float(row.get(key, 0)) for key in centre]) / steps,
        )
        for row in rows
    )


def after_edits(unedited: ObjectList, objects: Edited) -> ObjectList:
    listed = dict(unedited)
    for frame, source, target, count, centre in objects.moves:
        old = listed.pop((frame, source), None)
        if count is None and old is not None:
            count, centre = old.voxels, old.centre
        elif count is not None and old is not None and count < old.voxels:
            listed[frame, source] = _with(old, -count, centre)
        if target and count:
            name = objects.class_names[objects.labels.get((frame, target), 1) - 1]
            fresh = Listed(frame, target, name, 0, None, centre)
            listed[frame, target] = _with(listed.get((frame, target), fresh), count, centre)
    return listed


def _with(one: Listed, count: int, centre: Array) -> Listed:
    total = one.voxels + count
    centre = (one.centre * one.voxels + centre * count) / total
    return one._replace(voxels=total, score=None, centre=centre)


def _by_key(rows: Iterable[Listed]) -> ObjectList:
    return {(row.frame, row.number): row for row in rows}
