"""One image's objects and the user's edits to them, all kept on disk as they are made."""

import json
import shutil
import threading
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer.editing.actions import NotApplicable, applied
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit, read_edits, write_edits
from segtransfer.editing.outliner import Outliner
from segtransfer.interactive.autosave import Autosave, reading_saved, write_json
from segtransfer.interactive.object_table import ListedObjects, ObjectRow, read_object_table
from segtransfer.interactive.worker import LatestWorker
from segtransfer.io.annotations.labels import open_classes
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.jobs.record import digest
from segtransfer.model.model import Model, load_model
from segtransfer.objects.mask import parse_min_size, spacing_um

_CHOICES, _MODEL, _EDITS = "objects.json", "objects.model", "edits.csv"


class _Outcome(NamedTuple):
    """The objects after an edit, and the reason if it did not apply."""

    edit: Edit
    objects: CorrectedObjects
    error: NotApplicable | None = None


class Proofreading:
    """Methods return at once, and edits are carried out on a thread. ``objects`` is the result.

    ``found`` are the objects before any edit.
    ``stale`` says, by their number from 1, why edits of an earlier mask do not apply to this one.
    """

    def __init__(
        self, image: Image, changed: Callable[[], None], failed: Callable[[Exception], None]
    ) -> None:
        self.image, self.edits, self.min_size = image, tuple[Edit, ...](), ""
        self.found: ListedObjects | None = None
        self.objects: ListedObjects | None = None
        self.stale: dict[int, NotApplicable] = {}
        self.steps = np.array(spacing_um(image) or image.aspect or (1.0, 1.0, 1.0))
        if not image.is_3d:
            self.steps[0] = self.steps[2]
        self._autosave, self._changed, self._failed = Autosave(image), changed, failed
        self._replayed_on: ListedObjects | None = None
        self._outcomes: list[_Outcome] = []
        self._fresh: set[Edit] = set()
        self._seen: set[tuple[int, int]] = set()
        self._lock = threading.RLock()
        self._worker = LatestWorker(self.catch_up, failed, changed)
        self._choices: dict[str, Any] = {}
        try:
            self._load()
        except InputError as error:
            failed(error)

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    @property
    def was_found(self) -> bool:
        """Whether objects were found in an earlier session, and ``find`` would bring them back."""
        return (self._autosave.folder / _MODEL).exists() and "split" in self._choices

    def find(
        self, progress: Progress, model: Model | None = None, split: bool = False
    ) -> ListedObjects:
        """Segment the whole image, or with no model as was done last. It resumes, and is slow."""
        image, saved = self.image, self._autosave.folder
        if model is None:
            model, split = load_model(saved / _MODEL), bool(self._choices["split"])
        key = digest([model.segmenter(image).identity, model.class_names, split])
        folder = saved / f"objects-{key}"
        mask, numbered, table = (folder / n for n in ("mask.zarr", "objects.zarr", "objects.csv"))
        if not mask.exists():
            options: dict[str, Any] = {"instances": numbered, "table": table, "split": split}
            model.segment_to_file(image, mask, overwrite=True, progress=progress, **options)
        listed, ids = read_object_table(table, self.steps), open_image(numbered)
        edited = CorrectedObjects(
            lambda region, frame: ids.read_stored(region, frame)[0],
            open_classes(mask, None).read,
            image.spatial_shape,
            image.frames,
            model.class_names,
            max((number for _, number in listed), default=0),
        )
        model.save(saved / _MODEL)
        self._keep(split=split)
        for other in set(saved.glob("objects-*")) - {folder}:
            shutil.rmtree(other, ignore_errors=True)
        return ListedObjects(model, split, edited, listed)

    def use(self, found: ListedObjects) -> None:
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

    def next_doubtful(self) -> ObjectRow:
        """Return the object that is most worth a look, among those not yet visited."""
        rows = self.objects.listed.items() if self.objects else ()
        unseen = [(row.doubt, key) for key, row in rows if row.doubt and key not in self._seen]
        if self.objects is None or not unseen:
            self._seen.clear()
            raise InputError("You have seen every object. The next press starts again.")
        self._seen.add(key := max(unseen)[1])
        return self.objects.listed[key]

    def catch_up(self) -> None:
        """Apply the edits that are not applied yet. This is the thread's work."""
        if (found := self.found) is None:
            return
        outliner = Outliner(self.image, found.model.segmenter(self.image))
        edits, outcomes = self.edits, []
        if found is self._replayed_on:
            pairs = zip(self._outcomes, edits, strict=False)
            outcomes = [old for old, _ in takewhile(lambda pair: pair[0].edit is pair[1], pairs)]
        edited = outcomes[-1].objects if outcomes else found.edited
        for edit in edits[len(outcomes) :]:
            try:
                edited = applied(edited, edit, self.steps, outliner)
                outcomes.append(_Outcome(edit, edited))
            except NotApplicable as error:
                if edit in self._fresh:  # the user just missed the object, so drop the edit
                    self.retract(edit)
                    self._failed(error)
                else:
                    outcomes.append(_Outcome(edit, edited, error))
            self._fresh.discard(edit)
        self._replayed_on, self._outcomes = found, outcomes
        min_voxels = parse_min_size(self.min_size or None, self.image)
        self.objects = found.after(edited, min_voxels)
        self.stale = {n: one.error for n, one in enumerate(outcomes, 1) if one.error}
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
                self._failed(InputError("Edits are not being kept; export them. %s", error))

    def _keep(self, **choices: Any) -> None:
        with self._lock:
            self._choices |= choices
            write_json(self._autosave.folder / _CHOICES, self._choices)

    def _load(self) -> None:
        if (path := self._autosave.folder / _EDITS).exists():
            with reading_saved(path):
                self.edits = tuple(read_edits(path, self._autosave.unnamed))
        if (path := self._autosave.folder / _CHOICES).exists():
            with reading_saved(path):
                self._choices = dict(json.loads(path.read_bytes()))
        self.min_size = str(self._choices.get("min_size", ""))
