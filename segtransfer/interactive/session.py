"""One person annotating one image: the state behind an interactive shell, with no GUI in it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from segtransfer._errors import Cancelled, InputError
from segtransfer._types import Array, Progress, no_progress
from segtransfer.interactive.marks import (
    Autosave,
    Mark,
    Marks,
    click_marks,
    without_repeats,
)
from segtransfer.interactive.notes import collected_notes
from segtransfer.interactive.preview import Previewer
from segtransfer.interactive.reference import Reference, finished
from segtransfer.interactive.suggestion_queue import SuggestionQueue
from segtransfer.interactive.view import Picture, Show, View, paint
from segtransfer.interactive.worker import LatestWorker
from segtransfer.io.annotations.clicks import Clicks
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model

_QUIET_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class SessionState:
    """Everything that the user has chosen. ``names`` are those of the classes that they added."""

    reference: Reference = field(default_factory=Reference)
    marks: Marks = ()
    names: dict[int, str] = field(default_factory=dict)
    threshold: float | None = None
    view: View | None = None
    show: Show = "prediction"
    truth: Labels | None = None


@dataclass(frozen=True, eq=False)
class _Fit:
    """``held`` are the clicks that the reference brought for this image."""

    reference: Reference | None = None
    marks: Marks = ()
    model: Model | None = None
    base: Model | None = None
    held: Marks = ()

    def serves(self, state: SessionState) -> bool:
        return self.reference is state.reference and self.marks == state.marks


class Session:
    """Methods return at once; fitting, previews and suggestions follow on a thread.

    Parameters
    ----------
    changed
        Called, from any thread, when an attribute has changed.
    failed
        Called, from any thread, with what went wrong.
    """

    def __init__(
        self,
        image: Image,
        changed: Callable[[], None],
        failed: Callable[[Exception], None],
    ) -> None:
        self.image, self.state, self.suggestions = image, SessionState(), SuggestionQueue()
        self.picture: Picture | None = None
        self.stage, self._quiet_until = "", 0.0
        self.notes: list[str] = []
        self.autosave = Autosave(image)
        self._changed, self._failed = changed, failed
        self._previewer, self._fit = Previewer(image), _Fit()
        self._history: list[tuple[Marks, Array | None]] = []
        self._unjudged: list[tuple[Mark, Model]] = []
        self._was_predicted: dict[Mark, bool] = {}
        self._painted: SessionState | None = None
        self._before: tuple[Reference, Model | None] | None = None
        self._lock = threading.Lock()
        self._worker = LatestWorker(self._serve, failed, changed)
        try:
            marks, names = self.autosave.load()
            self.state = SessionState(marks=marks, names=names)
        except InputError as error:
            failed(error)

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    @property
    def has_model(self) -> bool:
        return self._fit.model is not None

    @property
    def marks(self) -> Marks:
        """The user's marks, after the clicks that the reference holds for this image."""
        held = self._fit.held if self._fit.reference is self.state.reference else ()
        return without_repeats(held + self.state.marks)

    @property
    def class_names(self) -> tuple[str, ...]:
        """From the background, which is 0."""
        known = self._fit.base.class_names if self._fit.base else ("foreground",)
        count = max(len(known), *self.state.names, *(mark.label for mark in self.state.marks), 1)
        added = (self.state.names.get(n, f"class {n}") for n in range(len(known) + 1, count + 1))
        return ("background", *known, *added)

    @property
    def threshold(self) -> float:
        """The user's, or else the one that the model chose."""
        model = self._fit.model
        return self.state.threshold or (model.threshold if model else 0.5)

    @property
    def predicted_clicks(self) -> list[bool]:
        """For each click in turn, whether the model predicted it before learning it."""
        return [
            self._was_predicted[mark] for mark in self.state.marks if mark in self._was_predicted
        ]

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def choose(self, **choices: Any) -> None:
        """Change fields of the state."""
        if all(getattr(self.state, name) == value for name, value in choices.items()):
            return
        with self._lock:
            if choices.get("reference", self.state.reference) is not self.state.reference:
                self.picture = None
                self.suggestions.stop()
            self.state = replace(self.state, **choices)
        self._worker.wake()
        self._changed()
        if choices.keys() & {"marks", "names"}:
            try:
                self.autosave.save(self.state.marks, self.state.names)
            except (InputError, OSError) as error:
                self._failed(InputError(f"Clicks are not being kept; save them yourself. {error}"))

    def add(self, mark: Mark, answers: Array | None = None) -> None:
        if not mark.is_stroke and (model := self._fit.model) is not None:
            self._unjudged.append((mark, self._finished(model, self.state)))
        self.set_marks((*self.state.marks, mark), answers)

    def set_marks(self, marks: Marks, answers: Array | None = None) -> None:
        """Replace the marks, as one step that can be undone."""
        self._history.append((self.state.marks, answers))
        self.choose(marks=without_repeats(marks))

    def undo(self) -> None:
        """Take back the last change of the marks. A point that was answered is asked again."""
        if self._history:
            marks, answered = self._history.pop()
            if answered is not None:
                self.suggestions.ask_again(answered)
            self.choose(marks=marks)

    def add_class(self, name: str) -> None:
        known = self.class_names
        if not name.strip() or name.strip() in known:
            raise InputError(f"The class name {name!r} is empty or taken. Give another.")
        self.choose(names=self.state.names | {len(known): name.strip()})

    def next_point(self) -> None:
        """Ask about the most useful place, passing over the one now asked about."""
        if not self.has_model and not self.is_busy:
            raise InputError("There is no model to ask yet. Pick a reference, or click an object.")
        self.suggestions.advance()
        self._worker.wake()
        self._changed()

    def answer(self, label: int) -> None:
        if (point := self.suggestions.point) is not None:
            self.suggestions.advance()
            self.add(Mark(label, point[None]), answers=point)

    def stop_asking(self) -> None:
        self.suggestions.stop()
        self._changed()

    def model_for(self, state: SessionState, progress: Progress = no_progress) -> Model:
        """Return the model to save or run. This may have to fit, so it is not for a GUI thread."""
        fit = self._fit
        model = fit.model if fit.serves(state) else None
        if (model := model or state.reference.fitted(self.image, state.marks, progress)) is None:
            raise InputError("There is no model yet. Pick a reference, or click an object.")
        return self._finished(model, state)

    def close(self) -> None:
        self._worker.close()

    def _finished(self, model: Model, state: SessionState) -> Model:
        known = len(self._fit.base.class_names) if self._fit.base else 0
        return finished(model, state.threshold, {n: s for n, s in state.names.items() if n > known})

    def _progress(self, is_stale: Callable[[], bool]) -> Progress:
        def report(stage: str, done: int, total: int) -> None:
            if self._worker.is_closed or is_stale():
                raise Cancelled
            # Any change repaints the window, which with no GPU takes the cores from the work.
            if stage != self.stage and time.monotonic() > self._quiet_until:
                self.stage, self._quiet_until = stage, time.monotonic() + _QUIET_SECONDS
                self._changed()

        return report

    def _serve(self) -> None:
        state = self.state
        self.stage, self._quiet_until = "", time.monotonic() + _QUIET_SECONDS
        # A fit is never dropped for a newer click: what it computes, the next one finds cached.
        lasting = self._progress(lambda: self.state.reference is not state.reference)
        if not self._fit.serves(state):
            self._refit(state, lasting)
        if (model := self._fit.model) is None:
            self.suggestions.stop()
            self._publish(state, None)
            return
        if self.suggestions.needs_points(model):
            self._suggest(model, lasting)
        if self._painted is not state:
            self._paint(state, model, self._progress(lambda: self.state is not state))
        while self._unjudged and self.state is state:
            mark, earlier = self._unjudged.pop(0)
            frame, *voxel = mark.points[0].tolist()
            region = tuple(slice(at, at + 1) for at in voxel)
            mask = self._previewer.view(earlier, region, frame, ["mask"])["mask"]
            self._was_predicted[mark] = mask.item() == mark.label

    def _refit(self, state: SessionState, progress: Progress) -> None:
        fit = self._fit
        try:
            if fit.reference is not state.reference or fit.model is None:
                fit = _Fit(state.reference)
                progress("Preparing the reference", 0, 1)
                if (base := state.reference.model(progress)) is not None:
                    fit = replace(fit, base=base, held=click_marks(base.clicks(self.image)))
            progress("Fitting", 0, 1)
            with collected_notes() as notes:
                model = state.reference.fitted(self.image, state.marks, progress)
        except Cancelled:
            raise
        except Exception as error:  # recorded as a fit with no model, so that it is told once
            model, notes = None, []
            self._failed(error)
        self._fit, self.notes = replace(fit, marks=state.marks, model=model), notes

    def _suggest(self, model: Model, progress: Progress) -> None:
        progress("Choosing points", 0, 1)
        seen = self.suggestions.seen
        skip = Clicks((None,) * len(seen), np.array(seen), np.zeros(len(seen))) if seen else None
        try:
            points = model.suggest(
                self.image, SuggestionQueue.AHEAD, skip=skip, progress=progress
            ).points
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
            if self._before is None or self._before[0] is not state.reference:
                self._before = (state.reference, state.reference.fitted(self.image, (), progress))
            model = self._before[1]
        if model is None or (view := state.view) is None:
            self._publish(state, None)
            return
        model = self._finished(model, state)
        has_shortcut = self._previewer.has_shortcut(model, view.region, view.frame)
        for rough in (True, False) if has_shortcut else (False,):
            picture = paint(self._previewer, model, view, state.show, state.truth, rough, progress)
            self._publish(state, picture)
        self._painted = state

    def _publish(self, state: SessionState, picture: Picture | None) -> None:
        with self._lock:
            if self.state is state:
                self.picture = picture
        self._changed()
