"""Pair the objects of a mask with those of the truth."""

from functools import partial

import numpy as np

from segtransfer._types import Array
from segtransfer.objects.instances import TileKey, label_tile, number_objects
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.volume import Volume, sweep_grid


def match_objects(mask: Volume, truth: Volume, runner: Runner) -> tuple[int, int, int]:
    """Count the matches, the mask's objects and the truth's objects.

    Two objects match if they have one class and an IoU above 0.5, so none can match twice.
    """
    grid = sweep_grid(mask.shape)
    found = number_objects(mask, grid, runner, stage="Finding the mask's objects")
    true = number_objects(truth, grid, runner, stage="Finding the true objects")
    keys = zip(found.keys, true.keys, strict=True)
    tiles = runner.map("Matching objects", partial(_overlaps, mask, truth), keys, len(grid))
    first, second, same_class, voxels = np.concatenate(list(tiles), axis=1)

    found_sizes, true_sizes = np.bincount(first, voxels), np.bincount(second, voxels)
    pairs, pair_of = np.unique(np.stack([first, second]), axis=1, return_inverse=True)
    shared = np.bincount(pair_of.ravel(), voxels * same_class)
    unions = found_sizes[pairs[0]] + true_sizes[pairs[1]] - shared
    return int((2 * shared > unions).sum()), found.count, true.count


def _overlaps(mask: Volume, truth: Volume, keys: tuple[TileKey, TileKey]) -> Array:
    """Return rows of: mask's object, true object (0 for none), same class, voxels."""
    mask_block, truth_block = mask.read(keys[0].region), truth.read(keys[1].region)
    either = (mask_block | truth_block) != 0
    found_pieces, found_numbers = label_tile(mask_block, keys[0])
    true_pieces, true_numbers = label_tile(truth_block, keys[1])
    codes = found_pieces[either].astype(np.int64) * len(true_numbers) + true_pieces[either]
    codes = 2 * codes + (mask_block[either] == truth_block[either])
    codes, voxels = np.unique(codes, return_counts=True)
    first, second = np.divmod(codes // 2, len(true_numbers))
    return np.stack([found_numbers[first], true_numbers[second], codes % 2, voxels])
