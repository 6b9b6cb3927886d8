"""``measure``: the objects of any mask, and the files that show them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.annotations.label_values import ClassesSource
from segtransfer.io.atomic import local_path
from segtransfer.io.images.opening import ImageSource, Opening
from segtransfer.jobs.outputs import check_outputs, write_layer
from segtransfer.jobs.record import digest
from segtransfer.jobs.staging import WorkFolder, scratch_folder
from segtransfer.measuring.mask_input import open_mask
from segtransfer.measuring.meshes import write_meshes
from segtransfer.measuring.pictures import write_overlay, write_picture
from segtransfer.measuring.properties import measure_frame
from segtransfer.measuring.results import Measurements, ResultTable, measurements_of
from segtransfer.measuring.tracing import root_place, write_tracing
from segtransfer.objects.mask import parse_min_size
from segtransfer.objects.numbering import identify
from segtransfer.tiles.budget import check_workers, parse_memory
from segtransfer.tiles.scheduling import open_runner
from segtransfer.tiles.sweep import SWEEP_BYTES

if TYPE_CHECKING:
    from distributed import Client


def measure(
    mask: ImageSource,
    *,
    image: ImageSource | None = None,
    within: ImageSource | None = None,
    ridges: bool = False,
    split: bool = False,
    min_size: str | float | None = None,
    classes: ClassesSource | None = None,
    instances: PathLike | None = None,
    table: PathLike | None = None,
    segments: PathLike | None = None,
    swc: PathLike | None = None,
    root: str | Sequence[float] | None = None,
    meshes: PathLike | None = None,
    picture: PathLike | None = None,
    overlay: PathLike | None = None,
    ome_zarr_version: str = "0.5",
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: "str | Client | None" = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **opening: Unpack[Opening],
) -> Measurements:
    """Count and measure the objects of a mask of any size, reading it one tile at a time.

    Parameters
    ----------
    mask
        Two values are a mask. More number its objects, unless they are ``classes``.
    image
        Gives each object's mean grey value, a field of view, and the background of pictures.
    within
        A mask, or a label image of cells. Nothing is measured outside it.
    ridges
        Measure the objects as vessels or neurites. ``segments`` and ``swc`` imply it.
    split
        Part touching objects.
    min_size
        Leave out smaller objects: ``"0.01um3"``, ``"500vx"``, or a number in the table's unit.
    classes
        Names for the mask's values, as for ``train``. Our own masks record theirs.
    instances
        An image file for each voxel's object number.
    table, segments
        CSV files with one row per object, and one per stretch of a vessel.
    swc, root
        A file for the centrelines as trees; with a voxel ``([z,] y, x)``, only the tree under it.
    meshes
        An ``.obj`` or ``.ply`` file for the objects' surfaces, in the table's unit.
    picture
        A ``.png``, ``.pdf`` or ``.svg`` file that shows one slice, and the objects in 3D.
    overlay
        An image file for the objects' outlines on the image, at full size.
    ome_zarr_version, workers, memory, scheduler, overwrite, progress
        As in ``Model.segment_to_file``.
    **opening
        Keywords of ``open_image``, such as ``spacing``, for the image or else for the mask.

    Returns
    -------
    Measurements

    Examples
    --------
    >>> import numpy as np
    >>> from segtransfer import measure
    >>> y, x = np.ogrid[:60, :100]
    >>> pair = (np.hypot(y - 30, x - 32) < 20) | (np.hypot(y - 30, x - 68) < 20)
    >>> measure(pair).objects, measure(pair, split=True).objects
    (1, 2)
    >>> measure(pair, spacing="0.5um").table["feret_um"].round().tolist()
    [38.0]
    """
    named = {"instances": instances, "table": table, "segments": segments, "swc": swc}
    named |= {"meshes": meshes, "picture": picture, "overlay": overlay}
    outputs = {name: local_path(path) for name, path in named.items() if path is not None}
    ridges = ridges or segments is not None or swc is not None
    opened, shown, inputs = open_mask(mask, image, within, classes, ridges, **opening)
    frames, min_voxels = opened.image.frames, parse_min_size(min_size, opened.image)
    check_outputs(outputs, inputs, overwrite=overwrite, shape=(frames, *opened.shape))
    _check_choices(outputs, frames, opened.dims, root, workers)
    place = None if root is None else root_place(root, opened)

    with ExitStack() as stack:
        folders = {name: WorkFolder(path, "measure") for name, path in outputs.items()}
        for folder in folders.values():
            stack.enter_context(folder).prepare(overwrite)
        scratch = stack.enter_context(scratch_folder(folders.values(), scheduler is not None))
        runner = stack.enter_context(
            open_runner(
                scheduler,
                name=digest(str(scratch)),
                tile_bytes=SWEEP_BYTES,
                workers=workers,
                memory=None if memory is None else parse_memory(memory),
                progress=progress,
            )
        )
        objects = identify(opened, scratch, runner, min_voxels=min_voxels, split=split)
        found = [measure_frame(opened, objects.store, t, runner, ridges) for t in range(frames)]
        result = measurements_of(opened, found)
        record = {
            "class_names": list(opened.class_names),
            "mask": opened.image.name,
            "min_voxels": min_voxels,
            "split": split,
            "in_view": opened.in_view,
        }
        writers: dict[str, Callable[[Path], None]] = {
            "instances": lambda path: write_layer(
                path,
                "instances",
                objects.store,
                opened.image,
                dtype=objects.dtype,
                record=record,
                ome_zarr_version=ome_zarr_version,
                runner=runner,
            ),
            "table": lambda path: _write(path, result.table),
            "segments": lambda path: _write(path, result.segments),
            "swc": lambda path: write_tracing(path, opened, found[0], place),
            "meshes": lambda path: write_meshes(path, opened, objects.store, found[0], runner),
            "picture": lambda path: write_picture(
                path, opened, shown, objects.store, found[0], runner
            ),
            "overlay": lambda path: write_overlay(path, opened, shown, objects.store, progress),
        }
        for name, folder in folders.items():
            writers[name](folder.staged)
        for folder in folders.values():
            folder.publish()
            folder.discard()
    return result


def _check_choices(
    outputs: dict[str, Path], frames: int, dims: int, root: Any, workers: int | None
) -> None:
    if frames > 1 and (asked := sorted(outputs.keys() & {"swc", "meshes"})):
        raise InputError(
            "%s can hold one frame, but the mask has %s. Measure one frame, or if they are slices, "
            "say so with %s.",
            outputs[asked[0]].name,
            frames,
            Option("axes"),
        )
    if "meshes" in outputs and dims == 2:
        raise InputError("Meshes need a stack, but the mask is 2D. Leave out %s.", Option("meshes"))
    if root is not None and "swc" not in outputs:
        raise InputError(
            "%s picks the tree of a tracing. Add %s, or leave it out.",
            Option("root"),
            Option("swc"),
        )
    check_workers(workers)


def _write(path: Path, table: ResultTable | None) -> None:
    assert table is not None
    table.write(path)
