"""The panel's third step: correct a few windows in full, learn from them, and go round again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QWidget

from segtransfer._errors import InputError
from segtransfer._grid import block_around
from segtransfer._types import Array, Progress
from segtransfer.interactive.reference import Reference
from segtransfer.interactive.window_loop import filled_window, round_report
from segtransfer.interactive.worker import taking_notes
from segtransfer.model.earlier_windows import MissingImages
from segtransfer.plugin.controller import LEARN, WINDOW, Controller
from segtransfer.plugin.corrector import WINDOW_TOOLS
from segtransfer.plugin.steps.controls import Caption, Choice, Step, TaskRow, button, row, switch
from segtransfer.plugin.steps.tools import ToolButtons

_SIDE = 420
_NO_WINDOW = (
    "Go to a window and correct all that is in it. After four to six, learn. Marks alone serve "
    "too, from about 40 on."
)
_ABOUT_LEARNING = "It learns from your windows, marks and edits, and takes a few minutes."
_WHERE_IS = (
    "The reference has labels on %s, which cannot be found. Learning needs the images too. Do you "
    "have them in another folder?"
)
_OWN_SIDE = 256  # pixels


class ComparisonWindow(QDialog):
    def __init__(self, parent: QWidget, closed: Callable[[], None]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Before and after learning. It follows the view.")
        self.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
        self.pictures, self._shown = [QLabel(), QLabel()], list[Array]()
        layout = QGridLayout(self)
        for column, title in enumerate(("Before", "After")):
            layout.addWidget(QLabel(title), 0, column)
            layout.addWidget(self.pictures[column], 1, column)
        self.rejected.connect(closed)

    def show_pictures(self, pictures: list[Array]) -> None:
        if pictures and not self.isVisible() and (step := self.parentWidget()):
            # Qt would centre it on the panel, where it hides the scores.
            self.move((step.window() or step).pos())
        self.setVisible(bool(pictures))
        if pictures is self._shown:
            return
        self._shown = pictures
        for label, colours in zip(self.pictures, pictures, strict=False):
            height, width, _ = colours.shape
            data = np.ascontiguousarray(colours).tobytes()
            picture = QImage(data, width, height, 3 * width, QImage.Format.Format_RGB888)
            new_width = _SIDE * width // max(width, height)
            smooth = Qt.TransformationMode.SmoothTransformation
            label.setPixmap(QPixmap.fromImage(picture.scaledToWidth(new_width, smooth)))


class LearnStep(Step):
    name = "Learn"

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._scored: object = None
        self.next = self.key_button("Next window", "N", self._next, "Where you would teach most")
        self.here = button("Here", self._open_here, "Open a window in the middle of the view")
        self.search = TaskRow(controller, WINDOW, self.next, "No window is lost")
        self.windows = Choice(tip="The windows of this image")
        self.tools = ToolButtons(self, WINDOW_TOOLS)
        self.done = self.key_button(
            "Done", "F", self._finish, "All in it is right. Go to the next."
        )
        self.undo, self.redo = self.undo_and_redo()
        self.reopen = button("Not done", lambda: self.annotator.windows.set_done(False))
        self.rounds, self.outcome = Caption(), Caption(_ABOUT_LEARNING)
        self.learn = TaskRow(
            controller, LEARN, button("Learn a network", self._learn), "The model stays as it is"
        )
        self.compare = switch("Before and after", self._toggle_comparison)
        self.discard = button("Discard", self._discard, "Go back to the model before learning")
        self.comparison = ComparisonWindow(self, lambda: self.choose(is_comparing=False))
        self.form.addRow(top := row(self.search, self.here))
        top.setStretch(0, 1)
        self.form.addRow(listing := row(self.windows, self.reopen))
        listing.setStretch(0, 1)
        self.form.addRow(self.tools)
        self.form.addRow(row(self.undo, self.redo, self.done))
        self.form.addRow(self.learn)
        self.form.addRow(row(self.compare, self.discard))
        self.form.addRow(self.rounds)
        self.form.addRow(self.outcome)
        self.windows.activated.connect(self._window_chosen)

    def refresh(self) -> None:
        annotator = self.controller.annotator
        self.setEnabled(annotator is not None)
        self.tools.refresh(_NO_WINDOW)
        if annotator is None:
            self.comparison.hide()
            return
        session, current = annotator.session, annotator.windows.current
        self._list_windows()
        for widget in (self.next, self.here, self.learn.start):
            widget.setEnabled(session.has_model)
        for widget in (self.undo, self.redo, self.done):
            widget.setEnabled(current is not None)
        self.reopen.setVisible(current is not None and current.is_done)
        if (scored := (session.done_windows, session.workspace.settings.scores)) != self._scored:
            self._scored = scored
            self.rounds.setText("\n".join(round_report(*scored)))
        for widget in (self.compare, self.discard):
            widget.setEnabled(session.state.earlier is not None)
        self.compare.setChecked(session.state.is_comparing)
        self.comparison.show_pictures(session.comparison if session.state.is_comparing else [])

    def _list_windows(self) -> None:
        loop, items = self.annotator.windows, [("No window: the prediction", "")]
        windows = loop.windows | ({loop.current.file_name: loop.current} if loop.current else {})
        for number, (name, window) in enumerate(windows.items(), 1):
            place = f", slice {window.region[0].start}" if loop.image.is_3d else ""
            items.append((f"Window {number}{place}: {'done' if window.is_done else 'open'}", name))
        self.windows.offer(items)
        self.windows.select(loop.current.file_name if loop.current else "")

    def _window_chosen(self) -> None:
        loop = self.annotator.windows
        if loop.current is None or loop.current.file_name != self.windows.value:
            loop.open(loop.windows.get(self.windows.value))

    def _next(self) -> None:
        if not self.controller.task(WINDOW):
            loop, round = self.annotator.windows, self.annotator.session.workspace.settings.round
            self.start_with_model(
                WINDOW, lambda model, p: loop.proposed(model, round, p), loop.open
            )

    def _open_here(self) -> None:
        loop, round = self.annotator.windows, self.annotator.session.workspace.settings.round
        if (view := self.annotator.placement.visible()) is None:
            raise InputError("A window needs a 2D view of the image. Go to one first.")
        centre = [(part.start + part.stop - 1) / 2 for part in view.region]
        place = (
            view.frame,
            block_around(centre, (1, _OWN_SIDE, _OWN_SIDE), loop.image.spatial_shape),
        )
        self.start_with_model(
            WINDOW, lambda model, _: filled_window(model, loop.image, place, round), loop.open
        )

    def _finish(self) -> None:
        if self.annotator.windows.current is not None and not self.controller.task(WINDOW):
            self.annotator.corrector.outline.accept()
            self.annotator.windows.set_done(True, len(self.annotator.session.class_names) - 1)
            self._next()

    def _learn(self, **options: Any) -> None:
        session = self.annotator.session
        state, notes = session.state, list[str]()

        def work(progress: Progress) -> Reference | MissingImages | None:
            try:
                with taking_notes(notes.append):
                    return session.learn(state, progress, **options)
            except MissingImages as missing:
                return missing

        def done(result: Reference | MissingImages | None) -> None:
            if isinstance(result, MissingImages):
                self._ask_for(result, options.get("earlier_images", []))
                return
            self.outcome.setText(" ".join(note for note in notes if note.startswith("Learn")))
            if result is not None:
                session.adopt(result, state.reference)

        self.controller.start(LEARN, work, done)

    def _ask_for(self, missing: MissingImages, folders: list[Path]) -> None:
        title = "Images of an earlier round"
        if self.confirm(title, _WHERE_IS % missing.images):
            if folder := self.ask_for_folder("Choose the folder that holds them"):
                self._learn(earlier_images=[*folders, folder])
        elif self.confirm(title, "Learn without the labels on those images?"):
            self._learn(earlier_images=folders, skip_missing=True)

    def _toggle_comparison(self) -> None:
        self.choose(is_comparing=not self.annotator.session.state.is_comparing)

    def _discard(self) -> None:
        self.annotator.session.discard_learning()
        self.outcome.setText(_ABOUT_LEARNING)
