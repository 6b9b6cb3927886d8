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
from segtransfer.interactive.suggestion_queue import Guide
from segtransfer.interactive.view import Picture, Show, View, paint
from segtransfer.interactive.worker import LatestWorker
from segtransfer.io.annotations.clicks import Clicks
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.images.image import Image
from segtransfer.model.model import Model

_QUIET_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class Wish:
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

    def serves(self, wish: Wish) -> bool:
        return self.reference is wish.reference and self.marks == wish.marks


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
        memory: int = 2**30,
    ) -> None:
        self.image, self.wish, self.guide = image, Wish(), Guide()
        self.picture: Picture | None = None
        self.stage, self._quiet_until = "", 0.0
        self.notes: list[str] = []
        self.autosave = Autosave(image)
        self._changed, self._failed = changed, failed
        self._previewer, self._fit = Previewer(image, memory), _Fit()
        self._history: list[tuple[Marks, Array | None]] = []
        self._unjudged: list[tuple[Mark, Model]] = []
        self._foreseen: dict[Mark, bool] = {}
        self._painted: Wish | None = None
        self._before: tuple[Reference, Model | None] | None = None
        self._lock = threading.Lock()
        self._worker = LatestWorker(self._serve, failed, changed)
        try:
            marks, names = self.autosave.load()
            self.wish = Wish(marks=marks, names=names)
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
        held = self._fit.held if self._fit.reference is self.wish.reference else ()
        return without_repeats(held + self.wish.marks)

    @property
    def class_names(self) -> tuple[str, ...]:
        """From the background, which is 0."""
        known = self._fit.base.class_names if self._fit.base else ("foreground",)
        count = max(len(known), *self.wish.names, *(mark.label for mark in self.wish.marks), 1)
        added = (self.wish.names.get(n, f"class {n}") for n in range(len(known) + 1, count + 1))
        return ("background", *known, *added)

    @property
    def threshold(self) -> float:
        """The user's, or else the one that the model chose."""
        model = self._fit.model
        return self.wish.threshold or (model._machine.threshold if model else 0.5)

    @property
    def foreseen(self) -> list[bool]:
        """For each click in turn, whether the model predicted it before learning it."""
        return [self._foreseen[mark] for mark in self.wish.marks if mark in self._foreseen]

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def choose(self, **choices: Any) -> None:
        """Change fields of the wish."""
        if all(getattr(self.wish, name) == value for name, value in choices.items()):
            return
        with self._lock:
            if choices.get("reference", self.wish.reference) is not self.wish.reference:
                self.picture = None
                self.guide.stop()
            self.wish = replace(self.wish, **choices)
        self._worker.wake()
        self._changed()
        if choices.keys() & {"marks", "names"}:
            try:
                self.autosave.save(self.wish.marks, self.wish.names)
            except (InputError, OSError) as error:
                self._failed(InputError(f"Clicks are not being kept; save them yourself. {error}"))

    def add(self, mark: Mark, answers: Array | None = None) -> None:
        if not mark.is_stroke and (model := self._fit.model) is not None:
            self._unjudged.append((mark, self._finished(model, self.wish)))
        self.set_marks((*self.wish.marks, mark), answers)

    def set_marks(self, marks: Marks, answers: Array | None = None) -> None:
        """Replace the marks, as one step that can be undone."""
        self._history.append((self.wish.marks, answers))
        self.choose(marks=without_repeats(marks))

    def undo(self) -> None:
        """Take back the last change of the marks. A point that was answered is asked again."""
        if self._history:
            marks, answered = self._history.pop()
            if answered is not None:
                self.guide.ask_again(answered)
            self.choose(marks=marks)

    def add_class(self, name: str) -> None:
        known = self.class_names
        if not name.strip() or name.strip() in known:
            raise InputError(f"The class name {name!r} is empty or taken. Give another.")
        self.choose(names=self.wish.names | {len(known): name.strip()})

    def next_point(self) -> None:
        """Ask about the most useful place, passing over the one now asked about."""
        if not self.has_model and not self.is_busy:
            raise InputError("There is no model to ask yet. Pick a reference, or click an object.")
        self.guide.advance()
        self._worker.wake()
        self._changed()

    def answer(self, label: int) -> None:
        if (point := self.guide.point) is not None:
            self.guide.advance()
            self.add(Mark(label, point[None]), answers=point)

    def stop_asking(self) -> None:
        self.guide.stop()
        self._changed()

    def model_for(self, wish: Wish, progress: Progress = no_progress) -> Model:
        """Return the model to save or run. This may have to fit, so it is not for a GUI thread."""
        fit = self._fit
        model = fit.model if fit.serves(wish) else None
        if (model := model or wish.reference.fitted(self.image, wish.marks, progress)) is None:
            raise InputError("There is no model yet. Pick a reference, or click an object.")
        return self._finished(model, wish)

    def close(self) -> None:
        self._worker.close()

    def _finished(self, model: Model, wish: Wish) -> Model:
        known = len(self._fit.base.class_names) if self._fit.base else 0
        return finished(model, wish.threshold, {n: s for n, s in wish.names.items() if n > known})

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
        wish = self.wish
        self.stage, self._quiet_until = "", time.monotonic() + _QUIET_SECONDS
        # A fit is never dropped for a newer click: what it computes, the next one finds cached.
        lasting = self._progress(lambda: self.wish.reference is not wish.reference)
        if not self._fit.serves(wish):
            self._refit(wish, lasting)
        if (model := self._fit.model) is None:
            self.guide.stop()
            self._publish(wish, None)
            return
        if self.guide.needs_points(model):
            self._suggest(model, lasting)
        if self._painted is not wish:
            self._paint(wish, model, self._progress(lambda: self.wish is not wish))
        while self._unjudged and self.wish is wish:
            mark, earlier = self._unjudged.pop(0)
            frame, *voxel = mark.points[0].tolist()
            region = tuple(slice(at, at + 1) for at in voxel)
            mask = self._previewer.view(earlier, region, frame, ["mask"])["mask"]
            self._foreseen[mark] = mask.item() == mark.label

    def _refit(self, wish: Wish, progress: Progress) -> None:
        fit = self._fit
        try:
            if fit.reference is not wish.reference or fit.model is None:
                fit = _Fit(wish.reference)
                progress("Preparing the reference", 0, 1)
                if (base := wish.reference.model(progress)) is not None:
                    fit = replace(fit, base=base, held=click_marks(base.clicks(self.image)))
            progress("Fitting", 0, 1)
            with collected_notes() as notes:
                model = wish.reference.fitted(self.image, wish.marks, progress)
        except Cancelled:
            raise
        except Exception as error:  # recorded as a fit with no model, so that it is told once
            model, notes = None, []
            self._failed(error)
        self._fit, self.notes = replace(fit, marks=wish.marks, model=model), notes

    def _suggest(self, model: Model, progress: Progress) -> None:
        progress("Choosing points", 0, 1)
        seen = self.guide.seen
        skip = Clicks((None,) * len(seen), np.array(seen), np.zeros(len(seen))) if seen else None
        try:
            points = model.suggest(self.image, Guide.AHEAD, skip=skip, progress=progress).points
            if not len(points):
                raise InputError("No unlabelled point is left to suggest. Click where you like.")
        except Exception:
            self.guide.stop()
            raise
        self.guide.offer(model, points)
        self._changed()

    def _paint(self, wish: Wish, latest: Model, progress: Progress) -> None:
        model: Model | None = latest
        if wish.show == "before":
            if self._before is None or self._before[0] is not wish.reference:
                self._before = (wish.reference, wish.reference.fitted(self.image, (), progress))
            model = self._before[1]
        if model is None or (view := wish.view) is None:
            self._publish(wish, None)
            return
        model = self._finished(model, wish)
        has_shortcut = self._previewer.has_shortcut(model, view.region, view.frame)
        for rough in (True, False) if has_shortcut else (False,):
            picture = paint(self._previewer, model, view, wish.show, wish.truth, rough, progress)
            self._publish(wish, picture)
        self._painted = wish

    def _publish(self, wish: Wish, picture: Picture | None) -> None:
        with self._lock:
            if self.wish is wish:
                self.picture = picture
        self._changed()
