"""Check a job's output paths, and stream its saved tiles into them."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import shape_of
from segtransfer._types import Progress, Region
from segtransfer.io.images.axis_order import in_order_of
from segtransfer.io.outputs.writers import check_destination, check_output, write_image
from segtransfer.jobs.folder import unfinished_folder
from segtransfer.tiles.computed import computed_image
from segtransfer.tiles.source import TileSource
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.threads import map_bounded

_KINDS = {"uncertainty": "scores", "centrelines": "mask"}


def check_paths(outputs: Mapping[str, Path], *, inputs: Sequence[Any], overwrite: bool) -> None:
    """Refuse what needs no look at the pixels. The job itself judges an output that it began."""
    for name, path in outputs.items():
        check = check_destination if name == "table" else check_output
        is_begun = unfinished_folder(path.resolve()).exists()
        check(path, inputs=inputs, overwrite=overwrite or is_begun)


def check_outputs(
    outputs: Mapping[str, Path], source: TileSource, roi: Region, ome_zarr_version: str
) -> None:
    """Refuse paths that could never be written. Whether they exist already is not looked at."""
    if ome_zarr_version not in ("0.4", "0.5"):
        raise InputError(f"OME-Zarr {ome_zarr_version} cannot be written; choose 0.4 or 0.5.")
    image = source.image
    # Folded, because Windows and macOS ignore case.
    places = {name: Path(os.path.realpath(path).casefold()) for name, path in outputs.items()}
    for name, path in outputs.items():
        for other, place in places.items():
            if other != name and places[name].is_relative_to(place):
                raise InputError(
                    f"The {name} and the {other} would both go to {outputs[other]}; give each its "
                    "own name."
                )
        if name == "table":
            check_destination(path, inputs=[image], overwrite=True)
            if path.suffix.lower() not in (".csv", ".txt"):
                raise InputError(f"The table {path} is written as CSV; end its name in .csv.")
            continue
        check_output(path, inputs=[image], overwrite=True)
        channels = source.layers[name].channels if name in source.layers else 1
        if path.suffix.lower() == ".png" and max(shape_of(roi)[0], image.frames, channels) > 1:
            raise InputError(
                f"{path} is a PNG, which holds one plane, but the {name} has several; end its "
                "name in .tif or .ome.zarr."
            )


def write_side_by_side(
    write: Callable[[str, Progress], None], names: Sequence[str], workers: int, progress: Progress
) -> None:
    """Write several files at once, since each takes one core, and report them as one stage."""
    if len(names) == 1 or workers <= 1:
        for name in names:
            write(name, progress)
        return
    shares, lock = dict.fromkeys(names, 0.0), threading.Lock()

    def write_one(name: str) -> None:
        def report(stage: str, done: int, total: int) -> None:
            with lock:
                shares[name] = done / max(total, 1)
                progress("Writing the files", round(100 * sum(shares.values()) / len(names)), 100)

        write(name, report)

    list(map_bounded(write_one, names, workers))


def write_layer(
    path: Path,
    name: str,
    store: TileStore,
    source: TileSource,
    *,
    record: Mapping[str, Any],
    ome_zarr_version: str,
    progress: Progress,
) -> None:
    """Write one layer with the input's axes and spacing."""
    layer = store.layer
    if name == "instances" and record["summary"]["objects"] <= np.iinfo(np.uint16).max:
        layer = layer._replace(dtype=np.uint16)  # which every viewer opens
    image = computed_image(
        store.read,
        layer,
        shape_of(store.window),
        frames=source.image.frames,
        axes=source.image.axes,
        spacing=source.image.stored.spacing,
    )
    image, order = in_order_of(image, source.image.axes)
    write_image(
        path,
        image,
        kind=_KINDS.get(name, name),
        metadata={**record, **order},
        ome_zarr_version=ome_zarr_version,
        progress=progress,
    )
