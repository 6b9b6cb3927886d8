"""Decide which voxels make each object, and save every voxel's object number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._grid import TileGrid
from segtransfer._types import Array, Region
from segtransfer.objects.instances import TileKey, compact, label_tile, number_objects
from segtransfer.objects.mask import Mask
from segtransfer.tiles.runs import Runs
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
        keys = mask.volume(mask.keys, frame)
        items: list[Any] | None = None
        compute: Callable[[Any], Array | Runs]
        if split:
            from segtransfer.objects.splitting import split_objects

            compute, items, found = split_objects(
                mask, frame, store.grid, folder / f"split-{frame}", runner, min_voxels
            )
            top = found
        elif keeps_ids:
            kept = _large_ids(keys, store.grid, runner, min_voxels)
            compute, found, top = partial(_kept_ids, keys, kept), len(kept), kept.max(initial=0)
        else:
            numbering = number_objects(keys, store.grid, runner, min_voxels)
            compute, items = partial(_connected, keys), numbering.keys
            found = top = numbering.count
        fill(store, frame, compute, runner, "Numbering objects", items, mask.is_empty)
        count, highest = count + found, max(highest, int(top))
    return Instances(store, count, highest)


def _connected(keys: Volume, key: TileKey) -> Runs:
    pieces, numbers = label_tile(keys.read(key.region), key)
    return pieces.numbered(numbers)


def _large_ids(ids: Volume, grid: TileGrid, runner: Runner, min_voxels: int) -> Array:
    found = runner.map("Finding objects", partial(_id_sizes, ids), grid, len(grid))
    values, sizes = np.concatenate(list(found), axis=1)
    values, index = np.unique(values, return_inverse=True)
    return values[(np.bincount(index, sizes) >= min_voxels) & (values != 0)]


def _id_sizes(ids: Volume, region: Region) -> Array:
    small, values = compact(ids.read(region))
    return np.stack([values, np.bincount(small[small != 0], minlength=len(values))])


def _kept_ids(ids: Volume, kept: Array, region: Region) -> Array:
    small, values = compact(ids.read(region))
    return (values * np.isin(values, kept))[small]
