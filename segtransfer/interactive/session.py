"""One person annotating one image: the state behind an interactive shell, with no GUI in it."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from segtransfer._errors import Cancelled, InputError
from segtransfer._types import Array, Progress, no_progress
from segtransfer.editing.history import History
from segtransfer.interactive import rendering
from segtransfer.interactive.autosave import Autosave, Workspace, reporting
from segtransfer.interactive.encoding import BackgroundEncoding
from segtransfer.interactive.lessons import Scene
from segtransfer.interactive.marks import (
    Mark,
    Marks,
    click_marks,
    without_repeats,
)
from segtransfer.interactive.object_table import ListedObjects
from segtransfer.interactive.preview import Previewer
from segtransfer.interactive.proofreading import saved_proofreading
from segtransfer.interactive.reference import Marked, Point, Reference, finished
from segtransfer.interactive.rendering import Picture, Show, Viewport
from segtransfer.interactive.suggestion_queue import AHEAD, SuggestionQueue
from segtransfer.interactive.window_loop import (
    CorrectedWindow,
    SureParts,
    WindowLabels,
    WindowLoop,
    read_windows,
)
from segtransfer.interactive.worker import LatestWorker, taking_notes
from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.io.annotations.clicks import Clicks
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model
from segtransfer.model.suitability import warn_if_unsuited

_QUIET_SECONDS = 2.0
_UNDONE = ("marks", "dropped", "names")
_HUGE_VOXELS = 2**30
_NOT_KEPT = "Your work is not being kept; save it yourself. %s"


@dataclass(frozen=True, eq=False)
class SessionState:
    """Everything that the user has chosen.

    Attributes
    ----------
    earlier
        The reference from before the last learning.
    lessons, scene
        What the model has been taught of the corrections to this image, and what surrounded them.
    dropped
        Clicks that the reference holds for this image, and that the user removed.
    names
        Of the classes that the user added or renamed.
    """

    reference: Reference = field(default_factory=Reference)
    earlier: Reference | None = None
    marks: Marks = ()
    lessons: Marks = ()
    scene: Scene | None = None
    dropped: frozenset[Point] = frozenset()
    names: dict[int, str] = field(default_factory=dict)
    threshold: float | None = None
    view: Viewport | None = None
    show: Show = "prediction"
    is_comparing: bool = False
    truth: Labels | None = None

    @property
    def teaching(self) -> tuple[object, ...]:
        """What decides the fit."""
        return self.reference, self.marks, self.lessons, self.scene, self.dropped


@dataclass(frozen=True, eq=False)
class _Fit:
    """A state's model. ``base`` is the reference, and ``held`` are its clicks on this image."""

    state: SessionState = field(default_factory=SessionState)
    model: Model | None = None
    base: Model | None = None
    held: Marks = ()

    def serves(self, state: SessionState) -> bool:
        return self.state.teaching == state.teaching


class Session(LatestWorker):
    """Methods return at once; fitting, previews and suggestions follow on a thread.

    ``series`` is the workspace of a series that the image is in, whose marks all teach one model.
    """

    def __init__(
        self,
        image: Image,
        changed: Callable[[], None],
        failed: Callable[[Exception], None],
        series: Workspace | None = None,
    ) -> None:
        super().__init__(changed, failed)
        self.image, self.state, self.suggestions = image, SessionState(), SuggestionQueue()
        self.picture: Picture | None = None
        self.comparison: list[Array] = []
        self.stage, self._quiet_until = "", 0.0
        self.notes: list[str] = []
        self.autosave = Autosave(image)
        self._previewer, self._fit = Previewer(image), _Fit()
        self.history = History()
        self._checked: _Fit | None = None
        self._finished: tuple[_Fit, tuple[object, ...], Model] | None = None
        self._painted: SessionState | None = None
        self._for_comparison: dict[str, tuple[Reference, Model | None]] = {}
        self._lock = threading.Lock()
        self.workspace = series or Workspace(self.autosave.folder)
        self._others: dict[int, Marked] = {}
        self.windows = WindowLoop(image, changed, failed)
        self.other_windows: dict[int, list[CorrectedWindow]] = {}
        self.encoding = BackgroundEncoding(image, failed)
        with reporting(failed):
            marks, names = self.autosave.load()
            self.state = SessionState(marks=marks, names=names)
            self.state = replace(self.state, lessons=self.autosave.load_lessons())
            self.state = replace(self.state, scene=self.autosave.load_scene())
        with reporting(failed):
            self._restore_choices()

    def _restore_choices(self) -> None:
        self.workspace.load()
        settings = self.workspace.settings
        reference, earlier = self.workspace.references() or (self.state.reference, None)
        self.state = replace(
            self.state,
            reference=reference,
            earlier=earlier,
            dropped=frozenset(settings.dropped.get(self.image.fingerprint(), ())),
            names=self.state.names | settings.names,
            threshold=settings.threshold,
        )
        self._others = self.workspace.others(self.image, self._failed)
        for number, other in self._others.items():
            windows = read_windows(Autosave(other.image).folder)
            self.other_windows[number] = [one for one in windows if one.is_done]

    @property
    def has_model(self) -> bool:
        return self._fit.model is not None

    @property
    def has_nothing_to_fit(self) -> bool:
        is_marked = any(one.marks for one in self.marked(self.state))
        return self.state.reference.is_recipe and not is_marked

    @property
    def model(self) -> Model | None:
        """The latest fit, with the user's threshold and names. It may lag behind the marks."""
        fit, choices = self._fit, (self.state.threshold, self.state.names)
        if fit.model is None:
            return None
        if self._finished is None or self._finished[:2] != (fit, choices):
            self._finished = (fit, choices, finished(fit.model, *choices))
        return self._finished[2]

    def has_made(self, other: Model) -> bool:
        """Whether a model gives the same result as that of the present marks and choices."""
        model = self.model
        if model is None or not self._fit.serves(self.state):
            return False
        return (model.digest, model.threshold) == (other.digest, other.threshold)

    @property
    def done_windows(self) -> list[CorrectedWindow]:
        """Those of all images of the series."""
        return [*self.windows.done, *itertools.chain(*self.other_windows.values())]

    @property
    def marks(self) -> Marks:
        """The user's marks, after the clicks that the reference holds for this image."""
        held = self._fit.held if self._fit.state.reference is self.state.reference else ()
        kept = tuple(mark for mark in held if tuple(mark.points[0]) not in self.state.dropped)
        return without_repeats(kept + self.state.marks)

    @property
    def other_marks(self) -> Marks:
        """Those on the other images of the series."""
        return tuple(mark for other in self._others.values() for mark in other.marks)

    @property
    def class_names(self) -> tuple[str, ...]:
        """From the background, which is 0."""
        known = self._fit.base.class_names if self._fit.base else ("foreground",)
        labels = (
            mark.label for mark in (*self.state.marks, *self.state.lessons, *self.other_marks)
        )
        names = dict(enumerate(known, 1)) | self.state.names
        count = max(*names, *labels, 1)
        return ("background", *(names.get(n, f"class {n}") for n in range(1, count + 1)))

    @property
    def threshold(self) -> float:
        """The user's, or else the one that the model chose."""
        model = self._fit.model
        return self.state.threshold or (model.threshold if model else 0.5)

    def choose(self, **choices: Any) -> None:
        """Change fields of the state."""
        if all(getattr(self.state, name) == value for name, value in choices.items()):
            return
        with self._lock:
            if choices.get("reference", self.state.reference) is not self.state.reference:
                self.picture = None
                self.suggestions.stop()
            self.state = replace(self.state, **choices)
        self._wake()
        self._changed()
        if choices.keys() & {"marks", "lessons", "dropped", "names", "threshold"}:
            with reporting(self._failed, _NOT_KEPT):
                self._save()
                if "lessons" in choices:
                    self.autosave.save_lessons(self.state.lessons, self.state.scene)

    def start_from(self, reference: Reference) -> None:
        """Take another reference, and forget what was chosen for the old one."""
        if self.state.scene is not None:  # which shows the old one's objects
            self.choose(lessons=(), scene=None)
        self.choose(reference=reference, earlier=None, threshold=None, dropped=frozenset())

    def teach(self, lessons: Marks, scene: Scene | None) -> None:
        """Fit to what the corrections say, as one step that can be undone."""
        before = {"lessons": self.state.lessons, "scene": self.state.scene}
        after = {"lessons": lessons, "scene": scene}
        self.history.add(lambda is_made: self.choose(**(after if is_made else before)))
        self.choose(**after)

    def add(self, mark: Mark, answers: Array | None = None) -> None:
        self.set_marks((*self.marks, mark), answers)

    def set_marks(self, marks: Marks, answers: Array | None = None, **choices: Any) -> None:
        """Replace the marks, those of the reference too, as one step that can be undone."""
        state, held = self.state, set(self._fit.held)
        removed = (tuple(mark.points[0].tolist()) for mark in held & set(self.marks) - set(marks))
        own = without_repeats(tuple(mark for mark in marks if mark not in held))
        self.choose(marks=own, dropped=state.dropped.union(removed), **choices)
        before, after = ({key: getattr(s, key) for key in _UNDONE} for s in (state, self.state))
        if "names" not in choices:  # only a deleted class comes back
            del before["names"], after["names"]

        def change(is_made: bool) -> None:
            if answers is not None and not is_made:
                self.suggestions.ask_again(answers)
            self.choose(**(after if is_made else before))

        self.history.add(change)

    def add_class(self, name: str) -> None:
        self.rename_class(len(self.class_names), name)

    def with_classes_of(self, table: Clicks) -> Marks:
        """Add the classes that are new in a table, and return its answered clicks."""
        for name in table.class_names[len(self.class_names) - 1 :]:
            self.add_class(name)
        return tuple(mark for mark in click_marks(table) if mark.label >= 0)

    def rename_class(self, label: int, name: str) -> None:
        if not label:
            raise InputError("The background keeps its name. Choose another class first.")
        if not name.strip() or name.strip() in self.class_names:
            raise InputError(f"The class name {name!r} is empty or taken. Give another.")
        self.choose(names=self.state.names | {label: name.strip()})

    def delete_class(self, label: int) -> None:
        """Remove a class with its marks, and move the later ones up."""
        names = self.class_names
        if label <= len(self._fit.base.class_names if self._fit.base else ()) or len(names) < 3:
            raise InputError(
                f"{names[label]!r} is the background, the only class or one of the reference's. "
                "Only a class that you added can be deleted."
            )
        if any(mark.label >= label for mark in self.other_marks):
            raise InputError("Other images of the series have marks of it. Remove those first.")
        windows = (*self.windows.windows.values(), *self.done_windows)
        if any(window.classes.max() >= label for window in windows):
            raise InputError(
                "A corrected window has this class or a later one. Erase it there first."
            )
        marks = (mark for mark in self.marks if mark.label != label)
        moved = tuple(replace(m, label=m.label - 1) if m.label > label else m for m in marks)
        later = {n - (n > label): name for n, name in self.state.names.items() if n != label}
        self.set_marks(moved, names=later)

    def next_point(self) -> None:
        """Ask about the most useful place, passing over the one now asked about."""
        if not self.has_model and not self.is_busy and not self.suggestions.is_on:
            raise InputError("There is no model to ask yet. Choose one, or outline an object.")
        self.suggestions.advance()
        self._wake()
        self._changed()

    def answer(self, label: int) -> None:
        if (point := self.suggestions.point) is not None:
            self.suggestions.advance()
            self.add(Mark(label, point[None]), answers=point)

    def model_for(self, state: SessionState, progress: Progress = no_progress) -> Model:
        """Return the model to save or run. This may have to fit, so it is not for a GUI thread."""
        fit = self._fit
        model = fit.model if fit.serves(state) else None
        if (model := model or state.reference.fitted(self.marked(state), progress)) is None:
            raise InputError("There is no model yet. Choose one, or outline an object.")
        return finished(model, state.threshold, state.names)

    def marked(self, state: SessionState) -> list[Marked]:
        """Return the images that teach, in the order of their series."""
        own = Marked(self.image, state.marks + state.lessons, state.dropped, state.scene)
        images = {n: other for n, other in self._others.items() if other.marks or other.dropped}
        if own.marks or own.dropped or not images:
            images[self.workspace.settings.current] = own
        return [images[number] for number in sorted(images)]

    def learn(
        self,
        state: SessionState,
        progress: Progress,
        objects: ListedObjects | None = None,
        **options: Any,
    ) -> Reference | None:
        """Return a reference with a network learnt from marks, corrections and windows.

        Return None if learning did not help. ``objects`` are this image's, if they are at hand.
        ``options`` go to ``Model.adapt``.
        """
        place, base = self.workspace.settings.current, state.reference.model(progress)
        # The model's own names, since the user's are laid over every fit afterwards.
        names = base.class_names if base else (UNNAMED,)
        names += tuple(f"class {n}" for n in range(len(names) + 1, len(self.class_names)))
        images = self._others | {place: Marked(self.image, state.marks, state.dropped)}
        windows = self.other_windows | {place: self.windows.done}
        marked = []
        for number, one in sorted(images.items()):
            saved = saved_proofreading(one.image)
            lessons = saved.dense_lessons(progress, objects if number == place else None)
            one = one._replace(marks=one.marks + lessons)
            done = [own.after(saved.edits, one.image) for own in windows.get(number, [])]
            if any(windows.values()):
                labels = WindowLabels(done, one.image.spatial_shape, one.image.frames, names)
                one = one._replace(labels=labels, cover=SureParts(one.image, done, saved.edits))
            if one.marks or one.dropped or done:
                marked.append(one)
        return state.reference.learnt(marked or [Marked(self.image)], progress, **options)

    def adopt(self, learnt: Reference, earlier: Reference) -> None:
        """Begin a new round with what ``learn`` returned."""
        settings = self.workspace.settings
        round = max(settings.round, *(one.round for one in self.done_windows), 0) + 1
        self.choose(reference=learnt, earlier=earlier, threshold=None, is_comparing=True)
        self._note(round=round, earlier_round=settings.round)

    def discard_learning(self) -> None:
        if (earlier := self.state.earlier) is not None:
            self.choose(reference=earlier, earlier=None, is_comparing=False)
            self._note(round=self.workspace.settings.earlier_round)

    def _note(self, **settings: Any) -> None:
        with reporting(self._failed, _NOT_KEPT):
            self.workspace.update(**settings)

    def close(self) -> None:
        self.encoding.close()
        super().close()

    def _save(self) -> None:
        state, settings, key = self.state, self.workspace.settings, self.image.fingerprint()
        self.autosave.save(state.marks, state.names)
        dropped = {k: v for k, v in (settings.dropped | {key: sorted(state.dropped)}).items() if v}
        marked = settings.marked | ({key: settings.current} if self.workspace.series else {})
        self.workspace.update(
            threshold=state.threshold, names=state.names, dropped=dropped, marked=marked
        )

    def _progress(self, is_stale: Callable[[], bool]) -> Progress:
        def report(stage: str, done: int, total: int) -> None:
            if self.is_closed or is_stale():
                raise Cancelled
            # Any change repaints the window, which with no GPU takes the cores from the work.
            if stage != self.stage and time.monotonic() > self._quiet_until:
                self.stage, self._quiet_until = stage, time.monotonic() + _QUIET_SECONDS
                self._changed()

        return report

    def _serve(self) -> None:
        state = self.state
        self.stage, self._quiet_until = "", time.monotonic() + _QUIET_SECONDS
        # A newer click does not cancel a fit, since the next fit reuses its cached features.
        lasting = self._progress(lambda: self.state.reference is not state.reference)
        if not self._fit.serves(state):
            self._refit(state, lasting)
        if (model := self._fit.model) is None:
            if self.suggestions.point is None:
                self.suggestions.stop()
            if self._painted is not state:
                self._publish(state, None)
            return
        if self.suggestions.needs_points(model):
            self._suggest(model, lasting)
        if self._painted is not state:
            self._paint(state, model, self._progress(lambda: self.state is not state))
        if self._checked is not self._fit and self.state is state:
            self._checked = self._fit
            with taking_notes(self.notes.append):
                warn_if_unsuited(model, self.image)

    def _refit(self, state: SessionState, progress: Progress) -> None:
        fit, notes = self._fit, list[str]()
        try:
            if fit.state.reference is not state.reference or fit.model is None:
                fit = _Fit()
                progress("Preparing the reference", 0, 1)
                if (base := state.reference.model(progress)) is not None:
                    self._show_first_look(base, state)
                    fit = replace(fit, base=base, held=click_marks(base.clicks(self.image)))
                if base or state.marks or state.lessons or self.workspace.settings.recipe:
                    with reporting(self._failed, _NOT_KEPT):
                        self.workspace.keep(state.reference, state.earlier)
            progress("Fitting", 0, 1)
            with taking_notes(notes.append):
                model = state.reference.fitted(self.marked(state), progress)
        except Cancelled:
            raise
        except Exception as error:  # recorded as a fit with no model, so that it is told once
            model, notes = None, []
            self._failed(error)
        self._fit, self.notes = replace(fit, state=state, model=model), notes

    def _show_first_look(self, base: Model, state: SessionState) -> None:
        """Surveying a huge volume takes seconds, so show the reference on this view meanwhile."""
        view, is_huge = self.state.view, math.prod(self.image.spatial_shape) > _HUGE_VOXELS
        if is_huge and view is not None and state.show == "prediction":
            with suppress(InputError):  # the fit will report it
                self.picture = rendering.first_look(base, self.image, view)
                self._changed()

    def _suggest(self, model: Model, progress: Progress) -> None:
        progress("Choosing points", 0, 1)
        seen = list(self.suggestions.seen)
        skip = Clicks((None,) * len(seen), np.array(seen), np.zeros(len(seen))) if seen else None
        try:
            points = model.suggest(self.image, AHEAD, skip=skip, progress=progress).points
            if not len(points):
                raise InputError("No unlabelled point is left to suggest. Click where you like.")
        except Exception:
            self.suggestions.stop()
            raise
        self.suggestions.offer(model, points)
        self._changed()

    def _paint(self, state: SessionState, latest: Model, progress: Progress) -> None:
        model: Model | None = latest
        if state.show == "before":
            model = self._compared("before", state.reference, [Marked(self.image)], progress)
        if model is None or (view := state.view) is None:
            self._publish(state, None)
            return
        model = finished(model, state.threshold, state.names)
        has_shortcut = self._previewer.has_shortcut(model, view.region, view.frame)
        for rough in (True, False) if has_shortcut else (False,):
            picture = rendering.paint(
                self._previewer, model, view, state.show, state.truth, rough, progress
            )
            self._publish(state, picture)
        if state.is_comparing and state.earlier is not None:
            earlier = self._compared("earlier", state.earlier, self.marked(state), progress)
            models = (earlier, model)
            self.comparison = rendering.side_by_side(self._previewer, models, view, progress)
            self._changed()
        self._painted = state

    def _compared(
        self, role: str, reference: Reference, marked: list[Marked], progress: Progress
    ) -> Model | None:
        """Return a model that is shown for comparison, which is fitted once per reference."""
        if self._for_comparison.get(role, (None,))[0] is not reference:
            self._for_comparison[role] = (reference, reference.fitted(marked, progress))
        return self._for_comparison[role][1]

    def _publish(self, state: SessionState, picture: Picture | None) -> None:
        with self._lock:
            if self.state is state:
                self.picture = picture
        self._changed()
