"""What a job will cost, and how many workers its memory budget allows."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil
from rich.filesize import decimal

from segtransfer._grid import intersect, shape_of, whole
from segtransfer.jobs.tiles import TilePlan, block_of
from segtransfer.tiles.source import TileSource
from segtransfer.tiles.store import packed_size
from segtransfer.tiles.threads import single_threaded_blas, worker_count

logger = logging.getLogger(__name__)

BASE_BYTES = 300 << 20
"""Allowed for the interpreter, its libraries and the model."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Estimate:
    """A dry run's forecast for the whole job, scaled up from one tile.

    ``seconds`` covers computing the tiles, not writing the files or measuring objects.
    ``memory_bytes`` is the sum over all workers. ``disk_bytes`` is the peak, when the saved tiles
    and the outputs are both on disk.
    """

    tiles: int
    voxels: int
    workers: int
    seconds: float
    memory_bytes: int
    disk_bytes: int
    free_disk_bytes: int


def affordable_workers(workers: int | None, memory: int | None, tile_bytes: int) -> int:
    """Return as many of the wanted workers as the budget holds, and at least one."""
    wanted = worker_count(workers)
    budget = memory or _free_memory()
    affordable = (budget - BASE_BYTES) // tile_bytes
    if affordable < 1:
        logger.warning(
            "One tile may need %s of memory, more than the %s allowed or free; going on with one "
            "worker.",
            decimal(BASE_BYTES + tile_bytes),
            decimal(budget),
        )
    elif affordable < wanted:
        logger.info(
            "Using %d of %d workers, to stay within %s.", affordable, wanted, decimal(budget)
        )
    return max(min(wanted, affordable), 1)


def _free_memory() -> int:
    free = int(0.9 * psutil.virtual_memory().available)
    try:
        return min(free, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):  # no container, or one without a limit
        return free


def sample_tile(source: TileSource, plan: TilePlan, copies: Mapping[str, int]) -> tuple[float, int]:
    """Return one worker's seconds and the bytes on disk, scaled from the region's central tile.

    ``copies`` says how many files' worth of each layer are on disk at the peak.
    """
    spans = plan.grid.spans(plan.roi)
    tile = plan.grid.region([span[(len(span) - 1) // 2] for span in spans])
    with single_threaded_blas():
        source.compute(0, tile)  # the first call also loads or compiles kernels
        start = time.perf_counter()
        results = source.compute(0, tile)
        seconds = time.perf_counter() - start
    size = sum(n * packed_size(block_of(source, results, name)) for name, n in copies.items())
    covered = tuple(
        slice(span.start * step, span.stop * step)
        for span, step in zip(spans, plan.grid.tile_shape, strict=True)
    )
    computed = math.prod(shape_of(intersect(covered, whole(plan.grid.shape))))
    scale = plan.frames * computed / math.prod(shape_of(tile))
    return seconds * scale, math.ceil(size * scale)
