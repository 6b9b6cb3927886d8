"""The panel's last step: files, the run over the image or the series, and its command."""

from functools import partial

from napari.utils.notifications import show_info
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QCheckBox

from segtransfer.interactive.session_file import SUFFIX
from segtransfer.plugin import exports
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.steps.controls import (
    Section,
    TaskRow,
    ask_for_folder,
    ask_to_open,
    button,
    caption,
    may_replace,
    row,
)

_MODELS, _TABLES = "Models (*.model)", "Tables (*.csv)"
_MASKS = "Masks (*.tif *.tiff *.zarr *.png)"


class OutputsSection(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.export = button(
            "Export objects…",
            self._export,
            "The table, the mask, the numbered objects and the edits",
        )
        self.with_scores = QCheckBox("with the probabilities")
        self.with_scores.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.load_clicks = button("Load clicks…", self._load_clicks)
        self.save_clicks = button("Save clicks…", self._save_clicks)
        self.save_model = button("Save model…", self._save_model)
        self.save_session = button(
            "Save session…", self._save_session, "All your work, in one file"
        )
        self.copy_command = button(
            "Copy the command for a cluster…",
            self._copy_command,
            "Save the model, and copy the command that segments the whole image with it",
        )
        self.run = button("Segment whole image to file…", self._run)
        self.run_series = button("Segment the whole series…", self._run_series)
        tip = "Running the same model to the same place resumes the work"
        self._tasks = [
            TaskRow(controller, name, start, tip)
            for name, start in (
                (exports.EXPORT, self.export),
                (exports.RUN, self.run),
                (exports.SERIES, self.run_series),
            )
        ]
        self.progress, self.cancel = self._tasks[1].progress, self._tasks[1].cancel
        self.form.addRow(caption("With your corrections:"))
        self.form.addRow(self._tasks[0])
        self.form.addRow(self.with_scores)
        self.form.addRow(caption("\nThe model's own masks:"))
        for widget in (*self._tasks[1:], self.copy_command):
            self.form.addRow(widget)
        self.form.addRow(caption("\nYour work is kept as you go. To hand it on:"))
        self.form.addRow(row(self.save_session, self.save_model))
        self.form.addRow(row(self.save_clicks, self.load_clicks))

    def refresh(self) -> None:
        annotator = self.controller.annotator
        for task in self._tasks:
            task.refresh()
        has_model = annotator is not None and annotator.session.has_model
        for widget in (self.load_clicks, self.save_session):
            widget.setEnabled(annotator is not None)
        for widget in (self.save_model, self.copy_command, self.run):
            widget.setEnabled(has_model)
        self.run_series.setEnabled(has_model and self.controller.series is not None)
        self.export.setEnabled(annotator is not None and annotator.proofreading.objects is not None)
        self.save_clicks.setEnabled(annotator is not None and bool(annotator.session.marks))
        if annotator is not None:
            folder = annotator.session.autosave.folder
            self.save_clicks.setToolTip(f"They are also kept as you go, in {folder}")

    def _export(self) -> None:
        if table := self.ask_beside_image("Export the objects", "-objects.csv", _TABLES):
            paths = exports.export_paths(self.annotator, table, self.with_scores.isChecked())
            if may_replace(self, "Export the objects", list(paths.values())[1:]):
                exports.export_objects(self.controller, self.annotator, paths)

    def _load_clicks(self) -> None:
        if path := ask_to_open(self, "Load clicks", _TABLES):
            exports.load_clicks(self.controller, self.annotator, path)

    def _save_clicks(self) -> None:
        path = self.ask_beside_image("Save the clicks", "-clicks.csv", _TABLES)
        if path and may_replace(self, "Save the clicks", [exports.scribbles_path(path)]):
            exports.save_clicks(self.annotator, path)

    def _save_model(self) -> None:
        if path := self.ask_beside_image("Save the model", ".model", _MODELS):
            exports.save_model(self.controller, self.annotator, path)

    def _save_session(self) -> None:
        exports.check_has_file(self.annotator.opened, "A session")
        if path := self.ask_beside_image("Save the session", SUFFIX, f"Sessions (*{SUFFIX})"):
            exports.save_session(self.controller, self.annotator, path)

    def _copy_command(self) -> None:
        exports.check_has_file(self.annotator.opened, "A command")
        if path := self.ask_beside_image("Save the model for the command", ".model", _MODELS):
            command = exports.segment_command(self.annotator.opened, path)
            exports.save_model(self.controller, self.annotator, path, partial(_copy, command))

    def _run(self) -> None:
        if path := self.ask_beside_image("Write the mask", "-mask.tif", _MASKS):
            exports.run(self.controller, self.annotator, path)

    def _run_series(self) -> None:
        if folder := ask_for_folder(self, "Choose a folder for the results"):
            exports.run_series(self.controller, self.annotator, folder)


def _copy(command: str) -> None:
    QApplication.clipboard().setText(command)
    show_info(f"Saved the model and copied: {command}")
