"""The panel's second step: the tools that correct objects, their classes, and windows."""

import sys
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QCheckBox, QColorDialog, QGridLayout, QInputDialog, QMenu, QSpinBox

from segtransfer._errors import InputError
from segtransfer.plugin.annotator import CLASS_KEYS, Annotator
from segtransfer.plugin.controller import WINDOW, Controller
from segtransfer.plugin.corrector import BRUSHES, TOOLS
from segtransfer.plugin.overlays import class_colour
from segtransfer.plugin.steps.controls import (
    Caption,
    Choice,
    Step,
    TaskRow,
    button,
    row,
    swatch,
    switch,
)
from segtransfer.plugin.tasks import attempt

_CTRL = "Cmd" if sys.platform == "darwin" else "Ctrl"
_HINTS = {
    "outline": f"Click in an object to outline it, or Shift+drag a box around it. {_CTRL}+drag "
    "through several that touch. Right-click what is no object.",
    "split": "These are two: drag from one part to the other, or click each. The cut follows the "
    "membrane.",
    "merge": "These are one: drag from one object to the other, or click each.",
    "delete": "Click what is no object, or drag across several. Any tool takes a right-click.",
    "paint": "Drag to paint. Hold Space to pan.",
    "erase": "Drag to erase. Hold Space to pan.",
    "polygon": "Drag around an object, or click its corners and press Enter.",
    "fill": "Click an object, or a gap that objects enclose, to give it the chosen class.",
    "unsure": "Paint over what you cannot judge, and the model learns nothing there. A right-click "
    "takes the mark away.",
    "interpolate": "Click an object, and then it again some slices on, to fill the slices between.",
}
_FIBRE_HINTS = {
    "outline": f"Click in an axon to outline it and its sheath, or {_CTRL}+drag through several. "
    "Right-click what is no fibre.",
    "polygon": "With the class myelin, drag around a fibre, and its axon is found. With the class "
    "axon, drag around that.",
}
_RIM = "Is the axon too large or too small? Press [ or ]. The next fibres follow."
_STEERING = (
    "Not right? Try another outline, Shift+click what it lacks, or Shift+right-click too much."
)
_INACTIVE = "Another layer is selected, so the keys are napari's. Press a tool to go on."
_TITLES = {"interpolate": "Fill between slices"}


class CorrectStep(Step):
    name = "Correct"

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._coloured: object = None
        self.label = Choice(tip="The class of what you outline or paint")
        self.classes, self.class_menu = button("Classes", lambda: None), QMenu(self)
        actions = {"Add a class…": self._add_class, "Rename this class…": self._rename_class}
        actions |= {"Colour this class…": self._recolour, "Remove this class": self._remove_class}
        for text, action in actions.items():
            self.class_menu.addAction(text, partial(attempt, action))
        self.classes.setMenu(self.class_menu)
        self.tools, grid = {}, QGridLayout()
        grid.setSpacing(3)
        for number, (tool, key) in enumerate(TOOLS.items()):
            title = f"{_TITLES.get(tool, tool.title())} ({key})"
            self.tools[tool] = switch(title, partial(self.act, Annotator.pick_tool, tool))
            grid.addWidget(self.tools[tool], *divmod(number, 3), 1, 3 if tool in _TITLES else 1)
        self.brush, self.hint = QSpinBox(), Caption(lines=3)
        self.brush.setRange(1, 200)
        self.brush.setPrefix("Brush ")
        self.brush.setSuffix(" px")
        self.brush.setToolTip("Also the keys [ and ]")
        self.brush.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.other = button(
            "Another outline (T)",
            lambda: self.annotator.corrector.outline.read_otherwise(),
            "An inner or an outer one, for the same click",
        )
        self.update_rest = button(
            "Update the rest (R)",
            partial(self.act, Annotator.update_rest),
            "The model learns from your corrections, which stay as they are",
        )
        self.live = QCheckBox("every time")
        self.live.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.next = self.key_button("Next window", "W", self._next, "Where you would teach most")
        self.search = TaskRow(controller, WINDOW, self.next, "No window is lost")
        self.clear = button("", lambda: self.annotator.corrector.clear_window(), "To start afresh")
        self.done = button("", partial(self.act, Annotator.finish), "It stays, and it teaches")
        self.windows = Choice(tip="The windows of this image")
        self.form.addRow(row(self.label, self.classes, stretched=self.label))
        self.form.addRow(grid)
        self.form.addRow(self.hint)
        self.form.addRow(row(self.other, self.brush))
        self.form.addRow(row(self.update_rest, self.live, stretched=self.update_rest))
        self.form.addRow(self.done)
        self.form.addRow(row(self.search, self.clear))
        self.form.addRow(self.windows)
        self.label.activated.connect(lambda: self.act(Annotator.pick_class, self.label.value))
        self.brush.valueChanged.connect(lambda width: attempt(partial(self._set_brush, width)))
        self.brush.editingFinished.connect(self.brush.clearFocus)  # or it would take the keys
        self.live.clicked.connect(lambda: self.act(Annotator.toggle, "is_live"))
        self.windows.activated.connect(lambda: attempt(self._window_chosen))

    def refresh(self) -> None:
        annotator = self.controller.annotator
        self.setEnabled(annotator is not None)
        place = "window" if annotator and annotator.windows.current else "view"
        self.done.setText(f"All in this {place} is right (Enter)")
        self.clear.setText(f"Clear {place}")
        if annotator is None:
            return
        session, corrector = annotator.session, annotator.corrector
        for tool, widget in self.tools.items():
            widget.setChecked(tool == corrector.tool)
        self.tools["interpolate"].setVisible(session.image.is_3d)
        self.brush.setValue(corrector.brush)
        self.brush.setEnabled(corrector.tool in BRUSHES)
        self.other.setEnabled(corrector.outline.latest is not None)
        is_own = annotator.proofreading.mask is None
        is_due = annotator.has_lessons or (annotator.is_outdated and not session.is_busy)
        self.update_rest.setEnabled(is_own and is_due)
        self.live.setEnabled(is_own)
        self.live.setChecked(annotator.is_live)
        self.next.setEnabled(session.has_model)
        self.hint.setText(_hint(annotator))
        self._list_classes()
        self._list_windows()

    def _list_classes(self) -> None:
        session = self.annotator.session
        names = list(enumerate(session.class_names))[1:]
        keys = dict(enumerate(f" ({key})" for key in CLASS_KEYS))
        self.label.offer([(name + keys.get(label, ""), label) for label, name in names])
        if (colours := (names, session.workspace.settings.colours)) != self._coloured:
            self._coloured = colours
            for label, _ in names if len(names) > 1 else ():
                self.label.setItemIcon(label - 1, swatch(class_colour(label, colours[1])))
        self.label.select(self.annotator.corrector.label)

    def _list_windows(self) -> None:
        loop, items = self.annotator.windows, [("No window is open", "")]
        windows = loop.windows | ({loop.current.file_name: loop.current} if loop.current else {})
        for number, (name, window) in enumerate(windows.items(), 1):
            place = f", slice {window.region[0].start}" if loop.image.is_3d else ""
            items.append((f"Window {number}{place}: {'done' if window.is_done else 'open'}", name))
        self.windows.offer(items)
        self.windows.select(loop.current.file_name if loop.current else "")
        self.windows.setVisible(bool(windows))

    def _set_brush(self, width: int) -> None:
        self.annotator.corrector.set_brush(width)
        self.controller.changed()

    def _window_chosen(self) -> None:
        loop = self.annotator.windows
        if loop.current is None or loop.current.file_name != self.windows.value:
            self.annotator.corrector.open_window(loop.windows.get(self.windows.value))

    def _next(self) -> None:
        annotator = self.annotator
        loop, round = annotator.windows, annotator.session.workspace.settings.round
        if not self.controller.task(WINDOW):
            show = annotator.corrector.open_window
            self.start_with_model(WINDOW, lambda model, p: loop.proposed(model, round, p), show)

    def _recolour(self) -> None:
        workspace, label = self.annotator.session.workspace, self.annotator.corrector.label
        colours = workspace.settings.colours
        colour = QColorDialog.getColor(QColor(class_colour(label, colours)), self)
        if colour.isValid():
            workspace.update(colours=colours | {label: colour.name()})
            self.controller.changed()

    def _add_class(self) -> None:
        name, accepted = QInputDialog.getText(self, "Add a class", "Name")
        if accepted:
            self.annotator.session.add_class(name)
            self.annotator.corrector.label = len(self.annotator.session.class_names) - 1

    def _rename_class(self) -> None:
        name, accepted = QInputDialog.getText(self, "Rename the class", "New name")
        if accepted:
            self.annotator.session.rename_class(self.annotator.corrector.label, name)

    def _remove_class(self) -> None:
        label = self.annotator.corrector.label
        if any(edit.label >= label > 1 for edit in self.annotator.proofreading.edits):
            raise InputError("You have drawn this class or a later one. Undo that first.")
        self.annotator.session.delete_class(label)


def _hint(annotator: Annotator) -> str:
    corrector = annotator.corrector
    if not annotator.is_active:
        return _INACTIVE
    if (latest := corrector.outline.latest) is not None:
        return _RIM if latest.prompts.outline else _STEERING
    return (_HINTS | _FIBRE_HINTS if corrector.fibre else _HINTS)[corrector.tool]
