"""Save the clicks or the model, run the whole image, or spell the command that would."""

import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from napari.layers import Layer
from napari.utils.notifications import show_info

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer.interactive.marks import as_table, click_marks
from segtransfer.io.annotations.clicks import read_clicks, write_clicks
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.plugin.annotator import Annotator
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.layer_source import Opened
from segtransfer.plugin.reader import ORIGIN, LayerData, Origin, read_layers

RUN = "run"


def load_clicks(annotator: Annotator, path: Path) -> None:
    session = annotator.session
    table = read_clicks(path, session.image, class_names=session.class_names[1:])
    for name in table.class_names[len(session.class_names) - 1 :]:
        session.add_class(name)
    session.set_marks(session.state.marks + click_marks(table))
    show_info(f"Added {len(table)} clicks from {path.name}.")


def save_clicks(annotator: Annotator, path: Path) -> None:
    """Write the clicks, and beside them the scribbled voxels if there are any."""
    image, marks = annotator.session.image, annotator.session.marks
    clicks, scribbles = as_table(marks, strokes=False), as_table(marks, strokes=True)
    check_destination(path, inputs=[image], overwrite=True)
    write_clicks(path, clicks, image)
    message = f"Saved {len(clicks)} clicks to {path}"
    if scribbles:
        write_clicks(beside := _unused(path.with_stem(f"{path.stem}-scribbles")), scribbles, image)
        message += f", and the scribbles to {beside.name}"
    show_info(f"{message}.")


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
                options = options | {"scale": None} | annotator.placement.transform()
            controller.viewer.add_layer(Layer.create(data, options | {"visible": False}, kind))
            annotator.activate()
        show_info(message)

    controller.start(RUN, work, done)


def check_has_file(opened: Opened) -> None:
    if opened.path is None:
        raise InputError(
            "A command needs the image in a file, but this layer is only in memory. Save the layer "
            "and open that file, or use Segment to file."
        )


def segment_command(opened: Opened, model: Path) -> str:
    """Return the command that writes the mask on screen, quoted for this system's shell."""
    check_has_file(opened)
    output = _unused(model.with_name(f"{model.stem}-mask.ome.zarr"))
    words = ["segtransfer", "segment", str(model), str(opened.path), "-o", str(output)]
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
