"""Segment many images: small ones side by side, then large ones one at a time on all cores."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from segtransfer._errors import InputError
from segtransfer._options import (
    ModelOptions,
    ObjectOptions,
    OutputOptions,
    Resources,
    with_keywords,
)
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.annotations.pairing import pair_files
from segtransfer.io.atomic import local_path
from segtransfer.io.images.geometry import parse_spacing
from segtransfer.io.images.opening import ImageSource, Opening, open_image
from segtransfer.io.images.registry import is_store
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.jobs.staging import Output, Staging
from segtransfer.model.model import Model, load_model
from segtransfer.model.segment_job import OF_OBJECTS
from segtransfer.preprocess.calibration import Calibration
from segtransfer.studies.batch_image import ItemSegmenter
from segtransfer.studies.image_list import BatchInput, list_inputs
from segtransfer.studies.ledger import model_copy, read_ledger, write_ledger
from segtransfer.studies.report import is_report, write_report
from segtransfer.studies.results import (
    COMBINED,
    OVERVIEW_LEDGER,
    REPORT,
    SUMMARY,
    Outcome,
    Outcomes,
    columns_of,
    is_summary,
    read_study,
    study_warnings,
    updated,
    write_objects,
    write_summary,
)
from segtransfer.studies.sample_sheet import likely_groups, read_sheet
from segtransfer.tiles.scheduling import open_runner

logger = logging.getLogger(__name__)

# An image of this size has too few tiles to keep several cores busy.
_SMALL_VOXELS = 1 << 24
_BYTES_PER_SMALL_IMAGE = 400 << 20
_PATIENCE_SECONDS = 600


class _Extras:
    """The outputs that a batch names by itself.

    scores, uncertainty, centrelines, instances, table
        Whether to write these too.
    work_dir
        A folder for locks and finished tiles, which are otherwise beside the outputs.
    """

    scores: bool = False
    uncertainty: bool = False
    centrelines: bool = False
    instances: bool = False
    table: bool = False
    work_dir: PathLike | None = None


@with_keywords(_Extras, ObjectOptions, ModelOptions, OutputOptions, Resources, Opening)
def run_batch(
    model: Model | PathLike,
    inputs: PathLike | Iterable[PathLike | BatchInput],
    output: PathLike,
    *,
    samples: Any = None,
    stacks: bool = False,
    data: PathLike | None = None,
    split: str | bool | None = None,
    split_objects: bool = False,
    within: ImageSource | None = None,
    format: Literal["tif", "ome.tif", "ome.zarr", "mrc", "nii.gz", "png"] = "tif",
    progress: Progress = no_progress,
    **options: Any,
) -> list[Outcome]:
    """Segment many images, and write ``summary.csv`` and ``report.html`` beside their results.

    With ``table``, ``objects.csv`` has the objects of all images.
    An image that is finished is skipped. One that fails is reported, and does not stop the others.
    ``overwrite`` also replaces results that were edited.

    Parameters
    ----------
    model
        A model, or what ``load_model`` takes.
    inputs
        Files, globs, folders of images and manifests, or the result of ``list_inputs``.
    output
        The folder for the results.
    samples
        A sample sheet, as a CSV file or a DataFrame: a column ``image``, and any others, such as
        ``animal`` and ``group``. They reach ``summary.csv`` and ``objects.csv``.
    stacks, data
        As in ``list_inputs``.
    split, split_objects
        True for either parts touching objects. A name for ``split`` is that of a manifest's split.
    within
        Regions as in ``Model.segment_to_file``: one file for all images, or a folder of one each.
    format
        The extension of the images to write.
    progress
        Called with a stage's name, the units done and their total.
    **options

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
    part = split if isinstance(split, str) else None
    items = list_inputs(inputs, output, stacks=stacks, data=data, split=part)
    resources = Resources.of(options)
    options = {name: value for name, value in options.items() if name not in vars(resources)}
    options["split"] = split_objects or split is True
    model = model if isinstance(model, Model) else load_model(model)
    regions = _regions_by_name(within, items)
    folder = local_path(output)
    segmenter = ItemSegmenter(model, folder, format, regions, options)
    _check_options(model, options)
    _check_outputs(segmenter, items, samples)
    sheet = {}
    if samples is not None:
        earlier = {entry.name: entry.image for entry in read_study(folder)}
        current = {item.name: str(item.path) for item in items}
        sheet = read_sheet(samples, earlier | current, needed=current)
    outcomes = _segment_all(segmenter, items, resources, progress)
    _write_overview(segmenter, outcomes, sheet)
    return outcomes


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


def _segment_all(
    segmenter: ItemSegmenter, items: Sequence[BatchInput], resources: Resources, progress: Progress
) -> Outcomes:
    small, done = [], 0

    def report(*_: object) -> None:
        progress("Images", done, len(items))

    with open_runner(resources, segmenter.folder, _BYTES_PER_SMALL_IMAGE, report) as runner:
        most_voxels = _SMALL_VOXELS if len(items) > 1 else 0
        on_one_core = partial(segmenter.segment, most_voxels=most_voxels, workers=1)
        for outcome in runner.map("Images", on_one_core, items, len(items)):
            small.append(outcome)
            done += outcome is not None
    outcomes = Outcomes()
    for number, (item, outcome) in enumerate(zip(items, small, strict=True), 1):
        named = partial(_report_for, progress, f"{item.name} ({number}/{len(items)})")
        outcome = outcome or segmenter.segment(item, named, **vars(resources))
        if not isinstance(outcome, Outcome):  # worded here, since a worker does not know the shell
            outcome = Outcome(item.name, item.path, "failed", error=" ".join(str(outcome).split()))
        outcomes.append(outcome)
    return outcomes


def _write_overview(
    segmenter: ItemSegmenter,
    outcomes: Sequence[Outcome],
    sheet: Mapping[str, Mapping[str, str]],
) -> None:
    """Write the tables and the report of the whole folder. Batches that share it take turns."""
    folder, options = segmenter.folder, segmenter.options
    paths = {"model": model_copy(folder, segmenter.model.digest)}
    paths |= {name: folder / name for name in (COMBINED, REPORT, SUMMARY)}
    outputs = {name: Output(path, options.get("work_dir")) for name, path in paths.items()}
    with Staging(outputs, "batch", overwrite=True).open(patience=_PATIENCE_SECONDS) as staging:
        study, staged = updated(folder, outcomes, sheet), staging.staged
        ledger = read_ledger(folder, OVERVIEW_LEDGER)
        is_ours = ledger.is_untouched(paths[COMBINED]) or COMBINED in staging.left_by_killed_run()
        if paths[COMBINED].exists() and not (is_ours or options.get("overwrite")):
            note = "%s is not as a batch left it, so it is kept. Pass %s to renew it."
            logger.warning(note, paths[COMBINED], Option("overwrite", True))
            del staged[COMBINED]
        elif not write_objects(staged[COMBINED], folder, study, paths[COMBINED].exists()):
            del staged[COMBINED]
        if paths["model"].exists():
            del staged["model"]
        else:
            segmenter.model.save(staged["model"])
        write_summary(staged[SUMMARY], study)
        warnings = study_warnings(study, likely_groups([entry.sample for entry in study]))
        write_report(staged[REPORT], folder, study, segmenter.model.describe(), warnings)
        # Noted first, so that after a kill no measure is taken for a column of the user's.
        ledger.summary = {
            "columns": sorted({*columns_of(study)[1], *ledger.summary.get("columns", ())})
        }
        write_ledger(folder, OVERVIEW_LEDGER, ledger)
        staging.publish()
        if COMBINED in staged:
            ledger.note(paths[COMBINED], "")
            write_ledger(folder, OVERVIEW_LEDGER, ledger)
    for warning in warnings:
        logger.warning(warning)


def _report_for(progress: Progress, image: str, stage: str, done: int, total: int) -> None:
    progress(f"{image}: {stage}", done, total)


def _check_options(model: Model, options: Mapping[str, Any]) -> None:
    """Refuse once what would fail on every image."""
    chosen = ModelOptions.of(options)
    model.segmenter(open_image(np.zeros((1, 1))), threshold=chosen.threshold)
    Calibration().overridden(**chosen.calibration)
    OutputOptions.of(options)
    if (spacing := options.get("spacing")) is not None:
        parse_spacing(spacing, "yx")
    if not any(map(options.get, OF_OBJECTS)):
        ObjectOptions.of(options).refuse()


def _check_outputs(segmenter: ItemSegmenter, inputs: Sequence[BatchInput], samples: Any) -> None:
    stacks = [item.path for item in inputs if item.path.is_dir()]
    for name, is_ours in ((SUMMARY, is_summary), (REPORT, is_report)):
        path = segmenter.folder / name
        may_replace = segmenter.options.get("overwrite") or is_ours(path)
        check_destination(
            path, inputs=stacks if is_ours(path) else [*stacks, samples], overwrite=may_replace
        )
    sources = {item.path.resolve() for item in inputs}
    regions = segmenter.within.values()
    sources |= {Path(path).resolve() for path in regions if isinstance(path, str | os.PathLike)}
    for item in inputs:
        for path in segmenter.outputs(item).values():
            if path.resolve() in sources:
                raise InputError(
                    f"A result of {item.path} would replace the input {path}. Give -o a folder of "
                    "its own."
                )
