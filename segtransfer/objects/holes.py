"""Find the holes that objects enclose: over a whole volume, or within one block."""

from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._types import Array, Region, Shape
from segtransfer.filters.runs import Runs, connected, runs_of, touching
from segtransfer.objects.mask import Mask
from segtransfer.objects.stitching import piece_table, stitch
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.sweep import scratch_store
from segtransfer.tiles.workers import Runner


def filled_keys(
    mask: Mask, frame: int, most_voxels: int, folder: Path, runner: Runner
) -> TileStore:
    """Return the keys, with each gap that only one key surrounds given to that key."""
    label = partial(_pieces_and_gaps, mask, frame)
    graph = stitch(label, mask.shape, folder / "gaps", runner, "Finding holes")
    roots, keys = graph.components(), graph.pieces["key"]
    is_large = np.bincount(roots, graph.pieces["size"], len(roots)) > most_voxels
    is_open = np.bincount(roots, graph.pieces["is_open"], len(roots)) > 0
    around = _only_neighbour(roots[graph.links["pieces"]], keys) * ~(is_large | is_open)
    store = scratch_store(folder / "filled", mask.shape, np.int64)
    graph.save(np.where(keys != 0, keys, around[roots]), store, 0, runner, "Filling holes")
    return store


def enclosed(runs: Runs, shape: Shape) -> Runs:
    """Return the pieces of a block, gaps included, that lie wholly within one other value.

    Their runs have the value that surrounds them.
    """
    runs = runs.with_gaps(shape)
    pieces = connected(runs, shape)
    values = np.r_[0, piece_table(pieces, runs.values)["key"]]
    around = _only_neighbour(pieces.values[touching(pieces, shape, equal=False)], values)
    around[pieces.values[_at_border(runs, shape, (0, 0, 0), shape)]] = 0
    return pieces.renumbered(around)


def _pieces_and_gaps(mask: Mask, frame: int, region: Region) -> tuple[Runs, Array]:
    shape, corner = shape_of(region), tuple(part.start for part in region)
    runs = mask.key_runs(region, frame).with_gaps(shape)
    pieces = connected(runs, shape)
    table = piece_table(pieces, runs.values)
    table["is_open"][pieces.values[_at_border(runs, shape, corner, mask.shape)] - 1] = True
    if mask.regions is not None:
        table["is_open"][pieces.at(runs_of(mask.regions(region, frame) == 0).starts) - 1] = True
    return pieces, table


def _at_border(runs: Runs, shape: Shape, corner: Shape, whole: Shape) -> Array:
    """Whether each run of a block touches the border of the volume, in which it has a corner."""
    z, y, left = np.add(np.unravel_index(runs.starts, shape), np.reshape(corner, (3, 1)))
    right = left + runs.stops - runs.starts
    in_plane = (y == 0) | (y == whole[1] - 1) | (left == 0) | (right == whole[2])
    return in_plane | (z == 0) | (z == whole[0] - 1) if whole[0] > 1 else in_plane


def _only_neighbour(pairs: Array, values: Array) -> Array:
    """Return for each piece the value of all its neighbours, or 0 if they have several."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    pieces, beside = pairs.ravel(), values[pairs[:, ::-1].ravel()]
    around = np.zeros(len(values), np.int64)
    around[pieces] = beside
    around[pieces[around[pieces] != beside]] = 0
    return around
