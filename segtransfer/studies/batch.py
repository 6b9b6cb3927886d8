"""Segment many images: small ones side by side, then large ones one at a time on all cores."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer.io.annotations.pairing import pair_files
from segtransfer.io.atomic import local_path
from segtransfer.io.images.geometry import parse_spacing
from segtransfer.io.images.opening import ImageSource, Opening, open_image
from segtransfer.io.images.registry import is_store
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.jobs.record import digest
from segtransfer.model.model import Model, load_model
from segtransfer.model.segment_job import refuse_object_options
from segtransfer.preprocess.calibration import Calibration, Polarity
from segtransfer.studies.batch_image import BatchSettings, ItemSegmenter
from segtransfer.studies.image_list import BatchInput, list_inputs
from segtransfer.studies.ledger import names_in, read_ledger
from segtransfer.studies.objects_table import combine_tables
from segtransfer.studies.report import (
    Outcome,
    Outcomes,
    is_batch_file,
    recorded_outcome,
    write_report,
    write_summary,
)
from segtransfer.tiles.budget import parse_memory
from segtransfer.tiles.scheduling import open_runner

if TYPE_CHECKING:
    from distributed import Client

SUMMARY, REPORT = "summary.csv", "report.html"

# An image of this size has too few tiles to keep several cores busy.
_SMALL_VOXELS = 1 << 24
_BYTES_PER_SMALL_IMAGE = 400 << 20


def run_batch(
    model: Model | PathLike,
    inputs: PathLike | Iterable[PathLike | BatchInput],
    output: PathLike,
    *,
    stacks: bool = False,
    data: PathLike | None = None,
    split: str | bool | None = None,
    split_objects: bool = False,
    within: ImageSource | None = None,
    format: Literal["tif", "ome.tif", "ome.zarr", "mrc", "nii.gz", "png"] = "tif",
    scores: bool = False,
    uncertainty: bool = False,
    centrelines: bool = False,
    instances: bool = False,
    table: bool = False,
    min_size: str | float | None = None,
    threshold: float | None = None,
    adapt: bool = False,
    polarity: Polarity | None = None,
    scale: float | None = None,
    field_of_view: bool | None = None,
    seed: int = 0,
    ome_zarr_version: str = "0.5",
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: "str | Client | None" = None,
    work_dir: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **opening: Unpack[Opening],
) -> list[Outcome]:
    """Segment many images, and write ``summary.csv`` and ``report.html`` beside their results.

    With ``table``, ``objects.csv`` has the objects of all images.
    An image that is finished is skipped. One that fails is reported, and does not stop the others.

    Parameters
    ----------
    model
        A model, or what ``load_model`` takes.
    inputs
        Files, globs, folders of images and manifests, or the result of ``list_inputs``.
    output
        The folder for the results.
    stacks, data
        As in ``list_inputs``.
    split, split_objects
        True for either parts touching objects. A name for ``split`` is that of a manifest's split.
    within
        Regions as in ``Model.segment_to_file``: one file for all images, or a folder of one each.
    format
        The extension of the images to write.
    scores, uncertainty, centrelines, instances, table
        Whether to write these too.
    min_size, threshold, adapt, polarity, scale, field_of_view, seed, ome_zarr_version
        As in ``Model.segment_to_file``, for each image.
    workers, memory, scheduler, work_dir, progress
        Likewise. Small images run side by side.
    overwrite
        Replace results that were edited, or made with another model or input.
    **opening
        Keywords of ``open_image``, such as ``spacing``.

    Returns
    -------
    list of Outcome
        One per image, in order.

    Examples
    --------
    >>> import tifffile
    >>> from segtransfer import examples, run_batch
    >>> for seed in (1, 2):
    ...     _ = tifffile.imwrite(f"eye{seed}.tif", examples.vessels("reference", seed=seed)[0])
    >>> [outcome.mask for outcome in run_batch("retina", "eye*.tif", "results")]
    ['eye1_mask.tif', 'eye2_mask.tif']
    """
    extras = {
        "scores": scores,
        "uncertainty": uncertainty,
        "centrelines": centrelines,
        "instances": instances,
        "table": table,
    }
    choices = {"polarity": polarity, "scale": scale, "field_of_view": field_of_view}
    part = split if isinstance(split, str) else None
    items = list_inputs(inputs, output, stacks=stacks, data=data, split=part)
    settings = BatchSettings(
        extras=tuple(name for name, is_wanted in extras.items() if is_wanted),
        extension=format,
        ome_zarr_version=ome_zarr_version,
        min_size=min_size,
        threshold=threshold,
        adapt=adapt,
        choices={name: value for name, value in choices.items() if value is not None},
        opening=opening,
        seed=seed,
        overwrite=overwrite,
        within=_regions_by_name(within, items),
        work_dir=work_dir,
        split_objects=split_objects or split is True,
    )
    model = model if isinstance(model, Model) else load_model(model)
    segmenter = ItemSegmenter(model, local_path(output), settings)
    return _run(segmenter, items, workers, memory, scheduler, progress)


def _regions_by_name(within: Any, items: Sequence[BatchInput]) -> dict[str, Any]:
    if within is None:
        return {}
    sources = [within] * len(items)
    if (
        isinstance(within, str | os.PathLike)
        and Path(within).is_dir()
        and not is_store(Path(within))
    ):
        sources = list(pair_files([item.path for item in items], within, "regions"))
    else:
        open_image(within)  # so that a wrong path is refused once
    return {item.name: source for item, source in zip(items, sources, strict=True)}


def _run(
    segmenter: ItemSegmenter,
    inputs: Sequence[BatchInput],
    workers: int | None,
    memory: str | int | None,
    scheduler: Any,
    progress: Progress,
) -> Outcomes:
    model, folder = segmenter.model, segmenter.folder
    _check_settings(model, segmenter.settings)
    _check_outputs(segmenter, inputs)
    budget = None if memory is None else parse_memory(memory)
    small, done = [], 0
    with open_runner(
        scheduler,
        name=digest(str(folder)),
        tile_bytes=_BYTES_PER_SMALL_IMAGE,
        workers=workers,
        memory=budget,
        progress=lambda *_: progress("Images", done, len(inputs)),
    ) as runner:
        most_voxels = _SMALL_VOXELS if len(inputs) > 1 else 0
        work = partial(segmenter.on_one_core, most_voxels=most_voxels)
        for outcome in runner.map("Images", work, inputs, len(inputs)):
            small.append(outcome)
            done += outcome is not None
    resources: dict[str, Any] = {"workers": workers, "memory": budget, "scheduler": scheduler}
    outcomes = Outcomes()
    for number, (item, outcome) in enumerate(zip(inputs, small, strict=True), 1):
        named = partial(_report_for, progress, f"{item.name} ({number}/{len(inputs)})")
        outcome = outcome or segmenter.segment(item, named, **resources)
        if isinstance(outcome, InputError):  # worded here, since a worker does not know the shell
            outcome = Outcome(item.name, item.path, "failed", error=" ".join(str(outcome).split()))
        outcomes.append(outcome)
    write_summary(folder / SUMMARY, outcomes)
    everything = [*outcomes, *_earlier(folder, outcomes)]
    plots = combine_tables(folder, everything, segmenter.settings.overwrite)
    write_report(folder / REPORT, everything, model.describe(), plots)
    return outcomes


def _earlier(folder: Path, outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Yield the images that other runs finished in this folder."""
    current = {outcome.name for outcome in outcomes}
    for name in (name for name in names_in(folder) if name not in current):
        ledger = read_ledger(folder, name)
        if ledger.mask and (folder / ledger.mask).exists():
            yield recorded_outcome(name, ledger, "skipped")


def _report_for(progress: Progress, image: str, stage: str, done: int, total: int) -> None:
    progress(f"{image}: {stage}", done, total)


def _check_settings(model: Model, settings: BatchSettings) -> None:
    """Refuse once what would fail on every image."""
    model.segmenter(open_image(np.zeros((1, 1))), threshold=settings.threshold)
    Calibration().overridden(**settings.choices)
    if (spacing := settings.opening.get("spacing")) is not None:
        parse_spacing(spacing, "yx")
    if not {"instances", "table"} & set(settings.extras):
        refuse_object_options(settings.min_size, settings.split_objects)


def _check_outputs(segmenter: ItemSegmenter, inputs: Sequence[BatchInput]) -> None:
    stacks = [item.path for item in inputs if item.path.is_dir()]
    for path in (segmenter.folder / SUMMARY, segmenter.folder / REPORT):
        may_replace = segmenter.settings.overwrite or is_batch_file(path)
        check_destination(path, inputs=stacks, overwrite=may_replace)
    sources = {item.path.resolve() for item in inputs}
    regions = segmenter.settings.within.values()
    sources |= {Path(path).resolve() for path in regions if isinstance(path, str | os.PathLike)}
    for item in inputs:
        for path in segmenter.outputs(item).values():
            if path.resolve() in sources:
                raise InputError(
                    f"A result of {item.path} would replace the input {path}. Give -o a folder of "
                    "its own."
                )
