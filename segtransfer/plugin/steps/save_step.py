"""The panel's last step: files, the run over the image or the series, and its command."""

import glob
import itertools
import math
import os
import re
import shlex
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Layer
from napari.utils.notifications import show_info
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QCheckBox

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer._wording import counted
from segtransfer.editing.edit_list import painted_path, write_edits
from segtransfer.editing.replay import write_objects
from segtransfer.interactive.archive import SUFFIX, write_session
from segtransfer.interactive.marks import as_table, read_strokes, write_strokes
from segtransfer.interactive.object_table import totals_text
from segtransfer.interactive.proofreading import ONLY_IN_VIEW, Proofreading
from segtransfer.interactive.series import export_series, results_folder
from segtransfer.io.address import without_secrets
from segtransfer.io.annotations.clicks import read_rows, write_clicks
from segtransfer.io.atomic import scratch_folder
from segtransfer.io.images.names import is_present
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.measuring.results import Measurements
from segtransfer.model.model import Model
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.file_menu import MOST_PAINTABLE_BYTES, LayerData, read_layers
from segtransfer.plugin.layer_source import ORIGIN
from segtransfer.plugin.overlays import object_colours
from segtransfer.plugin.steps.controls import Caption, Step, TaskRow, button, row
from segtransfer.plugin.whole_result import whole_result
from segtransfer.studies.image_list import list_inputs
from segtransfer.studies.results import REPORT, SUMMARY, Outcome

RUN, SERIES, EXPORT, LAYER = "run", "run series", "export", "layer"
_SCRIBBLES = re.compile(r"-scribbles(-\d+)?$")
_LARGEST_TIFF = 2**30  # voxels
_MODELS, _TABLES = "Models (*.model)", "Tables (*.csv *.xlsx *.tsv)"
_MASKS = "Masks (*.tif *.tiff *.zarr *.png)"


class SaveStep(Step):
    name = "Save"

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.export = button("Export this image…", self._export, "Table, mask, objects and edits")
        self.with_scores = QCheckBox("with the probabilities")
        self.with_scores.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.load_clicks = button("Load clicks…", self._load_clicks)
        self.save_clicks = button("Save clicks…", self._save_clicks)
        self.save_model = button("Save model…", self._save_model)
        self.save_session = button("Save session…", self._save_session, "All work, in one file")
        self.copy_command = button(
            "Copy the command for a cluster…",
            self._copy_command,
            "Save the model, and copy the command that segments the whole image with it",
        )
        self.run = button("Segment whole image to file…", self._run)
        self.run_series = button(
            "Export the whole series…", self._run_series, "As a batch's folder"
        )
        self.as_layer = button("Add as a Labels layer", self._add_layer, "All of the result")
        tip = "Running the same model to the same place resumes the work"
        starts = {EXPORT: self.export, RUN: self.run, SERIES: self.run_series, LAYER: self.as_layer}
        self._tasks = [TaskRow(controller, name, start, tip) for name, start in starts.items()]
        self.progress, self.cancel = self._tasks[1].progress, self._tasks[1].cancel
        self.form.addRow(Caption("With your corrections:"))
        self.form.addRow(self._tasks[0])
        self.form.addRow(self.with_scores)
        self.form.addRow(self._tasks[2])
        self.form.addRow(self._tasks[3])
        self.form.addRow(Caption("\nThe model's own mask:"))
        self.form.addRow(self._tasks[1])
        self.form.addRow(self.copy_command)
        self.form.addRow(Caption("\nYour work is kept as you go. To hand it on:"))
        self.form.addRow(row(self.save_session, self.save_model))
        self.form.addRow(row(self.save_clicks, self.load_clicks))

    def refresh(self) -> None:
        annotator = self.controller.annotator
        has_model = annotator is not None and annotator.session.has_model
        for widget in (self.load_clicks, self.save_session, self.export, self.as_layer):
            widget.setEnabled(annotator is not None)
        for widget in (self.save_model, self.copy_command, self.run):
            widget.setEnabled(has_model)
        series = self.controller.series
        self.run_series.setEnabled(series is not None and (has_model or self._has_given_masks()))
        self.save_clicks.setEnabled(annotator is not None and bool(annotator.session.marks))
        if annotator is not None:
            folder = annotator.session.autosave.folder
            self.save_clicks.setToolTip(f"They are also kept as you go, in {folder}")

    def _export(self) -> None:
        """Write the objects as they are on screen."""
        if self.annotator.proofreading.objects is None:
            raise InputError(ONLY_IN_VIEW)
        if not (table := self.ask_to_save("Export the objects", "-objects.csv", _TABLES)):
            return
        proofreading = self.annotator.proofreading
        image, objects, edits = proofreading.image, proofreading.objects, proofreading.edits
        assert objects is not None
        paths = _paths_beside(
            table, proofreading, self.with_scores.isChecked() and bool(objects.model)
        )
        if not self.may_replace("Export the objects", list(paths.values())):
            return
        for path in paths.values():
            check_destination(path, inputs=[image], overwrite=True)

        def work(progress: Progress) -> Measurements:
            result = objects.measured(image, progress, instances=paths["instances"], overwrite=True)
            result.table.write(table)
            write_objects(paths["mask"], objects.edited, image, "mask", "0.5", progress)
            if "edits" in paths:
                write_edits(paths["edits"], edits, image)
            if (scores := paths.get("scores")) and objects.model is not None:
                with scratch_folder(scores.parent) as spare:
                    options: dict[str, Any] = {"overwrite": True, "progress": progress}
                    mask = spare / "mask.zarr"
                    objects.model.segment_to_file(image, mask, scores=scores, **options)
            return result

        def done(result: Measurements) -> None:
            names = ", ".join(path.name for path in (table, *paths.values()))
            show_info(f"Wrote {names}. {totals_text(result.totals)}")

        self.controller.start(EXPORT, work, done)

    def _add_layer(self) -> None:
        """Add the corrected objects. A small layer can be painted."""
        annotator, viewer = self.annotator, self.controller.viewer
        sources = (annotator.session, annotator.proofreading, annotator.placement)

        def work(progress: Progress) -> LayerData:
            progress("Reading", 0, 1)
            data, options, layer_type = whole_result(*sources, "objects")
            is_small = data.nbytes <= MOST_PAINTABLE_BYTES
            return data.compute() if is_small else data, options, layer_type

        def done(layer: LayerData) -> None:
            viewer.add_labels(layer[0], colormap=object_colours(), **layer[1])
            annotator.is_hidden = True
            show_info(
                "The new layer is a copy, and its changes stay in it. H shows the overlay again."
            )

        self.controller.start(LAYER, work, done)

    def _load_clicks(self) -> None:
        """Add a file's clicks and the strokes beside it, and ask about its points with no label."""
        if not (path := self.ask_to_open("Load clicks", _TABLES)):
            return
        session = self.annotator.session
        strokes = path if _SCRIBBLES.search(path.stem) else _scribbles_path(path)
        marks = read_strokes(strokes, session.image) if strokes.exists() else ()
        counts = {"click": 0, "stroke": len(marks), "point": 0}
        if strokes != path:
            table, _ = read_rows(path, [session.image], session.class_names[1:], ("label",))
            clicks = session.with_classes_of(table)
            marks += clicks
            counts |= {"click": len(clicks), "point": len(table) - len(clicks)}
            if counts["point"]:
                session.suggestions.ask(table.points[table.labels < 0])
                self.controller.go_to("Improve")
        session.set_marks(session.marks + marks)
        added = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        purpose = " for you to answer" if counts["point"] else ""
        show_info(f"Added {added or 'nothing'}{purpose} from {path.name}.")

    def _save_clicks(self) -> None:
        """Older strokes beside the file are replaced too, or they would load with these clicks."""
        path = self.ask_to_save("Save the clicks", "-clicks.csv", _TABLES)
        if not path or not self.may_replace("Save the clicks", [beside := _scribbles_path(path)]):
            return
        image, marks = self.annotator.session.image, self.annotator.session.marks
        write_clicks(path, clicks := as_table(marks, strokes=False), image)
        message = f"Saved {counted(len(clicks), 'click')} to {path}"
        if len(clicks) < len(marks) or beside.exists():
            write_strokes(beside, marks, image)
            message += f", and the strokes to {beside.name}"
        show_info(f"{message}.")

    def _save_model(self) -> None:
        if path := self.ask_to_save("Save the model", ".model", _MODELS):
            session, proofreading = self.annotator.session, self.annotator.proofreading
            state = session.state
            if self.annotator.has_lessons:
                state = replace(state, lessons=proofreading.lessons, scene=proofreading.scene())
            model = partial(session.model_for, state)
            self.controller.start(
                f"save {path}",
                lambda progress: model(progress).save(path),
                lambda _: show_info(
                    f"Saved the model, which has learnt your corrections, to {path}."
                ),
            )

    def _save_session(self) -> None:
        session, state = self.annotator.session, self.annotator.session.state
        images = session.workspace.series or [self._image_file("A session")]
        if not (path := self.ask_to_save("Save the session", SUFFIX, f"Sessions (*{SUFFIX})")):
            return

        def work(progress: Progress) -> None:
            session.workspace.keep(state.reference, state.earlier)
            write_session(path, images, session.workspace, session.autosave.folder)

        self.controller.start(f"save {path}", work, lambda _: show_info(f"Saved {path}."))

    def _copy_command(self) -> None:
        image = without_secrets(self._image_file("A command"))
        if not (path := self.ask_to_save("Save the model for the command", ".model", _MODELS)):
            return
        # The user did not choose the output's name, so it must replace nothing.
        names = (f"{path.stem}-mask{f'-{n}' if n > 1 else ''}.ome.zarr" for n in itertools.count(1))
        output = next(one for one in map(path.with_name, names) if not one.exists())
        words = ["segtransfer", "segment", str(path), image, "-o", str(output)]
        for name, value in self.annotator.opened.options.items():
            words += [f"--{name}", str(value)]
        command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

        def done(_: None) -> None:
            QApplication.clipboard().setText(command)
            show_info(f"Saved the model and copied: {command}")

        self.start_with_model(f"save {path}", lambda model, _: model.save(path), done)

    def _run(self) -> None:
        """Segment the whole image with the model as it is now, and show the file at the end."""
        if not (path := self.ask_to_save("Write the mask", "-mask.tif", _MASKS)):
            return
        annotator, viewer = self.annotator, self.controller.viewer

        def work(model: Model, progress: Progress) -> LayerData:
            model.segment_to_file(annotator.session.image, path, overwrite=True, progress=progress)
            return read_layers(str(path), as_labels=True)[0]

        def done(result: LayerData) -> None:
            data, options, kind = result
            for layer in list(viewer.layers):
                if layer.metadata.get(ORIGIN) == options["metadata"][ORIGIN]:
                    viewer.layers.remove(layer)  # its file has just been replaced
            message = f"Wrote the mask to {path}."
            if self.controller.annotator is annotator:
                message += " Its layer is hidden until you click its eye."
                if options["axis_labels"] == tuple(annotator.placement.axes):
                    options |= {"scale": None, "translate": None} | annotator.placement.transform()
                viewer.add_layer(Layer.create(data, options | {"visible": False}, kind))
                annotator.activate()
            show_info(message)

        self.start_with_model(RUN, work, done)

    def _has_given_masks(self) -> bool:
        series, annotator = self.controller.series, self.controller.annotator
        return bool(series and series.settings.masks and annotator and annotator.proofreading.mask)

    def _run_series(self) -> None:
        """The images that were not corrected get the present model, or their given masks."""
        title, annotator = "Export the series", self.annotator
        workspace, split = annotator.session.workspace, annotator.proofreading.split
        offer = results_folder(Path(workspace.series[0]))
        if not (folder := self.ask_for_folder("Choose a folder for the results", offer)):
            return
        present = [path for path in workspace.series if is_present(path)]
        names = (f"{item.name}_" for item in list_inputs(present, folder))
        earlier = [path for name in names for path in folder.glob(f"{glob.escape(name)}*")]
        if not self.may_replace(
            title, [*earlier, *(folder / n for n in ("objects.csv", SUMMARY, REPORT))]
        ):
            return

        def work(model: Model | None, progress: Progress) -> tuple[list[Outcome], int]:
            return export_series(workspace, model, split, folder, progress)

        def done(result: tuple[list[Outcome], int]) -> None:
            outcomes, stale = result
            errors = [str(one.error) for one in outcomes if one.status == "failed"]
            parts = [
                f"{len(outcomes) - len(errors)} of {len(outcomes)} images are done.",
                *errors[:1],
            ]
            if stale:
                parts.append(f"{counted(stale, 'edit')} no longer applied.")
            show_info(f"{' '.join(parts)} See {folder / REPORT}.")

        if self._has_given_masks():
            self.controller.start(SERIES, lambda progress: work(None, progress), done)
        else:
            self.start_with_model(SERIES, work, done)

    def _image_file(self, purpose: str) -> str:
        if (path := self.annotator.opened.path) is None:
            raise InputError(
                f"{purpose} needs the image in a file, but this layer is only in memory. Save the "
                "layer, and open that file."
            )
        return path


def _scribbles_path(clicks: Path) -> Path:
    return clicks.with_stem(f"{clicks.stem}-scribbles")


def _paths_beside(table: Path, proofreading: Proofreading, with_scores: bool) -> dict[str, Path]:
    image, stem = proofreading.image, table.stem.removesuffix("-objects")
    ending = "tif" if image.frames * math.prod(image.spatial_shape) <= _LARGEST_TIFF else "ome.zarr"
    names = ["mask", "instances", *(["scores"] if with_scores else [])]
    paths = {name: table.with_name(f"{stem}-{name}.{ending}") for name in names}
    if proofreading.edits:
        paths["edits"] = table.with_name(f"{stem}-edits.csv")
    if any(len(edit.painted) for edit in proofreading.edits):
        paths["painted"] = painted_path(paths["edits"])
    return paths
