"""Stores for what is derived tile by tile, and is cheap enough to derive again."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from segtransfer._grid import TileGrid, whole
from segtransfer._types import Array, Emptiness, Region, Shape, never_empty
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.runs import Runs
from segtransfer.tiles.source import Layer
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.volume import sweep_grid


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
