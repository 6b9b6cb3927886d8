"""The dock widget: one step of the work at a time, and a line on what is going on."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import (
    QApplication,
    QFrame,
    QGridLayout,
    QPlainTextEdit,
    QScrollArea,
    QSizePolicy,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from segtransfer._wording import counted
from segtransfer.interactive.autosave import Workspace
from segtransfer.interactive.object_table import ListedObjects
from segtransfer.io.address import without_secrets
from segtransfer.io.images.names import is_present
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.controller import FIND, Controller
from segtransfer.plugin.steps.audit_step import AuditStep
from segtransfer.plugin.steps.controls import Caption, Choice, Step, button, row, switch
from segtransfer.plugin.steps.correct_step import CorrectStep
from segtransfer.plugin.steps.improve_step import ImproveStep
from segtransfer.plugin.steps.measure_step import MeasureStep
from segtransfer.plugin.steps.save_step import SaveStep
from segtransfer.plugin.steps.start_step import StartStep
from segtransfer.plugin.tasks import attempt


class Panel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari hands plugins a proxy, through which no layer is identical to itself.
        controller = Controller(getattr(napari_viewer, "__wrapped__", napari_viewer))
        self.controller, self.start = controller, StartStep(controller)
        self.correct, self.improve = CorrectStep(controller), ImproveStep(controller)
        self.measure, self.audit = MeasureStep(controller), AuditStep(controller)
        self.save = SaveStep(controller)
        steps = (self.start, self.correct, self.improve, self.measure, self.audit, self.save)
        self.sections: dict[str, Step] = {step.name: step for step in steps}
        self.steps, self._pages, grid = {}, QStackedWidget(), QGridLayout()
        grid.setSpacing(3)
        for number, (name, section) in enumerate(self.sections.items()):
            self.steps[name] = switch(f"{number + 1} {name}", partial(controller.go_to, name))
            grid.addWidget(self.steps[name], *divmod(number, 3))
            self._pages.addWidget(_scrolling(section))
            controller.listeners.append(section.refresh)
        self.previous = button("<", partial(controller.turn, -1), "The previous image")
        self.next = button(">", partial(controller.turn, 1), "The next image")
        self.images, self._series = Choice(tip="The images of the series"), QWidget()
        self._listed: object = None
        self.images.activated.connect(lambda: attempt(self._image_chosen))
        self._series.setLayout(turning := row(self.previous, self.images, self.next))
        turning.setContentsMargins(0, 0, 0, 0)
        turning.setStretch(1, 1)
        self.undo = button("Undo", partial(self.start.act, Annotator.undo), "Ctrl+Z or Cmd+Z")
        self.redo = button("Redo", partial(self.start.act, Annotator.redo), "The same with Shift")
        toggle = partial(self.start.act, Annotator.toggle)
        self.outline = switch("Rims (B)", partial(toggle, "is_outlined"))
        self.hide_overlay = switch("Hide (H)", partial(toggle, "is_hidden"))
        self.status = Caption(lines=2)
        self.status.setStyleSheet("font-weight: bold")
        self.notes = QPlainTextEdit()
        self.notes.setReadOnly(True)
        self.notes.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.notes.setFixedHeight(96)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 4, 2)
        layout.addLayout(grid)
        layout.addWidget(self._series)
        layout.addWidget(self._pages, stretch=1)
        layout.addLayout(row(self.undo, self.redo, self.outline, self.hide_overlay))
        layout.addWidget(self.status)
        layout.addWidget(self.notes)
        self.setMinimumWidth(330)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        controller.listeners.append(self._refresh)
        controller.changed()
        self.destroyed.connect(controller.stop)
        if application := QApplication.instance():
            application.aboutToQuit.connect(controller.stop)

    def sizeHint(self) -> QSize:
        return QSize(330, 560)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.controller.close()  # its dock was closed
        return super().event(event)

    def keyPressEvent(self, event: Any) -> None:
        """An Enter that ends the typing in a field must not go on to confirm the view."""
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)

    def _refresh(self) -> None:
        controller, annotator = self.controller, self.controller.annotator
        self._pages.setCurrentIndex(list(self.sections).index(controller.step))
        for name, widget in self.steps.items():
            widget.setChecked(name == controller.step)
        self._series.setVisible(controller.series is not None)
        if (series := controller.series) is not None:
            if self._listed is not series.settings:
                self._listed = series.settings
                self.images.offer([(_entry(series, n), n) for n in range(len(series.series))])
            self.images.select(series.settings.current)
        self.outline.setChecked(annotator is not None and annotator.is_outlined)
        self.hide_overlay.setChecked(annotator is not None and annotator.is_hidden)
        history = annotator and annotator.session.history
        self.undo.setEnabled(
            bool(annotator and (annotator.audit or annotator.session.history.can_undo))
        )
        self.redo.setEnabled(bool(history and history.can_redo))
        self.status.setText(_status(controller))
        notes = list(controller.warnings)
        if annotator is not None and controller.step == "Start":
            # The choices that a fit made for itself have no control here.
            notes += [note for note in annotator.session.notes if not note.startswith("Chose ")]
        if (text := "\n".join(dict.fromkeys(notes))) != self.notes.toPlainText():
            self.notes.setPlainText(text)
        self.notes.setVisible(bool(text))

    def _image_chosen(self) -> None:
        if (series := self.controller.series) is not None:
            self.controller.turn(self.images.value - series.settings.current)


def _entry(series: Workspace, number: int) -> str:
    path = series.series[number]
    status = series.settings.status.get(number, "new") if is_present(path) else "missing"
    return f"{number + 1}/{len(series.series)}  {Path(without_secrets(path)).name}: {status}"


def _scrolling(content: QWidget) -> QScrollArea:
    area = QScrollArea()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return area


def _counts(objects: ListedObjects) -> str:
    """Classes are counted apart, and sheaths, which run together, not at all."""
    if len(objects.edited.class_names) == 1 or not objects.listed:
        return f"{counted(len(objects.listed), 'object')}."
    counts = Counter(one.class_name for one in objects.listed.values())
    counts.pop(objects.model.sheath or "" if objects.model else "", None)
    return f"Objects: {', '.join(f'{count:,} {name}' for name, count in counts.items())}."


def _status(controller: Controller) -> str:
    if controller.annotator is None:
        if controller.layer is None:
            return "Open an image, or try File > Open Sample > segtransfer."
        return "Opening…" if controller.task("image") else "Check the pixel size and the axes."
    annotator, session = controller.annotator, controller.annotator.session
    if annotator.corrector.outline.is_outlining:
        return "Outlining…"
    if annotator.picture is not None and annotator.picture.is_cropped:
        return "Only the framed middle is shown. Zoom in to see the rest."
    if session.is_busy or controller.task(FIND):
        return f"{session.stage or 'Finding objects'}… You can correct meanwhile."
    if annotator.placement.visible() is None:
        return "Corrections need a 2D view of the image."
    if session.state.show == "before" and session.picture is None:
        return "There was no model before you taught it."
    objects = annotator.proofreading.objects
    text = "Only the objects in view are known."
    if objects is not None:
        text = _counts(objects)
    last = annotator.proofreading.edits[-1:]
    if last and last[0].action == "delete" and (gone := last[0].outline) and len(gone.where) > 1:
        # In one slice, the tip of a large object looks like a speck.
        return f"{text} The deleted one lay in {len(gone.where)} slices."
    if controller.warnings:
        return f"{text} Mind the warning below."
    if annotator.proofreading.mask is None and (annotator.has_lessons or annotator.is_outdated):
        return f"{text} “Update the rest” shows what your corrections teach."
    return text
