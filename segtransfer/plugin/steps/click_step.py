"""The panel's second step: classes, marks, the next point and the threshold."""

from collections import Counter
from functools import partial

from napari.layers import Image, Labels, Points
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QColorDialog, QInputDialog, QLabel, QPushButton, QSlider, QVBoxLayout

from segtransfer._wording import counted
from segtransfer.interactive.marks import Marks
from segtransfer.interactive.session import Session
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.linked_layer import LinkedLayer
from segtransfer.plugin.overlays import CLASS_COLOURS, class_colour
from segtransfer.plugin.steps.controls import (
    BrushSize,
    Caption,
    Choice,
    Step,
    button,
    row,
    switch,
)
from segtransfer.plugin.steps.image_step import users_layers

_SHOWS = [
    ("Prediction", "prediction"),
    ("Before my clicks  (B)", "before"),
    ("Uncertainty  (U)", "uncertainty"),
]
_ERRORS = ("Errors against the truth", "errors")
_RECENT = 10


def swatch(colour: str) -> QIcon:
    square = QPixmap(12, 12)
    square.fill(QColor(colour))
    return QIcon(square)


class ClassButtons(QVBoxLayout):
    """One button for each class, which acts as its key does."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self.setSpacing(3)
        self.buttons: list[QPushButton] = []
        self._step = step

    def show_classes(self, texts: list[str], chosen: int | None = None) -> None:
        for label in range(len(self.buttons), len(texts)):
            widget = switch("", partial(self._step.act, Annotator.pick_class, label))
            widget.setStyleSheet("text-align: left; padding-left: 6px")
            self.buttons.append(widget)
            self.addWidget(widget)
        annotator = self._step.controller.annotator
        chosen_colours = annotator.session.workspace.settings.colours if annotator else {}
        for label, widget in enumerate(self.buttons):
            if widget.property("colour") != (colour := class_colour(label, chosen_colours)):
                widget.setProperty("colour", colour)
                widget.setIcon(swatch(colour))
            widget.setVisible(label < len(texts))
            widget.setChecked(label == chosen)
            if label < len(texts):
                key = f" ({label + 1})  " if label < len(CLASS_COLOURS) else " "
                widget.setText(key + texts[label].replace("&", "&&"))


class ClickStep(Step):
    name = "Click"

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._class_list, self._link = ClassButtons(self), LinkedLayer(controller)
        self.classes = self._class_list.buttons
        self.add_class = button("Add…", self._add_class, "Add a class")
        self.rename_class = button("Rename…", self._rename_class, "Rename the chosen class")
        self.delete_class = button("Delete", self._delete_class, "Delete the chosen class")
        self.recolour = button("Colour…", self._recolour, "Change the colour of the chosen class")
        self.next = self.key_button("Next point", "N", lambda: self.annotator.session.next_point())
        self.brush = BrushSize(self)
        self.eraser = switch("Eraser  (E)", lambda: self.annotator.pick_tool("erase"))
        self.linked = Choice(
            tip="Points are clicks of the chosen class. In labels, 1 is background, 2 the object."
        )
        self.hint, self.scores = Caption(lines=3), Caption()
        self.slices = Choice(tip="The slices that have marks. Choose one to go there.")
        self.undo, self.redo = self.undo_and_redo()
        self.clear = button("Clear", lambda: self.annotator.session.set_marks(()), "Of all marks")
        self.shown = Choice(_SHOWS)
        self.truth = Choice(tip="Labels to compare with. The model never learns from them.")
        self.threshold, self._number = QSlider(Qt.Orientation.Horizontal), QLabel("0.50")
        self.threshold.setRange(1, 99)
        self.threshold.setValue(50)
        self.threshold.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.threshold.setToolTip("Raising it shrinks the mask. It is saved with the model.")
        self.automatic = button("Auto", lambda: self.choose(threshold=None), "The model's own")
        self.form.addRow(self._class_list)
        self.form.addRow(row(self.add_class, self.rename_class, self.recolour, self.delete_class))
        self.form.addRow(self.next)
        self.form.addRow(self.hint)
        self.eraser.setMinimumWidth(self.eraser.sizeHint().width())
        self.form.addRow("Brush", row(self.brush, self.eraser))
        self.form.addRow(row(self.undo, self.redo, self.clear))
        self.form.addRow("Threshold", row(self.threshold, self._number, self.automatic))
        self.form.addRow("Show", self.shown)
        self.form.addRow("Go to", self.slices)
        self.form.addRow("Marks from", self.linked)
        self.form.addRow("Truth", self.truth)
        self.form.addRow(self.scores)
        self.linked.activated.connect(lambda: self._link.follow(self.linked.value))
        self.slices.activated.connect(self._go_to_marks)
        self.shown.activated.connect(lambda: self.choose(show=self.shown.value))
        self.threshold.valueChanged.connect(lambda value: self.choose(threshold=value / 100))
        self.truth.activated.connect(lambda: controller.changed())
        self._class_list.show_classes(["background", "foreground"])

    def refresh(self) -> None:
        annotator = self.controller.annotator
        self.setEnabled(annotator is not None)
        is_asking = annotator is not None and annotator.session.suggestions.is_on
        self.next.setText("Skip this point  (N)" if is_asking else "Next point  (N)")
        layers = users_layers(self.controller.viewer, (Labels, Points))
        self.linked.offer([("the canvas only", None), *layers])
        self.linked.select(self._link.layer)
        self._offer_truths()
        if annotator is None:
            return
        session = annotator.session
        counts = Counter((m.label, m.is_stroke) for m in (*session.marks, *session.other_marks))
        texts = []
        for label, name in enumerate(session.class_names):
            text = f"{name}:  {counted(counts[label, False], 'click')}"
            strokes = counts[label, True]
            texts.append(f"{text}, {counted(strokes, 'stroke')}" if strokes else text)
        self._class_list.show_classes(texts, None if annotator.is_erasing else annotator.label)
        self._offer_slices(session.marks)
        self.shown.offer(_SHOWS if self.controller.truth is None else [*_SHOWS, _ERRORS])
        self.shown.select(session.state.show)
        self.threshold.blockSignals(True)
        self.threshold.setValue(round(100 * session.threshold))
        self.threshold.blockSignals(False)
        self.automatic.setEnabled(session.state.threshold is not None)
        self._number.setText(f"{session.threshold:.2f}")
        self.scores.setText("\n".join(_scores(session)))
        self.redo.setEnabled(session.can_redo)
        self.brush.setValue(annotator.brush)
        self.eraser.setChecked(annotator.is_erasing)
        self.undo.setEnabled(session.can_undo)
        self.clear.setEnabled(bool(session.marks))
        if not annotator.is_active:
            self.hint.setText("Another layer is selected. Press a class above to go on clicking.")
        elif is_asking:
            self.hint.setText(
                "What is in the middle of the ring? Press that class's key, or Esc to stop."
            )
        else:
            self.hint.setText(
                "Click to label, and Shift+drag to scribble. Marks teach the model everywhere; "
                "to fix one object alone, go to Objects."
            )

    def _offer_truths(self) -> None:
        controller = self.controller
        layers = users_layers(controller.viewer, (Labels, Image))
        self.truth.offer([("None", None), *(x for x in layers if x[1] is not controller.layer)])
        if self.truth.value is not controller.truth:
            controller.set_truth(self.truth.value)

    def _offer_slices(self, marks: Marks) -> None:
        image = self.annotator.session.image
        counts = Counter(tuple(mark.points[0, :2].tolist()) for mark in marks)
        items = []
        for (frame, z), count in sorted(counts.items()):
            place = f"frame {frame}, " * (image.frames > 1) + f"slice {z}, " * image.is_3d
            items.append((place + counted(count, "mark"), (frame, z)))
        self.slices.offer(items)
        self.form.setRowVisible(self.slices, image.is_3d or image.frames > 1)

    def _go_to_marks(self) -> None:
        points = (mark.points[0] for mark in reversed(self.annotator.session.marks))
        self.annotator.placement.fly_to(
            next(p for p in points if tuple(p[:2]) == self.slices.value)
        )

    def _recolour(self) -> None:
        workspace, label = self.annotator.session.workspace, self.annotator.label
        colours = workspace.settings.colours
        colour = QColorDialog.getColor(QColor(class_colour(label, colours)), self)
        if colour.isValid():
            workspace.update(colours=colours | {label: colour.name()})
            self.controller.changed()

    def _add_class(self) -> None:
        name, accepted = QInputDialog.getText(self, "Add a class", "Name")
        if accepted:
            self.annotator.session.add_class(name)
            self.annotator.label = len(self.annotator.session.class_names) - 1

    def _rename_class(self) -> None:
        name, accepted = QInputDialog.getText(self, "Rename the class", "New name")
        if accepted:
            self.annotator.session.rename_class(self.annotator.label, name)

    def _delete_class(self) -> None:
        self.annotator.session.delete_class(self.annotator.label)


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
