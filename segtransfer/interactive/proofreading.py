"""One image's objects and the user's corrections to them, all kept on disk as they are made."""

import json
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from segtransfer._errors import Cancelled, InputError
from segtransfer._grid import grow, intersect, middle_of, shape_of
from segtransfer._types import Array, Progress
from segtransfer.editing.actions import NotApplicable, applied, others_than, single_adds
from segtransfer.editing.corrected import CorrectedObjects, corrected_voxels
from segtransfer.editing.edit_list import Edit, read_edits, write_edits
from segtransfer.editing.history import History
from segtransfer.editing.region_growing import RegionGrower
from segtransfer.editing.replay_cache import ReplayCache, applying_in, objects_in_part
from segtransfer.interactive import found_objects
from segtransfer.interactive.autosave import Autosave, reading_saved, reporting, write_json
from segtransfer.interactive.lessons import Scene, lessons_of
from segtransfer.interactive.marks import Marks, strokes_by_class
from segtransfer.interactive.object_table import Key, ListedObjects, ObjectRow
from segtransfer.interactive.rendering import Picture, Viewport, paint_objects
from segtransfer.interactive.worker import LatestWorker
from segtransfer.io.annotations.mask_values import GivenMask
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model, load_model
from segtransfer.model.segmenter import segmenter_for
from segtransfer.model.surveying import least_size
from segtransfer.objects.mask import parse_min_size

ONLY_IN_VIEW = "Only the objects in view are known. Press “Find all objects” in step 4 first."
_CHOICES, _MODEL, _EDITS = "objects.json", "objects.model", "edits.csv"
_GOES_ON = "+"  # ends the group of a saved edit that the same gesture made as the one before
_MEASURED_UNASKED = 2**26  # voxels
_SCENE_SIDE = 1280  # pixels
Making = Callable[[CorrectedObjects], Iterable[Edit]]
"""Works out a gesture's edits from the objects as they were before it."""


class Correction:
    """One gesture, whose edits may take a moment to come. ``told`` follows its undo and redo."""

    def __init__(self, place: Callable[["Correction", bool], None]) -> None:
        self.edits: tuple[Edit, ...] = ()
        self.told: Callable[[bool], None] | None = None
        self._place = place

    def __call__(self, is_in_force: bool) -> None:
        self._place(self, is_in_force)
        if self.told is not None:
            self.told(is_in_force)


class Proofreading(LatestWorker):
    """Methods return at once, and the work follows on a thread.

    Corrections lie over the objects of the whole image once those are ``found``, and until then
    over the model's picture of the view.

    Attributes
    ----------
    objects, picture
        The result: all objects if they have been found, and those in view.
    shown
        The objects that ``picture`` was drawn from.
    lessons
        What a model can learn from the corrections.
    is_for_network
        A network's correction has anchors of its own, and learns best from whole objects.
    stale
        By their number from 1, why edits of an earlier mask do not apply to this one.
    """

    def __init__(
        self,
        image: Image,
        changed: Callable[[], None],
        failed: Callable[[Exception], None],
        history: History | None = None,
    ) -> None:
        super().__init__(changed, failed)
        self.image, self.edits, self.min_size = image, tuple[Edit, ...](), ""
        self.steps = found_objects.voxel_steps(image)
        self.found: ListedObjects | None = None
        self.objects: ListedObjects | None = None
        self.picture: Picture | None = None
        self.shown: CorrectedObjects | None = None
        self.lessons: Marks = ()
        self.is_for_network = False
        self.stale: dict[int, NotApplicable] = {}
        self._autosave, self._history = Autosave(image), history or History()
        self._corrections: list[Correction] = []
        self._requests: deque[tuple[Correction, Making]] = deque()
        self._view: Viewport | None = None
        self._predicted: Picture | None = None
        self._names: tuple[str, ...] = ()
        self._replay: tuple[object, ReplayCache] | None = None
        self._listed_for: object = None
        self._taught: object = None
        self._is_measure_wanted = False
        self._seen: set[Key] = set()
        self._lock = threading.RLock()
        self._choices: dict[str, Any] = {}
        with reporting(failed):
            self._load()

    @property
    def was_found(self) -> bool:
        """Whether objects were found in an earlier session, and ``find`` would bring them back."""
        is_kept = "split" in self._choices and self._choices.get("is_current", True)
        return bool(self.mask) or (is_kept and (self._autosave.folder / _MODEL).exists())

    @property
    def count(self) -> int:
        """Of the corrections, each of which may be several edits."""
        return sum(bool(one.edits) for one in self._corrections)

    @property
    def mask(self) -> str | None:
        """The file that the objects come from, if no model has found them."""
        return self._choices.get("mask")

    @property
    def split(self) -> bool | None:
        """Whether touching objects are parted, or None if that is left to the model."""
        return self._choices.get("split")

    def find(
        self, progress: Progress, model: Model | None = None, split: bool | None = None
    ) -> ListedObjects:
        """Segment the whole image, or with no model get the objects as was done last."""
        image, saved = self.image, self._autosave.folder
        if model is None and self.mask:
            stored = self._choices["given"]
            given = msgspec.convert(stored, GivenMask, dec_hook=lambda _, text: Path(text))
            return self.take_mask(given, progress)
        if model is None:
            model, split = load_model(saved / _MODEL), self.split
        found = found_objects.of_model(model, image, split, saved, progress)
        progress("Finding objects", 1, 1)  # if they are no longer wanted, they are not noted
        model.save(saved / _MODEL)
        key = found_objects.model_key(model, image, split)
        kept = {key: self._choices.get("kept", {}).get(key, [])}
        self._keep(split=split, kept=kept, is_current=True, mask=None)
        return found

    def take_mask(self, given: GivenMask, progress: Progress) -> ListedObjects:
        found = found_objects.of_mask(given, self.image, self._autosave.folder, progress)
        stored = msgspec.to_builtins(given, enc_hook=str)
        self._keep(mask=str(given.paths[0]), given=stored, kept={})
        return found

    def use(self, found: ListedObjects | None) -> None:
        """Lay the corrections over these objects, or with None over the model's view again."""
        self.found, self._seen = found, set()
        if found is None:
            self.objects = None
            if self.was_found:
                with reporting(self._failed):
                    self._keep(is_current=False, mask=None, kept={})
        self._wake()

    def look_at(
        self,
        view: Viewport | None,
        predicted: Picture | None,
        class_names: Sequence[str],
        is_for_network: bool,
    ) -> None:
        wanted = (view, predicted, tuple(class_names), is_for_network)
        if wanted != (self._view, self._predicted, self._names, self.is_for_network):
            self._view, self._predicted, self._names, self.is_for_network = wanted
            self._wake()

    def knows(self, place: Viewport) -> bool:
        """Whether the objects of a place are final, and no first look."""
        seen = self._predicted
        if self.found is not None or seen is None:
            return self.found is not None
        is_inside = intersect(place.region, seen.view.region) == place.region
        return seen.is_exact and seen.view.frame == place.frame and is_inside

    def scene(self) -> Scene | None:
        """Return the objects around the view, as far as they are known."""
        objects, picture = self.shown, self.picture
        if objects is None or picture is None or self.is_for_network or not self.lessons:
            return None
        if shape_of(region := picture.view.region)[0] > 1:
            return None
        if self.found is not None:
            region = grow(region, (0, _SCENE_SIDE, _SCENE_SIDE), objects.spatial_shape)
        return Scene.of(objects, self.edits, picture.view.frame, middle_of(region, _SCENE_SIDE))

    def replayed(
        self, progress: Progress, model: Model | None = None, split: bool | None = None
    ) -> ListedObjects:
        """Find the objects and apply the edits, all on this thread."""
        self.found = self.find(progress, model, split)
        self._list()
        assert self.objects is not None
        return self.objects

    def dense_lessons(self, progress: Progress, objects: ListedObjects | None = None) -> Marks:
        """Return what a network learns from. Objects that are not given are found again."""
        if objects is None and self.was_found and (self.edits or self._kept):
            objects = self.replayed(progress)
        if objects is None:
            return lessons_of(self.edits, is_dense=True)
        accepted = {key: objects.listed[key].box for key in self._kept if key in objects.listed}
        changed = strokes_by_class(corrected_voxels(objects.edited, accepted))
        return changed + lessons_of(self.edits, is_dense=True)

    def begin(self) -> Correction:
        """Give a gesture its place among the others, and in the history."""
        correction = Correction(self._place)
        self._corrections.append(correction)
        self._history.add(correction)
        return correction

    def add(self, *edits: Edit) -> Correction:
        self._settle(correction := self.begin(), edits)
        return correction

    def request(self, making: Making, correction: Correction | None = None) -> Correction:
        """Work out the edits of a new correction, or anew those of an earlier one."""
        correction = correction or self.begin()
        self._requests.append((correction, making))
        self._wake()
        return correction

    def is_in_force(self, correction: Correction) -> bool:
        return correction in self._corrections

    def retract(self, correction: Correction) -> None:
        self._history.forget(correction)
        correction(False)

    def remove_unsure(self, voxel: Array) -> bool:
        """Take back the latest mark of doubt that covers a voxel, if there is one."""
        for correction in reversed(self._corrections):
            if any(edit.action == "unsure" and edit.covers(voxel) for edit in correction.edits):
                correction(False)
                self._history.add(lambda is_made, one=correction: one(not is_made))  # type: ignore[misc]
                return True
        return False

    def set_min_size(self, text: str) -> None:
        parse_min_size(text or None, self.image)
        self.min_size = text
        self._keep(min_size=text)
        self._wake()

    def next_doubtful(self, among: Sequence[ObjectRow]) -> ObjectRow:
        """Return the object that is most worth a look, of those not yet visited, kept or edited."""
        passed = self._seen | self._kept
        unseen = [row for row in among if row.doubt and row[:2] not in passed]
        if not unseen:
            self._seen.clear()
            raise InputError("You have seen every object. Any that you skipped come next.")
        row = max(unseen, key=lambda one: one.doubt)
        self._seen.add((row.frame, row.number))
        return row

    def keep(self, key: Key) -> None:
        found = next(iter(self._choices.get("kept", {})), "")
        self._keep(kept={found: sorted(self._kept | {key})})

    def measure(self, *, only_if_quick: bool = False) -> None:
        """Measure the edited objects again."""
        is_quick = self.image.frames * math.prod(self.image.spatial_shape) <= _MEASURED_UNASKED
        if not self._is_measure_wanted and (is_quick or not only_if_quick):
            self._is_measure_wanted = True
            self._wake()

    @property
    def _kept(self) -> set[Key]:
        """The objects that the user has looked at and kept, until they are found anew."""
        lists = self._choices.get("kept", {}).values()
        return {(frame, number) for keys in lists for frame, number in keys}

    def _serve(self) -> None:
        while self._requests:
            self._work_out(*self._requests.popleft())
        edits, view = self.edits, self._view
        objects = self._list()
        shown = self._replay_cache().after(edits) if objects is None else objects.without_small()
        base = self._predicted if objects is None else None
        self.shown = shown
        self.picture = None if view is None else paint_objects(shown, view, base)
        self._changed()
        if (taught := (edits, self.is_for_network)) != self._taught:
            self._taught, self.lessons = taught, lessons_of(edits, is_dense=taught[1])
        if objects is not None and self._is_measure_wanted:
            self._measure(objects)

    def _work_out(self, correction: Correction, making: Making) -> None:
        earlier = takewhile(lambda one: one is not correction, tuple(self._corrections))
        before = self._replay_cache().after([edit for one in earlier for edit in one.edits])
        try:
            self._settle(correction, making(before))
        except InputError as error:  # the user just missed the object
            self.retract(correction)
            self._failed(error)

    def _list(self) -> ListedObjects | None:
        asked = found, edits, min_size, _ = (self.found, self.edits, self.min_size, self._names)
        if found is None:
            self.objects, self.stale = None, {}
        elif asked != self._listed_for or self.objects is None:
            replay = self._replay_cache()
            least = min_size or (least_size(found.model, self.image) if found.model else None)
            objects = found.after(replay.after(edits), parse_min_size(least, self.image))
            if self.found is not found:
                raise Cancelled
            self.objects, self.stale, self._listed_for = objects, replay.stale, asked
        return self.objects

    def _measure(self, objects: ListedObjects) -> None:
        def progress(stage: str, done: int, total: int) -> None:
            if self.is_closed or self._is_wanted:
                raise Cancelled

        try:
            if objects.totals is None:
                measured = objects.with_measures(objects.measured(self.image, progress))
                self.objects = measured if self.objects is objects else self.objects
        except InputError as error:
            self.objects = replace(objects, totals={})  # so that it is told once
            self._failed(error)
        self._is_measure_wanted = False

    def _replay_cache(self) -> ReplayCache:
        found, view, seen = self.found, self._view, self._predicted
        count = max((edit.label for edit in self.edits), default=1)
        names = (*self._names, *(found.edited.class_names if found else ())[len(self._names) :])
        names += tuple(f"class {n}" for n in range(len(names) + 1, count + 1))
        key = (found, names) if found else (view, seen, names)
        if self._replay is None or self._replay[0] != key:
            if found is not None:
                objects = replace(found.edited, class_names=names)
                replay = ReplayCache(objects, partial(self._applied, found.model))
            else:
                replay = self._replay_in_view(view, seen, names)
            self._replay = (key, replay)
        return self._replay[1]

    def _replay_in_view(
        self, view: Viewport | None, seen: Picture | None, names: tuple[str, ...]
    ) -> ReplayCache:
        objects = replace(found_objects.blank(self.image).edited, class_names=names)
        if seen is not None and seen.ids is not None:
            place = (seen.view.frame, seen.view.region)
            objects = objects_in_part(self.image, *place, seen.ids, seen.values, names)
        if view is None:
            return ReplayCache(objects, lambda objects, _: objects)
        return ReplayCache(objects, applying_in(view.frame, view.region, self.steps))

    def _applied(
        self, model: Model | None, objects: CorrectedObjects, edit: Edit
    ) -> CorrectedObjects:
        """Earlier releases stored no outline with an add, so it is grown again as it was then."""
        if edit.action != "add" or edit.outline is not None:
            return applied(objects, edit, self.steps)
        source = segmenter_for(model, self.image, ("mask",), None) if model else None
        grower = RegionGrower(self.image, source)
        for one in single_adds(edit):
            one = replace(one, label=objects.label_at(one.points[0]) or one.label)
            outline, label = grower.grown(one, others_than(objects, one.points[0])) or (None, 0)
            objects = applied(objects, replace(one, outline=outline, label=label), self.steps)
        return objects

    def _place(self, correction: Correction, is_in_force: bool) -> None:
        with self._lock:
            others = [one for one in self._corrections if one is not correction]
            self._corrections = [*others, correction] if is_in_force else others
            self._settle(correction, correction.edits)

    def _settle(self, correction: Correction, edits: Iterable[Edit]) -> None:
        correction.edits = tuple(edits)
        with self._lock:
            self.edits = tuple(edit for one in self._corrections for edit in one.edits)
            self._wake()
            places = (at for one in self._corrections for at in range(len(one.edits)))
            groups = [f"{n}{_GOES_ON if at else ''}" for n, at in enumerate(places, 1)]
            with reporting(self._failed, "Corrections are not being kept; export them. %s"):
                write_edits(self._autosave.folder / _EDITS, self.edits, self.image, groups=groups)

    def _keep(self, **choices: Any) -> None:
        with self._lock:
            self._choices |= choices
            write_json(self._autosave.folder / _CHOICES, self._choices)

    def _load(self) -> None:
        if (path := self._autosave.folder / _EDITS).exists():
            with reading_saved(path):
                self.edits = tuple(read_edits(path, self._autosave.unnamed))
        for edit in self.edits:
            if not (self._corrections and edit.group.endswith(_GOES_ON)):
                self.begin()
            self._corrections[-1].edits += (edit,)
        if (path := self._autosave.folder / _CHOICES).exists():
            with reading_saved(path):
                self._choices = dict(json.loads(path.read_bytes()))
        self.min_size = str(self._choices.get("min_size", ""))


def saved_proofreading(image: Image) -> Proofreading:
    """Open the edits of an image that is not on screen."""

    def failed(error: Exception) -> None:
        raise error

    return Proofreading(image, lambda: None, failed)
