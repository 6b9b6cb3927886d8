"""The dock widget: four sections in the order of the work, and a line on what is going on."""

import re
from typing import Any

from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QApplication, QFrame, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from segtransfer.plugin.controller import Controller
from segtransfer.plugin.controls import caption
from segtransfer.plugin.section_check import CheckSection
from segtransfer.plugin.section_inputs import InputsSection
from segtransfer.plugin.section_marks import MarksSection
from segtransfer.plugin.section_outputs import OutputsSection


class Panel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari hands plugins a proxy, through which no layer is identical to itself.
        self.controller = Controller(getattr(napari_viewer, "__wrapped__", napari_viewer))
        self.inputs, self.marks = InputsSection(self.controller), MarksSection(self.controller)
        self.check, self.outputs = CheckSection(self.controller), OutputsSection(self.controller)
        self.status, self.notes = caption(), caption()
        self.status.setStyleSheet("font-weight: bold; margin-left: 4px")
        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setContentsMargins(4, 4, 4, 4)
        for section in (self.inputs, self.marks, self.check, self.outputs):
            layout.addWidget(section)
            self.controller.listeners.append(section.refresh)
        layout.addWidget(self.notes)
        layout.addStretch()
        outer = QVBoxLayout(self)
        outer.setContentsMargins(0, 0, 0, 0)
        outer.addWidget(self.status)  # outside the part that scrolls, so that it is always seen
        outer.addWidget(_scrolling(content), stretch=1)
        self.setMinimumWidth(330)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.controller.listeners.append(self._refresh)
        self.controller.changed()
        self.destroyed.connect(self.controller.stop)
        if application := QApplication.instance():
            application.aboutToQuit.connect(self.controller.stop)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.controller.close()  # its dock was closed
        return super().event(event)

    def _refresh(self) -> None:
        self.status.setText(_status(self.controller))
        annotator = self.controller.annotator
        self.notes.setText("\n".join(_for_panel(annotator.session.notes)) if annotator else "")


def _scrolling(content: QWidget) -> QScrollArea:
    area = QScrollArea()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return area


def _status(controller: Controller) -> str:
    if controller.annotator is None:
        if controller.layer is None:
            return "Open an image, or try File > Open Sample > segtransfer."
        return "Opening…" if controller.task("image") else "Check the voxel size and the axes."
    session = controller.annotator.session
    if session.picture is not None and session.picture.is_cropped:
        return "Only the outlined middle is previewed. Zoom in, or segment to a file."
    if session.is_busy:
        return f"{session.stage or 'Working'}…"
    if not session.has_model:
        return "Pick a reference, or start clicking."
    if session.state.view is None:
        return "The preview needs a 2D view of the image."
    if session.state.show == "before":
        return "Showing the reference alone." if session.picture else "There is no reference."
    return "Up to date."


def _for_panel(notes: list[str]) -> list[str]:
    """Reword the library's notes, which name Python's keywords."""
    kept = (note for note in notes if not note.startswith("Chose "))
    return [
        re.sub(r" Use \w+= .*", "", note).replace("spacing= or scale=", "the voxel size")
        for note in kept
    ]
