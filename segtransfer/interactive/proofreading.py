"""One image's objects and the user's edits to them, all kept on disk as they are made."""

import json
import math
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Progress, Region
from segtransfer.editing.actions import NotApplicable, applied
from segtransfer.editing.corrected import Edited
from segtransfer.editing.edit_list import Edit, read_edits, write_edits
from segtransfer.editing.outliner import Grower
from segtransfer.filters.runs import compact
from segtransfer.interactive.marks import Autosave, set_aside
from segtransfer.interactive.object_list import Listed, ObjectList, after_edits, read_object_list
from segtransfer.interactive.worker import LatestWorker
from segtransfer.io.annotations.labels import open_classes
from segtransfer.io.atomic import atomic_path
from segtransfer.io.faults import reading
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.record import digest
from segtransfer.model.model import Model, load_model
from segtransfer.objects.mask import parse_min_size, spacing_um

_CHOICES, _MODEL, _EDITS = "objects.json", "objects.model", "edits.csv"


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects as they now are. Those under ``min_voxels`` are neither listed nor shown."""

    edited: Edited
    unedited: ObjectList
    min_voxels: int

    @cached_property
    def listed(self) -> ObjectList:
        rows = after_edits(self.unedited, self.edited)
        return {key: row for key, row in rows.items() if row.voxels >= self.min_voxels}

    def read(self, region: Region, frame: int) -> Array:
        small, numbers = compact(self.edited.read_ids(region, frame))
        return (numbers * np.array([(frame, n) in self.listed for n in numbers.tolist()]))[small]


@dataclass(frozen=True, eq=False)
class Found:
    """What a model found in the whole image, before any edit."""

    model: Model
    split: bool
    edited: Edited
    listed: ObjectList


class Proofreading:
    """Methods return at once, and edits are carried out on a thread. ``objects`` is the result.

    ``stale`` says, by their number from 1, why edits of an earlier mask do not apply to this one.
    """

    def __init__(
        self, image: Image, changed: Callable[[], None], failed: Callable[[Exception], None]
    ) -> None:
        self.image, self.edits, self.min_size = image, tuple[Edit, ...](), ""
        self.found: Found | None = None
        self.objects: Objects | None = None
        self.stale: dict[int, str] = {}
        self.steps = np.array(spacing_um(image) or image.aspect or (1.0, 1.0, 1.0))
        self.steps[0] = self.steps[0 if image.is_3d else 2]
        self._autosave, self._changed, self._failed = Autosave(image), changed, failed
        self._states: list[tuple[Edit | Found, Edited]] = []
        self._fresh: set[Edit] = set()
        self._seen: set[tuple[int, int]] = set()
        self._lock = threading.RLock()
        self._worker = LatestWorker(self.catch_up, failed, changed)
        self._load()

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    @property
    def was_found(self) -> bool:
        """Whether objects were found in an earlier session, and ``find`` would bring them back."""
        return (self._autosave.folder / _MODEL).exists() and "split" in self._choices

    def find(self, progress: Progress, model: Model | None = None, split: bool = False) -> Found:
        """Segment the whole image, or with no model as was done last. It resumes, and is slow."""
        image, home = self.image, self._autosave.folder
        if model is None:
            model, split = load_model(home / _MODEL), bool(self._choices["split"])
        folder = (
            home / f"objects-{digest([model.segmenter(image).identity, model.class_names, split])}"
        )
        mask, numbered, table = (folder / n for n in ("mask.zarr", "objects.zarr", "objects.csv"))
        if not mask.exists():
            options: dict[str, Any] = {"instances": numbered, "table": table, "split": split}
            model.segment_to_file(image, mask, overwrite=True, progress=progress, **options)
        listed, ids = read_object_list(table, self.steps), open_image(numbered)
        edited = Edited(
            lambda region, frame: ids.read_stored(region, frame)[0],
            open_classes(mask, None).read,
            image.spatial_shape,
            image.frames,
            model.class_names,
            max((number for _, number in listed), default=0),
        )
        model.save(home / _MODEL)
        self._keep(split=split)
        for other in set(home.glob("objects-*")) - {folder}:
            shutil.rmtree(other, ignore_errors=True)
        return Found(model, split, edited, listed)

    def use(self, found: Found) -> None:
        """Replay the edits on these objects."""
        self.found, self._seen = found, set()
        self._worker.wake()

    def add(self, edit: Edit) -> None:
        self._fresh.add(edit)
        self._set_edits(lambda edits: (*edits, edit))

    def undo(self) -> None:
        self._set_edits(lambda edits: edits[:-1])

    def retract(self, edit: Edit) -> None:
        self._set_edits(lambda edits: tuple(one for one in edits if one is not edit))

    def set_min_size(self, text: str) -> None:
        parse_min_size(text or None, self.image)
        self.min_size = text
        self._keep(min_size=text)
        self._worker.wake()

    def next_doubtful(self) -> Listed:
        """Return the object that is most worth a look, among those not yet visited."""
        rows = self.objects.listed.items() if self.objects else ()
        unseen = [(row.doubt, key) for key, row in rows if row.doubt and key not in self._seen]
        if self.objects is None or not unseen:
            self._seen.clear()
            raise InputError("You have seen every object. The next press starts again.")
        self._seen.add(key := max(unseen)[1])
        return self.objects.listed[key]

    def size_of(self, row: Listed) -> float:
        return row.voxels * math.prod(self.steps[not self.image.is_3d :].tolist())

    def catch_up(self) -> None:
        """Apply the edits that are not applied yet. This is the thread's work."""
        if (found := self.found) is None:
            return
        grower = Grower(self.image, found.model.segmenter(self.image))
        wanted: list[Edit | Found] = [found, *self.edits]
        pairs = zip(self._states, wanted, strict=False)
        kept = next((n for n, (had, one) in enumerate(pairs) if had[0] is not one), len(wanted))
        self._states = self._states[:kept] or [(found, found.edited)]
        stale = {number: why for number, why in self.stale.items() if number < len(self._states)}
        for edit in wanted[len(self._states) :]:
            assert isinstance(edit, Edit)
            edited = self._states[-1][1]
            try:
                edited = applied(edited, edit, self.steps, grower)
            except NotApplicable as error:
                if edit in self._fresh:  # a slip of the hand, which is not worth keeping
                    self.retract(edit)
                    self._failed(error)
                    continue
                stale[len(self._states)] = f"Edit {len(self._states)} ({edit.action}): {error}"
            self._fresh.discard(edit)
            self._states.append((edit, edited))
        min_voxels = parse_min_size(self.min_size or None, self.image)
        objects = Objects(self._states[-1][1], found.listed, min_voxels)
        _ = objects.listed
        self.objects, self.stale = objects, stale
        self._changed()

    def close(self) -> None:
        self._worker.close()

    def _set_edits(self, change: Callable[[tuple[Edit, ...]], tuple[Edit, ...]]) -> None:
        with self._lock:
            self.edits = change(self.edits)
            self._worker.wake()
            try:
                write_edits(self._autosave.folder / _EDITS, self.edits, self.image)
            except InputError as error:
                self._failed(InputError(f"Edits are not being kept; export them. {error}"))

    def _keep(self, **choices: Any) -> None:
        with self._lock, atomic_path(self._autosave.folder / _CHOICES) as temporary:
            self._choices |= choices
            temporary.write_text(json.dumps(self._choices), "ascii")

    def _load(self) -> None:
        self._choices: dict[str, Any] = {}
        try:
            if (path := self._autosave.folder / _EDITS).exists():
                self.edits = tuple(read_edits(path, self._autosave.unnamed))
            if (path := self._autosave.folder / _CHOICES).exists():
                with reading(path, "the settings of the objects"):
                    self._choices = dict(json.loads(path.read_bytes()))
                self.min_size = str(self._choices.get("min_size", ""))
        except InputError as error:
            self._failed(InputError(f"{error} It was moved to {set_aside(path, 'damaged')}."))
