"""Save marks, models, sessions and objects, run whole images, or spell the command that would."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari.layers import Layer
from napari.utils.notifications import show_info

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer._wording import counted
from segtransfer.editing.edit_list import painted_path, write_edits
from segtransfer.editing.replay import write_objects
from segtransfer.interactive.marks import as_table, click_marks, read_strokes, write_strokes
from segtransfer.interactive.session_file import write_session
from segtransfer.io.address import without_secrets
from segtransfer.io.annotations.clicks import read_rows, write_clicks
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.measuring.measure import measure
from segtransfer.measuring.results import Measurements, total_rows
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.file_menu import LayerData, read_layers
from segtransfer.plugin.layer_source import ORIGIN, Opened, Origin
from segtransfer.studies.batch import REPORT, run_batch
from segtransfer.studies.report import Outcome

RUN, SERIES, EXPORT = "run", "run series", "export"
_SCRIBBLES = re.compile(r"-scribbles(-\d+)?$")
_LARGEST_TIFF = 2**30  # voxels


def scribbles_path(clicks: Path) -> Path:
    return clicks.with_stem(f"{clicks.stem}-scribbles")


def load_clicks(controller: Controller, annotator: Annotator, path: Path) -> None:
    """Add a file's clicks and the strokes beside it, and ask about its points with no label."""
    session, image = annotator.session, annotator.session.image
    strokes = path if _SCRIBBLES.search(path.stem) else scribbles_path(path)
    marks = read_strokes(strokes, image) if strokes.exists() else ()
    told = [counted(len(marks), "stroke")] if marks else []
    if strokes != path:
        table, _ = read_rows(path, [image], session.class_names[1:], ("label",))
        for name in table.class_names[len(session.class_names) - 1 :]:
            session.add_class(name)
        clicks = tuple(mark for mark in click_marks(table) if mark.label >= 0)
        marks, told = marks + clicks, [counted(len(clicks), "click"), *told]
        if len(asked := table.points[table.labels < 0]):
            session.suggestions.ask(asked)
            controller.go_to("Click")
            told = [*told[not clicks :], f"{counted(len(asked), 'point')} for you to answer"]
    session.set_marks(session.marks + marks)
    show_info(f"Added {' and '.join(told) or 'nothing'} from {path.name}.")


def save_clicks(annotator: Annotator, path: Path) -> None:
    """Write the clicks, and beside them the strokes, of which older ones would load with them."""
    image, marks, beside = annotator.session.image, annotator.session.marks, scribbles_path(path)
    clicks = as_table(marks, strokes=False)
    check_destination(path, inputs=[image], overwrite=True)
    write_clicks(path, clicks, image)
    message = f"Saved {counted(len(clicks), 'click')} to {path}"
    if len(clicks) < len(marks) or beside.exists():
        write_strokes(beside, marks, image)
        message += f", and the strokes to {beside.name}"
    show_info(f"{message}.")


def save_session(controller: Controller, annotator: Annotator, path: Path) -> None:
    session, state = annotator.session, annotator.session.state
    check_destination(path, inputs=[session.image], overwrite=True)

    def work(progress: Progress) -> None:
        session.workspace.keep(state.reference, state.earlier)
        images = session.workspace.series or [str(annotator.opened.path)]
        write_session(path, images, session.workspace, session.autosave.folder)

    controller.start(f"save {path}", work, lambda _: show_info(f"Saved the session to {path}."))


def export_paths(annotator: Annotator, table: Path, with_scores: bool) -> dict[str, Path]:
    """Return the files that go with a table, which comes first."""
    image, stem = annotator.session.image, table.stem.removesuffix("-objects")
    ending = "tif" if image.frames * math.prod(image.spatial_shape) <= _LARGEST_TIFF else "ome.zarr"
    names = ["mask", "instances", *(["scores"] if with_scores else [])]
    paths = {"table": table} | {n: table.with_name(f"{stem}-{n}.{ending}") for n in names}
    if edits := annotator.proofreading.edits:
        paths["edits"] = table.with_name(f"{stem}-edits.csv")
    if any(len(edit.painted) for edit in edits):
        paths["painted"] = painted_path(paths["edits"])
    return paths


def export_objects(controller: Controller, annotator: Annotator, paths: dict[str, Path]) -> None:
    proofreading, image = annotator.proofreading, annotator.session.image
    found, objects, edits = proofreading.found, proofreading.objects, proofreading.edits
    assert found is not None and objects is not None
    for path in paths.values():
        check_destination(path, inputs=[image], overwrite=True)

    def work(progress: Progress) -> Measurements:
        result = measure(
            objects.edited,  # type: ignore[arg-type]
            image=image,
            ridges=found.model.recipe.is_ridges,
            min_size=f"{objects.min_voxels}vx",
            table=paths["table"],
            instances=paths["instances"],
            overwrite=True,
            progress=progress,
        )
        write_objects(paths["mask"], objects.edited, image, "mask", "0.5", progress)
        if "edits" in paths:
            write_edits(paths["edits"], edits, image)
        if "scores" in paths:
            with TemporaryDirectory(prefix=".segtransfer-", dir=paths["scores"].parent) as spare:
                options: dict[str, Any] = {"scores": paths["scores"], "progress": progress}
                found.model.segment_to_file(image, Path(spare, "m.zarr"), overwrite=True, **options)
        return result

    def done(result: Measurements) -> None:
        totals = "; ".join(f"{name} {value}" for name, value in total_rows(result.totals))
        show_info(f"Wrote {', '.join(path.name for path in paths.values())}: {totals}.")

    controller.start(EXPORT, work, done)


def run_series(controller: Controller, annotator: Annotator, folder: Path) -> None:
    session, state, workspace = (
        annotator.session,
        annotator.session.state,
        annotator.session.workspace,
    )

    def work(progress: Progress) -> list[Outcome]:
        model, options = session.model_for(state, progress), workspace.settings.opening
        return run_batch(model, workspace.series, folder, table=True, progress=progress, **options)

    def done(outcomes: list[Outcome]) -> None:
        failed = [outcome for outcome in outcomes if outcome.status == "failed"]
        message = f"{len(outcomes) - len(failed)} of {len(outcomes)} images are done."
        show_info(f"{message} {failed[0].error if failed else ''} See {folder / REPORT}.")

    controller.start(SERIES, work, done)


def save_model(
    controller: Controller, annotator: Annotator, path: Path, then: Callable[[], None] | None = None
) -> None:
    session, state = annotator.session, annotator.session.state
    check_destination(path, inputs=[session.image], overwrite=True)
    controller.start(
        f"save {path}",
        lambda progress: session.model_for(state, progress).save(path),
        lambda _: then() if then else show_info(f"Saved the model to {path}."),
    )


def run(controller: Controller, annotator: Annotator, path: Path) -> None:
    """Segment the whole image with the model as it is now, and show the file when it is done."""
    session, state = annotator.session, annotator.session.state

    def work(progress: Progress) -> list[LayerData]:
        model = session.model_for(state, progress)
        model.segment_to_file(session.image, path, overwrite=True, progress=progress)
        return read_layers(str(path), as_labels=True)

    def done(layers: list[LayerData]) -> None:
        data, options, kind = layers[0]
        origin: Origin = options["metadata"][ORIGIN]
        for layer in list(controller.viewer.layers):
            if layer.metadata.get(ORIGIN) == origin:  # its file has just been replaced
                controller.viewer.layers.remove(layer)
        message = f"Wrote the mask to {path}."
        if controller.annotator is annotator:
            message += " Its layer is hidden until you click its eye."
            if options["axis_labels"] == tuple(annotator.placement.axes):
                options = (
                    options | {"scale": None, "translate": None} | annotator.placement.transform()
                )
            controller.viewer.add_layer(Layer.create(data, options | {"visible": False}, kind))
            annotator.activate()
        show_info(message)

    controller.start(RUN, work, done)


def check_has_file(opened: Opened, purpose: str) -> None:
    if opened.path is None:
        raise InputError(
            f"{purpose} needs the image in a file, but this layer is only in memory. Save the "
            "layer, and open that file."
        )


def segment_command(opened: Opened, model: Path) -> str:
    """Return the command that writes the mask on screen, quoted for this system's shell."""
    output = _unused(model.with_name(f"{model.stem}-mask.ome.zarr"))
    words = [
        "segtransfer",
        "segment",
        str(model),
        without_secrets(str(opened.path)),
        "-o",
        str(output),
    ]
    for name, value in opened.options.items():
        words += [f"--{name}", str(value)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _unused(path: Path) -> Path:
    """Number a name that the user did not choose, so that it replaces nothing."""
    stem = path.name.rpartition(".ome." if ".ome." in path.name else ".")[0]
    tail, number = path.name[len(stem) :], 1
    while path.exists():
        number += 1
        path = path.with_name(f"{stem}-{number}{tail}")
    return path
