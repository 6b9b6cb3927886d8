"""The panel's fourth step: find the objects, look through them, and correct single ones."""

from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QCheckBox, QHeaderView, QLineEdit, QTableView

from segtransfer._wording import counted
from segtransfer.interactive.object_table import ListedObjects
from segtransfer.interactive.proofreading import Proofreading
from segtransfer.plugin.annotator import TOOLS, Annotator
from segtransfer.plugin.controller import FIND, Controller
from segtransfer.plugin.steps.controls import (
    BrushSize,
    Caption,
    Step,
    TaskRow,
    button,
    row,
    switch,
)
from segtransfer.plugin.tasks import attempt, in_panel_words
from segtransfer.plugin.view_3d import View3D

_HINTS = {
    "select": "Click an object to find it in the table, or a row to fly to its object.",
    "delete": "Click an object to delete it.",
    "add": "Click in the middle of a missed object, or on a missed stretch of vessel.",
    "merge": "Click one object, and then the other.",
    "split": "Click in one part of an object, and then in the other.",
    "paint": "Shift+drag from an object to extend it, or from the background for a new one.",
    "erase": "Shift+drag to take voxels out of objects.",
}


class ObjectTableModel(QAbstractTableModel):
    """Each row starts with its object's frame and number, which are not shown."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[Any, ...]] = []
        self._titles, self._order = ["id", "class", "size", "score"], (0, False)

    def fill(self, proofreading: Proofreading, objects: ListedObjects | None) -> None:
        image = proofreading.image
        self._titles[2] = ("µm" if image.spacing_nm else "px") + ("³" if image.is_3d else "²")
        voxel = float(proofreading.steps[-3 if image.is_3d else -2 :].prod())
        self.rows = [
            (key, one.number, one.class_name, one.voxels * voxel, one.score or 2.0)
            for key, one in (objects.listed.items() if objects else ())
        ]
        self._arrange()

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self._titles)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> str | None:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self._titles[section] if is_title else None

    def data(self, index: Any, role: int = 0) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        _, number, name, size, score = self.rows[index.row()]
        size = np.format_float_positional(size, 3, fractional=False, trim="-")
        cells = (str(number), name, size, "edited" if score > 1 else f"{score:.2f}")
        return cells[index.column()]

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        self._order = (max(column, 0), order == Qt.SortOrder.DescendingOrder)
        self._arrange()

    def _arrange(self) -> None:
        self.beginResetModel()
        self.rows.sort(key=lambda cells: cells[self._order[0] + 1], reverse=self._order[1])
        self.endResetModel()


class ObjectsStep(Step):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._shown: ListedObjects | None = None
        self._view_3d = View3D(controller)
        controller.listeners.append(self._view_3d.refresh)
        self.split, self.min_size = QCheckBox("Part touching"), QLineEdit()
        self.split.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.min_size.setPlaceholderText("Minimum size")
        self.min_size.setToolTip("Smaller objects are left out: 0.002um3, 0.02um2 or 500vx")
        start = button(
            "Find objects",
            lambda: controller.find_objects(self.split.isChecked()),
            "Segment the whole image with the model as it is now. Your edits are replayed.",
        )
        self.search = TaskRow(controller, FIND, start, "Finished tiles are kept for the next run")
        self.tools = {
            tool: switch(tool.title(), partial(self.act, Annotator.pick_tool, tool), f"Key {key}")
            for tool, key in TOOLS.items()
        }
        self.brush = BrushSize(self)
        self.undo = button("Undo", lambda: self.annotator.undo(), "Ctrl+Z")
        self.next = button("Next doubtful  (N)", lambda: self.annotator.next_point())
        self.in_3d = switch("3D", self._view_3d.toggle, "Show all objects in 3D")
        self.hint, self.count = Caption(lines=2), Caption(lines=2)
        self.rows, self.table = ObjectTableModel(), QTableView()
        self._set_up_table()
        tools = list(self.tools.values())
        self.form.addRow(row(self.split, self.min_size))
        self.form.addRow(self.search)
        self.form.addRow(row(*tools[:5]))
        self.form.addRow(row(*tools[5:], self.brush))
        self.form.addRow(self.hint)
        self.form.addRow(row(self.next, self.undo, self.in_3d))
        self.form.addRow(self.count)
        self.form.addRow(self.table)
        self.min_size.editingFinished.connect(lambda: attempt(self._min_size_typed))

    def _set_up_table(self) -> None:
        table = self.table
        table.setModel(self.rows)
        table.setSortingEnabled(True)
        table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(20)
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        table.clicked.connect(lambda at: self.annotator.go_to_object(self.rows.rows[at.row()][0]))

    def refresh(self) -> None:
        annotator = self.controller.annotator
        self.setEnabled(annotator is not None)
        if annotator is None:
            return
        proofreading, objects = annotator.proofreading, annotator.proofreading.objects
        self.search.start.setEnabled(annotator.session.has_model)
        self.search.start.setText("Find objects" if objects is None else "Find objects again")
        for widget in (*self.tools.values(), self.brush, self.next, self.undo, self.in_3d):
            widget.setEnabled(objects is not None)
        self.in_3d.setEnabled(objects is not None and proofreading.image.is_3d)
        self.in_3d.setChecked(self._view_3d.is_on)
        for tool, widget in self.tools.items():
            widget.setChecked(objects is not None and tool == annotator.tool)
        self.brush.setValue(annotator.brush)
        if not self.min_size.hasFocus():
            self.min_size.setText(proofreading.min_size)
        if objects is not self._shown:
            if self._shown is None and proofreading.found is not None:
                self.split.setChecked(proofreading.found.split)
            self._shown = objects
            self.rows.fill(proofreading, objects)
            self.table.setColumnHidden(1, len(annotator.session.class_names) < 3)
        self._select(annotator.selected)
        self.hint.setText(_HINTS[annotator.tool] if objects else "First find the objects.")
        self.count.setText(_count(proofreading) if objects else "")
        stale = proofreading.stale.items()
        self.count.setToolTip("\n".join(f"Edit {n}: {in_panel_words(e)}" for n, e in stale))

    def _select(self, key: tuple[int, int] | None) -> None:
        current = self.table.currentIndex().row()
        if key is not None and (current < 0 or self.rows.rows[current][0] != key):
            for at in (at for at, cells in enumerate(self.rows.rows) if cells[0] == key):
                self.table.selectRow(at)

    def _min_size_typed(self) -> None:
        text = self.min_size.text().strip()
        if self.min_size.isModified():
            self.min_size.setModified(False)
            self.annotator.proofreading.set_min_size(text)
        self.min_size.clearFocus()


def _count(proofreading: Proofreading) -> str:
    listed = proofreading.objects.listed if proofreading.objects else {}
    text = f"{counted(len(listed), 'object')}, after {counted(len(proofreading.edits), 'edit')}."
    if proofreading.stale:
        text += f" These no longer apply: {', '.join(map(str, proofreading.stale))}."
    return text
