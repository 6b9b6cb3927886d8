"""Pair the objects of a mask with those of the truth."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array, Region
from segtransfer.filters.runs import Runs, overlaps
from segtransfer.io.atomic import scratch_folder
from segtransfer.objects.numbering import connected_objects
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
    with scratch_folder() as folder:
        found = _numbered(mask, Path(folder, "mask"), runner, "Finding the mask's objects")
        true = _numbered(truth, Path(folder, "truth"), runner, "Finding the true objects")
        compare = partial(_overlaps, mask.classes, truth.classes, found, true)
        tiles = list(runner.map("Matching objects", compare, grid, len(grid)))
    first, second, same_class, voxels = np.concatenate(tiles, axis=1)

    (found_ids, first), (true_ids, second) = (
        np.unique(ids, return_inverse=True) for ids in (first, second)
    )
    found_sizes, true_sizes = np.bincount(first, voxels), np.bincount(second, voxels)
    pairs, pair_of = np.unique(np.stack([first, second]), axis=1, return_inverse=True)
    shared = np.bincount(pair_of.ravel(), voxels * same_class)
    unions = found_sizes[pairs[0]] + true_sizes[pairs[1]] - shared
    counts = map(np.count_nonzero, (2 * shared > unions, found_ids, true_ids))
    return tuple(map(int, counts))  # type: ignore[return-value]


def _numbered(
    objects: Objects, folder: Path, runner: Runner, stage: str
) -> Callable[[Region], Runs]:
    return (objects.ids or connected_objects(objects.classes, folder, runner, stage)).read_runs


def _overlaps(
    mask: Volume,
    truth: Volume,
    found: Callable[[Region], Runs],
    true: Callable[[Region], Runs],
    region: Region,
) -> Array:
    """Return rows of: mask's object, true object (0 for none), same class, voxels."""
    layers = (mask.read_runs(region), truth.read_runs(region), found(region), true(region))
    mask_class, true_class, found_id, true_id, lengths = overlaps(*layers)
    ids = (found_id * (mask_class != 0), true_id * (true_class != 0))
    keys = np.stack([*ids, mask_class == true_class])
    keys, index = np.unique(keys, axis=1, return_inverse=True)
    rows = np.vstack([keys, np.bincount(index.ravel(), lengths).astype(np.int64)])
    return rows[:, keys[:2].any(axis=0)]
