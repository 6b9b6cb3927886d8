"""Stores for what is derived tile by tile, and is cheap enough to derive again."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from segtransfer._grid import TileGrid, whole
from segtransfer._types import Array, Region, Shape
from segtransfer.tiles.runner import Runner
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
    compute: Callable[[Any], Array],
    runner: Runner,
    stage: str,
    items: Iterable[Any] | None = None,
) -> None:
    """Write ``compute(item)`` to each tile of a store. By default the items are the tiles."""
    tasks = zip(store.grid, store.grid if items is None else items, strict=True)
    for _ in runner.map(stage, partial(_fill_tile, store, frame, compute), tasks, len(store.grid)):
        pass


def _fill_tile(
    store: TileStore, frame: int, compute: Callable[[Any], Array], task: tuple[Region, Any]
) -> None:
    store.write(frame, task[0], compute(task[1]))
