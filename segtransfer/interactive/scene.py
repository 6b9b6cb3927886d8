"""What the user has left standing around their corrections, which teaches together with them.

Corrections lie just where the model errs. On their own they would refute the reference, and lose
the objects that it had found.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from segtransfer._grid import corner_of, shifted
from segtransfer._types import Array, Progress, Region
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.masks import ObjectMask
from segtransfer.interactive.marks import Mark, Marks
from segtransfer.interactive.preview import Previewer
from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model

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
        numbers = np.searchsorted(np.union1d(self.ids, [0]), self.ids)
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
