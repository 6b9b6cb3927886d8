"""The panel's third step: whether the clicks help, and learning a network."""

from collections.abc import Callable

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QSlider, QWidget

from segtransfer._types import Array, Progress
from segtransfer.interactive.reference import Reference
from segtransfer.interactive.session import Session
from segtransfer.interactive.worker import collected_notes
from segtransfer.plugin.controller import LEARN, Controller
from segtransfer.plugin.steps.controls import Caption, Choice, Step, TaskRow, button, row, switch
from segtransfer.plugin.steps.image_step import users_layers

_SIDE = 420
_SHOWS = [
    ("Prediction", "prediction"),
    ("Before my clicks  (B)", "before"),
    ("Uncertainty  (U)", "uncertainty"),
]
_ERRORS = ("Errors against the truth", "errors")
_RECENT = 10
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
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.shown = Choice(_SHOWS)
        self.truth = Choice(tip="Labels to compare with. The model never learns from them.")
        self.threshold, self._number = QSlider(Qt.Orientation.Horizontal), QLabel("0.50")
        self.threshold.setRange(1, 99)
        self.threshold.setValue(50)
        self.threshold.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.threshold.setToolTip("Raising it shrinks the mask. It is saved with the model.")
        self.automatic = button("Auto", lambda: self._choose(threshold=None), "The model's own")
        self.scores, self.outcome = Caption(lines=4), Caption(_ABOUT_LEARNING, lines=5)
        self.learn = TaskRow(
            controller, LEARN, button("Learn a network", self._learn), "The model stays as it is"
        )
        self.compare = switch("Before and after", self._toggle_comparison)
        self.discard = button("Discard", self._discard, "Go back to the model before learning")
        self.comparison = ComparisonWindow(self, lambda: self._choose(is_comparing=False))
        self.form.addRow("Show", self.shown)
        self.form.addRow("Threshold", row(self.threshold, self._number, self.automatic))
        self.form.addRow("Truth", self.truth)
        self.form.addRow(self.scores)
        self.form.addRow(self.learn)
        self.form.addRow(row(self.compare, self.discard))
        self.form.addRow(self.outcome)
        self.shown.activated.connect(lambda: self._choose(show=self.shown.value))
        self.threshold.valueChanged.connect(lambda value: self._choose(threshold=value / 100))
        self.truth.activated.connect(lambda: controller.changed())

    def refresh(self) -> None:
        controller = self.controller
        layers = users_layers(controller.viewer, (Labels, Image))
        self.truth.offer([("None", None), *(x for x in layers if x[1] is not controller.layer)])
        if self.truth.value is not controller.truth:
            controller.set_truth(self.truth.value)
        self.setEnabled(controller.annotator is not None)
        if controller.annotator is None:
            self.scores.clear()
            self.comparison.hide()
            return
        session = controller.annotator.session
        self.shown.offer(_SHOWS if controller.truth is None else [*_SHOWS, _ERRORS])
        self.shown.select(session.state.show)
        self.threshold.blockSignals(True)
        self.threshold.setValue(round(100 * session.threshold))
        self.threshold.blockSignals(False)
        self.automatic.setEnabled(session.state.threshold is not None)
        self._number.setText(f"{session.threshold:.2f}")
        self.scores.setText("\n".join(_scores(session)))
        self.learn.start.setEnabled(session.has_model)
        for widget in (self.compare, self.discard):
            widget.setEnabled(session.state.earlier is not None)
        self.compare.setChecked(session.state.is_comparing)
        self.comparison.show_pictures(session.comparison if session.state.is_comparing else [])

    def _learn(self) -> None:
        session = self.annotator.session
        state = session.state

        def work(progress: Progress) -> tuple[Reference | None, str]:
            with collected_notes() as notes:
                reference = session.learn(state, progress)
            texts = (note.getMessage() for note in reversed(notes))
            return reference, next((text for text in texts if text.startswith("Learn")), "")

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


def _scores(session: Session) -> list[str]:
    lines = []
    if hits := session.predicted_clicks:
        line = f"Predicted before learning: {sum(hits)} of {len(hits)} clicks"
        if len(hits) > _RECENT:
            line += f", {sum(hits[-_RECENT:])} of the last {_RECENT}"
        lines.append(f"{line}.")
    if (picture := session.picture) is not None:
        if picture.iou is not None:
            lines.append(f"IoU with the truth in this view: {picture.iou:.2f}.")
        if picture.kind == "errors":
            lines.append("Red: found. Green: false. Blue: missed.")
    return lines
