"""``edit``: replay a list of corrections on numbered objects, with no display."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._options import OutputOptions, picked, with_keywords
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option, html_table
from segtransfer.editing.actions import NotApplicable, applied
from segtransfer.editing.corrected import CorrectedObjects, corrected_voxels
from segtransfer.editing.edit_list import read_edits
from segtransfer.editing.outliner import Outliner
from segtransfer.io.annotations.clicks import Clicks, ClicksSource
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import ImageSource, Opening
from segtransfer.io.outputs.raster import Raster
from segtransfer.io.outputs.writers import write_image
from segtransfer.jobs.outputs import check_outputs
from segtransfer.jobs.record import digest
from segtransfer.jobs.staging import Output, Staging
from segtransfer.measuring.mask_input import open_mask
from segtransfer.model.model import Model, load_model
from segtransfer.objects.numbering import identify
from segtransfer.tiles.workers import Runner

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replay:
    """What became of a list of edits.

    Attributes
    ----------
    applied
        How many were carried out.
    skipped
        By group, why each of the others does not apply.
    scribbles
        A sample of the voxels that entered or left the mask, for ``adapt`` to learn from.
    """

    applied: int
    skipped: dict[str, str]
    scribbles: Clicks

    def _repr_html_(self) -> str:
        return html_table([("applied", self.applied), *self.skipped.items()])


@with_keywords(OutputOptions, Opening)
def edit(
    instances: ImageSource,
    edits: ClicksSource,
    output: PathLike | None = None,
    *,
    image: ImageSource | None = None,
    model: Model | PathLike | None = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Replay:
    """Delete, add, merge, split or paint objects. All others keep their voxels and numbers.

    Parameters
    ----------
    instances
        Numbered objects of any size, or a mask, whose connected pieces are then numbered.
    edits
        A CSV file or a DataFrame with the columns ``action``, ``group``, ``z``, ``y`` and ``x``.
        Objects are named by points in them, so a list also serves a later mask. An edit that no
        longer applies is skipped, with a warning.
    output
        The image file for the corrected objects.
    image, model
        To outline an added object. It needs the image, and does better with the model too.
        ``spacing`` and its like describe the image, or without one the objects.
    workers, progress
        As in ``Model.segment_to_file``.
    **options

    Returns
    -------
    Replay
        With ``applied``, ``skipped`` and ``scribbles``.

    Examples
    --------
    >>> import numpy as np, tifffile
    >>> from segtransfer import edit
    >>> with open("edits.csv", "w") as file:
    ...     print("action,group,y,x", "delete,1,0,0", "merge,2,1,1", "merge,2,2,2",
    ...           sep="\\n", file=file)
    >>> edit(np.diag([4, 5, 6]), "edits.csv", "edited.tif").applied
    2
    >>> tifffile.imread("edited.tif").diagonal().tolist()
    [0, 5, 5]
    """
    if model is not None and image is None:
        raise InputError(
            "The model outlines added objects on the image. Give the %s too.", Option("image")
        )
    writing, opening = OutputOptions.of(options), picked(options, Opening)
    mask, picture, inputs = open_mask(instances, image, None, None, False, **opening)
    loaded = model if model is None or isinstance(model, Model) else load_model(model)
    listed = read_edits(edits, picture or mask.image, mask.class_names)
    if picture is None and any(one.action == "add" for one in listed):
        raise InputError(
            "The edits add an object, which is outlined on the image. Give %s.", Option("image")
        )
    outputs = {} if output is None else {"instances": Output(output)}
    shape = (mask.image.frames, *mask.shape)
    check_outputs(outputs, [*inputs, edits, model], overwrite=writing.overwrite, shape=shape)
    outliner = Outliner(picture, loaded.segmenter(picture) if loaded else None) if picture else None

    work = digest(["edit", mask.image.name])
    with (
        Staging(outputs, work, writing.overwrite).open() as staging,
        Runner(workers, progress) as runner,
    ):
        numbered = identify(mask, staging.scratch, runner)
        objects = CorrectedObjects(
            numbered.store.read,
            mask.classes,
            mask.shape,
            mask.image.frames,
            tuple(mask.class_names),
            numbered.highest,
        )
        skipped = {}
        for done, one in enumerate(listed, 1):
            try:
                objects = applied(objects, one, mask.steps, outliner)
            except NotApplicable as error:
                skipped[one.group] = str(error)
                # In the message itself, so that the command line names every one.
                logger.warning(f"Edit {one.group} ({one.action}) is skipped. {error}")
            progress("Editing", done, len(listed))
        for kind, path in staging.staged.items():
            write_objects(path, objects, mask.image, kind, writing.ome_zarr_version, progress)
        staging.publish()
        return Replay(len(listed) - len(skipped), skipped, corrected_voxels(objects))


def write_objects(
    path: Path,
    objects: CorrectedObjects,
    like: Image,
    kind: str,
    ome_zarr_version: str,
    progress: Progress,
) -> None:
    """Write the objects' numbers, or for the kind "mask" their classes."""
    raster = Raster(
        objects.read if kind == "mask" else objects.read_ids,
        objects.spatial_shape,
        objects.dtype,
        like.axes,
        objects.frames,
        geometry=like.stored.geometry,
    )
    write_image(
        path,
        raster,
        kind=kind,
        metadata={"class_names": objects.class_names, "edited": True},
        ome_zarr_version=ome_zarr_version,
        overwrite=True,
        progress=progress,
    )


def labels_from_edits(
    model: Model, image: Image, edits: ClicksSource, instances: Any, progress: Progress
) -> Clicks:
    """Replay edits on the objects that they were made on; by default, on the model's own."""
    with tempfile.TemporaryDirectory() as scratch:
        if instances is None:
            instances = Path(scratch, "mask.ome.zarr")
            model.segment_to_file(image, instances, progress=progress)
        return edit(instances, edits, image=image, model=model, progress=progress).scribbles
