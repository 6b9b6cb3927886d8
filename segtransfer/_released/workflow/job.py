"""``SegmentJob`` as scripts made it themselves, with ``cancel`` and ``ridges``."""

import threading
from typing import Any

from segtransfer._errors import Cancelled
from segtransfer._grid import whole
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer.io.atomic import local_path
from segtransfer.jobs import job
from segtransfer.jobs.folder import unfinished_folder
from segtransfer.jobs.record import Estimate, Summary, is_same_work, provenance, recorded_in
from segtransfer.tiles.source import TileSource

__all__ = ["Estimate", "SegmentJob", "Summary", "finished_summary", "is_finished"]


class SegmentJob:
    def __init__(
        self, source: TileSource, output: PathLike, *, ridges: bool | None = None, **options: Any
    ) -> None:
        self._job = job.SegmentJob(source, output, ridges=ridges, **options)
        self._cancelled = threading.Event()
        self.source, self.outputs, self.estimate = source, self._job.outputs, self._job.estimate

    def cancel(self) -> None:
        self._cancelled.set()

    def run(self, progress: Progress = no_progress) -> Summary:
        def report(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            if self._cancelled.is_set():
                raise Cancelled

        return self._job.run(report)


def finished_summary(output: PathLike, source: TileSource) -> Summary | None:
    path = local_path(output)
    if any(unfinished_folder(path).glob("published-*")):
        return None
    record, origin = recorded_in(path), provenance(source, whole(source.image.spatial_shape))
    return Summary(**record["summary"]) if is_same_work(record, origin) else None


def is_finished(output: PathLike, source: TileSource) -> bool:
    return finished_summary(output, source) is not None
