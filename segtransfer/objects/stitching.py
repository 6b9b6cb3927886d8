"""Link the pieces of a volume that is read one tile at a time, across the tiles' faces.

Two neighbouring tiles see the same voxels go on across the face between them, and list them in the
same order. So each only has to say which of its own pieces holds each of those voxels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from segtransfer._grid import TileGrid, grow, relative
from segtransfer._types import Array, Region
from segtransfer.filters.runs import runs_of
from segtransfer.tiles.sweep import Volume
from segtransfer.tiles.workers import Runner

LINKS = np.dtype([("pieces", np.int64, 2), ("depth", np.float32), ("voxel", np.int64, 3)])
"""Two pieces that touch and, for splitting, the deepest voxel at which they do."""


class Survey(NamedTuple):
    """The pieces of one tile. Entry 0 of ``sizes`` and ``peaks`` is for the background.

    ``faces`` has, by axis and side, a link for each voxel that goes on in the next tile.
    """

    sizes: Array = np.zeros(1, np.int64)
    peaks: Array = np.zeros(1, np.float32)
    links: Array = np.zeros(0, LINKS)
    faces: dict[tuple[int, int], Array] = {}  # noqa: RUF012


class PieceGraph(NamedTuple):
    """The pieces of all tiles, numbered in one sequence in which each tile has its ``starts``."""

    sizes: Array
    peaks: Array
    links: Array
    starts: list[int]


def stitch(
    survey: Callable[[Region], Survey], grid: TileGrid, runner: Runner, stage: str
) -> PieceGraph:
    """Survey every tile, and keep each face only until the tile beyond it has come."""
    waiting: dict[tuple[int, ...], Array] = {}
    sizes, peaks, links, starts = [], [], [], [0]
    for tile, region in zip(runner.map(stage, survey, grid, len(grid)), grid, strict=True):
        for found in (tile.links, *tile.faces.values()):
            found["pieces"] += starts[-1]
        for (axis, side), face in tile.faces.items():
            corner = [part.start for part in region]
            if side:
                corner[axis] = region[axis].stop
                waiting[axis, *corner] = face
            else:
                other = waiting.pop((axis, *corner))
                face["pieces"][:, 0] = other["pieces"][:, 0]
                face["depth"] = np.minimum(face["depth"], other["depth"])
                links.append(deepest_links(face))
        sizes.append(tile.sizes)
        peaks.append(tile.peaks)
        links.append(tile.links)
        starts.append(starts[-1] + len(tile.sizes))
    return PieceGraph(np.hstack(sizes), np.hstack(peaks), np.hstack(links), starts[:-1])


def read_with_faces(
    keys: Volume, region: Region, one_per_run: bool
) -> tuple[Array, dict[tuple[int, int], Array]]:
    """Return a tile and, by axis and side, its (n, 3) voxels whose key goes on beyond it."""
    outer = grow(region, 1, keys.shape)
    wider, inner = keys.read(outer), relative(region, outer)
    block, faces = wider[inner], {}
    for axis, part in enumerate(inner):
        for side, beyond in enumerate((part.start - 1, part.stop)):
            if 0 <= beyond < wider.shape[axis]:
                own = block[(slice(None),) * axis + (-side,)]
                shared = own * (own == wider[(*inner[:axis], beyond, *inner[axis + 1 :])])
                places = runs_of(shared).starts if one_per_run else np.flatnonzero(shared)
                if len(places):
                    voxels = np.column_stack(np.unravel_index(places, own.shape))
                    faces[axis, side] = np.insert(voxels, axis, side * (block.shape[axis] - 1), 1)
    return block, faces


def deepest_links(links: Array) -> Array:
    """Keep one link for each pair of pieces."""
    links = links[np.lexsort((-links["depth"], *links["pieces"].T))]
    return links[np.diff(links["pieces"], axis=0, prepend=-1).any(axis=1)]
