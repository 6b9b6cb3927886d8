"""Segment many images: small ones side by side, then large ones one at a time on all cores."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Progress, no_progress
from segtransfer.batch.inputs import BatchInput
from segtransfer.batch.item import BatchSettings, ItemSegmenter
from segtransfer.batch.report import Outcome, is_batch_file, write_report, write_summary
from segtransfer.io.images.opening import open_image
from segtransfer.io.images.spacing import parse_spacing
from segtransfer.io.outputs.writers import check_destination
from segtransfer.jobs.job import digest
from segtransfer.jobs.options import parse_memory
from segtransfer.jobs.runner import open_runner
from segtransfer.model.model import Model
from segtransfer.preprocess.calibration import Look

SUMMARY, REPORT = "summary.csv", "report.html"

# An image of this size has too few tiles to keep several cores busy.
_SMALL_VOXELS = 1 << 24
_BYTES_PER_SMALL_IMAGE = 400 << 20


def run_batch(
    model: Model,
    inputs: Sequence[BatchInput],
    folder: str | Path,
    settings: BatchSettings | None = None,
    *,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
) -> list[Outcome]:
    """Write each image's results, a summary table and a report; return the outcomes in order.

    ``inputs`` come from ``list_inputs``. ``workers``, ``memory`` and ``scheduler`` are as for
    ``SegmentJob``. An image that fails is reported, and does not stop the others.
    """
    folder = Path(folder).resolve()
    segmenter = ItemSegmenter(model, folder, settings or BatchSettings())
    _check_settings(model, segmenter.settings)
    _check_outputs(segmenter, inputs)
    budget = None if memory is None else parse_memory(memory)
    with open_runner(
        scheduler,
        name=digest(str(folder)),
        tile_bytes=_BYTES_PER_SMALL_IMAGE,
        workers=workers,
        memory=budget,
        progress=no_progress,
        cancelled=threading.Event(),
    ) as runner:
        most_voxels = _SMALL_VOXELS if len(inputs) > 1 else 0
        work = partial(segmenter.on_one_core, most_voxels=most_voxels)
        small, done = [], 0
        progress("Images", done, len(inputs))
        for outcome in runner.map("Images", work, inputs, len(inputs)):
            small.append(outcome)
            done += outcome is not None
            progress("Images", done, len(inputs))
    resources: dict[str, Any] = {"workers": workers, "memory": budget, "scheduler": scheduler}
    outcomes = []
    for number, (item, outcome) in enumerate(zip(inputs, small, strict=True), 1):
        named = partial(_report_for, progress, f"{item.name} ({number}/{len(inputs)})")
        outcomes.append(outcome or segmenter.segment(item, named, **resources))
    write_summary(folder / SUMMARY, outcomes)
    write_report(folder / REPORT, outcomes, model.describe())
    return outcomes


def _report_for(progress: Progress, image: str, stage: str, done: int, total: int) -> None:
    progress(f"{image}: {stage}", done, total)


def _check_settings(model: Model, settings: BatchSettings) -> None:
    """Refuse once what would fail on every image."""
    model.segmenter(open_image(np.zeros((1, 1))), threshold=settings.threshold)
    Look().overridden(**settings.choices)
    if (spacing := settings.opening.get("spacing")) is not None:
        parse_spacing(spacing, "yx")
    if settings.min_size is not None and not {"instances", "table"} & set(settings.extras):
        raise InputError("--min-size filters objects, not the mask; add --instances or --table.")


def _check_outputs(segmenter: ItemSegmenter, inputs: Sequence[BatchInput]) -> None:
    stacks = [item.path for item in inputs if item.path.is_dir()]
    for path in (segmenter.folder / SUMMARY, segmenter.folder / REPORT):
        may_replace = segmenter.settings.overwrite or is_batch_file(path)
        check_destination(path, inputs=stacks, overwrite=may_replace)
    sources = {item.path.resolve() for item in inputs}
    for item in inputs:
        for path in segmenter.outputs(item).values():
            if path.resolve() in sources:
                raise InputError(
                    f"A result of {item.path} would replace the input {path}. Give -o a folder of "
                    "its own."
                )
