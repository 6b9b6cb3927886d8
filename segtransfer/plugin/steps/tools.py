"""The buttons of the tools that correct objects, which two steps share."""

from collections.abc import Sequence
from functools import partial

from napari.utils.notifications import show_info
from qtpy.QtWidgets import QGridLayout, QVBoxLayout, QWidget

from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.corrector import TOOLS
from segtransfer.plugin.overlays import class_colour
from segtransfer.plugin.steps.click_step import swatch
from segtransfer.plugin.steps.controls import BrushSize, Caption, Choice, Step, button, row, switch

_HINTS = {
    "select": "Click an object to find it in the table, or a row to fly to its object.",
    "delete": "Click an object to delete it.",
    "add": "Click in an object, or Shift+drag a box around it, to see its outline.",
    "merge": "Click one object, and then the other.",
    "split": "Click in one part of an object, and then in the other.",
    "paint": "Shift+drag from an object to extend it, or from the background for a new one.",
    "erase": "Shift+drag to take voxels out of objects.",
    "interpolate": "Click a painted piece, then one in another slice, to fill those between.",
}
_STEERING = "Enter accepts and Esc drops it. Click what it lacks, right-click what is too much."
_FLOODED = "It was cut short where it leaked. Check its slices; Enter accepts and Esc drops it."
_TITLES = {"interpolate": "Fill z"}


class ToolButtons(QWidget):
    def __init__(self, step: Step, tools: Sequence[str]) -> None:
        super().__init__()
        self._step, grid, columns = step, QGridLayout(), len(tools) // 2
        self.buttons = {}
        self._coloured: object = None
        self._told: set[str] = set()
        for number, tool in enumerate(tools):
            pick = partial(step.act, Annotator.pick_tool, tool)
            self.buttons[tool] = switch(_TITLES.get(tool, tool.title()), pick, f"Key {TOOLS[tool]}")
            grid.addWidget(self.buttons[tool], *divmod(number, columns))
        self.brush, self.hint = BrushSize(step), Caption(lines=3 if columns < 4 else 2)
        self.label = Choice(tip="The class of what you outline or paint; also the keys 2 to 9")
        self.label.activated.connect(lambda: step.act(Annotator.pick_class, self.label.value))
        self.accept = button("Accept", lambda: step.annotator.corrector.outline.accept(), "Enter")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        grid.setSpacing(3)
        layout.addLayout(grid)
        self.accept.setMinimumWidth(self.accept.sizeHint().width())
        layout.addLayout(row(self.label, self.brush, self.accept))
        layout.addWidget(self.hint)

    def refresh(self, hint_without_objects: str) -> None:
        annotator = self._step.controller.annotator
        is_on = annotator is not None and annotator.is_correcting
        for widget in (*self.buttons.values(), self.brush, self.label, self.accept):
            widget.setEnabled(is_on)
        for tool, widget in self.buttons.items():
            widget.setChecked(is_on and annotator is not None and tool == annotator.corrector.tool)
        if annotator is None or not is_on:
            self.hint.setText(hint_without_objects)
            return
        session, outline = annotator.session, annotator.corrector.outline
        names = list(enumerate(session.class_names))[1:]
        self.label.offer([(f"({label + 1}) {name}", label) for label, name in names])
        if (colours := (names, session.workspace.settings.colours)) != self._coloured:
            self._coloured = colours
            for label, _ in names:
                self.label.setItemIcon(label - 1, swatch(class_colour(label, colours[1])))
        self.label.select(annotator.label)
        self.brush.setValue(annotator.brush)
        self.accept.setEnabled(outline.prompts is not None)
        hint = _HINTS[annotator.corrector.tool]
        if outline.prompts is not None:
            hint = _FLOODED if outline.shown and outline.shown.is_flooded else _STEERING
        self.hint.setText(hint)
        for note in [note for note in outline.notes if note not in self._told]:
            self._told.add(note)
            show_info(note)
