"""``run_batch`` and ``SegmentJob`` with the arguments that scripts of release a04305d gave them."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from segtransfer._errors import Cancelled
from segtransfer._grid import whole
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer.io.atomic import local_path
from segtransfer.jobs.record import Estimate, Summary, is_same_work, provenance, recorded_in
from segtransfer.jobs.staging import Output
from segtransfer.model import segment_job
from segtransfer.model.model import Model
from segtransfer.model.segmenter import Segmenter
from segtransfer.studies import batch
from segtransfer.studies.image_list import BatchInput
from segtransfer.studies.results import REPORT, SUMMARY, Outcome
from segtransfer.tiles.source import OWN_SCORES, TileSource

__all__ = ["REPORT", "SUMMARY", "BatchSettings", "Estimate", "SegmentJob", "Summary", "run_batch"]


@dataclass(frozen=True)
class BatchSettings:
    extras: tuple[str, ...] = ()
    extension: str = "tif"
    ome_zarr_version: str = "0.5"
    min_size: str | float | None = None
    threshold: float | None = None
    adapt: bool = False
    choices: Mapping[str, Any] = field(default_factory=dict)
    opening: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    overwrite: bool = False


def run_batch(
    model: Model,
    inputs: Sequence[BatchInput],
    folder: PathLike,
    settings: BatchSettings | None = None,
    **resources: Any,
) -> list[Outcome]:
    options = dict(vars(settings or BatchSettings()))
    options |= dict.fromkeys(options.pop("extras"), True) | {"format": options.pop("extension")}
    options |= {**options.pop("choices"), **options.pop("opening")}
    return batch.run_batch(model, inputs, folder, **options, **resources)


class SegmentJob:
    def __init__(self, source: TileSource, output: PathLike, **options: Any) -> None:
        if options.get("table") and isinstance(source, Segmenter) and "scores" in source.layers:
            source = replace(source, layer_names=(*source.layer_names, OWN_SCORES))
        self._job = segment_job.SegmentJob(source, output, **options)
        self._cancelled = threading.Event()
        self.source, self.estimate = source, self._job.estimate
        self.outputs = {name: output.path for name, output in self._job.outputs.items()}

    def cancel(self) -> None:
        self._cancelled.set()

    def run(self, progress: Progress = no_progress) -> Summary:
        def report(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            if self._cancelled.is_set():
                raise Cancelled

        return self._job.run(report)


def finished_summary(output: PathLike, source: TileSource) -> Summary | None:
    if Output(output).journal.exists():
        return None
    record, origin = (
        recorded_in(local_path(output)),
        provenance(source, whole(source.image.spatial_shape)),
    )
    return Summary(**record["summary"]) if is_same_work(record, origin) else None


def is_finished(output: PathLike, source: TileSource) -> bool:
    return finished_summary(output, source) is not None
