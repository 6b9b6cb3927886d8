"""Sweep a volume tile by tile, and keep what is derived from it in a scratch store."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from segtransfer._grid import TileGrid, whole
from segtransfer._types import Array, Emptiness, Region, Shape, never_empty
from segtransfer.filters.runs import NO_RUNS, Runs, runs_of
from segtransfer.tiles.source import Layer
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

SWEEP_BYTES = 250 << 20
"""About the most memory that labelling, thinning or measuring one tile of a sweep takes."""


@dataclass(frozen=True)
class Volume:
    """A (z, y, x) volume behind ``reader(region, frame)``."""

    reader: Callable[[Region, int], Array]
    shape: Shape
    frame: int = 0
    emptiness: Emptiness = never_empty

    def is_empty(self, region: Region) -> bool:
        """Whether a region is known to be all 0 without reading it."""
        return self.emptiness(region, self.frame)

    def read(self, region: Region) -> Array:
        """Return a region that lies inside the volume."""
        return self.reader(region, self.frame)

    def read_runs(self, region: Region) -> Runs:
        return NO_RUNS if self.is_empty(region) else runs_of(self.read(region))


def sweep_grid(shape: Shape) -> TileGrid:
    """Return tiles of a few million voxels. It is fixed, so objects' numbers are too."""
    return TileGrid(shape, (32, 512, 512) if shape[0] > 1 else (1, 2048, 2048))


def scratch_store(
    folder: Path, shape: Shape, dtype: Any, tile_shape: Shape | None = None
) -> TileStore:
    folder.mkdir(parents=True)
    grid = TileGrid(shape, tile_shape) if tile_shape else sweep_grid(shape)
    return TileStore(folder, grid, Layer(dtype), whole(shape), durable=False)


def fill(
    store: TileStore,
    frame: int,
    compute: Callable[[Any], Array | Runs | None],
    runner: Runner,
    stage: str,
    items: Iterable[Any] | None = None,
    is_empty: Emptiness = never_empty,
) -> None:
    """Write ``compute(item)`` to each tile of a store. By default the items are the tiles."""
    tasks = zip(store.grid, store.grid if items is None else items, strict=True)
    fill_tile = partial(_fill_tile, store, frame, compute, is_empty)
    for _ in runner.map(stage, fill_tile, tasks, len(store.grid)):
        pass


def _fill_tile(
    store: TileStore,
    frame: int,
    compute: Callable[[Any], Array | Runs | None],
    is_empty: Emptiness,
    task: tuple[Region, Any],
) -> None:
    tile, item = task
    store.write(frame, tile, None if is_empty(tile, frame) else compute(item))
