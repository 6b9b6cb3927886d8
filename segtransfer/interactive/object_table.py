"""The light table of objects that a viewer shows, which follows edits by arithmetic alone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.filters.runs import compact
from segtransfer.io.tables import read_table
from segtransfer.model.model import Model


class ObjectRow(NamedTuple):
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


ObjectTable = dict[tuple[int, int], ObjectRow]


@dataclass(frozen=True, eq=False)
class ListedObjects:
    """A model's objects with their table. Those under ``min_voxels`` are not listed or shown."""

    model: Model
    split: bool
    edited: CorrectedObjects
    listed: ObjectTable
    min_voxels: int = 1

    def after(self, edited: CorrectedObjects, min_voxels: int) -> "ListedObjects":
        """Return these unedited objects as some edits have left them."""
        rows = after_edits(self.listed, edited).items()
        listed = {key: row for key, row in rows if row.voxels >= min_voxels}
        return replace(self, edited=edited, listed=listed, min_voxels=min_voxels)

    def read(self, region: Region, frame: int) -> Array:
        small, numbers = compact(self.edited.read_ids(region, frame))
        return (numbers * np.array([(frame, n) in self.listed for n in numbers.tolist()]))[small]


def read_object_table(path: Path, steps: Array) -> ObjectTable:
    header, rows = read_table(path)
    centre = [next((key for key in header if key.startswith(f"centroid_{a}")), "") for a in "zyx"]
    objects = (
        ObjectRow(
            int(row.get("frame", 0)),
            int(row["id"]),
            row["class"],
            int(row.get("voxels") or row["pixels"]),
            float(row["mean_score"]),
            np.array([float(row.get(key, 0)) for key in centre]) / steps,
        )
        for row in rows
    )
    return {(one.frame, one.number): one for one in objects}


def after_edits(unedited: ObjectTable, objects: CorrectedObjects) -> ObjectTable:
    listed = dict(unedited)
    for frame, source, target, count, centre in objects.moves:
        old = listed.pop((frame, source), None)
        if count is None and old is not None:
            count, centre = old.voxels, old.centre
        elif count is not None and old is not None and count < old.voxels:
            listed[frame, source] = _resized(old, -count, centre)
        if target and count:
            name = objects.class_names[objects.labels.get((frame, target), 1) - 1]
            fresh = ObjectRow(frame, target, name, 0, None, centre)
            listed[frame, target] = _resized(listed.get((frame, target), fresh), count, centre)
    return listed


def _resized(one: ObjectRow, count: int, centre: Array) -> ObjectRow:
    total = one.voxels + count
    centre = (one.centre * one.voxels + centre * count) / total
    return one._replace(voxels=total, score=None, centre=centre)
