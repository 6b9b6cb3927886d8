"""Pair the objects of a mask with those of the truth."""

from functools import partial
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array, Region
from segtransfer.objects.numbering import number_objects, tile_pieces
from segtransfer.tiles.sweep import Volume, sweep_grid
from segtransfer.tiles.workers import Runner


class Objects(NamedTuple):
    """Each voxel's class, and its object. Without ``ids``, an object is a connected piece."""

    classes: Volume
    ids: Volume | None


def match_objects(mask: Objects, truth: Objects, runner: Runner) -> tuple[int, int, int]:
    """Count the matches, the mask's objects and the truth's objects.

    Two objects match if they have one class and an IoU above 0.5, so none can match twice.
    """
    grid = sweep_grid(mask.classes.shape)

    def keys(objects: Objects, stage: str) -> list[Array] | list[None]:
        if objects.ids is not None:
            return [None] * len(grid)
        return number_objects(objects.classes, grid, runner, stage=stage)

    found, true = keys(mask, "Finding the mask's objects"), keys(truth, "Finding the true objects")
    places = zip(grid, found, true, strict=True)
    tiles = runner.map("Matching objects", partial(_overlaps, mask, truth), places, len(grid))
    first, second, same_class, voxels = np.concatenate(list(tiles), axis=1)

    (found_ids, first), (true_ids, second) = (
        np.unique(ids, return_inverse=True) for ids in (first, second)
    )
    found_sizes, true_sizes = np.bincount(first, voxels), np.bincount(second, voxels)
    pairs, pair_of = np.unique(np.stack([first, second]), axis=1, return_inverse=True)
    shared = np.bincount(pair_of.ravel(), voxels * same_class)
    unions = found_sizes[pairs[0]] + true_sizes[pairs[1]] - shared
    counts = map(np.count_nonzero, (2 * shared > unions, found_ids, true_ids))
    return tuple(map(int, counts))  # type: ignore[return-value]


def _overlaps(
    mask: Objects, truth: Objects, place: tuple[Region, Array | None, Array | None]
) -> Array:
    """Return rows of: mask's object, true object (0 for none), same class, voxels."""
    region, found_key, true_key = place
    mask_block, truth_block = mask.classes.read(region), truth.classes.read(region)
    either = (mask_block | truth_block) != 0

    def pieces(objects: Objects, block: Array, key: Array | None) -> tuple[Array, Array]:
        """Return a small number for each voxel of either, and the object that it stands for."""
        if objects.ids is not None:
            ids = np.where(block != 0, objects.ids.read(region), 0)
            return np.unique(ids[either], return_inverse=True)[::-1]
        assert key is not None
        return tile_pieces(block).painted(block.shape)[either], key

    found_pieces, found_numbers = pieces(mask, mask_block, found_key)
    true_pieces, true_numbers = pieces(truth, truth_block, true_key)
    codes = found_pieces.astype(np.int64) * len(true_numbers) + true_pieces
    codes = 2 * codes + (mask_block[either] == truth_block[either])
    codes, voxels = np.unique(codes, return_counts=True)
    first, second = np.divmod(codes // 2, max(len(true_numbers), 1))
    return np.stack([found_numbers[first], true_numbers[second], codes % 2, voxels])
