"""The panel's third step: learning a network."""

from collections.abc import Callable

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QWidget

from segtransfer._types import Array, Progress
from segtransfer.interactive.reference import Reference
from segtransfer.interactive.worker import taking_notes
from segtransfer.plugin.controller import LEARN, Controller
from segtransfer.plugin.steps.controls import Caption, Step, TaskRow, button, row, switch

_SIDE = 420
_ABOUT_LEARNING = (
    "After about 40 clicks, a network gives a better mask. It learns from your marks and edits, "
    "and takes a few minutes, in which you can go on working."
)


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
        self.outcome = Caption(_ABOUT_LEARNING)
        self.learn = TaskRow(
            controller, LEARN, button("Learn a network", self._learn), "The model stays as it is"
        )
        self.compare = switch("Before and after", self._toggle_comparison)
        self.discard = button("Discard", self._discard, "Go back to the model before learning")
        self.comparison = ComparisonWindow(self, lambda: self._choose(is_comparing=False))
        self.form.addRow(self.learn)
        self.form.addRow(row(self.compare, self.discard))
        self.form.addRow(self.outcome)

    def refresh(self) -> None:
        annotator = self.controller.annotator
        self.setEnabled(annotator is not None)
        if annotator is None:
            self.comparison.hide()
            return
        session = annotator.session
        self.learn.start.setEnabled(session.has_model)
        for widget in (self.compare, self.discard):
            widget.setEnabled(session.state.earlier is not None)
        self.compare.setChecked(session.state.is_comparing)
        self.comparison.show_pictures(session.comparison if session.state.is_comparing else [])

    def _learn(self) -> None:
        session = self.annotator.session
        state = session.state

        def work(progress: Progress) -> tuple[Reference | None, str]:
            notes: list[str] = []
            with taking_notes(notes.append):
                reference = session.learn(state, progress)
            return reference, next((text for text in notes[::-1] if text.startswith("Learn")), "")

        def done(result: tuple[Reference | None, str]) -> None:
            reference, outcome = result
            self.outcome.setText(outcome)
            if reference is not None:
                session.choose(
                    reference=reference, earlier=state.reference, threshold=None, is_comparing=True
                )

        self.controller.start(LEARN, work, done)

    def _toggle_comparison(self) -> None:
        self._choose(is_comparing=not self.annotator.session.state.is_comparing)

    def _discard(self) -> None:
        self._choose(
            reference=self.annotator.session.state.earlier, earlier=None, is_comparing=False
        )
        self.outcome.setText(_ABOUT_LEARNING)

    def _choose(self, **choices: object) -> None:
        if self.controller.annotator is not None:
            self.controller.annotator.session.choose(**choices)
