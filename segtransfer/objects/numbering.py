"""Decide which voxels make each object, and save every voxel's object number.

A first sweep finds the pieces in each tile and how they join. A second writes their numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._grid import TileGrid
from segtransfer._types import Array, Region
from segtransfer.filters.runs import Runs, connected, linked_roots, runs_of
from segtransfer.objects.mask import CLASS_BITS, Mask
from segtransfer.objects.splitting import split_objects
from segtransfer.objects.stitching import LINKS, Survey, read_with_faces, stitch
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import Volume, fill, scratch_store
from segtransfer.tiles.workers import Runner


@dataclass(frozen=True)
class Instances:
    """The objects of all frames; ``highest`` is the highest number that one has."""

    store: TileStore
    count: int
    highest: int

    @property
    def dtype(self) -> Any:
        """The smallest type that holds the numbers and that viewers open."""
        return np.promote_types(np.min_scalar_type(self.highest), np.uint16)


def identify(
    mask: Mask, folder: Path, runner: Runner, *, min_voxels: int = 1, split: bool = False
) -> Instances:
    """Number the objects of at least ``min_voxels``. A mask's own ids stay, unless it is split."""
    keeps_ids = mask.ids is not None and not split
    store = scratch_store(folder / "instances", mask.shape, np.int64 if keeps_ids else np.uint32)
    count = highest = 0
    for frame in range(mask.image.frames):
        keys, grid = mask.volume(mask.keys, frame), store.grid
        pieces_of: Callable[[Array, Region], Runs]
        if split:
            pieces_of, tables = split_objects(
                mask, frame, grid, folder / f"split-{frame}", runner, min_voxels
            )
        elif keeps_ids:
            pieces_of, tables = _own_ids, _large_ids(keys, grid, runner, min_voxels)
        else:
            pieces_of, tables = tile_pieces, number_objects(keys, grid, runner, min_voxels)
        compute, tasks = partial(_numbered, keys, pieces_of), zip(grid, tables, strict=True)
        fill(store, frame, compute, runner, "Numbering objects", tasks, mask.is_empty)
        numbers = np.unique(np.concatenate(tables))
        count, highest = count + len(numbers) - 1, max(highest, int(numbers[-1]))
    return Instances(store, count, highest)


def number_objects(
    keys: Volume,
    grid: TileGrid,
    runner: Runner,
    min_voxels: int = 1,
    stage: str = "Finding objects",
) -> list[Array]:
    """Return for each tile the object of each of its ``tile_pieces``, or 0 if that is too small.

    Objects within one tile are numbered from 1 in tile order, and those across tiles follow.
    """
    graph = stitch(partial(_survey, keys), grid, runner, stage)
    roots = linked_roots(len(graph.sizes), graph.links["pieces"].copy())
    kept = np.flatnonzero(np.bincount(roots, graph.sizes) >= min_voxels)
    crosses_tiles = np.bincount(roots)[kept] > 1
    numbers = np.zeros(len(roots), np.int64)
    numbers[kept[np.argsort(crosses_tiles, kind="stable")]] = np.arange(1, len(kept) + 1)
    return np.split(numbers[roots], graph.starts[1:])


def tile_pieces(keys: Array, region: Region | None = None) -> Runs:
    """Join equal keys by their faces. Pieces are numbered by class, then by their first voxel."""
    runs = runs_of(keys)
    pieces = connected(runs, keys.shape)
    classes = np.full(len(pieces.sizes()), -1)
    classes[pieces.values] = runs.values % 2**CLASS_BITS
    return pieces.renumbered(np.argsort(np.argsort(classes, kind="stable")))


def _survey(keys: Volume, region: Region) -> Survey:
    if keys.is_empty(region):
        return Survey()
    block, faces = read_with_faces(keys, region, one_per_run=True)
    pieces = tile_pieces(block)
    for face, voxels in faces.items():
        places = np.ravel_multi_index(tuple(voxels.T), block.shape)
        faces[face] = np.zeros(len(voxels), LINKS)
        faces[face]["pieces"] = pieces.at(places)[:, None]
    return Survey(pieces.sizes(), faces=faces)


def _numbered(
    keys: Volume, pieces_of: Callable[[Array, Region], Runs], task: tuple[Region, Array]
) -> Runs:
    region, numbers = task
    return pieces_of(keys.read(region), region).renumbered(numbers)


def _large_ids(ids: Volume, grid: TileGrid, runner: Runner, min_voxels: int) -> list[Array]:
    tiles = list(runner.map("Finding objects", partial(_id_sizes, ids), grid, len(grid)))
    values, sizes = np.concatenate(tiles, axis=1)
    index = np.unique(values, return_inverse=True)[1]
    numbers = values * (np.bincount(index, sizes) >= min_voxels)[index]
    return np.split(numbers, np.cumsum([tile.shape[1] for tile in tiles[:-1]], dtype=int))


def _id_sizes(ids: Volume, region: Region) -> Array:
    pieces, values = runs_of(ids.read(region)).compacted()
    return np.stack([values, pieces.sizes()])


def _own_ids(ids: Array, region: Region) -> Runs:
    return runs_of(ids).compacted()[0]
