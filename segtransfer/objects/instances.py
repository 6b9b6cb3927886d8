"""Number the connected objects of a mask that is read one tile at a time.

Objects are joined by faces and hold one class, as with ``scipy.ndimage.label`` on each class.
A first sweep finds how the pieces in neighbouring tiles join. After it, any tile can be labelled on
its own. Only pieces that cross a tile's border are remembered, and never their voxels: on a border,
the voxels that continue across it form 2D patches that both tiles see alike and number alike, so
each tile need only say which of its pieces owns each patch.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from segtransfer._grid import TileGrid
from segtransfer._types import Array, Region
from segtransfer.objects.pieces import Pieces, pieces_of
from segtransfer.tiles.sweep import Volume
from segtransfer.tiles.workers import Runner

CORE = (slice(1, -1),) * 3
"""Cuts a tile out of its block with a halo of one voxel."""


class TileKey(NamedTuple):
    """What turns one tile's pieces into objects."""

    region: Region
    min_voxels: int
    first_inner: int
    """The number of the first object that lies wholly in this tile."""
    crossing_pieces: Array
    crossing_numbers: Array
    """The object of each piece that crosses a border, or 0 if that object is too small."""


@dataclass(frozen=True)
class Numbering:
    """Objects within one tile are numbered from 1 in tile order, and those across tiles follow."""

    keys: list[TileKey]
    count: int


class _Survey(NamedTuple):
    inner_count: int
    crossing_pieces: Array
    crossing_sizes: Array
    owners: dict[tuple[int, int], Array]
    """By axis and side: for each patch, its owner's index in ``crossing_pieces``."""


def number_objects(
    mask: Volume,
    grid: TileGrid,
    runner: Runner,
    min_voxels: int = 1,
    stage: str = "Finding objects",
) -> Numbering:
    """Sweep a mask once, and number its objects of at least ``min_voxels``."""
    waiting: dict[tuple[int, ...], Array] = {}
    links = [np.empty((2, 0), np.int64)]
    sizes, tiles = [], []
    crossing_count = inner_count = 0
    surveys = runner.map(stage, partial(_survey, mask, min_voxels), grid, len(grid))
    for survey, region in zip(surveys, grid, strict=True):
        for (axis, side), owners in survey.owners.items():
            corner = [part.start for part in region]
            if side:
                corner[axis] = region[axis].stop
                waiting[axis, *corner] = owners + crossing_count
            else:
                links.append(np.stack([waiting.pop((axis, *corner)), owners + crossing_count]))
        tiles.append((region, inner_count + 1, survey.crossing_pieces, crossing_count))
        sizes.append(survey.crossing_sizes)
        crossing_count += len(survey.crossing_pieces)
        inner_count += survey.inner_count

    first, second = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (crossing_count,) * 2)
    _, objects = sparse.csgraph.connected_components(graph, directed=False)
    kept = np.bincount(objects, np.concatenate(sizes)) >= min_voxels
    numbers = np.where(kept, inner_count + np.cumsum(kept), 0)[objects]
    keys = [
        TileKey(region, min_voxels, first_inner, pieces, numbers[start : start + len(pieces)])
        for region, first_inner, pieces, start in tiles
    ]
    return Numbering(keys, inner_count + int(kept.sum()))


def label_tile(block: Array, key: TileKey) -> tuple[Pieces, Array]:
    """Return a tile's pieces, and the table whose entry for a piece is its object's number."""
    pieces = pieces_of(block)
    inner = pieces.sizes >= key.min_voxels
    inner[key.crossing_pieces] = False
    numbers = np.where(inner, key.first_inner - 1 + np.cumsum(inner), 0)
    numbers[key.crossing_pieces] = key.crossing_numbers
    return pieces, numbers


def _survey(mask: Volume, min_voxels: int, region: Region) -> _Survey:
    if mask.is_empty(region):
        return _Survey(0, np.empty(0, np.int64), np.empty(0, np.int64), {})
    padded = mask.read_padded(region, 1)
    block = padded[CORE]
    pieces, owners = pieces_of(block), {}
    for axis, side in np.ndindex(3, 2):
        own = block[(slice(None),) * axis + (-side,)]
        beyond = padded[(*CORE[:axis], -side, *CORE[axis + 1 :])]
        patches = pieces_of((own * (own == beyond))[None])
        if patches.found:
            places: list[Any] = list(np.unravel_index(patches.starts, own.shape))
            places.insert(axis, side * (block.shape[axis] - 1))
            owner = np.zeros(patches.found + 1, np.int64)
            owner[patches.owners] = pieces.at(np.ravel_multi_index(places, block.shape))
            owners[axis, side] = owner[1:]
    crossing = np.unique(np.concatenate([np.empty(0, np.int64), *owners.values()]))
    sizes = pieces.sizes
    inner_count = int((np.delete(sizes, crossing) >= min_voxels).sum())
    indices = {face: np.searchsorted(crossing, owner) for face, owner in owners.items()}
    return _Survey(inner_count, crossing, sizes[crossing], indices)


def compact(ids: Array) -> tuple[Array, Array]:
    """Return small numbers in place of a block's ids, and the id of each, starting with 0."""
    flat = ids.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])  # far fewer than the voxels
    values, small = np.unique(np.r_[flat[starts], flat[:1] * 0], return_inverse=True)
    lengths = np.diff(starts, append=len(flat))
    return np.repeat(small[:-1].astype(np.int32), lengths).reshape(ids.shape), values
