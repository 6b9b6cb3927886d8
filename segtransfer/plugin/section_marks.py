"""The panel's second section: classes, undo and the next point."""

from collections import Counter
from functools import partial

from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QInputDialog, QPushButton, QVBoxLayout

from segtransfer._wording import counted
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.controls import Section, button, caption, row
from segtransfer.plugin.overlays import CLASS_COLOURS, class_colour


class MarksSection(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__("2  Click")
        self._controller = controller
        self.classes: list[QPushButton] = []
        self._class_list = QVBoxLayout()
        self._class_list.setSpacing(3)
        self.hint = caption()
        self.next = button("", lambda: self._annotator.next_point(), "Go to the most useful place")
        self.undo = button("Undo", lambda: self._annotator.session.undo(), "Ctrl+Z")
        self.clear = button("Clear", self._clear, "Remove all marks; Undo brings them back")
        self.add_class = button("Add class…", self._add_class)
        self.form.addRow(self._class_list)
        self.form.addRow(row(self.undo, self.clear, self.add_class))
        self.form.addRow(self.next)
        self.form.addRow(self.hint)
        self._list_classes(["background", "foreground"])

    @property
    def _annotator(self) -> Annotator:
        assert self._controller.annotator is not None  # the section is disabled without one
        return self._controller.annotator

    def refresh(self) -> None:
        annotator = self._controller.annotator
        self.setEnabled(annotator is not None)
        is_asking = annotator is not None and annotator.session.suggestions.is_on
        self.next.setText("Skip this point  (N)" if is_asking else "Next point  (N)")
        if annotator is None:
            return
        session = annotator.session
        counts = Counter((mark.label, mark.is_stroke) for mark in session.marks)
        texts = []
        for label, name in enumerate(session.class_names):
            text = f"{name}:  {counted(counts[label, False], 'click')}"
            strokes = counts[label, True]
            texts.append(f"{text}, {counted(strokes, 'stroke')}" if strokes else text)
        self._list_classes(texts, annotator.label)
        self.undo.setEnabled(session.can_undo)
        self.clear.setEnabled(bool(session.state.marks))
        if not annotator.is_active:
            self.hint.setText("Another layer is selected. Press a class above to go on clicking.")
        elif is_asking:
            self.hint.setText(
                "What is in the middle of the ring? Press that class's key, or Esc to stop."
            )
        else:
            self.hint.setText(
                "Click to label, Shift+drag to scribble, right-click to remove a mark."
            )

    def _list_classes(self, texts: list[str], chosen: int | None = None) -> None:
        for label in range(len(self.classes), len(texts)):
            widget = button("", partial(self._pick, label))
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(class_colour(label)))
            widget.setIcon(QIcon(swatch))
            widget.setCheckable(True)
            widget.setStyleSheet("text-align: left; padding-left: 6px")
            self.classes.append(widget)
            self._class_list.addWidget(widget)
        for label, widget in enumerate(self.classes):
            widget.setVisible(label < len(texts))
            widget.setChecked(label == chosen)
            if label < len(texts):
                key = f" ({label + 1})  " if label < len(CLASS_COLOURS) else " "
                widget.setText(key + texts[label].replace("&", "&&"))

    def _pick(self, label: int) -> None:
        self._annotator.pick_class(label)

    def _clear(self) -> None:
        self._annotator.session.set_marks(())

    def _add_class(self) -> None:
        annotator = self._annotator
        name, accepted = QInputDialog.getText(self, "Add a class", "Name")
        if accepted:
            annotator.session.add_class(name)
            annotator.label = len(annotator.session.class_names) - 1
