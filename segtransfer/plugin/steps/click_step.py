"""The panel's second step: classes, marks and the next point."""

from collections import Counter
from functools import partial
from typing import Any

from napari.layers import Labels, Points
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QInputDialog, QListWidget, QPushButton, QVBoxLayout

from segtransfer._wording import counted
from segtransfer.interactive.marks import Marks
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

_MOST_LISTED = 500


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
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(class_colour(label)))
            widget.setIcon(QIcon(swatch))
            widget.setStyleSheet("text-align: left; padding-left: 6px")
            self.buttons.append(widget)
            self.addWidget(widget)
        for label, widget in enumerate(self.buttons):
            widget.setVisible(label < len(texts))
            widget.setChecked(label == chosen)
            if label < len(texts):
                key = f" ({label + 1})  " if label < len(CLASS_COLOURS) else " "
                widget.setText(key + texts[label].replace("&", "&&"))


class ClickStep(Step):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._class_list, self._link = ClassButtons(self), LinkedLayer(controller)
        self._listed: tuple[Any, ...] = ()
        self.classes = self._class_list.buttons
        self.add_class = button("Add class…", self._add_class)
        self.rename_class = button("Rename…", self._rename_class, "Rename the chosen class")
        self.delete_class = button("Delete", self._delete_class, "Delete the chosen class")
        self.next = button("", lambda: self.annotator.next_point(), "Go to the most useful place")
        self.brush = BrushSize(self)
        self.eraser = switch("Eraser  (E)", lambda: self.annotator.pick_tool("erase"))
        self.linked = Choice(
            tip="Points are clicks of the chosen class. In labels, 1 is background, 2 the object."
        )
        self.hint, self.list = Caption(lines=3), QListWidget()
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.setMinimumHeight(60)
        self.undo = button("Undo", lambda: self.annotator.session.undo(), "Ctrl+Z")
        self.remove = button("Remove", self._remove, "Remove the mark that is chosen in the list")
        self.clear = button("Clear", lambda: self.annotator.session.set_marks(()), "Of all marks")
        self.form.addRow(self._class_list)
        self.form.addRow(row(self.add_class, self.rename_class, self.delete_class))
        self.form.addRow(self.next)
        self.form.addRow(self.hint)
        self.form.addRow("Brush", row(self.brush, self.eraser))
        self.form.addRow("Marks from", self.linked)
        self.form.addRow(row(self.undo, self.remove, self.clear))
        self.form.addRow(self.list)
        self.linked.activated.connect(lambda: self._link.follow(self.linked.value))
        self.list.itemClicked.connect(self._go_to_mark)
        self._class_list.show_classes(["background", "foreground"])

    def refresh(self) -> None:
        annotator = self.controller.annotator
        self.setEnabled(annotator is not None)
        is_asking = annotator is not None and annotator.session.suggestions.is_on
        self.next.setText("Skip this point  (N)" if is_asking else "Next point  (N)")
        layers = users_layers(self.controller.viewer, (Labels, Points))
        self.linked.offer([("the canvas only", None), *layers])
        self.linked.select(self._link.layer)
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
        self._list_marks(session.marks, session.class_names)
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

    def _list_marks(self, marks: Marks, names: tuple[str, ...]) -> None:
        if (listed := (marks[::-1][:_MOST_LISTED], names)) == self._listed:
            return
        self._listed, axes = listed, self.annotator.placement.axes
        self.list.clear()
        for mark in listed[0]:
            place = dict(zip("tzyx", mark.points[0].tolist(), strict=True))
            where = ", ".join(f"{axis} {place[axis]}" for axis in axes)
            self.list.addItem(f"{names[mark.label]}{' stroke' * mark.is_stroke}: {where}")

    def _go_to_mark(self) -> None:
        self.annotator.placement.fly_to(self._listed[0][self.list.currentRow()].points[0])

    def _remove(self) -> None:
        if self.list.currentRow() >= 0:
            chosen, session = self._listed[0][self.list.currentRow()], self.annotator.session
            session.set_marks(tuple(mark for mark in session.marks if mark is not chosen))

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
