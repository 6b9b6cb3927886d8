"""The panel's third section: whether the clicks help."""

from napari.layers import Image, Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider

from segtransfer.interactive.session import Session
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.controls import Choice, Section, button, caption, row
from segtransfer.plugin.section_inputs import users_layers

_SHOWS = [
    ("Prediction", "prediction"),
    ("Before my clicks  (B)", "before"),
    ("Uncertainty  (U)", "uncertainty"),
]
_RECENT = 10


class CheckSection(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__("3  Check")
        self._controller = controller
        self._truth: object = None
        self.shown = Choice(_SHOWS)
        self.truth = Choice(tip="Labels to compare with. The model never learns from them.")
        self.threshold, self._number = QSlider(Qt.Orientation.Horizontal), QLabel("0.50")
        self.threshold.setRange(1, 99)
        self.threshold.setValue(50)
        self.threshold.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.threshold.setToolTip("Raising it shrinks the mask. It is saved with the model.")
        self.automatic = button(
            "Auto", lambda: self._choose(threshold=None), "Let the model choose"
        )
        self.scores = caption()
        self.form.addRow("Show", self.shown)
        self.form.addRow("Threshold", row(self.threshold, self._number, self.automatic))
        self.form.addRow("Truth", self.truth)
        self.form.addRow(self.scores)
        self.shown.activated.connect(lambda: self._choose(show=self.shown.value))
        self.threshold.valueChanged.connect(lambda value: self._choose(threshold=value / 100))
        self.truth.activated.connect(lambda: controller.changed())

    def refresh(self) -> None:
        controller = self._controller
        layers = users_layers(controller.viewer, (Labels, Image))
        self.truth.offer([("None", None), *(x for x in layers if x[1] is not controller.layer)])
        if self.truth.value is not self._truth:
            self._truth = self.truth.value
            controller.set_truth(self._truth)
        self.setEnabled(controller.annotator is not None)
        if controller.annotator is None:
            self.scores.clear()
            return
        session = controller.annotator.session
        self.shown.offer(_SHOWS + [("Errors against the truth", "errors")] * bool(self._truth))
        self.shown.select(session.state.show)
        self.threshold.blockSignals(True)
        self.threshold.setValue(round(100 * session.threshold))
        self.threshold.blockSignals(False)
        self.automatic.setEnabled(session.state.threshold is not None)
        self._number.setText(f"{session.threshold:.2f}")
        self.scores.setText("\n".join(_scores(session)))
        self.scores.setVisible(bool(self.scores.text()))

    def _choose(self, **choices: object) -> None:
        if self._controller.annotator is not None:
            self._controller.annotator.session.choose(**choices)


def _scores(session: Session) -> list[str]:
    lines = []
    if predicted_clicks := session.predicted_clicks:
        line = (
            f"Predicted before learning: {sum(predicted_clicks)} of {len(predicted_clicks)} clicks"
        )
        if len(predicted_clicks) > _RECENT:
            line += f", {sum(predicted_clicks[-_RECENT:])} of the last {_RECENT}"
        lines.append(f"{line}.")
    if (picture := session.picture) is not None:
        if picture.iou is not None:
            lines.append(f"IoU with the truth in this view: {picture.iou:.2f}.")
        if picture.kind == "errors":
            lines.append("Red: found. Green: false. Blue: missed.")
    return lines
