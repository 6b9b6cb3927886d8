"""The job's main stage: compute the tiles that are not on disk yet."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._cache import computing_afresh
from segtransfer._grid import TileGrid, bounding_box, intersect, relative, shape_of, shifted, whole
from segtransfer._types import Array, Region
from segtransfer.io.annotations.labels import Regions
from segtransfer.tiles.source import (
    BLANK,
    OWN_SCORES,
    TileSource,
    as_runs,
    compute_part,
    only_inside,
)
from segtransfer.tiles.store import TileStore, packed_size
from segtransfer.tiles.workers import Runner, single_threaded_blas

logger = logging.getLogger(__name__)

_TILES_AHEAD = 2
_LONGEST_DESCENT = 6  # tiles; a job that is stopped waits for them


@dataclass(frozen=True)
class TilePlan:
    """The tiles of the compute grid that meet a region, in every frame, numbered but not listed.

    Nothing is computed outside the ``regions``, if there are any.
    """

    grid: TileGrid
    roi: Region
    frames: int
    regions: Regions | None = None

    def __len__(self) -> int:
        return self.frames * math.prod(map(len, self.grid.spans(self.roi)))

    def __getitem__(self, index: int) -> tuple[int, Region]:
        spans = self.grid.spans(self.roi)
        frame, *places = np.unravel_index(index, (self.frames, *map(len, spans)))
        position = [span[place] for span, place in zip(spans, places, strict=True)]
        return int(frame), self.grid.region(position)


def open_stores(
    source: TileSource, plan: TilePlan, names: list[str], folder: Path, durable: bool
) -> dict[str, TileStore]:
    """Return a store for each layer, in a folder that may hold tiles already."""
    for name in names:
        (folder / name).mkdir(parents=True, exist_ok=True)
    return {
        name: TileStore(folder / name, plan.grid, source.layers[name], plan.roi, durable)
        for name in names
    }


def compute_missing_tiles(
    source: TileSource, plan: TilePlan, stores: dict[str, TileStore], runner: Runner
) -> tuple[Counter[str], int]:
    """Complete the stores. Return the sums of the tiles' notes, and how many tiles were reused."""
    totals: Counter[str] = Counter()
    missing = np.ones(len(plan), bool)
    if any(stores["mask"].folder.iterdir()):
        check = partial(_saved_notes, plan, stores)
        saved = runner.map("Checking saved tiles", check, range(len(plan)), len(plan))
        for index, notes in enumerate(saved):
            missing[index] = notes is None
            totals.update(notes)
    reused = len(plan) - int(missing.sum())
    if reused:
        logger.info("Resuming: %d of %d tiles are already done.", reused, len(plan))
    tasks = _tasks(source, plan, missing, runner.parallel_tiles())
    compute = partial(_compute_task, source, plan, stores)
    for task in runner.map("Segmenting", compute, tasks, len(plan) - reused, weight=len):
        for notes in task:
            totals.update(notes)
    return totals, reused


def _tasks(source: TileSource, plan: TilePlan, missing: Array, workers: int) -> Iterator[list[int]]:
    """Yield the missing tiles one by one, or in descents along z that the workers share evenly."""
    if source.descending(0) is None:
        yield from ([int(index)] for index in np.flatnonzero(missing))
        return
    layers = len(plan.grid.spans(plan.roi)[0])
    for columns in np.arange(len(plan)).reshape(plan.frames, layers, -1):
        if tiles := len(order := columns.T[missing[columns.T]]):
            count = min(workers * math.ceil(tiles / workers / _LONGEST_DESCENT), tiles)
            starts = np.arange(1, count) * tiles // count  # the last is long, as it may end thin
            yield from (task.tolist() for task in np.split(order, starts))


def _compute_task(
    source: TileSource, plan: TilePlan, stores: dict[str, TileStore], task: list[int]
) -> list[dict[str, float]]:
    source = source.descending(plan[task[0]][0]) or source
    return [_compute_and_save(source, plan, stores, index) for index in task]


def blank_note(frame: int) -> str:
    """Name the note that counts a frame's blank voxels. Regions say by themselves what counts."""
    return f"blank in frame {frame}"


def _saved_notes(
    plan: TilePlan, stores: dict[str, TileStore], index: int
) -> dict[str, float] | None:
    notes = {name: store.verified_notes(*plan[index]) for name, store in stores.items()}
    return None if None in notes.values() else notes["mask"]


def _compute_and_save(
    source: TileSource, plan: TilePlan, stores: dict[str, TileStore], index: int
) -> dict[str, float]:
    for coming in range(index, min(index + _TILES_AHEAD + 1, len(plan))):
        source.prefetch(*plan[coming])
    frame, tile = plan[index]
    wanted = intersect(tile, plan.roi)
    inside = None if plan.regions is None else plan.regions.inside(tile, frame)
    box: Region | None = wanted
    notes: dict[str, float] = {"foreground": 0, "outside": 0}
    if inside is not None:
        notes["outside"] = int(np.count_nonzero(~inside[relative(wanted, tile)]))
        box = bounding_box(inside[relative(wanted, tile)])
        box = box and shifted(box, wanted)
    if "uncertainty" in source.layers:
        notes["voxels_with_uncertainty"] = math.prod(shape_of(wanted)) - notes["outside"]
    content = box and source.content(frame, box)
    results = dict(compute_part(source, frame, tile, content)) if content else {}
    shown = math.prod(shape_of(content)) - int(np.sum(results.pop(BLANK, 0))) if content else 0
    if inside is None:
        notes[blank_note(frame)] = math.prod(shape_of(wanted)) - shown
    else:
        results = only_inside(results, inside)
    runs = as_runs(results["mask"]) if results else None
    if runs is not None:  # the layers are 0 outside the part that is wanted
        notes["foreground"] = int((runs.stops - runs.starts).sum())
        if "uncertainty" in results:
            notes["uncertainty"] = float(results["uncertainty"].sum(dtype=np.float64))
    for name, store in stores.items():
        block = runs if name == "mask" else results.get(name)
        store.write(frame, tile, block, notes, support=runs if name == OWN_SCORES else None)
    return notes


def sample_tile(source: TileSource, plan: TilePlan, copies: Mapping[str, int]) -> tuple[float, int]:
    """Return one worker's seconds and the bytes on disk, scaled from the region's central tile.

    ``copies`` says how many files' worth of each layer are on disk at the peak.
    """
    spans = plan.grid.spans(plan.roi)
    tile = plan.grid.region([span[(len(span) - 1) // 2] for span in spans])
    with single_threaded_blas():
        source.compute(0, tile)  # the first call also loads or compiles kernels
        with computing_afresh():
            source.image.read(tile, 0)  # a file that is decoded whole is so only once
            start = time.perf_counter()
            results = source.compute(0, tile)
            seconds = time.perf_counter() - start
    size = sum(n * packed_size(results[name]) for name, n in copies.items())
    covered = tuple(
        slice(span.start * step, span.stop * step)
        for span, step in zip(spans, plan.grid.tile_shape, strict=True)
    )
    computed = math.prod(shape_of(intersect(covered, whole(plan.grid.shape))))
    scale = plan.frames * computed / math.prod(shape_of(tile))
    return seconds * scale, math.ceil(size * scale)
