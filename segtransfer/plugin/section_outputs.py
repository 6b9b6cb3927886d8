"""The panel's last section: files, the whole-image run and its command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari.utils.notifications import show_info
from qtpy.QtWidgets import QApplication, QProgressBar

from segtransfer.plugin import exports
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.controls import Section, ask_to_open, ask_to_save, button, row

_MODELS, _TABLES = "Models (*.model)", "Clicks (*.csv)"
_MASKS = "Masks (*.tif *.tiff *.zarr *.png)"


class OutputsSection(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__("4  Save and run")
        self._controller = controller
        self.load_clicks = button("Load clicks…", partial(self._act, self._load_clicks))
        self.save_clicks = button("Save clicks…", partial(self._act, self._save_clicks))
        self.save_model = button("Save model…", partial(self._act, self._save_model))
        self.copy_command = button(
            "Copy command…",
            partial(self._act, self._copy_command),
            "Save the model, and copy the command that segments the whole image with it",
        )
        self.run = button("Segment whole image to file…", partial(self._act, self._run))
        self.cancel = button("Cancel", self._cancel, "Finished tiles are kept for the next run")
        self.progress = QProgressBar()
        self.form.addRow(row(self.load_clicks, self.save_clicks))
        self.form.addRow(row(self.save_model, self.copy_command))
        self.form.addRow(row(self.run, self.progress, self.cancel))

    def refresh(self) -> None:
        annotator, task = self._controller.annotator, self._controller.task(exports.RUN)
        session = annotator.session if annotator else None
        self.load_clicks.setEnabled(session is not None)
        self.save_clicks.setEnabled(session is not None and bool(session.marks))
        if session is not None:
            self.save_clicks.setToolTip(
                f"They are also kept as you go, in {session.autosave.folder}"
            )
        for widget in (self.save_model, self.copy_command, self.run):
            widget.setEnabled(session is not None and session.has_model)
        self.run.setVisible(task is None)
        self.progress.setVisible(task is not None)
        self.cancel.setVisible(task is not None)
        if task is not None:
            stage, done, total = task.progress
            self.progress.setFormat("Stopping" if task.is_cancelled else f"{stage} %p%")
            self.progress.setValue(int(100 * done / total) if total else 0)

    def _act(self, action: Callable[[Annotator], None]) -> None:
        if self._controller.annotator is not None:
            action(self._controller.annotator)

    def _ask(self, annotator: Annotator, title: str, ending: str, kinds: str) -> Path | None:
        source = annotator.session.image.path or Path.cwd() / "segtransfer"
        suggestion = source.with_name(source.name.partition(".")[0] + ending)
        return ask_to_save(self, title, suggestion, kinds)

    def _load_clicks(self, annotator: Annotator) -> None:
        if path := ask_to_open(self, "Load clicks", _TABLES):
            exports.load_clicks(annotator, path)

    def _save_clicks(self, annotator: Annotator) -> None:
        if path := self._ask(annotator, "Save the clicks", "-clicks.csv", _TABLES):
            exports.save_clicks(annotator, path)

    def _save_model(self, annotator: Annotator) -> None:
        if path := self._ask(annotator, "Save the model", ".model", _MODELS):
            exports.save_model(self._controller, annotator, path)

    def _copy_command(self, annotator: Annotator) -> None:
        exports.check_has_file(annotator.opened)
        if path := self._ask(annotator, "Save the model for the command", ".model", _MODELS):
            command = exports.segment_command(annotator.opened, path)
            exports.save_model(self._controller, annotator, path, partial(_copy, command))

    def _run(self, annotator: Annotator) -> None:
        if path := self._ask(annotator, "Write the mask", "-mask.tif", _MASKS):
            exports.run(self._controller, annotator, path)

    def _cancel(self) -> None:
        self._controller.cancel(exports.RUN)
        show_info("Stopping. Running the same model to the same file resumes the work.")


def _copy(command: str) -> None:
    QApplication.clipboard().setText(command)
    show_info(f"Saved the model and copied: {command}")
